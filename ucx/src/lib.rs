//! Safe UCX.

pub mod mesh;
pub mod uct;
