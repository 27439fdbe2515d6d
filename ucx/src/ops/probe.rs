//! Looking at tagged messages before receiving them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::task::Waker;
use std::{fmt, ptr};

use ucx_sys as sys;

use super::tag::{Received, TagFilter, TagInfo, TagRecv, check_tag_feature, receive};
use super::vec_for;
use crate::buffer::BufferMut;
use crate::endpoint::Endpoint;
use crate::endpoint::state::{Expecting, Phase};
use crate::error::{Error, Result};
use crate::request::data::Data;
use crate::request::posted::{InFlight, Posted, Started};
use crate::request::{Operation, Request, opaque_debug};
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::core::{Core, Extension};
use crate::worker::counts::Kind;
use crate::worker::lock::Locked;
use crate::worker::params::Params;
use crate::worker::slots::Outcome;
use crate::worker::threading::{Local, Threading};
use crate::worker::timeline::Began;
use crate::worker::wait_list::{Ticket, WaitList};

impl<M: Threading> Worker<M> {
    /// The tag and size of the next message that passes `filter`, if one has arrived. It stays for
    /// a receive. This does not drive the worker.
    pub fn tag_peek(&self, filter: impl Into<TagFilter>) -> Result<Option<TagInfo>> {
        let filter = filter.into();
        let core = self.lock();
        check_tag_feature(&core)?;
        Ok(probe(&core, filter, false).map(|(_, info)| info))
    }

    /// Waits for a message that passes `filter`, and claims it, so that you can choose a buffer.
    ///
    /// Cancel-safe.
    pub fn tag_probe(&self, filter: impl Into<TagFilter>) -> Request<TagProbe, M> {
        self.look_for(filter.into(), |_, waiter| TagProbe(waiter))
    }

    /// Receives the next message that passes `filter` into a new `Vec` of its size.
    ///
    /// Cancel-safe through `&mut`. Dropping the request loses a message that has begun to arrive.
    pub fn tag_recv_vec(&self, filter: impl Into<TagFilter>) -> Request<TagRecvVec, M> {
        self.look_for(filter.into(), |_, waiter| TagRecvVec { waiter, from: None, receive: None })
    }

    fn look_for<T, O: Operation<M, Output = Result<T>>>(
        &self,
        filter: TagFilter,
        operation: impl FnOnce(&Locked<'_>, ProbeWaiter) -> O,
    ) -> Request<O, M> {
        let core = self.lock();
        match check_tag_feature(&core) {
            Ok(()) => Request::pending(self, operation(&core, ProbeWaiter::new(&core, filter))),
            Err(error) => Request::ready(Err(error)),
        }
    }
}

impl<M: Threading> Endpoint<M> {
    /// As [`Worker::tag_recv_vec`], but fails when this endpoint ends before a message has come.
    ///
    /// Tags belong to the worker, so the message may come from any of its peers.
    pub fn tag_recv_vec(&self, filter: impl Into<TagFilter>) -> Request<TagRecvVec, M> {
        self.worker().look_for(filter.into(), |core, waiter| {
            let from = Some((Expecting::new(self.inner.get(core)), Ticket::default()));
            TagRecvVec { waiter, from, receive: None }
        })
    }
}

/// The oldest message that waits in UCX for a receive.
pub(crate) fn oldest_unreceived(core: &Core) -> Option<TagInfo> {
    check_tag_feature(core).ok()?;
    probe(core, TagFilter::ANY, false).map(|(_, info)| info)
}

/// The worker must have the tag feature.
fn probe(core: &Core, filter: TagFilter, claim: bool) -> Option<(sys::ucp_tag_message_h, TagInfo)> {
    let mut info = sys::ucp_tag_recv_info_t::default();
    // SAFETY: the worker is alive and locked.
    let message = unsafe {
        sys::ucp_tag_probe_nb(core.handle(), filter.tag, filter.mask, claim.into(), &mut info)
    };
    (!message.is_null()).then_some((message, TagInfo { tag: info.sender_tag, len: info.length }))
}

/// A message that is out of UCX's queue, and must be received exactly once.
struct Claimed {
    core: *const Core,
    /// Null once received.
    message: Cell<sys::ucp_tag_message_h>,
    info: TagInfo,
}

impl Claimed {
    fn take(core: &Core, filter: TagFilter) -> Result<Claimed> {
        let (message, info) = probe(core, filter, true).ok_or_else(Error::cancelled)?;
        Ok(Claimed { core, message: Cell::new(message), info })
    }

    /// The caller's request must own `data`.
    fn receive(&self, core: &Core, data: &Data) -> Result<Started> {
        let started = receive(core, data, |start, count, params| {
            // SAFETY: the message is unreceived, and the request or its slot owns the memory.
            unsafe {
                sys::ucp_tag_msg_recv_nbx(
                    core.handle(),
                    start,
                    count,
                    self.message.replace(ptr::null_mut()),
                    params,
                )
            }
        });
        // Not every release reports the tag and size for this call.
        started.map(|started| match started {
            Started::Done(_) => {
                core.counts.add(Kind::TagReceive, 1, self.info.len as u64);
                Started::Done(Outcome { len: self.info.len, tag: self.info.tag })
            }
            pending => pending,
        })
    }
}

/// An unreceived message would leak, and leave a rendezvous sender waiting.
impl Drop for Claimed {
    fn drop(&mut self) {
        if self.message.get().is_null() {
            return;
        }
        // SAFETY: whatever holds this keeps the worker alive and locked. No memory is involved.
        unsafe {
            let core = &*self.core;
            let params = Params::tag_receive(core.slots.next());
            let returned = sys::ucp_tag_msg_recv_nbx(
                core.handle(),
                ptr::dangling_mut(),
                0,
                self.message.get(),
                params.as_ptr(),
            );
            if sys::UCS_PTR_IS_PTR(returned) {
                core.slots.take(core).detach();
            }
        }
    }
}

/// A message from [`Worker::tag_probe`] that waits for a buffer. Dropping it discards the message,
/// and its sender sees success.
pub struct TagMessage<M: Threading = Local> {
    claimed: Bound<Claimed, M>,
    info: TagInfo,
}

impl<M: Threading> TagMessage<M> {
    /// The message's tag and size.
    pub fn info(&self) -> TagInfo {
        self.info
    }

    /// Receives the message into `buffer`'s space, as [`Worker::tag_recv`] would.
    pub fn recv<B: BufferMut>(self, mut buffer: B) -> Request<TagRecv<B>, M> {
        self.claimed.worker().post(Data::space(&mut buffer), buffer, |core, data| {
            self.claimed.get(core).receive(core, &data)
        })
    }
}

impl<M: Threading> fmt::Debug for TagMessage<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TagMessage").field(&self.info).finish()
    }
}

/// The filters that tasks wait on. UCX has no callback for a message that no receive wants.
#[derive(Default)]
pub(crate) struct Probes {
    /// When each probe began that has not found its message, for snapshots.
    pub(crate) waiting: RefCell<BTreeSet<Began>>,
    filters: RefCell<Vec<TagFilter>>,
    waiters: WaitList,
}

impl Extension for Probes {
    fn watch(&self, core: &Core) -> bool {
        let mut filters = self.filters.borrow_mut();
        if self.waiters.is_empty()
            || filters.iter().any(|&filter| probe(core, filter, false).is_some())
        {
            filters.clear();
            self.waiters.wake_all(core);
        }
        !filters.is_empty()
    }
}

struct ProbeWaiter {
    filter: TagFilter,
    ticket: Ticket,
    probes: Rc<Probes>,
    began: Began,
}

impl ProbeWaiter {
    fn new(core: &Core, filter: TagFilter) -> ProbeWaiter {
        let (probes, began) = (core.extension::<Probes>(), core.timeline.begin());
        probes.waiting.borrow_mut().insert(began);
        ProbeWaiter { filter, ticket: Ticket::default(), probes, began }
    }

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        let has_come = self
            .probes
            .waiters
            .poll(core, &mut self.ticket, waker, || probe(core, self.filter, false).is_some());
        if !has_come && waker.is_some() {
            let mut filters = self.probes.filters.borrow_mut();
            if !filters.contains(&self.filter) {
                filters.push(self.filter);
            }
            core.start_watching();
        }
        has_come
    }

    fn leave(&self, core: &Core) {
        self.probes.waiters.leave(core, &self.ticket);
        self.probes.waiting.borrow_mut().remove(&self.began);
    }
}

/// See [`Worker::tag_probe`].
pub struct TagProbe(ProbeWaiter);
opaque_debug!(TagProbe);

impl<M: Threading> Operation<M> for TagProbe {
    type Output = Result<TagMessage<M>>;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        self.0.poll(core, waker)
    }

    fn finish(self, worker: &Worker<M>, core: Locked<'_>) -> Self::Output {
        let filter = self.0.filter;
        Operation::<M>::abandon(self, &core);
        Claimed::take(&core, filter)
            .map(|claimed| TagMessage { info: claimed.info, claimed: Bound::new(worker, claimed) })
    }

    fn abandon(self, core: &Core) {
        self.0.leave(core);
    }
}

/// See [`Worker::tag_recv_vec`].
pub struct TagRecvVec {
    waiter: ProbeWaiter,
    /// The endpoint whose end this does not outlast.
    from: Option<(Expecting, Ticket)>,
    receive: Option<Result<(Started, Vec<u8>)>>,
}
opaque_debug!(TagRecvVec);

impl<M: Threading> Operation<M> for TagRecvVec {
    type Output = Result<Received<Vec<u8>>>;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        if self.receive.is_none() && self.waiter.poll(core, waker) {
            self.waiter.leave(core);
            self.receive = Some(Claimed::take(core, self.waiter.filter).and_then(|claimed| {
                let mut bytes = vec_for(claimed.info.len)?;
                Ok((claimed.receive(core, &Data::space(&mut bytes)?)?, bytes))
            }));
        }
        if self.receive.is_none()
            && let Some((from, ticket)) = &mut self.from
            && from.waiters.poll(core, ticket, waker, || from.phase.get() >= Phase::Finished)
        {
            self.receive = from.error().map(Err);
        }
        match &self.receive {
            Some(Ok((Started::Pending(slot), _))) => slot.poll(core, waker),
            receive => receive.is_some(),
        }
    }

    fn finish(self, worker: &Worker<M>, core: Locked<'_>) -> Self::Output {
        let receive = self.into_receive(&core).unwrap_or_else(|| Err(Error::cancelled()))?;
        Ok(match receive {
            (Started::Done(outcome), bytes) => TagRecv::result(bytes, outcome, Ok(())),
            (Started::Pending(slot), payload) => {
                TagRecv::new(InFlight::new(slot, payload)).finish(worker, core)
            }
        }?)
    }

    fn cancel(&mut self, core: &Core) -> bool {
        self.receive.is_none() || Operation::<M>::poll(self, core, None)
    }

    fn abandon(self, core: &Core) {
        if let Some(Ok((Started::Pending(slot), bytes))) = self.into_receive(core) {
            slot.abandon(core, bytes);
        }
    }
}

impl TagRecvVec {
    fn into_receive(self, core: &Core) -> Option<Result<(Started, Vec<u8>)>> {
        self.waiter.leave(core);
        if let Some((from, ticket)) = &self.from {
            from.waiters.leave(core, ticket);
        }
        self.receive
    }
}
