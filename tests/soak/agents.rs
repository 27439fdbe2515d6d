//! Transfers between agents. The target checks each write when its notification comes, and marks
//! it. The writer reads until it sees the mark, so a notification that is lost unreported is a hang.

use std::thread;
use std::time::{Duration, Instant};

use ucx_agent::{
    Agent, AgentConfig, ErrorKind, Event, MemType, RegistrationHandle, Result, Via, XferDescList,
    XferDescriptor, XferOp,
};
use ucx_test_support::pattern;

use crate::node::*;

/// A place starts with the mark, and has the data after that.
const MARK_LEN: usize = 8;

fn name(node: usize) -> String {
    format!("node {node}")
}

pub fn start(node: &'static Node, layer: usize) {
    let config = AgentConfig::default().timeout(TIMEOUT);
    let agent = Agent::new_configured(&name(node.number), &config).unwrap();
    let pool = agent.allocate(PLACES_LEN).unwrap();
    pool.write(0, &vec![0; PLACES_LEN]).unwrap();
    agent.listen(node.address(layer, node.number)).unwrap();
    let (notifications, events) = (agent.notifications(), agent.events());
    thread::spawn(move || {
        loop {
            let [place, seed, len] = decode(notifications.recv().wait().message());
            let found = pool.read_vec(place as usize + MARK_LEN, len as usize).unwrap();
            assert!(found == pattern(seed, len as usize), "a notified write has wrong bytes");
            pool.write(place as usize, &encode(&[seed])).unwrap();
        }
    });
    thread::spawn(move || {
        loop {
            if let Event::Error(error) = events.recv().wait() {
                assert!(is_expected(&error), "no fault explains the event {error:?}");
            }
        }
    });
    node.start_flows(layer, move |flow| {
        let local = agent.allocate(LARGEST).unwrap();
        for number in 0.. {
            if let Err(error) = session(&flow, &agent, &local, number) {
                flow.failed(&error, is_expected(&error));
            }
        }
    });
}

fn is_expected(error: &ucx_agent::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), PeerLost | StalePeer | UnknownPeer | Unreachable | TimedOut)
}

fn session(flow: &Flow, agent: &Agent, local: &RegistrationHandle, number: u64) -> Result<()> {
    let (peer, place) = (name(flow.peer), flow.place(number));
    agent.fetch_remote_md(&peer, Via::Socket(flow.peer_address()))?;
    let regions = agent.remote_regions(&peer, MemType::Dram)?;
    let base = regions.iter().find(|region| region.len == PLACES_LEN).unwrap().addr + place;
    // The two halves change places in the lists, so that they cannot be merged.
    let request = |op, offset: usize, len: usize| {
        let [ours, theirs] = [local.addr(), base + offset].map(|addr| {
            let halves = [(addr + len / 2, len - len / 2), (addr, len / 2)];
            let blocks = halves.map(|(addr, len)| XferDescriptor { addr, len, dev_id: 0 });
            XferDescList::from_descs(MemType::Dram, blocks)
        });
        agent.create_xfer_req(op, &ours, &theirs, &peer)
    };
    let run = |request| {
        let (transfer, start) = (agent.post_xfer_req(&request)?, Instant::now());
        let result = transfer.wait_timeout(PATIENCE);
        assert!(start.elapsed() < PATIENCE, "a transfer hangs");
        if result.is_err() {
            _ = transfer.settled().wait_timeout(PATIENCE);
            assert!(start.elapsed() < PATIENCE, "a failed transfer does not settle");
        }
        result
    };
    let read = |offset, len| {
        local.write(0, &vec![0; len])?;
        run(request(XferOp::Read, offset, len)?)?;
        local.read_vec(0, len)
    };
    for _ in 0..fastrand::u8(..) {
        let (seed, len) = (fastrand::u64(..), size() - MARK_LEN);
        let (data, note) = (pattern(seed, len), encode(&[place as u64, seed, len as u64]));
        local.write(0, &data)?;
        run(request(XferOp::Write, MARK_LEN, len)?.with_notification(&note))?;
        let start = Instant::now();
        while decode(&read(0, MARK_LEN)?) != [seed] {
            assert!(start.elapsed() < PATIENCE, "a notification is lost, with no error");
            thread::sleep(Duration::from_millis(10));
        }
        assert!(read(MARK_LEN, len)? == data, "a read has wrong bytes");
        flow.verified();
    }
    agent.invalidate_remote_md(&peer)
}
