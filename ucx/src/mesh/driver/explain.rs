//! The errors for the machines' causes.

use std::net::SocketAddr;

use crate::mesh::MeshBuilder;
use crate::mesh::frame::Reason;
use crate::mesh::machine::Cause;
use crate::{Context, Error, ErrorKind, Version};

const OWN_ID: &str = "give each node an id of its own";
const SAME_RELEASE: &str = "all nodes must run releases with one mesh format";

/// Whether connecting fails if the two hosts' devices or rails differ, as it does before UCX 1.16.
pub fn lanes_must_match(context: &Context) -> bool {
    Version::loaded() < Version::new(1, 16, 0) && context.setting("CM_USE_ALL_DEVICES") != Some("n")
}

/// Makes the errors for what went wrong between node `id` and `peer`.
pub struct Explain<'a> {
    pub id: u64,
    pub peer: u64,
    pub settings: &'a MeshBuilder,
    /// What UCX or the parser said, if either spoke.
    pub detail: Option<&'a Error>,
}

impl Explain<'_> {
    /// Why a connection, or a send on it, has ended.
    pub fn loss(&self, cause: Cause) -> Error {
        let Explain { id, peer, settings, .. } = *self;
        let MeshBuilder { send_timeout, connect_timeout, silence_timeout, .. } = settings;
        let (kind, message) = match cause {
            Cause::Transport => {
                let is_closed = self.detail.is_some_and(|error| error.kind() == ErrorKind::Closed);
                let kind = if is_closed { ErrorKind::Closed } else { ErrorKind::PeerLost };
                (kind, format!("lost node {peer}: {}", self.detail_or("UCX failed")))
            }
            Cause::Unusable => (
                ErrorKind::Config,
                format!("cannot dial node {peer}: {}", self.detail_or("bad address")),
            ),
            Cause::Garbled => (ErrorKind::InvalidData, self.garbled()),
            Cause::Overdue => (
                ErrorKind::TimedOut,
                format!(
                    "node {peer} did not answer within {connect_timeout:?}: check that it is a mesh \
                     node with the same am_id, and that its worker is being driven"
                ),
            ),
            Cause::Silent => (
                ErrorKind::PeerLost,
                format!(
                    "lost node {peer}, which answered no heartbeat within {silence_timeout:?}: its \
                     link is down, it is stopped, or its worker is not being driven"
                ),
            ),
            Cause::Stalled => (
                ErrorKind::PeerLost,
                format!(
                    "lost node {peer}, which did not acknowledge a message within {send_timeout:?}"
                ),
            ),
            Cause::Expired => (
                ErrorKind::TimedOut,
                format!(
                    "node {peer} had no room for this message, or one sent before it, within \
                     {send_timeout:?}: it must read its messages sooner, or have a larger window"
                ),
            ),
            Cause::NoHeaders => (
                ErrorKind::Unsupported,
                format!(
                    "this message, or one sent before it, has a header, and node {peer} runs a \
                     release that takes none: upgrade that node, or send the header as data"
                ),
            ),
            Cause::Replaced => (
                ErrorKind::PeerLost,
                format!("lost node {peer}, which has restarted or dialled again"),
            ),
            Cause::Disconnected => {
                (ErrorKind::Closed, format!("this node disconnected from node {peer}"))
            }
            Cause::Bye(Reason::Leaving) => {
                (ErrorKind::Closed, format!("node {peer} has disconnected"))
            }
            Cause::Bye(Reason::AlreadyConnected) => (
                ErrorKind::Rejected,
                format!("node {peer} still has an earlier connection to this node"),
            ),
            Cause::Bye(Reason::DuplicateId) => (
                ErrorKind::InUse,
                format!("node {peer} is connected to another live node with the id {id}: {OWN_ID}"),
            ),
            Cause::Bye(Reason::WrongNode { id: found }) if found == id => (
                ErrorKind::InUse,
                format!(
                    "the address of node {peer} leads to a node with this node's own id {id}: \
                     correct the address, or {OWN_ID}"
                ),
            ),
            Cause::Bye(Reason::WrongNode { id: found }) => (
                ErrorKind::Config,
                format!(
                    "the address of node {peer} leads to node {found}: correct it with Mesh::add_peer"
                ),
            ),
            Cause::Bye(Reason::Garbled) => (
                ErrorKind::InvalidData,
                format!("node {peer} does not understand this node: {SAME_RELEASE}"),
            ),
        };
        Error::new(kind, message)
    }

    /// Why an attempt to connect has ended.
    pub fn failed_dial(&self, cause: Cause, context: &Context) -> Error {
        use ErrorKind::{PeerLost, Refused, TimedOut, Unreachable};
        let error = match self.detail.filter(|_| cause == Cause::Transport) {
            Some(error) => {
                Error::new(error.kind(), format!("dialling node {}: {error}", self.peer))
            }
            None => self.loss(cause),
        };
        if !matches!(error.kind(), PeerLost | Refused | TimedOut | Unreachable)
            || !lanes_must_match(context)
        {
            return error;
        }
        let message = format!(
            "{error}. If the node is up, UCX {} is the likely cause: it cannot connect hosts whose \
             numbers of devices or rails differ. Give UCX_NET_DEVICES the same devices on both, set \
             UCX_CM_USE_ALL_DEVICES=n on every host, or use UCX 1.16 or later",
            Version::loaded()
        );
        Error::new(error.kind(), message)
    }

    /// Why a wait for a connection has ended.
    pub fn never_connected(&self, last_attempt: Option<&Error>) -> Error {
        let why = last_attempt.map_or("nothing has answered yet".to_owned(), Error::to_string);
        let (peer, waited) = (self.peer, self.settings.send_timeout);
        Error::new(
            ErrorKind::TimedOut,
            format!("no connection to node {peer} within {waited:?}: {why}"),
        )
    }

    pub fn no_address(&self) -> Error {
        let peer = self.peer;
        let message = match peer {
            0 => "no node has the id 0: ids start at 1".to_owned(),
            _ => format!("node {peer} is not connected and has no address: call Mesh::add_peer"),
        };
        Error::new(ErrorKind::Unreachable, message)
    }

    /// Why a caller with the peer's id is turned away.
    pub fn turned_away(&self, reason: Reason, caller: SocketAddr) -> Error {
        let Explain { id, peer, .. } = *self;
        let (kind, why) = match reason {
            Reason::Garbled => (ErrorKind::InvalidData, self.garbled()),
            Reason::WrongNode { .. } if peer != id => (
                ErrorKind::Config,
                format!(
                    "node {peer} has this address for a node other than {id}: correct it there"
                ),
            ),
            _ => (ErrorKind::InUse, format!("another live node has its id {peer}: {OWN_ID}")),
        };
        Error::new(kind, format!("rejected the caller at {caller}: {why}"))
    }

    fn garbled(&self) -> String {
        format!("node {} sent {}: {SAME_RELEASE}", self.peer, self.detail_or("a frame out of turn"))
    }

    fn detail_or(&self, otherwise: &str) -> String {
        self.detail.map_or(otherwise.to_owned(), Error::to_string)
    }
}

pub fn no_client_id(caller: SocketAddr) -> Error {
    let message = format!(
        "rejected the caller at {caller}, which has no client id: only mesh nodes can connect here"
    );
    Error::new(ErrorKind::Config, message)
}
