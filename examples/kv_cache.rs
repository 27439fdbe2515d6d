//! Moves scattered KV-cache blocks from a prefill process to a decode process.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, error};

use clap::{Parser, Subcommand};
use futures::executor::block_on_stream;
use futures::future::Either;
use futures::{StreamExt, stream};
use ucx_agent::{
    Agent, AgentConfig, ErrorKind, Event, MemType, Notification, StridedDescList,
    StridedDescriptor, Via, XferOp,
};

type Result<T> = std::result::Result<T, Box<dyn error::Error>>;

const CACHE_BYTES: usize = 128 << 20;
const BLOCK_BYTES: usize = 16 << 10;
const PROMPT_BLOCKS: usize = 1024;
const ROUNDS: usize = 50;
const PATIENCE: Duration = Duration::from_secs(30);
/// How many notifications may wait for their sender's metadata.
const MAX_HELD: usize = 1024;

/// With no command, starts a prefill process on loopback and reads scattered blocks from it.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Mode>,
}

#[derive(Subcommand)]
enum Mode {
    /// Exposes one host region whose byte i is i % 251, serves NIXL's socket protocol, and sends
    /// each notification back to its sender.
    Serve {
        /// The agent's name.
        #[arg(long)]
        name: String,
        /// The address of the metadata listener, such as 127.0.0.1:8888.
        #[arg(long)]
        listen: SocketAddr,
        /// The size of the region.
        #[arg(long)]
        bytes: usize,
    },
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Some(Mode::Serve { name, listen, bytes }) => serve(&name, listen, bytes),
        None => decode(),
    };
    if let Err(error) = outcome {
        eprintln!("kv_cache: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn start_agent(name: &str, loopback_only: bool) -> Result<Agent> {
    let mut config = AgentConfig::default();
    if loopback_only && env::var_os("UCX_NET_DEVICES").is_none() {
        config = config.context(ucx::Context::builder().net_devices("lo"));
    }
    Ok(Agent::new_configured(name, &config)?)
}

/// Bytes that count from 0 to 250 over and over, `periods` times.
fn counting(periods: usize) -> Vec<u8> {
    Vec::from_iter(0..251).repeat(periods)
}

fn serve(name: &str, listen: SocketAddr, bytes: usize) -> Result<()> {
    let agent = start_agent(name, listen.ip().is_loopback())?;
    let cache = agent.allocate(bytes)?;
    let piece = counting(4096);
    for offset in (0..bytes).step_by(piece.len()) {
        cache.write(offset, &piece[..piece.len().min(bytes - offset)])?;
    }
    println!("listening on {}", agent.listen(listen)?);

    // A notification can overtake its sender's metadata, which comes over another connection.
    let mut held = VecDeque::<Notification>::new();
    let news =
        stream::select(agent.notifications().map(Either::Left), agent.events().map(Either::Right));
    for item in block_on_stream(news) {
        match item {
            Either::Left(notification) => held.push_back(notification),
            Either::Right(Event::Error(error)) => eprintln!("kv_cache: {error}"),
            Either::Right(_) => {}
        }
        let mut unknown = Vec::new();
        held.retain(|notification| {
            let sender = notification.sender();
            // Once one of a sender's waits, its later ones wait too, to keep their order.
            if !unknown.iter().any(|name| name == sender) {
                match agent.send_notification(sender, notification.message()) {
                    Err(error) if error.kind() == ErrorKind::UnknownPeer => {
                        unknown.push(sender.to_owned())
                    }
                    Err(error) => eprintln!("kv_cache: {error}"),
                    Ok(()) => {}
                }
            }
            unknown.iter().any(|name| name == sender)
        });
        if held.len() > MAX_HELD
            && let Some(oldest) = held.pop_front()
        {
            eprintln!("kv_cache: cannot answer {:?}, which sent no metadata", oldest.sender());
        }
    }
    Ok(())
}

struct Prefill(Child);

impl Prefill {
    fn start() -> Result<(Prefill, SocketAddr)> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["serve", "--name", "prefill", "--listen", "127.0.0.1:0", "--bytes"]);
        let mut prefill =
            Prefill(command.arg(CACHE_BYTES.to_string()).stdout(Stdio::piped()).spawn()?);
        let mut line = String::new();
        BufReader::new(prefill.0.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        let address =
            line.trim().strip_prefix("listening on ").ok_or("the prefill process failed")?;
        Ok((prefill, address.parse()?))
    }
}

impl Drop for Prefill {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A cache as a list of equal blocks.
fn cache_blocks(addr: usize) -> StridedDescList {
    let count = CACHE_BYTES / BLOCK_BYTES;
    let blocks =
        StridedDescriptor { addr, len: BLOCK_BYTES, dev_id: 0, stride: BLOCK_BYTES, count };
    StridedDescList::from_descs(MemType::Dram, [blocks])
}

fn decode() -> Result<()> {
    let (_prefill, listener) = Prefill::start()?;
    let agent = start_agent("decode", true)?;
    let cache = agent.allocate(CACHE_BYTES)?;
    agent.fetch_remote_md("prefill", Via::Socket(listener))?;
    agent.send_local_md(Via::Socket(listener))?;

    // Both caches are prepared once. Each prompt then picks its blocks by index.
    let their_cache = agent.remote_regions("prefill", MemType::Dram)?[0].addr;
    let ours = agent.prepare_xfer_dlist("", &cache_blocks(cache.addr()))?;
    let theirs = agent.prepare_xfer_dlist("prefill", &cache_blocks(their_cache))?;
    let scatter = |step| Vec::from_iter((0..PROMPT_BLOCKS).map(|index| index * step % ours.len()));
    let (here, there) = (scatter(2731), scatter(1237));
    let request = agent.make_xfer_req(XferOp::Read, &ours, &here, &theirs, &there)?;
    let request = request.with_timeout(PATIENCE);

    // The first round pays for connecting and for page faults.
    let path = agent.post_xfer_req(&request)?.wait()?.path();
    let start = Instant::now();
    for _ in 0..ROUNDS {
        agent.post_xfer_req(&request)?.wait()?;
    }
    let rate = (ROUNDS * PROMPT_BLOCKS * BLOCK_BYTES) as f64 / start.elapsed().as_secs_f64() / 1e9;
    println!(
        "{PROMPT_BLOCKS} scattered blocks of {} KiB, {path:?} path: {rate:.2} GB/s",
        BLOCK_BYTES >> 10
    );

    let (expected, mut block) = (counting(BLOCK_BYTES / 251 + 2), vec![0; BLOCK_BYTES]);
    for (here, there) in here.iter().zip(&there) {
        cache.read(here * BLOCK_BYTES, &mut block)?;
        if block != expected[there * BLOCK_BYTES % 251..][..BLOCK_BYTES] {
            return Err(format!("block {here} is wrong").into());
        }
    }
    agent.send_notification("prefill", b"blocks read")?;
    if agent.notifications().recv().wait_timeout(PATIENCE)?.message() != b"blocks read" {
        return Err("the notification came back changed".into());
    }
    println!("verified");
    Ok(())
}
