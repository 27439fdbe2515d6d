//! Holds the examples, integration tests and benchmarks of the workspace.
