//! `ucx::mesh` on real UCX. The state machine's exploration is among the crate's unit tests.

#![forbid(unsafe_code)]

mod buffers;
mod dials;
mod gaps;
mod hosts;
mod identity;
mod messages;
mod released;
mod restarts;
mod shuffle;
mod stats;

use std::process::Command;
use std::time::{Duration, Instant};

use ucx::mesh::{Event, Mesh, MeshBuilder, PeerStats};
use ucx::{Context, Error, ErrorKind, Shared, Threading, WorkerBuilder};
use ucx_test_support::{ANY_PORT, Channel, DEVICE, Peer, SLOWDOWN};

ucx_test_support::is_needed! {
    full_queue: "restarts::a_large_send_ends_when_its_peer_is_lost_with_a_full_queue",
}

/// How long to wait for what must happen.
const PATIENCE: Duration = Duration::from_secs(20 * SLOWDOWN);

fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The default timeouts, lengthened where RDMA is emulated, for tests that keep every processor busy.
fn unhurried() -> MeshBuilder {
    Mesh::builder()
        .connect_timeout(millis(10_000 * SLOWDOWN))
        .send_timeout(millis(30_000 * SLOWDOWN))
}

fn worker(id: u64) -> WorkerBuilder {
    Context::builder().net_devices(DEVICE).build().unwrap().worker_builder().client_id(id)
}

fn shared_node(id: u64, settings: &MeshBuilder) -> Mesh<Shared> {
    settings.listen(&worker(id).build_shared().unwrap(), ANY_PORT).unwrap()
}

fn local_node(id: u64, settings: &MeshBuilder) -> Mesh {
    settings.listen(&worker(id).build().unwrap(), ANY_PORT).unwrap()
}

fn introduce(one: &Mesh<impl Threading>, other: &Mesh<impl Threading>) {
    one.add_peer(other.id(), other.local_addr()).unwrap();
    other.add_peer(one.id(), one.local_addr()).unwrap();
}

/// Nodes 1 and 2, which know each other's addresses.
fn pair(settings: &MeshBuilder) -> (Mesh<Shared>, Mesh<Shared>) {
    let (one, two) = (shared_node(1, settings), shared_node(2, settings));
    introduce(&one, &two);
    (one, two)
}

#[track_caller]
fn stats_of(mesh: &Mesh<impl Threading>, peer: u64) -> PeerStats {
    mesh.stats().peer(peer).expect("the peer has no row").clone()
}

fn next_event(mesh: &Mesh<impl Threading>) -> Event {
    mesh.next_event().wait_timeout(PATIENCE).unwrap().unwrap()
}

/// The next event must be this peer's connection. Returns its incarnation.
#[track_caller]
fn expect_connected(mesh: &Mesh<impl Threading>, expected: u64) -> u64 {
    match next_event(mesh) {
        Event::Connected { peer, incarnation, .. } if peer == expected => incarnation,
        other => panic!("expected a connection to {expected}, got {other:?}"),
    }
}

/// The next event must be this peer's loss.
#[track_caller]
fn expect_lost(mesh: &Mesh<impl Threading>, expected: u64) -> Error {
    match next_event(mesh) {
        Event::Lost { peer, error, .. } if peer == expected => error,
        other => panic!("expected the loss of {expected}, got {other:?}"),
    }
}

#[track_caller]
fn assert_error(error: &Error, kind: ErrorKind, words: &str) {
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(millis(5));
    }
}

fn start_peer(command: &mut Command) -> Peer {
    Peer::start(ucx_test_support::quick_start(command))
}

fn spawn(role: &str) -> Peer {
    start_peer(&mut Peer::command(role))
}

fn recv_text(channel: &mut Channel) -> String {
    String::from_utf8(channel.recv()).unwrap()
}

/// Keeps a local node running until the channel has a message.
fn serve_until_told(mesh: &Mesh, channel: &mut Channel) -> Vec<u8> {
    channel.recv_while(|| mesh.worker().sleep(Duration::from_micros(500)).wait())
}

/// A message of `len` bytes, at least 8, that is made from its number.
fn numbered(number: u64, len: usize) -> Vec<u8> {
    let mut message = ucx_test_support::pattern(number, len.min(64)).repeat(len.div_ceil(64));
    message.truncate(len);
    message[..8].copy_from_slice(&number.to_le_bytes());
    message
}

/// Checks a message from [`numbered`], and returns its number.
#[track_caller]
fn number_of(message: &[u8]) -> u64 {
    let number = u64::from_le_bytes(*message.first_chunk().unwrap());
    assert!(message == numbered(number, message.len()), "message {number} is damaged");
    number
}
