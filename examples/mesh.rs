//! Processes on this host all dial each other at once, and exchange numbered messages.

#![forbid(unsafe_code)]

mod common;

use std::error::Error;
use std::io::{self, BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, ExitCode, Stdio};
use std::time::Duration;

use clap::{Parser, value_parser};
use common::Network;
use ucx::mesh::{Event, Mesh};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// How many messages to each peer may be unfinished.
const BATCH: u64 = 100;
const PATIENCE: Duration = Duration::from_secs(30);

/// Starts processes that all dial each other at once, and checks that each pair has one connection
/// and gets every message once, in order.
#[derive(Parser)]
struct Options {
    /// How many processes to start.
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u64).range(1..=256))]
    peers: u64,
    /// How many messages each sends to each other one.
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(1..))]
    messages: u64,
    #[command(flatten)]
    network: Network,
    /// Be the node with this id.
    #[arg(long, hide = true)]
    node: Option<u64>,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let result = match options.node {
        Some(id) => node(id, &options).map_err(|error| format!("node {id}: {error}").into()),
        None => launch(&options),
    };
    if let Err(error) = &result {
        eprintln!("mesh: {error}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

fn node(id: u64, options: &Options) -> Result<()> {
    let context = options.network.builder().build()?;
    let worker = context.worker_builder().client_id(id).build_shared()?;
    let mesh = Mesh::listen(&worker, options.network.any_port())?;
    println!("{}", mesh.local_addr());

    let mut orders = io::stdin().lines();
    let addresses = orders.next().ok_or("the launcher has gone")??;
    for (peer, address) in (1..).zip(addresses.split(' ')) {
        mesh.add_peer(peer, address)?;
    }

    let others = || (1..=options.peers).filter(|&peer| peer != id);
    let mut due = vec![0; options.peers as usize + 1];
    for first in (0..options.messages).step_by(BATCH as usize) {
        // The first send to a peer dials it. None of these waits for the connection.
        let mut sends = Vec::new();
        for number in first..options.messages.min(first + BATCH) {
            sends.extend(others().map(|peer| mesh.send(peer, text(id, peer, number))));
        }
        let count = sends.len();
        for send in sends {
            send.wait()?;
        }
        for _ in 0..count {
            let message = mesh.recv().wait_timeout(PATIENCE)??;
            let (sender, number) = (message.sender(), &mut due[message.sender() as usize]);
            if message.data() != text(sender, id, *number).as_bytes() {
                return Err(format!("message {number} from node {sender} is not the next").into());
            }
            *number += 1;
        }
    }

    // Peers must stay until all have counted.
    let events = Vec::from_iter(std::iter::from_fn(|| mesh.try_next_event()));
    let connections =
        events.iter().filter(|event| matches!(event, Event::Connected { .. })).count();
    println!("{connections} {}", mesh.dials());
    orders.next();
    mesh.close().wait()?;
    match mesh.try_recv() {
        Some(extra) => Err(format!("node {} sent a message too many", extra.sender()).into()),
        None => Ok(()),
    }
}

fn text(from: u64, to: u64, number: u64) -> String {
    format!("message {number} from {from} to {to}")
}

/// A node's process, which is killed if the launcher fails.
struct Process {
    child: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Process {
    fn start(id: u64) -> Result<Process> {
        let mut child = common::peer_command()?
            .arg(format!("--node={id}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().expect("it is piped")).lines();
        Ok(Process { child, output })
    }

    fn hear(&mut self) -> Result<String> {
        Ok(self.output.next().ok_or("a node has failed")??)
    }

    fn tell(&mut self, line: &str) -> io::Result<()> {
        writeln!(self.child.stdin.as_mut().expect("it is piped"), "{line}")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn launch(options: &Options) -> Result<()> {
    let Options { peers, messages, .. } = *options;
    let mut nodes = (1..=peers).map(Process::start).collect::<Result<Vec<_>>>()?;
    let addresses = nodes.iter_mut().map(Process::hear).collect::<Result<Vec<_>>>()?.join(" ");
    nodes.iter_mut().try_for_each(|node| node.tell(&addresses))?;

    let (mut ends, mut dials) = (0, 0);
    for node in &mut nodes {
        let report = node.hear()?;
        let (connections, dialled) = report.split_once(' ').ok_or("a node's report is garbled")?;
        ends += connections.parse::<u64>()?;
        dials += dialled.parse::<u64>()?;
    }
    nodes.iter_mut().try_for_each(|node| node.tell("close"))?;
    for node in &mut nodes {
        if !node.child.wait()?.success() {
            return Err("a node has failed".into());
        }
    }

    let directions = peers * (peers - 1);
    println!(
        "peers={peers} dials={dials} connections={} messages={}",
        ends / 2,
        directions * messages
    );
    if ends != directions {
        return Err("some pair did not have exactly one connection".into());
    }
    println!("verified");
    Ok(())
}
