//! NIXL's failures, with the cause that NIXL would only log.

use std::fmt;

use ucx_agent::ErrorKind;

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// NIXL's statuses for failure. Python has an exception for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The request has never been posted.
    NotPosted,
    /// An argument is wrong.
    InvalidParam,
    /// A backend failed, or there is none that can do this.
    Backend,
    /// There is no such plug-in, peer or registered range.
    NotFound,
    /// Bytes are not what they should be.
    Mismatch,
    /// The request's transfer is still under way.
    RepostActive,
    /// The backend does not do this.
    NotSupported,
    /// The peer is gone.
    RemoteDisconnect,
    /// The transfer was cancelled.
    Cancelled,
    /// Telemetry is off.
    NoTelemetry,
}

impl Status {
    pub(crate) fn because(self, message: impl fmt::Display) -> Error {
        Error { status: self, message: message.to_string() }
    }
}

/// A status and its cause.
#[derive(Clone, Debug)]
pub struct Error {
    status: Status,
    message: String,
}

impl Error {
    /// The status that NIXL gives in this case.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl From<ucx_agent::Error> for Error {
    fn from(error: ucx_agent::Error) -> Error {
        use ErrorKind::*;
        let status = match error.kind() {
            UnknownPeer | StalePeer | Deregistered | OutOfBounds => Status::NotFound,
            PeerLost => Status::RemoteDisconnect,
            Mismatch | InvalidInput | TooLarge => Status::InvalidParam,
            InvalidData => Status::Mismatch,
            Cancelled => Status::Cancelled,
            _ => Status::Backend,
        };
        status.because(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
