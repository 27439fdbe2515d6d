//! Against a C program on plain UCX, with no tuning.

use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ucx::{
    Address, AmEnvelope, Atomic, Descriptor, Endpoint, ErrorMode, Features, MemoryType, Worker,
};
use ucx_test_support::{Peer, c_program, deadline, loopback, pattern};

const CAPACITY: usize = 64 << 20;
const SIZES: [usize; 7] = [0, 8, 1000, 70_000, 1 << 20, 8 << 20, CAPACITY];

static PROGRAM: LazyLock<std::path::PathBuf> = LazyLock::new(|| c_program("tests/c/peer.c"));

struct CPeer {
    process: Peer,
    worker: Worker,
}

impl CPeer {
    fn hear(&mut self) -> Vec<u8> {
        self.process.channel.recv_while(|| self.worker.sleep(Duration::from_millis(1)).wait())
    }

    fn order(&mut self, what: u8, size: usize) {
        self.process.channel.send(&[u64::from(what).to_ne_bytes(), size.to_ne_bytes()].concat());
    }

    fn run(&mut self, what: u8, size: usize) {
        self.order(what, size);
        assert_eq!(self.hear(), b"done");
    }
}

fn connect(
    program: &Path,
    mode: ErrorMode,
    link: &str,
    log: std::io::PipeWriter,
) -> (CPeer, Endpoint) {
    // A socket connection settles the transports by itself, so there the defaults must do.
    let builder = loopback().error_mode(mode).stock_peers(link == "address");
    let worker =
        builder.features(Features::default() | Features::ATOMIC).build().unwrap().worker().unwrap();
    let listener = worker.listen("127.0.0.1:0").unwrap();
    let port = listener.local_addr().port().to_string();
    let mut command = Command::new(program);
    command.args([
        if mode == ErrorMode::Peer { "peer" } else { "none" },
        if link == "connect" { &port } else { link },
    ]);
    let process = Peer::start(ucx_test_support::without_ucx_settings(&mut command).stdout(log));
    let mut peer = CPeer { process, worker: worker.clone() };
    let endpoint = match link {
        "connect" => listener.accept().wait(),
        "listen" => worker
            .connect(("127.0.0.1", u16::from_be_bytes(peer.hear().try_into().unwrap())))
            .wait(),
        _ => {
            // SAFETY: the peer sends the whole of its worker's address.
            let address = unsafe { Address::from_raw(&peer.hear()) };
            peer.process.channel.send(worker.address().unwrap().as_raw());
            worker.connect_worker(&address)
        }
    };
    (peer, endpoint.unwrap())
}

fn exchange_everything(mode: ErrorMode, link: &str) {
    let _deadline = deadline(170);
    let (mut log, log_writer) = std::io::pipe().unwrap();
    let (mut peer, endpoint) = connect(&PROGRAM, mode, link, log_writer);
    let worker = endpoint.worker();
    let (inbox, region) = (worker.am_inbox(2).unwrap(), worker.context().expose(CAPACITY).unwrap());
    let address = u64::from_ne_bytes(peer.hear().try_into().unwrap());
    // SAFETY: the peer sends the whole key of its buffer, which has that size.
    let remote = endpoint
        .attach(&unsafe { Descriptor::from_raw(address, CAPACITY, MemoryType::Host, &peer.hear()) })
        .unwrap();
    peer.process.channel.send(&region.descriptor().address().to_ne_bytes());
    peer.process.channel.send(region.descriptor().raw_key());

    // The largest size takes the same protocols on every kind of connection.
    for size in SIZES.into_iter().filter(|&size| size < CAPACITY || link == "connect") {
        peer.order(b't', size);
        let sent = endpoint.tag_send(1, pattern(1, size)).wait().unwrap();
        assert!(worker.tag_recv_vec(2).wait().unwrap().buffer == sent && peer.hear() == b"done");

        peer.order(b'a', size);
        let sent =
            endpoint.am_send(AmEnvelope::new(1).header(b"ping"), pattern(2, size)).wait().unwrap();
        let answer = inbox.recv().wait().unwrap();
        assert!(
            answer.header() == b"pong"
                && answer.recv_vec().wait().unwrap() == sent
                && peer.hear() == b"done"
        );

        peer.order(b's', size);
        let (sent, mut echoed) =
            (endpoint.stream_send(pattern(3, size)).wait().unwrap(), Vec::new());
        while echoed.len() < size {
            echoed.extend(endpoint.stream_recv(Vec::with_capacity(1 << 20)).wait().unwrap().1);
        }
        assert!(echoed == sent && peer.hear() == b"done");

        // Our put and its put make one round trip; its get and our get make another.
        let sent = remote.put(0, pattern(4, size)).wait().unwrap();
        endpoint.flush().wait().unwrap();
        peer.run(b'p', size);
        assert!(region.read_vec(0, size).unwrap() == sent);
        region.write(0, &pattern(5, size)).unwrap();
        peer.run(b'g', size);
        assert!(remote.get(0, size, sent).wait().unwrap() == pattern(5, size));
    }

    let mut stream = endpoint.stream().unwrap();
    peer.order(b's', 2 << 20);
    let mut echoed = vec![0; 2 << 20];
    std::io::Write::write_all(&mut stream, &pattern(6, 2 << 20)).unwrap();
    stream.read_exact(&mut echoed).unwrap();
    assert!(echoed == pattern(6, 2 << 20) && peer.hear() == b"done");

    if mode == ErrorMode::None {
        remote.fetch_atomic(0, Atomic::Swap(40u64)).wait().unwrap();
        assert_eq!(remote.fetch_atomic(0, Atomic::Add(2u64)).wait().unwrap(), 40);
        region.atomic_u64(0).unwrap().store(1, Ordering::SeqCst);
        peer.run(b'+', 6);
        assert_eq!(region.atomic_u64(0).unwrap().load(Ordering::SeqCst), 7);
    }
    let is_over_shm = endpoint.require_transport("shm").is_ok();
    endpoint.close().wait().unwrap();
    peer.order(b'q', 0);
    peer.process.join();

    // Only the goodbye that protects messages in shared memory may draw a warning.
    let mut text = String::new();
    log.read_to_string(&mut text).unwrap();
    assert!(text.lines().all(|line| is_over_shm && line.contains("65535")), "{text}");
}

#[test]
fn with_failure_detection() {
    ["connect", "listen", "address"]
        .into_iter()
        .for_each(|link| exchange_everything(ErrorMode::Peer, link));
}

#[test]
fn without_failure_detection() {
    ["connect", "listen", "address"]
        .into_iter()
        .for_each(|link| exchange_everything(ErrorMode::None, link));
}
