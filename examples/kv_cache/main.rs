//! Moves scattered KV-cache blocks from a prefill process to a decode process.

#[path = "../common/mod.rs"]
mod common;
mod memory;

use std::collections::VecDeque;
use std::error;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::process::{Child, ExitCode, Stdio};
use std::time::{Duration, Instant};

use clap::{Args, Parser, Subcommand, value_parser};
use futures::executor::block_on_stream;
use futures::future::Either;
use futures::{StreamExt, stream};
use ucx_agent::{
    Agent, AgentConfig, ErrorKind, Event, MemType, Notification, StridedDescList,
    StridedDescriptor, Via, XferOp, XferPath,
};
use ucx_device::Gpu;

use self::common::{Devices, peer_command, resolve};
use self::memory::Memory;

type Result<T> = std::result::Result<T, Box<dyn error::Error>>;

const CACHE_BYTES: usize = 128 << 20;
const BLOCK_BYTES: usize = 16 << 10;
const PROMPT_BLOCKS: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(30);
/// How many notifications may wait for their sender's metadata.
const MAX_HELD: usize = 1024;

/// With no command, starts a prefill process on this host and reads scattered blocks from it.
#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Mode>,
    #[command(flatten)]
    place: Place,
    /// How often to read the blocks for the measurement.
    #[arg(long, global = true, default_value_t = 50, value_parser = value_parser!(u32).range(1..))]
    rounds: u32,
}

/// Where each cache is, and how it is reached. The default is a host pool of the agent's.
#[derive(Args)]
struct Place {
    /// Puts the caches on the first GPU. It needs a UCX with CUDA.
    #[arg(long, global = true)]
    gpu: bool,
    /// Allocates the caches as a framework would, and registers them.
    #[arg(long, global = true)]
    owned: bool,
    #[command(flatten)]
    devices: Devices,
}

#[derive(Subcommand)]
enum Mode {
    /// Exposes one region whose byte i is i % 251, serves NIXL's socket protocol, and sends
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
    /// Reads from such a server, ours or NIXL's, whose region has at least 128 MiB.
    Read {
        /// The server's name.
        #[arg(long)]
        name: String,
        /// The HOST:PORT of its metadata listener.
        #[arg(long)]
        from: String,
    },
}

fn main() -> ExitCode {
    let Arguments { command, place, rounds } = Arguments::parse();
    let outcome = match command {
        Some(Mode::Serve { name, listen, bytes }) => serve(&name, listen, &place, bytes),
        Some(Mode::Read { name, from }) => resolve(&from)
            .map_err(|error| error as _)
            .and_then(|listener| decode(&name, listener, &place, rounds)),
        None => Prefill::start()
            .and_then(|(_prefill, listener)| decode("prefill", listener, &place, rounds)),
    };
    if let Err(error) = outcome {
        eprintln!("kv_cache: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

/// An agent for talking on `address`, and its cache of `len` bytes.
fn start_agent(name: &str, address: IpAddr, place: &Place, len: usize) -> Result<(Agent, Memory)> {
    let gpu = place.gpu.then(|| Gpu::new(0)).transpose()?;
    let config = AgentConfig::default().context(place.devices.builder_for(address));
    let agent = Agent::new_configured(name, &config)?;
    let cache = if place.owned {
        // SAFETY: the server keeps its cache until it is killed, and no peer uses the client's.
        unsafe { Memory::owned(&agent, gpu.as_ref(), len) }?
    } else {
        Memory::pool(&agent, gpu.as_ref(), len)?
    };
    Ok((agent, cache))
}

/// Bytes that count from 0 to 250 over and over, `periods` times.
fn counting(periods: usize) -> Vec<u8> {
    Vec::from_iter(0..251).repeat(periods)
}

fn serve(name: &str, listen: SocketAddr, place: &Place, bytes: usize) -> Result<()> {
    let (agent, cache) = start_agent(name, listen.ip(), place, bytes)?;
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
        let mut command = peer_command()?;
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
fn cache_blocks(mem_type: MemType, addr: usize) -> StridedDescList {
    let count = CACHE_BYTES / BLOCK_BYTES;
    let blocks =
        StridedDescriptor { addr, len: BLOCK_BYTES, dev_id: 0, stride: BLOCK_BYTES, count };
    StridedDescList::from_descs(mem_type, [blocks])
}

fn decode(prefill: &str, listener: SocketAddr, place: &Place, rounds: u32) -> Result<()> {
    let (agent, cache) = start_agent("decode", listener.ip(), place, CACHE_BYTES)?;
    agent.fetch_remote_md(prefill, Via::Socket(listener))?;
    agent.send_local_md(Via::Socket(listener))?;

    // Both caches are prepared once. Each prompt then picks its blocks by index.
    let mem_type = cache.handle.mem_type();
    let their_cache = agent.remote_regions(prefill, mem_type)?;
    let their_cache = their_cache.first().ok_or("the server has no region of that kind")?.addr;
    let ours = agent.prepare_xfer_dlist("", &cache_blocks(mem_type, cache.handle.addr()))?;
    let theirs = agent.prepare_xfer_dlist(prefill, &cache_blocks(mem_type, their_cache))?;
    let scatter = |step| Vec::from_iter((0..PROMPT_BLOCKS).map(|index| index * step % ours.len()));
    let (here, there) = (scatter(2731), scatter(1237));
    let request = agent.make_xfer_req(XferOp::Read, &ours, &here, &theirs, &there)?;
    let request = request.with_timeout(PATIENCE);

    // The first round pays for connecting and for page faults.
    let first = agent.post_xfer_req(&request)?.wait()?;
    let start = Instant::now();
    for _ in 0..rounds {
        agent.post_xfer_req(&request)?.wait()?;
    }
    let rate =
        (PROMPT_BLOCKS * BLOCK_BYTES) as f64 / (start.elapsed() / rounds).as_secs_f64() / 1e9;
    if first.path() == XferPath::Rma {
        println!("transports: {:?}", agent.transfer_transports(prefill)?);
    }
    if let Some(why) = first.fallback() {
        println!("no faster path, because {why}");
    }
    let (size, path) = (BLOCK_BYTES >> 10, first.path());
    println!("{PROMPT_BLOCKS} scattered blocks of {size} KiB, {path:?} path: {rate:.2} GB/s");

    let (expected, arrived) = (counting(BLOCK_BYTES / 251 + 2), cache.to_vec()?);
    for (here, there) in here.iter().zip(&there) {
        let block = &arrived[here * BLOCK_BYTES..][..BLOCK_BYTES];
        if block != &expected[there * BLOCK_BYTES % 251..][..BLOCK_BYTES] {
            return Err(format!("block {here} is wrong").into());
        }
    }
    agent.send_notification(prefill, b"blocks read")?;
    if agent.notifications().recv().wait_timeout(PATIENCE)?.message() != b"blocks read" {
        return Err("the notification came back changed".into());
    }
    println!("verified");
    Ok(())
}
