//! Moves verified data between two processes.

#![forbid(unsafe_code)]

#[path = "../common/mod.rs"]
mod common;
mod file;
mod memory;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand, value_parser};
use common::Devices;

/// Moves verified data between two processes.
///
/// With no command, it starts a peer process on this host, writes into the peer's memory,
/// and has every byte checked. Set UCX_TLS=tcp to go over TCP, or UCX_TLS=rc and --device for RDMA.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// Give up on a file when the other side is silent for this many seconds
    #[arg(long, global = true, default_value_t = 60, value_name = "SECONDS")]
    timeout: u64,
    /// How many MiB to write into the peer's memory
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u16).range(1..))]
    mib: u16,
    #[command(flatten)]
    devices: Devices,
}

#[derive(Subcommand)]
enum Command {
    /// Receive one file and exit
    Listen {
        /// HOST:PORT to listen on; port 0 picks a free one
        addr: String,
        /// Where to put the file
        out: PathBuf,
    },
    /// Send a file to a listener
    Send {
        /// The listener's HOST:PORT
        addr: String,
        /// The file to send
        file: PathBuf,
    },
    #[command(hide = true)]
    Target,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let patience = Duration::from_secs(arguments.timeout);
    let (devices, size) = (&arguments.devices, usize::from(arguments.mib) << 20);
    common::exit_code(match arguments.command {
        None => memory::initiator(devices, size),
        Some(Command::Target) => memory::target(devices, size),
        Some(Command::Listen { addr, out }) => file::listen(devices, &addr, &out, patience),
        Some(Command::Send { addr, file }) => file::send(devices, &addr, &file, patience),
    })
}
