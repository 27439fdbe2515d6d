//! A node's settings, and what it demands of its worker.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::driver::{Driver, lanes_must_match};
use super::mailbox::Mailbox;
use super::{Mesh, Node};
use crate::{Context, Error, ErrorKind, ErrorMode, Result, Threading, Version, Worker};

/// Builds a [`Mesh`]. Peers need not agree on any setting but [`am_id`](Self::am_id).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct MeshBuilder {
    pub(super) window: u64,
    pub(super) send_limit: u64,
    pub(super) send_timeout: Duration,
    pub(super) hold_time: Duration,
    pub(super) connect_timeout: Duration,
    pub(super) silence_timeout: Duration,
    pub(super) backoff: (Duration, Duration),
    pub(super) am_id: u16,
    same_rails_everywhere: bool,
}

impl Default for MeshBuilder {
    fn default() -> Self {
        MeshBuilder {
            window: 4 << 20,
            send_limit: 256 << 20,
            send_timeout: Duration::from_secs(30),
            hold_time: Duration::from_millis(100),
            connect_timeout: Duration::from_secs(10),
            silence_timeout: Duration::from_secs(10),
            backoff: (Duration::from_millis(20), Duration::from_secs(2)),
            am_id: 65534,
            same_rails_everywhere: false,
        }
    }
}

impl MeshBuilder {
    /// How many bytes from each peer may be unread here before its sends wait. One message may
    /// overshoot, and each counts for 1 KiB more than its size. The default is 4 MiB.
    pub fn window(self, bytes: usize) -> Self {
        MeshBuilder { window: bytes as u64, ..self }
    }

    /// How many bytes of unfinished sends to one peer there may be, counted as for the
    /// [`window`](Self::window). A send beyond that fails at once, unless it is the only one or
    /// was made with [`Mesh::send_when_room`]. The default is 256 MiB.
    pub fn send_limit(self, bytes: usize) -> Self {
        MeshBuilder { send_limit: bytes as u64, ..self }
    }

    /// How long a send may wait for a connection and for room at the peer. It then has as long
    /// again to arrive, or its connection counts as lost. The default is 30 s.
    pub fn send_timeout(self, timeout: Duration) -> Self {
        MeshBuilder { send_timeout: timeout, ..self }
    }

    /// While this node is read with [`Mesh::incoming`], how long a large message's data stays with
    /// its sender, so that it can go straight into the reader's buffers. After that the node fetches
    /// it, which costs a copy. The send does not end meanwhile, so keep this well below every peer's
    /// send timeout; it is cut to half of this node's. The default is 100 ms.
    pub fn hold_time(self, time: Duration) -> Self {
        MeshBuilder { hold_time: time, ..self }
    }

    /// How long one attempt to connect may take. When a connected peer's id dials again, the old
    /// connection has a tenth of this to prove itself alive. The default is 10 s.
    pub fn connect_timeout(self, timeout: Duration) -> Self {
        MeshBuilder { connect_timeout: timeout, ..self }
    }

    /// The longest that a peer can fail to answer heartbeats before it counts as lost. Heartbeats
    /// queue behind data, so leave time for the largest transfer. The default is 10 s.
    pub fn silence_timeout(self, timeout: Duration) -> Self {
        MeshBuilder { silence_timeout: timeout, ..self }
    }

    /// The pause before dialling a peer again. It doubles from `first` to `longest` while attempts
    /// fail, and is cut by up to half at random. The default is 20 ms to 2 s.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        MeshBuilder { backoff: (first, longest), ..self }
    }

    /// The active-message id that all nodes use. The default is 65534.
    pub fn am_id(self, id: u16) -> Self {
        MeshBuilder { am_id: id, ..self }
    }

    /// Says that all hosts have the same `MAX_RNDV_RAILS` and `MAX_EAGER_RAILS`. UCX before 1.16
    /// can abort a process whose peer's differ, so there only the defaults are allowed without this.
    pub fn same_rails_everywhere(self, same: bool) -> Self {
        MeshBuilder { same_rails_everywhere: same, ..self }
    }

    /// Starts a node that listens on `address`. Port 0 picks a free port.
    ///
    /// Its id is the worker's [client id](crate::WorkerBuilder::client_id), so that must be set
    /// and cannot be 0. The context must be in peer error mode. The worker remains free for other work.
    pub fn listen<M: Threading>(
        &self,
        worker: &Worker<M>,
        address: impl ToSocketAddrs,
    ) -> Result<Mesh<M>> {
        let id = worker.client_id().ok_or_else(|| {
            bad_config(
                "a mesh node's id is its worker's client id, and this worker has none: make it \
                 with context.worker_builder().client_id(ID)",
            )
        })?;
        self.check_settings()?;
        self.check_context(worker.context())?;
        let incarnation = RandomState::new().hash_one((SystemTime::now(), std::process::id()));
        let mailbox = Arc::new(Mailbox::new(self));
        let listener = worker.listen(address)?;
        let local_addr = listener.local_addr();
        let _driver = Driver::new(listener, id, incarnation, self, mailbox.clone())?.spawn();
        let worker = worker.clone();
        Ok(Mesh(Arc::new(Node { _driver, mailbox, worker, id, incarnation, local_addr })))
    }

    fn check_settings(&self) -> Result<()> {
        let must_be_positive = [
            ("window", self.window == 0),
            ("send_timeout", self.send_timeout.is_zero()),
            ("connect_timeout", self.connect_timeout.is_zero()),
            ("silence_timeout", self.silence_timeout.is_zero()),
            ("backoff", self.backoff.0.is_zero()),
        ];
        match must_be_positive.iter().find(|(_, is_zero)| *is_zero) {
            Some((name, _)) => Err(bad_config(format!("a mesh's {name} must be above zero"))),
            None if self.backoff.0 > self.backoff.1 => {
                Err(bad_config("a mesh's first backoff must not be above its longest"))
            }
            None => Ok(()),
        }
    }

    fn check_context(&self, context: &Context) -> Result<()> {
        if context.error_mode() != ErrorMode::Peer {
            return Err(bad_config(
                "a mesh must be able to end a lost peer's sends: use ErrorMode::Peer, the default",
            ));
        }
        if self.same_rails_everywhere || !lanes_must_match(context) {
            return Ok(());
        }
        let local_only = ["self", "cuda", "gdr", "rocm"];
        let network = context.transports().iter().filter(|transport| {
            !transport.is_shared_memory()
                && !local_only.iter().any(|name| transport.name().starts_with(name))
        });
        let devices: BTreeSet<_> = network.map(|transport| transport.device()).collect();
        for (name, default) in [("MAX_RNDV_RAILS", "2"), ("MAX_EAGER_RAILS", "1")] {
            let value = context.setting(name).unwrap_or(default);
            if devices.len() > 1 && value != default {
                return Err(bad_config(format!(
                    "UCX_{name} is {value}, and UCX {} fails or aborts between hosts whose numbers \
                     of rails differ: leave it at {default}, set UCX_CM_USE_ALL_DEVICES=n on every \
                     host, or use UCX 1.16 or later; if all hosts have this value, say so with \
                     MeshBuilder::same_rails_everywhere",
                    Version::loaded()
                )));
            }
        }
        Ok(())
    }
}

fn bad_config(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
