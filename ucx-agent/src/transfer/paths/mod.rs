//! The ways in which bytes can travel.

pub(super) mod mapped;
pub(super) mod packed;
pub(super) mod rma;
