//! The error type.

use std::sync::Arc;
use std::{fmt, io};

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, to match on. Kinds that [`ucx::ErrorKind`] has too mean the same there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No metadata is loaded for an agent of that name.
    UnknownPeer,
    /// The peer has been invalidated or has restarted since this was prepared.
    StalePeer,
    /// The peer died, left, or can no longer be reached.
    PeerLost,
    /// No connection could be made to a peer, a listener or etcd.
    Unreachable,
    /// A region has been deregistered since this was prepared.
    Deregistered,
    /// A descriptor lies outside every region, or an index outside its list.
    OutOfBounds,
    /// The two sides of a transfer differ in the number or the sizes of their blocks.
    Mismatch,
    /// A deadline passed.
    TimedOut,
    /// The transfer was cancelled.
    Cancelled,
    /// Notifications or events were discarded because their receiver did not keep up.
    Overflow,
    /// The address or range is taken.
    InUse,
    /// An argument is wrong.
    InvalidInput,
    /// Serialized bytes are damaged, or of another kind.
    InvalidData,
    /// A blob, frame, message or name is over its limit.
    TooLarge,
    /// A setting is wrong, or differs from the peer's.
    Config,
    /// This build, this UCX or the peer cannot do that.
    Unsupported,
    /// Memory, file descriptors or room in a queue ran out.
    Exhausted,
    /// Anything else. Later releases may give these errors a kind of their own.
    Other,
}

/// An error from this crate. Cloning is cheap.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Arc<str>>) -> Error {
        Error { kind, message: message.into() }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same error, with what was being done.
    pub(crate) fn within(self, action: impl fmt::Display) -> Error {
        Error::new(self.kind, format!("{action}: {self}"))
    }

    /// For `map_err` on the I/O of `action`.
    pub(crate) fn io(action: impl fmt::Display) -> impl FnOnce(io::Error) -> Error {
        move |error| {
            use io::ErrorKind::*;
            // Linux's numbers for too many open files, which have no kind.
            const ENFILE: i32 = 23;
            const EMFILE: i32 = 24;
            let kind = match error.kind() {
                TimedOut => ErrorKind::TimedOut,
                ConnectionRefused | HostUnreachable | NetworkUnreachable => ErrorKind::Unreachable,
                ConnectionReset | BrokenPipe | UnexpectedEof => ErrorKind::PeerLost,
                AddrInUse => ErrorKind::InUse,
                InvalidInput | AddrNotAvailable => ErrorKind::InvalidInput,
                InvalidData => ErrorKind::InvalidData,
                FileTooLarge => ErrorKind::TooLarge,
                OutOfMemory | WouldBlock => ErrorKind::Exhausted,
                _ if matches!(error.raw_os_error(), Some(ENFILE | EMFILE)) => ErrorKind::Exhausted,
                _ => ErrorKind::Other,
            };
            Error::new(kind, format!("{action}: {error}"))
        }
    }
}

impl From<ucx::Error> for Error {
    fn from(error: ucx::Error) -> Error {
        use ucx::ErrorKind::*;
        let kind = match error.kind() {
            Refused | Rejected | Unreachable => ErrorKind::Unreachable,
            // The agent cancels nothing in UCX, so that too means that the endpoint has ended.
            PeerLost | Closed | Cancelled => ErrorKind::PeerLost,
            TimedOut => ErrorKind::TimedOut,
            OutOfBounds => ErrorKind::OutOfBounds,
            Overflow => ErrorKind::Overflow,
            InUse => ErrorKind::InUse,
            InvalidInput => ErrorKind::InvalidInput,
            InvalidData | Truncated => ErrorKind::InvalidData,
            Config => ErrorKind::Config,
            Unsupported => ErrorKind::Unsupported,
            Exhausted => ErrorKind::Exhausted,
            _ => ErrorKind::Other,
        };
        Error::new(kind, error.to_string())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        use ErrorKind::*;
        let kind = match error.kind {
            UnknownPeer => io::ErrorKind::NotFound,
            StalePeer | PeerLost => io::ErrorKind::ConnectionReset,
            Unreachable => io::ErrorKind::HostUnreachable,
            TimedOut => io::ErrorKind::TimedOut,
            InUse => io::ErrorKind::AddrInUse,
            Deregistered | OutOfBounds | Mismatch | InvalidInput | Config => {
                io::ErrorKind::InvalidInput
            }
            InvalidData => io::ErrorKind::InvalidData,
            Unsupported => io::ErrorKind::Unsupported,
            Cancelled | Overflow | TooLarge | Exhausted | Other => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}
