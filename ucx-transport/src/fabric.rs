//! What a vendor implements.

use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::time::Duration;
use std::{error, fmt, io};

/// Names one open [`Fabric`] among all that can reach each other. The contents are the fabric's.
pub type Address = [u8; 16];

/// What a doorbell carries. The contents are this crate's.
pub type Note = [u8; 40];

/// One attachment to an interconnect. Each UCX worker opens one per device.
///
/// The methods run inside UCX calls, on one thread at a time, and should not wait for a peer.
/// A panic counts as a fatal error of that method.
pub trait Fabric: Sized + Send + 'static {
    /// The transport's name, as in `UCX_TLS`: one to nine lower-case letters and digits.
    const NAME: &'static str;

    /// Local memory that a peer writes.
    type Segment: Segment;

    /// A way to write a peer's segment.
    type Window: Window;

    /// Lists this host's adapters. None is not an error.
    fn devices() -> io::Result<Vec<Device>>;

    /// Attaches to the device of that name.
    fn open(device: &str) -> io::Result<Self>;

    /// This attachment's address. No later attachment may have the same.
    fn address(&self) -> Address;

    /// Whether `peer` is on the same interconnect, alive or not. The answer must not change.
    fn can_reach(&self, peer: &Address) -> bool;

    /// Makes a segment of at least `len` bytes, filled with zeros. One peer opens it, once.
    fn create_segment(&mut self, len: usize) -> io::Result<Self::Segment>;

    /// Opens a window on the first `len` bytes of a peer's segment. `peer` may be this attachment.
    /// A segment that has been dropped gives a fatal error.
    fn open_window(
        &mut self,
        peer: &Address,
        segment: u64,
        len: usize,
    ) -> Result<Self::Window, LinkError>;

    /// Rings a peer's doorbell. After `Ok` the note must arrive, unless the peer is lost. Notes
    /// may arrive twice or out of order. When the peer has no room, return [`LinkError::Retry`].
    fn ring(&mut self, peer: &Address, note: &Note) -> Result<(), LinkError>;

    /// Takes a note from this attachment's doorbell. It is off the data path, so a system call is
    /// fine. An error fails every connection.
    fn next_note(&mut self) -> io::Result<Option<Note>>;

    /// An fd that is readable while a note waits, and not after [`next_note`](Self::next_note) has
    /// returned `None`. It must always be the same one.
    fn doorbell(&self) -> BorrowedFd<'_>;

    /// Whether `peer` is still attached and the link to it usable. Each connected peer is asked
    /// about once a second, and `false` fails its connections for good.
    fn is_alive(&mut self, peer: &Address) -> bool;
}

/// Local memory that a peer writes. Dropping it withdraws it.
///
/// # Safety
///
/// [`memory`](Self::memory) must be initialised, and valid for reads until the segment is dropped,
/// also if the segment is moved. A peer's write after the drop must not reach memory that this
/// process uses for anything else.
pub unsafe trait Segment: Send {
    /// What a peer passes to [`Fabric::open_window`]. An attachment never uses an id twice.
    fn id(&self) -> u64;

    /// The memory, aligned to 64 bytes or more.
    fn memory(&self) -> NonNull<[u8]>;
}

/// A way to write a peer's segment. Nothing is ever read through it, and every write is in bounds.
///
/// Between two flushes, writes may land in any order or be damaged.
pub trait Window: Send {
    /// Starts to write `bytes` at `offset`, which is a multiple of 8.
    fn write(&mut self, offset: usize, bytes: &[u8]);

    /// Starts to write a word at `offset`, which is a multiple of 8. It must land whole or not at
    /// all, even during a link error.
    fn write_word(&mut self, offset: usize, word: u64);

    /// Ends a group of writes.
    ///
    /// `Ok` means that all writes since the last flush are intact, and have landed or are as good
    /// as this processor's own stores: the peer sees them before any later write, and at the
    /// latest after a sequentially consistent fence here. After [`LinkError::Retry`] they are
    /// made again.
    fn flush(&mut self) -> Result<(), LinkError>;
}

/// Why a link operation failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum LinkError {
    /// It may or may not have happened, and may work later. It is tried again for as long as the
    /// peer is alive.
    Retry,
    /// It will not work again. The connection fails, and the cause goes to UCX's log.
    Fatal(io::Error),
}

impl From<io::Error> for LinkError {
    fn from(cause: io::Error) -> LinkError {
        LinkError::Fatal(cause)
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LinkError::Retry => f.write_str("retriable link error"),
            LinkError::Fatal(cause) => write!(f, "fatal link error: {cause}"),
        }
    }
}

impl error::Error for LinkError {}

/// An adapter, and the figures by which UCX ranks it against other transports.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    pub(crate) name: String,
    pub(crate) same_host_only: bool,
    pub(crate) latency: Duration,
    pub(crate) bytes_per_second: u64,
}

impl Device {
    /// A network device, with a latency of 1 µs and a bandwidth of 1 GB/s. The name has 1 to 31
    /// bytes, and is what `UCX_NET_DEVICES` selects.
    pub fn new(name: impl Into<String>) -> Device {
        Device {
            name: name.into(),
            same_host_only: false,
            latency: Duration::from_micros(1),
            bytes_per_second: 1_000_000_000,
        }
    }

    /// Says that it reaches no other host. `UCX_SHM_DEVICES` then selects it instead.
    #[must_use]
    pub fn same_host_only(self) -> Device {
        Device { same_host_only: true, ..self }
    }

    /// Sets the one-way latency of a small message.
    #[must_use]
    pub fn latency(self, latency: Duration) -> Device {
        Device { latency, ..self }
    }

    /// Sets the bandwidth.
    #[must_use]
    pub fn bandwidth(self, bytes_per_second: u64) -> Device {
        Device { bytes_per_second: bytes_per_second.max(1), ..self }
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }
}
