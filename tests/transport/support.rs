//! What the tests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fs, thread};

use ucx::uct::{Cancellation, Endpoint, Interface, Request, Stage, Worker};
use ucx::{Buffer, Transport};

/// How long a request must stay pending to count as blocked.
pub const A_WHILE: Duration = Duration::from_millis(30);

/// Opens a transport in a worker of its own, on loopback if it is a network.
pub fn open(transport: &str) -> Interface {
    let device = match transport {
        "tcp" => "lo",
        "window" => "files",
        "cuda_copy" => "cuda",
        _ => "memory",
    };
    let worker = Worker::new().unwrap();
    // UCX 1.13 numbers the devices of `self`.
    let opened = worker.open(transport, device).or_else(|error| match transport {
        "self" => worker.open(transport, "memory0"),
        _ => Err(error),
    });
    opened.unwrap_or_else(|error| panic!("{error}, of {:?}", Transport::available()))
}

/// Two interfaces in separate workers, so that a test decides when the peer makes progress.
pub struct Pair {
    pub endpoint: Endpoint,
    pub peer: Interface,
}

impl Pair {
    pub fn connecting(transport: &str) -> Pair {
        let ours = open(transport);
        let peer = if transport == "self" { ours.clone() } else { open(transport) };
        Pair { endpoint: ours.connect(&peer.address()).unwrap(), peer }
    }

    /// For transports with active messages.
    pub fn connected(transport: &str) -> Pair {
        let pair = Pair::connecting(transport);
        pair.finish(pair.endpoint.am_short(0, 0, &[])).unwrap();
        pair.finish(pair.peer.am_recv(0)).unwrap();
        pair.finish(pair.endpoint.flush()).unwrap();
        pair
    }

    pub fn finish<T>(&self, request: Request<T>) -> T {
        drive(&[self.endpoint.interface(), &self.peer], || request.is_finished());
        request.wait()
    }
}

/// Makes progress on all of `interfaces` until `is_done`. The test's deadline bounds it.
pub fn drive(interfaces: &[&Interface], mut is_done: impl FnMut() -> bool) {
    let mut idle = 0;
    while !is_done() {
        let busy = interfaces.iter().filter(|interface| interface.worker().progress()).count();
        idle = if busy == 0 { idle + 1 } else { 0 };
        if idle > 20 {
            thread::sleep(Duration::from_micros(200));
        }
    }
}

/// Checks that a request stays at `stage` although its own worker makes progress.
#[track_caller]
pub fn blocked<T>(request: Request<T>, stage: Stage) -> Request<T> {
    let Err(late) = request.wait_timeout(A_WHILE) else { panic!("the request finished") };
    let request = late.into_request();
    assert_eq!(request.stage(), stage);
    request
}

/// The result of a request that has finished or can be stopped, with no further progress.
#[track_caller]
pub fn ended<T>(request: Request<T>) -> T {
    let Cancellation::Ended(result) = request.cancel() else { panic!("the request is in flight") };
    result
}

/// Message `number` of a series: its number, and then a pattern.
pub fn numbered(number: usize, len: usize) -> Vec<u8> {
    let mut message = vec![number as u8 | 1; len];
    message[..8].copy_from_slice(&number.to_le_bytes());
    message
}

/// Sends [`numbered`] messages with id 1 until one has to be queued. Returns how many, with that.
pub fn fill(endpoint: &Endpoint, len: usize) -> usize {
    let is_queued = |&number: &usize| {
        let request = endpoint.am_bcopy(1, &numbered(number, len));
        !request.is_finished() || request.wait().map(|()| false).unwrap()
    };
    (0..).find(is_queued).unwrap() + 1
}

/// A buffer that counts how often it is dropped.
pub struct Counted(Vec<u8>, Drops);

#[derive(Clone, Default)]
pub struct Drops(Arc<AtomicUsize>);

impl Drops {
    pub fn of(&self, bytes: Vec<u8>) -> Counted {
        Counted(bytes, self.clone())
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        // A transport that still read the bytes would now send these.
        self.0.fill(0xDD);
        self.1.0.fetch_add(1, SeqCst);
    }
}

#[allow(unsafe_code)]
// SAFETY: the vector's bytes stay in place until the drop.
unsafe impl Buffer for Counted {
    fn contents(&self) -> *const [u8] {
        self.0.as_slice()
    }
}

/// How many segments and windows of `window` a process has mapped.
pub fn window_mappings(pid: u32) -> usize {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines().filter(|line| line.contains("ucx-window-") && !line.contains(" ---s ")).count()
}

/// Runs `step`, and checks that it ends within the 5 s in which a failure must be reported.
#[track_caller]
pub fn promptly<T>(step: impl FnOnce() -> T) -> T {
    let (start, result) = (Instant::now(), step());
    assert!(start.elapsed() < Duration::from_secs(5), "it took {:?}", start.elapsed());
    result
}
