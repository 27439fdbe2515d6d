//! The agent, against itself and against NIXL.

#![deny(unsafe_code)]

mod codec;
mod common;
mod etcd;
mod example;
mod exchange;
mod faults;
mod fixtures;
mod gpu;
mod host_paths;
mod hosts;
mod lost_replies;
mod metadata;
mod metrics;
mod nixl;
mod notifications;
mod regions;
mod released;
mod remote;
mod resources;
mod spans;
mod stats;
mod transfers;
