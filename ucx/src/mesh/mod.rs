//! One connection per pair of peers.
