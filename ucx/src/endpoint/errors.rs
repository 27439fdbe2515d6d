//! The kinds and words of an endpoint's errors. One status of UCX's can have several causes, and the
//! endpoint's state tells them apart.

use ucx_sys as sys;

use super::state::{EndpointState, Phase};
use crate::context::Features;
use crate::error::{Error, ErrorKind};
use crate::locked_memory;

impl EndpointState {
    pub(crate) fn peer_name(&self) -> String {
        match (self.peer_addr, self.peer.get()) {
            (Some(address), _) => format!("the peer at {address}"),
            (None, Some(origin)) => format!("the worker in process {}", origin.pid()),
            (None, None) => "the worker at a raw address".to_owned(),
        }
    }

    /// Why the endpoint takes no more operations, once it has failed or begun to close.
    pub(crate) fn error(&self) -> Option<Error> {
        let closed = || {
            Error::new(
                ErrorKind::Closed,
                format!("the endpoint to {} was closed", self.peer_name()),
            )
        };
        self.failure.get().cloned().or_else(|| (self.phase.get() > Phase::Open).then(closed))
    }

    /// Why an operation that needs `feature` may not be posted now.
    #[cold]
    #[inline(never)]
    pub(super) fn refusal(&self, feature: Features) -> Error {
        let still_connecting =
            || Error::new(ErrorKind::Other, format!("{} is still connecting", self.peer_name()));
        self.core()
            .profile
            .check_features(feature)
            .err()
            .or_else(|| self.error())
            .unwrap_or_else(still_connecting)
    }

    /// Restates an operation's error as the endpoint's, which knows the cause.
    #[cold]
    #[inline(never)]
    pub(crate) fn explain(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::Truncated => error,
            _ if error.is_unpinned() => error,
            ErrorKind::Cancelled if self.phase.get() >= Phase::Finished => {
                self.error().unwrap_or(error)
            }
            ErrorKind::Cancelled => error,
            // A receive can have matched another peer's message.
            ErrorKind::PeerLost if error.status().is_none() => {
                self.failure.get().cloned().unwrap_or(error)
            }
            _ => self.failure.get().cloned().unwrap_or_else(|| self.describe(&error)),
        }
    }

    /// Says what UCX's status means for this peer, at this point.
    pub(crate) fn describe(&self, error: &Error) -> Error {
        let peer = self.peer_name();
        let connecting = self.phase.get() == Phase::Connecting && self.is_client;
        let status = error.status().unwrap_or_default() as sys::ucs_status_t;
        let (kind, message) = match error.kind() {
            ErrorKind::Rejected => (
                ErrorKind::Rejected,
                format!("{peer} rejected the connection, or uses another error mode or IP version"),
            ),
            // UCX reports a closed port as a reset, too, if a send meets it first.
            ErrorKind::PeerLost if connecting => (
                ErrorKind::Refused,
                format!(
                    "{peer} refused the connection: check that it is listening, in the same error mode and on the same UCX version"
                ),
            ),
            _ if self.core().profile.has_rdma
                && [sys::UCS_ERR_IO_ERROR, sys::UCS_ERR_CANCELED].contains(&status)
                && locked_memory::was_just_met() =>
            {
                (ErrorKind::Exhausted, Error::unpinned(format!("lost {peer}")).to_string())
            }
            // After rdmacm has met a closed port UCX tries TCP, and reports that attempt's failure.
            ErrorKind::Unreachable if connecting && self.core().profile.has_rdma => (
                ErrorKind::Unreachable,
                format!(
                    "{peer} refused the connection or cannot be reached: check that it is listening, and that the route to it is by one of this context's devices"
                ),
            ),
            // This is UCX's word for a network that is down.
            _ if connecting && status == sys::UCS_ERR_IO_ERROR => (
                ErrorKind::Unreachable,
                format!("could not connect to {peer}: check the link and the route to it"),
            ),
            // A card cancels the requests of a queue pair that has failed.
            _ if [sys::UCS_ERR_IO_ERROR, sys::UCS_ERR_CANCELED].contains(&status)
                && self.has_failed_in_ucx() =>
            {
                (
                    ErrorKind::PeerLost,
                    format!("lost {peer}: the link or the route to it has failed"),
                )
            }
            // A send or a handshake can find the peer's memory gone before anything else tells.
            _ if error.is_unmappable() && self.peer_is_known_dead() => {
                (ErrorKind::PeerLost, format!("lost {peer}: its process has ended"))
            }
            _ if error.is_unmappable() => (
                if connecting { ErrorKind::Unreachable } else { ErrorKind::PeerLost },
                format!(
                    "could not map the shared memory of {peer}: its worker has ended, or else this process may not open that memory and needs UCX_TLS=^sm"
                ),
            ),
            ErrorKind::PeerLost if self.closing.peer_said_goodbye.get() => {
                (ErrorKind::Closed, format!("{peer} closed the connection"))
            }
            kind => {
                let verb = if connecting {
                    "could not connect to"
                } else if kind == ErrorKind::PeerLost {
                    "lost"
                } else {
                    "an operation failed on"
                };
                (kind, Error::from_status(status, format_args!("{verb} {peer}")).to_string())
            }
        };
        error.restate(kind, message)
    }
}
