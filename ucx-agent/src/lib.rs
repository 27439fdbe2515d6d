//! ucx-agent.
