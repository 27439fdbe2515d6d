//! The conformance suite passes a sound fabric, and names the flaw of an unsound one.

use std::io;
use std::os::fd::BorrowedFd;

use ucx_test_support::{deadline, isolated};
use ucx_transport::window::{Faults, FileSegment, FileWindow, WindowFabric, inject};
use ucx_transport::{Address, Device, Fabric, LinkError, Note, Window, conformance};

const SHORT_WRITES: u8 = 0;
const TORN_WORDS: u8 = 1;
const GARBLED_NOTES: u8 = 2;
const DROPPED_NOTES: u8 = 3;
const IMMORTAL_PEERS: u8 = 4;
const SMALL_SEGMENTS: u8 = 5;
const BAD_NAME: u8 = 6;
const NO_DEVICE: u8 = 7;
const PANICKING_FLUSH: u8 = 8;
/// It conforms, except that a flush panics after a write of [`POISON`].
pub const POISONABLE: u8 = 9;
pub const POISON: &[u8] = b"this makes the fabric panic";

/// `window`, with one flaw.
pub struct Flawed<const FLAW: u8>(WindowFabric);
pub struct FlawedWindow<const FLAW: u8>(FileWindow, bool);

impl<const FLAW: u8> Fabric for Flawed<FLAW> {
    const NAME: &'static str = if FLAW == BAD_NAME { "my_fabric" } else { "flawed" };
    type Segment = FileSegment;
    type Window = FlawedWindow<FLAW>;

    fn devices() -> io::Result<Vec<Device>> {
        Ok(if FLAW == NO_DEVICE { Vec::new() } else { vec![Device::new("adapter0")] })
    }

    fn open(device: &str) -> io::Result<Self> {
        WindowFabric::open(device).map(Flawed)
    }

    fn address(&self) -> Address {
        self.0.address()
    }

    fn can_reach(&self, peer: &Address) -> bool {
        self.0.can_reach(peer)
    }

    fn create_segment(&mut self, len: usize) -> io::Result<FileSegment> {
        self.0.create_segment(if FLAW == SMALL_SEGMENTS { len / 2 } else { len })
    }

    fn open_window(
        &mut self,
        peer: &Address,
        id: u64,
        len: usize,
    ) -> Result<Self::Window, LinkError> {
        Ok(FlawedWindow(self.0.open_window(peer, id, len)?, FLAW == PANICKING_FLUSH))
    }

    fn ring(&mut self, peer: &Address, note: &Note) -> Result<(), LinkError> {
        match FLAW {
            GARBLED_NOTES => self.0.ring(peer, &note.map(|byte| byte & 0x0F)),
            DROPPED_NOTES => self.0.ring(peer, note).or(Ok(())),
            _ => self.0.ring(peer, note),
        }
    }

    fn next_note(&mut self) -> io::Result<Option<Note>> {
        self.0.next_note()
    }

    fn doorbell(&self) -> BorrowedFd<'_> {
        self.0.doorbell()
    }

    fn is_alive(&mut self, peer: &Address) -> bool {
        FLAW == IMMORTAL_PEERS || self.0.is_alive(peer)
    }
}

impl<const FLAW: u8> Window for FlawedWindow<FLAW> {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.1 |= bytes == POISON;
        let len = if FLAW == SHORT_WRITES { bytes.len() & !3 } else { bytes.len() };
        self.0.write(offset, &bytes[..len]);
    }

    fn write_word(&mut self, offset: usize, word: u64) {
        self.0.write_word(offset, if FLAW == TORN_WORDS { word as u32 as u64 } else { word });
    }

    fn flush(&mut self) -> Result<(), LinkError> {
        assert!(!self.1, "a bug in the fabric");
        self.0.flush()
    }
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn window_conforms() {
    let _deadline = deadline(60);
    conformance::run::<WindowFabric>().unwrap();
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn window_conforms_on_a_link_with_retriable_errors() {
    isolated(&[], || {
        let _deadline = deadline(60);
        inject(Faults::Retriable { percent: 30 });
        conformance::run::<WindowFabric>().unwrap();
    });
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "needs UCX 1.22")]
fn each_flaw_is_named() {
    let _deadline = deadline(60);
    type Run = fn() -> io::Result<()>;
    let runs: [(Run, &str); 9] = [
        (conformance::run::<Flawed<SHORT_WRITES>>, "adapter0: writes:"),
        (conformance::run::<Flawed<TORN_WORDS>>, "ordering: a word was torn"),
        (conformance::run::<Flawed<GARBLED_NOTES>>, "doorbell: a note did not arrive intact"),
        (conformance::run::<Flawed<DROPPED_NOTES>>, "doorbell: waited 5s for every note"),
        (conformance::run::<Flawed<IMMORTAL_PEERS>>, "liveness:"),
        (conformance::run::<Flawed<SMALL_SEGMENTS>>, "segments: a segment must have"),
        (conformance::run::<Flawed<BAD_NAME>>, "lower-case letters and digits"),
        (conformance::run::<Flawed<NO_DEVICE>>, "no device"),
        (conformance::run::<Flawed<PANICKING_FLUSH>>, "panic: a bug in the fabric"),
    ];
    // Some wait out the suite's patience, so they wait together.
    for (run, words) in runs.map(|(run, words)| (std::thread::spawn(run), words)) {
        let complaint = run.join().unwrap().expect_err(words).to_string();
        assert!(complaint.contains(words), "{complaint}");
    }
}

#[test]
fn only_ucx_1_22_is_accepted() {
    let outcome = ucx_transport::check_ucx();
    if cfg!(ucx_1_22) {
        return outcome.unwrap();
    }
    for error in [outcome.unwrap_err(), conformance::run::<WindowFabric>().unwrap_err()] {
        assert_eq!(error.kind(), io::ErrorKind::Unsupported);
        let loaded = ucx::Version::loaded().minor();
        let words = format!("UCX 1.{loaded} is loaded: run on UCX 1.22");
        assert!(error.to_string().contains(&words), "{error}");
    }
}
