//! ucx-transport.
