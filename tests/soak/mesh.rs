//! Bursts of mesh messages. Each message says which of the burst before were reported as delivered,
//! and its receiver checks that they were.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::thread;

use ucx::mesh::Mesh;
use ucx::{Context, Shared};
use ucx_test_support::pattern;

use crate::node::*;

/// A burst's messages have the numbers from a multiple of this.
const BURST: u64 = 4;

fn id(node: usize) -> u64 {
    node as u64 + 1
}

pub fn start(node: &'static Node, layer: usize) {
    let worker = Context::new().unwrap().worker_builder().client_id(id(node.number));
    let settings = Mesh::builder()
        .connect_timeout(TIMEOUT)
        .send_timeout(TIMEOUT)
        .silence_timeout(TIMEOUT)
        .backoff(TIMEOUT / 100, TIMEOUT / 10);
    let mesh = settings.listen(&worker.build_shared().unwrap(), node.address(layer, node.number));
    let mesh = Arc::new(mesh.unwrap());
    let receiver = mesh.clone();
    thread::spawn(move || receive(&receiver));
    node.start_flows(layer, move |flow| send(&flow, &mesh));
}

/// `delivered` has a bit for each message of the burst before.
fn message(number: u64, delivered: u64, len: usize) -> Vec<u8> {
    [encode(&[number, delivered, len as u64]), pattern(number, len)].concat()
}

fn send(flow: &Flow, mesh: &Mesh<Shared>) {
    mesh.add_peer(id(flow.peer), flow.peer_address()).unwrap();
    let mut delivered = 0;
    for first in (BURST..).step_by(BURST as usize) {
        let post = |index| mesh.send(id(flow.peer), message(first + index, delivered, size()));
        let sends = Vec::from_iter((0..fastrand::u64(1..=BURST)).map(post));
        let mut failure = None;
        delivered = 0;
        for (index, send) in sends.into_iter().enumerate() {
            match send.wait_timeout(PATIENCE).expect("a send hangs") {
                Ok(_) => delivered |= 1 << index,
                Err(error) => failure = Some(error),
            }
        }
        match failure {
            None => flow.verified(),
            Some(error) => flow.failed(&error, is_expected(error.error())),
        }
    }
}

fn receive(mesh: &Mesh<Shared>) {
    // By sender and incarnation, the latest messages.
    let mut heard = HashMap::<_, BTreeSet<u64>>::new();
    loop {
        let got = mesh.recv().wait().unwrap();
        let [number, delivered, len] = decode(got.data());
        assert!(got.data() == message(number, delivered, len as usize), "{got:?} has wrong bytes");
        let numbers = heard.entry((got.sender(), got.incarnation())).or_default();
        assert!(numbers.last() < Some(&number), "message {number} came after {numbers:?}");
        numbers.insert(number);
        for index in (0..BURST).filter(|index| delivered >> index & 1 == 1) {
            let claimed = (number / BURST - 1) * BURST + index;
            // What came before the first message went to this node's last life.
            let is_lost = Some(&claimed) > numbers.first() && !numbers.contains(&claimed);
            assert!(!is_lost, "message {claimed} was reported as delivered, but is lost");
        }
        if numbers.len() as u64 > 4 * BURST {
            numbers.pop_first();
        }
    }
}
