//! Four nodes on two hosts exchange verified traffic through endpoints, a mesh and agents, while
//! they are killed, stopped and restarted and the link is cut, falls silent or is firewalled.
//! `scripts/soak` runs it for longer. Over RDMA they share a host, and its link is left alone.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `SOAK_SECONDS` | 3 | How long to go on causing faults |
//! | `SOAK_SEED` | 0 | Decides the faults |

#![forbid(unsafe_code)]

mod agents;
mod cluster;
mod endpoints;
mod level;
mod mesh;
mod node;

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use ucx_test_support::{OVER_RDMA, Usage, deadline, refuse_huge_pages, role, setting};

use crate::cluster::Cluster;
use crate::node::NODES;

/// Nodes below this number, one on each host, are never killed, so that their leaks add up.
const SURVIVORS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill(usize),
    Stop(usize),
    Cut,
    Silence,
    Firewall,
}

/// The listeners' ports are lower, so these are the lanes' and the clients'.
const FIREWALLED: &str = "ipproto tcp sport 32768-60999";

impl Fault {
    fn random(rng: &mut Rng) -> Fault {
        match rng.u8(..if OVER_RDMA { 4 } else { 7 }) {
            0 | 1 => Fault::Kill(rng.usize(SURVIVORS..NODES)),
            2 | 3 => Fault::Stop(rng.usize(..NODES)),
            4 => Fault::Cut,
            5 => Fault::Silence,
            _ => Fault::Firewall,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Fault::Kill(_) => "kills",
            Fault::Stop(_) => "stops",
            Fault::Cut => "cuts",
            Fault::Silence => "silences",
            Fault::Firewall => "firewalls",
        }
    }
}

/// Causes faults that overlap, and ends them in any order.
fn disturb(cluster: &mut Cluster, mut faults: Vec<Fault>, outage: Duration, rng: &mut Rng) {
    let mut pause = rng.fork();
    let mut pause = || thread::sleep(Duration::from_millis(pause.u64(..150)));
    for &fault in &faults {
        pause();
        match fault {
            Fault::Kill(node) => cluster.kill(node),
            Fault::Stop(node) => cluster.stop(node),
            Fault::Cut => cluster.hosts().cut(0),
            Fault::Silence => cluster.hosts().silence_b("priority 1"),
            Fault::Firewall => cluster.hosts().silence_b(FIREWALLED),
        }
    }
    thread::sleep(outage);
    rng.shuffle(&mut faults);
    // A node needs its link to start.
    faults.sort_by_key(|fault| matches!(fault, Fault::Kill(_)));
    for fault in faults {
        pause();
        match fault {
            Fault::Kill(node) => cluster.restart(node),
            Fault::Stop(node) => cluster.resume(node),
            Fault::Cut => cluster.hosts().restore(0),
            Fault::Silence => cluster.hosts().hear_b("priority 1"),
            Fault::Firewall => cluster.hosts().hear_b(FIREWALLED),
        }
    }
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "older UCX can crash or stall when a connection is aborted")]
fn traffic_survives_faults() {
    if let Some((role, supervisor)) = role() {
        return node::run(&role, supervisor);
    }
    let seconds = setting("SOAK_SECONDS", 3);
    let _deadline = deadline(seconds + 4 * node::PATIENCE.as_secs());
    let mut rng = Rng::with_seed(setting("SOAK_SEED", 0));
    refuse_huge_pages();
    let mut cluster = Cluster::start();
    cluster.await_traffic();

    let (start, mut counts, mut samples) = (Instant::now(), BTreeMap::new(), Vec::new());
    let (mut slowest, mut outage) = (Duration::ZERO, Duration::ZERO);
    // Even the shortest run has one fault of each kind.
    let mut faults =
        vec![Fault::Stop(0), Fault::Cut, Fault::Silence, Fault::Firewall, Fault::Kill(SURVIVORS)];
    faults.retain(|fault| !OVER_RDMA || matches!(fault, Fault::Stop(_) | Fault::Kill(_)));
    while samples.is_empty() || start.elapsed().as_secs() < seconds {
        faults.iter().for_each(|fault| *counts.entry(fault.name()).or_insert(0) += 1);
        println!("{:6.1} s: {faults:?} for {outage:?}", start.elapsed().as_secs_f32());
        disturb(&mut cluster, faults, outage, &mut rng);
        slowest = slowest.max(cluster.await_traffic());
        samples.push(std::array::from_fn::<_, SURVIVORS, _>(|node| Usage::of(cluster.pid(node))));

        faults = Vec::new();
        for _ in 0..rng.u8(1..=5) {
            faults.extend(Some(Fault::random(&mut rng)).filter(|fault| !faults.contains(fault)));
        }
        // Some outages outlast the nodes' timeouts.
        let longest = if rng.u8(..8) == 0 { 4 * node::TIMEOUT } else { node::TIMEOUT / 4 };
        outage = Duration::from_millis(rng.u64(..longest.as_millis() as u64));
    }

    let total: u32 = counts.values().sum();
    println!("{total} faults in {} s: {counts:?}", start.elapsed().as_secs());
    println!("all traffic flowed again within {slowest:.1?} of a fault's end");
    cluster.finish();
    for node in 0..SURVIVORS {
        level::check(node, &Vec::from_iter(samples.iter().map(|sample| sample[node])));
    }
}
