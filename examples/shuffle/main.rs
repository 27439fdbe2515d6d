//! Processes on tokio repartition a table by key, while one of them is killed and restarted.
//!
//! Read `node.rs` first: it is one process's part of the job. `batch` has the typed columns and how
//! they travel, and `launcher` starts the processes and checks their results.

#![forbid(unsafe_code)]

mod batch;
#[path = "../common/mod.rs"]
mod common;
mod launcher;
mod node;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, value_parser};
use common::Network;

/// Shuffles typed columns among processes, kills and restarts the last of them in mid-job, prints
/// each one's statistics, and checks that every row reached its owner once.
#[derive(Parser, Clone)]
struct Options {
    /// How many processes to start
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u64).range(1..=64))]
    nodes: u64,
    /// How many batches each sends to each, itself included
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    batches: u32,
    /// How many rows of 16 bytes a batch has, on average
    #[arg(long, default_value_t = 32_768, value_parser = value_parser!(u32).range(..=1 << 24))]
    rows: u32,
    /// How many seconds to wait for a process that does not answer
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..=86_400))]
    patience: u64,
    /// Leave the killed process dead, to see the job fail
    #[arg(long)]
    no_restart: bool,
    #[command(flatten)]
    network: Network,
    /// Be the node with this id
    #[arg(long, hide = true)]
    node: Option<u64>,
    /// Listen where an earlier incarnation did
    #[arg(long, hide = true)]
    listen: Option<SocketAddr>,
    /// Stop reading halfway, so that the kill cannot come after the job
    #[arg(long, hide = true)]
    doomed: bool,
}

impl Options {
    fn patience(&self) -> Duration {
        Duration::from_secs(self.patience)
    }

    fn job(&self) -> batch::Job {
        batch::Job { nodes: self.nodes, rows: self.rows }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    common::exit_code(match options.node {
        Some(id) => node::run(id, options).map_err(|error| format!("node {id}: {error}").into()),
        None => launcher::run(&options),
    })
}
