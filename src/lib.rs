//! Holds the examples, integration tests and benchmarks of the workspace.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../docs/configuration.md")]
struct Configuration;

#[cfg(doctest)]
#[doc = include_str!("../docs/gpu.md")]
struct Gpu;

#[cfg(doctest)]
#[doc = include_str!("../docs/agent.md")]
struct Agent;

#[cfg(doctest)]
#[doc = include_str!("../docs/mesh.md")]
struct Mesh;

#[cfg(doctest)]
#[doc = include_str!("../docs/observing.md")]
struct Observing;
