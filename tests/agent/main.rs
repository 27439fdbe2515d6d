//! The agent, against itself and against NIXL.

#![deny(unsafe_code)]

mod codec;
mod common;
mod example;
mod exchange;
mod faults;
mod fixtures;
mod gpu;
mod hosts;
mod lost_replies;
mod metadata;
mod nixl;
mod notifications;
mod remote;
mod transfers;
