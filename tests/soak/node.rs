//! One node's process: a server in each layer, and a flow of traffic to each peer in each layer.

use std::fmt::Debug;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{panic, process, thread};

use ucx_test_support::{Channel, SLOWDOWN};

use crate::{agents, endpoints, mesh};

/// Even nodes are on one host, and odd ones on the other.
pub const NODES: usize = 4;
pub const LAYERS: [&str; 3] = ["endpoints", "mesh", "agents"];

/// What the library's timeouts are set to.
pub const TIMEOUT: Duration = Duration::from_secs(2 * SLOWDOWN);
/// Whatever has neither succeeded nor failed after this long hangs.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The size of the largest message or write.
pub const LARGEST: usize = 300_000;
/// The size of the memory that [`Flow::place`] divides.
pub const PLACES_LEN: usize = NODES * 16 * LARGEST;

/// By layer and peer, the exchanges that were verified and the errors that were reported.
pub type Tally = [[(u64, u64); NODES]; LAYERS.len()];

pub struct Node {
    pub number: usize,
    /// How often it has been restarted.
    pub life: u64,
    hosts: [Ipv4Addr; 2],
    tally: Mutex<Tally>,
}

impl Node {
    /// A node has the same port in each life.
    pub fn address(&self, layer: usize, node: usize) -> SocketAddr {
        (self.hosts[node % 2], (7000 + 10 * layer + node) as u16).into()
    }

    /// Starts a thread for each peer.
    pub fn start_flows(&'static self, layer: usize, run: impl Fn(Flow) + Clone + Send + 'static) {
        for peer in (0..NODES).filter(|&peer| peer != self.number) {
            let (run, flow) = (run.clone(), Flow { node: self, layer, peer });
            let name = format!("{} from {} to {peer}", LAYERS[layer], self.number);
            thread::Builder::new().name(name).spawn(move || run(flow)).unwrap();
        }
    }
}

/// The traffic to one peer in one layer.
pub struct Flow {
    pub node: &'static Node,
    layer: usize,
    pub peer: usize,
}

impl Flow {
    pub fn peer_address(&self) -> SocketAddr {
        self.node.address(self.layer, self.peer)
    }

    /// Where a session writes in its peer's memory. The sessions and lives before it have other
    /// places, since their writes may land late.
    pub fn place(&self, session: u64) -> usize {
        (self.node.number * 16 + (self.node.life % 4 * 4 + session % 4) as usize) * LARGEST
    }

    /// Counts an exchange. The pause keeps a node to a small part of a core.
    pub fn verified(&self) {
        self.node.tally.lock().unwrap()[self.layer][self.peer].0 += 1;
        thread::sleep(Duration::from_millis(fastrand::u64(..60 * SLOWDOWN.pow(2))));
    }

    pub fn failed(&self, error: impl Debug, is_expected: bool) {
        assert!(is_expected, "no fault explains {error:?}");
        self.node.tally.lock().unwrap()[self.layer][self.peer].1 += 1;
        thread::sleep(Duration::from_millis(100 * SLOWDOWN));
    }
}

/// Whether a fault can cause this error.
pub fn is_expected(error: &ucx::Error) -> bool {
    use ucx::ErrorKind::*;
    matches!(error.kind(), PeerLost | Closed | Refused | Rejected | Unreachable | TimedOut)
}

/// A size of at least 64 bytes, from one of the ranges in which UCX changes its protocol.
pub fn size() -> usize {
    fastrand::usize(64..[200, 200, 9000, 9000, 70_000, LARGEST][fastrand::usize(..6)])
}

pub fn encode(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn decode<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| u64::from_le_bytes(*bytes[8 * index..].first_chunk().unwrap()))
}

/// The role is the node's number, its life, and the two hosts' addresses.
pub fn run(role: &str, mut supervisor: Channel) {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::exit(1);
    }));
    let words = Vec::from_iter(role.split(' '));
    let node = &*Box::leak(Box::new(Node {
        number: words[0].parse().unwrap(),
        life: words[1].parse().unwrap(),
        hosts: [2, 3].map(|index| words[index].parse().unwrap()),
        tally: Mutex::default(),
    }));
    for (layer, start) in [endpoints::start, mesh::start, agents::start].into_iter().enumerate() {
        start(node, layer);
    }
    let mut subprocess: Option<Child> = None;
    loop {
        // A node that is killed leaves one behind, which must not keep its ports or connections.
        if subprocess.as_mut().is_none_or(|child| child.try_wait().unwrap().is_some()) {
            let mut sleep = Command::new("sleep");
            sleep.arg("10").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            subprocess = Some(sleep.spawn().unwrap());
        }
        let tally = *node.tally.lock().unwrap();
        supervisor.send(&serde_json::to_vec(&tally).unwrap());
        supervisor.recv();
    }
}
