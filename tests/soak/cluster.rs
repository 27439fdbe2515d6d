//! The nodes' processes and their hosts, as the supervisor sees them.

use std::thread;
use std::time::{Duration, Instant};

use ucx_test_support::{HOST, Hosts, OVER_RDMA, Peer, SLOWDOWN, quick_start};

use crate::node::{LAYERS, NODES, PATIENCE, TIMEOUT, Tally};

pub struct Cluster {
    nodes: Vec<Peer>,
    /// Over RDMA all nodes share the one host that has the card.
    hosts: Option<Hosts>,
    lives: [u64; NODES],
    /// Each node's latest report, and those of the lives that have ended.
    tallies: [Tally; NODES],
    past: Vec<Tally>,
}

impl Cluster {
    pub fn start() -> Cluster {
        let mut cluster = Cluster {
            nodes: Vec::new(),
            hosts: (!OVER_RDMA).then(|| Hosts::new(1)),
            lives: [0; NODES],
            tallies: Default::default(),
            past: Vec::new(),
        };
        cluster.nodes = Vec::from_iter((0..NODES).map(|node| cluster.spawn(node)));
        (0..NODES).for_each(|node| cluster.hear(node));
        cluster
    }

    /// Every second life has a pid namespace of its own, as a container of a pod has.
    fn is_contained(&self, node: usize) -> bool {
        self.lives[node] % 2 == 1
    }

    fn spawn(&self, node: usize) -> Peer {
        let hosts = self.hosts.as_ref().map(|hosts| [&hosts.a, &hosts.b]);
        let [a, b] =
            hosts.map_or([HOST.parse().unwrap(); 2], |all| all.map(|host| host.address(0)));
        let launcher: &[&str] = if self.is_contained(node) {
            &["unshare", "--pid", "--mount-proc", "--kill-child"]
        } else {
            &["env"]
        };
        let mut command =
            Peer::command_under(launcher, &format!("{node} {} {a} {b}", self.lives[node]));
        command.env("RUST_UCX_SILENCE_TIMEOUT", format!("{}s", 2 * TIMEOUT.as_secs()));
        // UCX's memory hooks take most of a start. The first lives have them.
        if self.lives[node] > 0 {
            quick_start(&mut command);
        }
        if let Some(hosts) = hosts {
            hosts[node % 2].enter(&mut command);
        }
        Peer::start(&mut command)
    }

    fn hear(&mut self, node: usize) {
        let Some(report) = self.nodes[node].channel.recv_unless_gone() else {
            panic!("node {node} has ended with {}", self.nodes[node].wait());
        };
        self.tallies[node] = serde_json::from_slice(&report).unwrap();
    }

    fn assert_alive(&mut self, node: usize) {
        let process = &mut self.nodes[node];
        assert!(!process.has_exited(), "node {node} has ended with {}", process.wait());
    }

    fn ask(&mut self, node: usize) -> Tally {
        self.assert_alive(node);
        self.nodes[node].channel.send(b"report");
        self.hear(node);
        self.tallies[node]
    }

    pub fn pid(&self, node: usize) -> u32 {
        self.nodes[node].pid()
    }

    pub fn kill(&mut self, node: usize) {
        self.assert_alive(node);
        if self.is_contained(node) {
            self.nodes[node].signal_child(libc::SIGKILL);
            self.nodes[node].wait();
        }
        self.nodes[node].kill();
        self.past.push(self.tallies[node]);
    }

    pub fn restart(&mut self, node: usize) {
        self.lives[node] += 1;
        self.nodes[node] = self.spawn(node);
        self.hear(node);
    }

    /// A node may be dead already, or be killed while it is stopped.
    pub fn stop(&mut self, node: usize) {
        match (self.nodes[node].has_exited(), self.is_contained(node)) {
            (true, _) => {}
            (false, true) => self.nodes[node].signal_child(libc::SIGSTOP),
            (false, false) => self.nodes[node].stop(),
        }
    }

    pub fn resume(&mut self, node: usize) {
        if !self.nodes[node].has_exited() {
            // `unshare` stops itself when its child stops.
            self.nodes[node].resume();
            if self.is_contained(node) {
                self.nodes[node].signal_child(libc::SIGCONT);
            }
        }
    }

    pub fn hosts(&self) -> &Hosts {
        self.hosts.as_ref().expect("links are disturbed only between hosts")
    }

    /// Waits until each node has begun and verified an exchange with each other, in each layer.
    pub fn await_traffic(&mut self) -> Duration {
        let start = Instant::now();
        let before: [Tally; NODES] = std::array::from_fn(|node| self.ask(node));
        for (node, before) in before.into_iter().enumerate() {
            for (layer, name) in LAYERS.into_iter().enumerate() {
                for peer in (0..NODES).filter(|&peer| peer != node) {
                    while self.ask(node)[layer][peer].0 < before[layer][peer].0 + 2 {
                        let is_late = start.elapsed() > PATIENCE * 3 / 2;
                        assert!(!is_late, "{name}: nothing gets from node {node} to node {peer}");
                        (0..NODES).for_each(|node| self.assert_alive(node));
                        thread::sleep(Duration::from_millis(20 * SLOWDOWN));
                    }
                }
            }
        }
        start.elapsed()
    }

    /// Prints what the nodes have done.
    pub fn finish(mut self) {
        (0..NODES).for_each(|node| _ = self.ask(node));
        for (layer, name) in LAYERS.into_iter().enumerate() {
            let flows = self.past.iter().chain(&self.tallies).flat_map(|tally| tally[layer]);
            let (verified, errors) = flows.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
            println!("{name}: {verified} exchanges verified, {errors} errors reported");
        }
    }
}
