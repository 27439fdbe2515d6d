//! Flush and fence.

use std::rc::Rc;

use ucx_sys as sys;

use crate::context::Features;
use crate::endpoint::Endpoint;
use crate::endpoint::state::{EndpointState, Phase, Role};
use crate::endpoint::table::Table;
use crate::error::Result;
use crate::request::Request;
use crate::request::posted::{Completion, Started};
use crate::worker::Worker;
use crate::worker::counts::Kind;
use crate::worker::slots::Label;
use crate::worker::threading::Threading;

impl<M: Threading> Endpoint<M> {
    /// Ends when every put, get and atomic posted on this endpoint before it has taken effect at
    /// the target, whether or not their requests were kept. It fails if any of them did.
    ///
    /// Over RDMA it reads a byte of the last put back, so the peer must not have freed that memory.
    ///
    /// It says nothing of messages; only an answer or a [`close`](Self::close) does.
    ///
    /// Cancel-safe through `&mut`. A dropped flush takes an earlier operation's error with it.
    pub fn flush(&self) -> Request<Completion, M> {
        self.worker().post(Ok(()), (), |core, ()| {
            let state: &Rc<EndpointState> = self.inner.get(core);
            state
                .ready_for(Features::empty())
                .inspect_err(|_| core.extension::<Table>().forget_loss(state.id))?;
            let whole = core.slots.take(core);
            state.track(whole, Role::Background, state.clone());
            state.label(whole, Kind::Flush, 0);
            state.add_flush(whole);
            whole.end_part(Ok(()));
            Ok(Started::Pending(whole))
        })
    }
}

impl<M: Threading> Worker<M> {
    /// A [flush](Endpoint::flush) of every endpoint of this worker. Over RDMA, peers must therefore
    /// keep the regions that have unflushed puts.
    ///
    /// It also fails, once, if an endpoint has ended with writes that no flush or close confirmed
    /// or reported.
    pub fn flush(&self) -> Request<Completion, M> {
        self.post(Ok(()), (), |core, ()| {
            let table = core.extension::<Table>();
            let whole = core.slots.take(core);
            whole.set_label(Label { kind: Kind::Flush, bytes: 0, endpoint: None });
            for state in table
                .filter(|state| state.phase.get() < Phase::Finished && state.ledger.needs_flush())
            {
                state.add_flush(whole);
            }
            whole.end_part(table.take_loss().map_or(Ok(()), Err));
            Ok(Started::Pending(whole))
        })
    }

    /// Orders this worker's puts, gets and atomics: those before the fence take effect at each
    /// target before those after it.
    ///
    /// UCX's protocols from 1.16 on keep that order only by a flush, so there this blocks until a
    /// [`flush`](Self::flush) has ended, and fails and reads back as that would. Use that call for a deadline.
    pub fn fence(&self) -> Result<()> {
        // UCX's own flush would also wait for connections that are pending, with no timer running.
        let mode = self.context().setting("FENCE_MODE");
        if self.context().profile().new_protocols && matches!(mode, None | Some("auto" | "strong"))
        {
            return self.flush().wait();
        }
        let core = self.lock();
        core.has_fenced.set(true);
        // SAFETY: the worker is alive and locked.
        let fence = || unsafe { sys::ucp_worker_fence(core.handle()) };
        core.set_up("fencing", || core.perhaps_fencing(fence))
    }
}
