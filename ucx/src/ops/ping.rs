//! Asking whether a peer's worker is being driven.

use crate::endpoint::{Endpoint, control};
use crate::request::Request;
use crate::request::posted::Completion;
use crate::worker::counts::Kind;
use crate::worker::threading::Threading;

impl<M: Threading> Endpoint<M> {
    /// Ends when the peer's worker has answered, which needs no call of the peer's program.
    ///
    /// It tells a peer that does not take its messages, which answers, from one that is stopped or
    /// does not drive its worker. It queues behind what was sent before it. A peer on plain UCX
    /// cannot answer, so then it fails as [`Unsupported`](crate::ErrorKind::Unsupported).
    ///
    /// Cancel-safe. A dropped one still shows in [`stats`](Self::stats) until it is answered.
    pub fn ping(&self) -> Request<Completion, M> {
        self.worker().post(Ok(()), (), |core, ()| {
            let state = self.inner.get(core);
            state.count(Kind::Ping, 0, control::send_ping(state))
        })
    }
}
