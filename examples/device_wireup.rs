//! Creates a device memory list straight after connecting, then puts GPU memory.

#![forbid(unsafe_code)]

#[path = "device_common/mod.rs"]
mod common;

use std::process::ExitCode;

use clap::Parser;
use common::{Channel, LEN, PATIENCE, Peer, Result};

/// Starts a peer process, creates a device memory list straight after connecting to it, then puts
/// GPU memory and has it checked. Needs a GPU, and UCX 1.20 or later with CUDA support.
#[derive(Parser)]
struct Arguments {
    #[arg(long, hide = true)]
    peer: bool,
}

fn main() -> ExitCode {
    common::report(if Arguments::parse().peer { target() } else { initiator() })
}

fn initiator() -> Result {
    let (gpu, context) = common::open()?;
    let worker = context.worker()?;
    let source = gpu.expose(&context, LEN)?;
    source.write(0, &common::data())?;

    let (mut peer, remote) = Peer::connect(&worker)?;
    // UCX answers NOT_CONNECTED until the handshake has ended. This call waits for it.
    let list = gpu.list(&worker).local(&source, 0, LEN).remote(&remote, 0, LEN).build()?;
    println!("retries={}", list.retries());

    remote.put(0, source).wait_timeout(PATIENCE)??;
    remote.endpoint().flush().wait_timeout(PATIENCE)??;
    peer.verify()
}

fn target() -> Result {
    let (gpu, context) = common::open()?;
    // A shared worker answers the handshake while this thread waits for its parent.
    let worker = context.shared_worker()?;
    let region = gpu.expose(&context, LEN)?;
    let mut parent = Channel::publish(&worker, &region)?;
    parent.recv()?;
    parent.send(&region.read_vec(0, LEN)?)
}
