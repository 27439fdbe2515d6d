//! The error type, and the one place where UCX's status codes get their meaning.

use std::ffi::CStr;
use std::sync::Arc;
use std::{fmt, io};

use ucx_sys as sys;

use crate::locked_memory;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Nothing listens at the address, or the listener broke the connection off.
    Refused,
    /// The listener turned the connection down. Nothing was delivered.
    Rejected,
    /// No transport leads to the peer.
    Unreachable,
    /// A deadline passed.
    TimedOut,
    /// The peer died, aborted, or can no longer be reached.
    PeerLost,
    /// The endpoint was closed here, or gracefully by the peer.
    Closed,
    /// The operation was cancelled before it took effect.
    Cancelled,
    /// The message is longer than the buffer.
    Truncated,
    /// A range lies outside its region or buffer.
    OutOfBounds,
    /// Messages were discarded because their receiver did not keep up.
    Overflow,
    /// The address or identifier is taken.
    InUse,
    /// An argument is wrong.
    InvalidInput,
    /// Serialized bytes are damaged, or of another kind.
    InvalidData,
    /// A setting is wrong, or differs from the peer's.
    Config,
    /// This UCX, context or transport cannot do that.
    Unsupported,
    /// The system ran out of memory, file descriptors or another resource.
    Exhausted,
    /// Anything else. Later releases may give these errors a kind of their own.
    Other,
}

/// An error from this crate. Cloning is cheap.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    status: Option<i32>,
    message: String,
}

impl Error {
    /// An error of `kind`, for crates that build on this one.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Arc::new(Details { kind, status: None, message: message.into() }))
    }

    /// The error for the `ucs_status_t` that UCX returned from `action`.
    #[cold]
    pub fn from_status(status: impl Into<i32>, action: impl fmt::Display) -> Error {
        let status = status.into();
        let code = sys::ucs_status_t::try_from(status).unwrap_or(sys::UCS_ERR_LAST);
        // SAFETY: UCX returns a static C string for every value.
        let text = unsafe { CStr::from_ptr(sys::ucs_status_string(code)) }.to_string_lossy();
        let message = format!("{action}: {text}");
        Error(Arc::new(Details { kind: kind_of(code), status: Some(status), message }))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The `ucs_status_t` behind this error, if UCX reported it.
    pub fn status(&self) -> Option<i32> {
        self.0.status
    }

    /// The same status under a better kind and message.
    #[cold]
    pub(crate) fn restate(&self, kind: ErrorKind, message: impl Into<String>) -> Error {
        Error(Arc::new(Details { kind, status: self.0.status, message: message.into() }))
    }

    /// The error for a failed system call.
    #[cold]
    pub(crate) fn from_os(error: io::Error, action: &str) -> Error {
        let kind = match error.raw_os_error() {
            Some(libc::ENOMEM | libc::EMFILE | libc::ENFILE | libc::EAGAIN | libc::ENOSPC) => {
                ErrorKind::Exhausted
            }
            _ => ErrorKind::Other,
        };
        Error::new(kind, format!("{action}: {error}")).naming_shortage()
    }

    /// If the message shows that a resource ran out, the same error with its name and the cure.
    #[cold]
    pub(crate) fn naming_shortage(self) -> Error {
        const DESCRIPTORS: &str = "file descriptors: close some, or raise `ulimit -n`";
        const MEMORY: &str = "memory: free some, or raise `ulimit -v`";
        const SHARED: &str = "shared memory: make room in /dev/shm, raise the kernel.shm* limits, or set UCX_TLS=^sm";
        const THREADS: &str = "threads, or of memory for a stack: raise `ulimit -u` or `ulimit -v`";
        // The first entry that matches wins, since UCX calls many failures a lack of memory.
        let signs = [
            ("(ulimit -l)", locked_memory::SHORTAGE),
            ("Too many open files", DESCRIPTORS),
            ("max open files limit", DESCRIPTORS),
            ("No space left", SHARED),
            ("thread: Resource temporarily unavailable", THREADS),
            ("Cannot allocate memory", MEMORY),
            ("check that /dev/shm", SHARED),
            ("mm_iface failed to allocate receive FIFO", SHARED),
            ("Out of memory", MEMORY),
        ];
        // UCX's message omits "(ulimit -l)" for root. But the limit applies to the root of a user
        // namespace, so just after a refusal any failed `ibv_reg_mr` counts.
        let unhinted =
            locked_memory::was_just_met().then_some(("ibv_reg_mr(", locked_memory::SHORTAGE));
        match unhinted.iter().chain(&signs).find(|(sign, _)| self.0.message.contains(sign)) {
            Some((_, what)) => self.restate(ErrorKind::Exhausted, format!("{self}; out of {what}")),
            None => self,
        }
    }

    /// Whether UCX could not map shared memory, and no shortage explains it. If that memory was a
    /// peer's, the peer has nearly always ended.
    pub(crate) fn is_unmappable(&self) -> bool {
        self.kind() == ErrorKind::Other && self.status() == Some(sys::UCS_ERR_SHMEM_SEGMENT.into())
    }

    /// `action` could not pin memory, because of `ulimit -l`.
    #[cold]
    pub(crate) fn unpinned(action: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Exhausted, format!("{action}: out of {}", locked_memory::SHORTAGE))
    }

    /// Whether an operation's error is from [`Error::unpinned`]. UCX's own reports have a status.
    pub(crate) fn is_unpinned(&self) -> bool {
        self.kind() == ErrorKind::Exhausted && self.status().is_none()
    }

    #[cold]
    pub(crate) fn cancelled() -> Error {
        Error::new(ErrorKind::Cancelled, "the operation was cancelled")
    }
}

fn kind_of(status: sys::ucs_status_t) -> ErrorKind {
    match status {
        sys::UCS_ERR_REJECTED => ErrorKind::Rejected,
        sys::UCS_ERR_UNREACHABLE => ErrorKind::Unreachable,
        sys::UCS_ERR_TIMED_OUT => ErrorKind::TimedOut,
        sys::UCS_ERR_CONNECTION_RESET
        | sys::UCS_ERR_NOT_CONNECTED
        | sys::UCS_ERR_LAST_ENDPOINT_FAILURE..=sys::UCS_ERR_FIRST_LINK_FAILURE => {
            ErrorKind::PeerLost
        }
        sys::UCS_ERR_CANCELED => ErrorKind::Cancelled,
        sys::UCS_ERR_MESSAGE_TRUNCATED | sys::UCS_ERR_BUFFER_TOO_SMALL => ErrorKind::Truncated,
        sys::UCS_ERR_OUT_OF_RANGE => ErrorKind::OutOfBounds,
        sys::UCS_ERR_BUSY | sys::UCS_ERR_ALREADY_EXISTS => ErrorKind::InUse,
        sys::UCS_ERR_INVALID_PARAM | sys::UCS_ERR_INVALID_ADDR => ErrorKind::InvalidInput,
        sys::UCS_ERR_UNSUPPORTED | sys::UCS_ERR_NOT_IMPLEMENTED | sys::UCS_ERR_NO_DEVICE => {
            ErrorKind::Unsupported
        }
        sys::UCS_ERR_NO_MEMORY | sys::UCS_ERR_NO_RESOURCE | sys::UCS_ERR_EXCEEDS_LIMIT => {
            ErrorKind::Exhausted
        }
        _ => ErrorKind::Other,
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        let kind = match error.kind() {
            ErrorKind::Refused | ErrorKind::Rejected => io::ErrorKind::ConnectionRefused,
            ErrorKind::Unreachable => io::ErrorKind::HostUnreachable,
            ErrorKind::TimedOut => io::ErrorKind::TimedOut,
            ErrorKind::PeerLost => io::ErrorKind::ConnectionReset,
            ErrorKind::Closed => io::ErrorKind::BrokenPipe,
            ErrorKind::InUse => io::ErrorKind::AddrInUse,
            ErrorKind::InvalidInput | ErrorKind::OutOfBounds | ErrorKind::Config => {
                io::ErrorKind::InvalidInput
            }
            ErrorKind::InvalidData | ErrorKind::Truncated => io::ErrorKind::InvalidData,
            ErrorKind::Unsupported => io::ErrorKind::Unsupported,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, error)
    }
}

/// An [`Error`] that hands the operation's buffer back. `?` turns it into a plain `Error`.
pub struct BufferError<B> {
    error: Error,
    buffer: B,
}

impl<B> BufferError<B> {
    /// Pairs an error with the buffer to hand back.
    pub fn new(error: Error, buffer: B) -> Self {
        BufferError { error, buffer }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.error.kind()
    }

    /// The error itself.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The buffer, which UCX no longer uses.
    pub fn into_buffer(self) -> B {
        self.buffer
    }

    /// The error and the buffer.
    pub fn into_parts(self) -> (Error, B) {
        (self.error, self.buffer)
    }
}

impl<B> fmt::Display for BufferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for BufferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for BufferError<B> {}

impl<B> From<BufferError<B>> for Error {
    fn from(error: BufferError<B>) -> Error {
        error.error
    }
}

impl<B> From<BufferError<B>> for io::Error {
    fn from(error: BufferError<B>) -> io::Error {
        error.error.into()
    }
}

/// Checks that `len` bytes at `offset` fit into the `size` bytes of `what`.
#[inline]
pub(crate) fn check_range(
    offset: usize,
    len: usize,
    size: usize,
    what: &'static str,
) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn outside(offset: usize, len: usize, size: usize, what: &str) -> Error {
        Error::new(
            ErrorKind::OutOfBounds,
            format!("{len} bytes at offset {offset} do not fit the {size} bytes of the {what}"),
        )
    }
    match offset.checked_add(len) {
        Some(end) if end <= size => Ok(()),
        _ => Err(outside(offset, len, size, what)),
    }
}
