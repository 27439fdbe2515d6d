//! A slot holds the state of one operation that UCX has not finished, at an address that never changes.
//!
//! A posting call names the first free slot as its callback's argument, and takes that slot only
//! if UCX returns a request. An operation that completes at once therefore leaves it untouched.
//!
//! ```text
//!            a tag receive is posted                 it succeeds
//!  Free ---------------------------> PlainReceive ----------------> PlainReceiveDone --+
//!   |                                  |       |                                       |
//!   | any other operation is posted    |       | it fails, and the worker settles      |
//!   v                                  |       v                                       |
//!  Awaited <-- an endpoint watches it -+      Done ---- the request takes the result --+--> Free
//!   |    |                                     ^
//!   |    +--- it ends, and the worker settles -+
//!   |
//!   | the request is dropped (also from PlainReceive), or the worker itself posted it
//!   v
//!  Detached --- it ends, and the worker settles and drops the buffer --------------------> Free
//! ```
//!
//! UCX's callback only records the end, and queues the slot. [`Slots::settle_one`] acts on that
//! once UCX has returned.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::ffi::c_void;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::task::Waker;

use ucx_sys as sys;

use super::core::Core;
use super::counts::Kind;
use super::lock::Delivery;
use super::parked::Parked;
use super::span::DeferredSpan;
use super::timeline::Began;
use crate::error::{Error, ErrorKind, Result};
use crate::locked_memory;

/// What an operation belongs to, such as its endpoint. The slot keeps it alive.
pub(crate) trait Observer {
    /// UCX has finished. `note` is what was given to [`SlotRef::observe`]. Returns the result that
    /// the request will see, whose error may say more than UCX's.
    fn completed(self: Rc<Self>, core: &Core, note: u64, result: Result<()>) -> Result<()>;

    /// The request has given its result, or was dropped.
    fn released(self: Rc<Self>, _core: &Core, _note: u64) {}
}

/// What UCX reported about a finished receive.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    pub(crate) len: usize,
    pub(crate) tag: u64,
}

/// What a pending operation is, for snapshots.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    pub(crate) kind: Kind,
    pub(crate) bytes: usize,
    /// The number in its endpoint's id.
    pub(crate) endpoint: Option<u64>,
}

/// The two states in which the operation has ended come last, so one comparison finds both.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum State {
    /// On the list of free slots.
    Free,
    /// A pending tag receive that only its request cares about. This is the most frequent case, so
    /// its success takes a shorter way.
    PlainReceive,
    /// Pending, and a request waits for it.
    Awaited,
    /// Pending, with no request. The slot owns the buffer, and is freed as soon as it ends.
    Detached,
    /// Ended. The result waits for the request to take it.
    Done,
    /// A plain receive has succeeded. Only `outcome` was written, so nothing needs resetting.
    PlainReceiveDone,
}

pub(crate) struct Slot {
    core: *const Core,
    state: Cell<State>,
    /// How many parts have not finished. Most operations have one; a batch has one for each block.
    /// A free slot has 1 already, because UCX can call back before the posting call has returned.
    remaining: Cell<usize>,
    /// Whether it counts among [`Slots::transfers`].
    is_transfer: Cell<bool>,
    status: Cell<sys::ucs_status_t>,
    outcome: Cell<Outcome>,
    /// UCX's request, valid while `remaining` is above 0. Tag receives keep it until they are
    /// cancelled, and closes for [`Slots::give_up_closes`].
    request: Cell<*mut c_void>,
    error: Cell<Option<Error>>,
    waker: Cell<Option<Waker>>,
    observer: RefCell<Option<Rc<dyn Observer>>>,
    /// Passed back to the observer, which uses it to tell its operations apart.
    note: Cell<u64>,
    /// The buffer of an operation whose request was dropped.
    parked: Cell<Option<Parked>>,
    began: Cell<Began>,
    /// Only a pending transfer has these, and not if it is one of the worker's own.
    label: Cell<Option<Label>>,
    span: Cell<Option<DeferredSpan>>,
    /// For what UCX reads or writes besides the buffer: a header, an iov array, an atomic's words.
    scratch: Cell<Vec<u64>>,
    /// Holds UCX's request for a receive, which spares UCX its own pool.
    request_room: Box<[CacheLine]>,
    next_free: Cell<Option<SlotRef>>,
    next_finished: Cell<Option<SlotRef>>,
}

/// A slot of a live worker, to be used with that worker locked.
#[derive(Clone, Copy)]
pub(crate) struct SlotRef(NonNull<Slot>);

impl Deref for SlotRef {
    type Target = Slot;

    #[inline(always)]
    fn deref(&self) -> &Slot {
        // SAFETY: slots live as long as their core, and whoever has a `SlotRef` keeps that alive.
        unsafe { self.0.as_ref() }
    }
}

pub(crate) struct Slots {
    /// Never empty.
    first_free: Cell<SlotRef>,
    /// The queue of slots that UCX has finished, and that wait to be settled.
    first_finished: Cell<Option<SlotRef>>,
    last_finished: Cell<Option<SlotRef>>,
    /// How many pending operations need only progress to finish. Tag receives are not counted, as
    /// they also need the peer to send something.
    transfers: Cell<usize>,
    all: RefCell<Vec<SlotRef>>,
}

#[derive(Default)]
#[repr(align(64))]
struct CacheLine(#[allow(dead_code, reason = "only UCX reads it")] UnsafeCell<[u64; 8]>);

fn allocate(core: *const Core, request_size: usize) -> SlotRef {
    let lines = request_size.div_ceil(size_of::<CacheLine>());
    SlotRef(NonNull::from(Box::leak(Box::new(Slot {
        core,
        state: Cell::new(State::Free),
        remaining: Cell::new(1),
        is_transfer: Cell::new(false),
        status: Cell::new(sys::UCS_OK),
        outcome: Cell::default(),
        request: Cell::new(ptr::null_mut()),
        error: Cell::default(),
        waker: Cell::default(),
        observer: RefCell::default(),
        note: Cell::new(0),
        parked: Cell::default(),
        began: Cell::default(),
        label: Cell::default(),
        span: Cell::default(),
        scratch: Cell::default(),
        request_room: (0..lines).map(|_| CacheLine::default()).collect(),
        next_free: Cell::default(),
        next_finished: Cell::default(),
    }))))
}

impl Slots {
    pub(super) fn new(core: *const Core, request_size: usize) -> Slots {
        let first = allocate(core, request_size);
        Slots {
            first_free: Cell::new(first),
            first_finished: Cell::default(),
            last_finished: Cell::default(),
            transfers: Cell::new(0),
            all: RefCell::new(vec![first]),
        }
    }

    /// The slot that the next pending operation will get.
    #[inline(always)]
    pub(crate) fn next(&self) -> SlotRef {
        self.first_free.get()
    }

    pub(super) fn transfers(&self) -> usize {
        self.transfers.get()
    }

    /// Takes the [`next`](Self::next) slot for a tag receive.
    #[inline(always)]
    pub(crate) fn take_for_receive(&self, core: &Core, request: *mut c_void) -> SlotRef {
        let slot = self.next();
        self.first_free.set(slot.next_free.get().unwrap_or_else(|| self.grow(core)));
        slot.state.set(State::PlainReceive);
        slot.request.set(request);
        slot.began.set(core.timeline.begin());
        // UCX may have queued work that does not make the event fd readable.
        core.rouse();
        slot
    }

    /// Takes the [`next`](Self::next) slot for any other operation.
    pub(crate) fn take(&self, core: &Core) -> SlotRef {
        let slot = self.take_for_receive(core, ptr::null_mut());
        slot.state.set(State::Awaited);
        slot.is_transfer.set(true);
        self.transfers.set(self.transfers.get() + 1);
        slot
    }

    #[cold]
    fn grow(&self, core: &Core) -> SlotRef {
        let slot = allocate(core, core.profile.request_size);
        self.all.borrow_mut().push(slot);
        slot
    }

    fn free(&self, slot: SlotRef) {
        slot.remaining.set(1);
        slot.status.set(sys::UCS_OK);
        self.free_untouched(slot);
    }

    #[inline(always)]
    fn free_untouched(&self, slot: SlotRef) {
        slot.state.set(State::Free);
        slot.next_free.set(Some(self.first_free.replace(slot)));
    }

    fn push_finished(&self, core: &Core, slot: SlotRef) {
        match self.last_finished.replace(Some(slot)) {
            Some(last) => last.next_finished.set(Some(slot)),
            None => self.first_finished.set(Some(slot)),
        }
        core.needs_attention.set(true);
    }

    /// Acts on the oldest finished slot. Returns whether there was one.
    pub(crate) fn settle_one(&self, core: &Core) -> bool {
        let Some(slot) = self.first_finished.get() else { return false };
        self.first_finished.set(slot.next_finished.take());
        if self.first_finished.get().is_none() {
            self.last_finished.set(None);
        }
        let is_transfer = slot.is_transfer.replace(false);
        if is_transfer {
            self.transfers.set(self.transfers.get() - 1);
        }

        let mut result = match (slot.error.take(), slot.status.get()) {
            (Some(error), _) => Err(error),
            (None, sys::UCS_OK) => Ok(()),
            (None, sys::UCS_ERR_CANCELED) if !is_transfer && !slot.request.get().is_null() => {
                Err(sender_gone())
            }
            (None, status) => Err(failure(status)),
        };
        if let Some(observer) = slot.observer() {
            result = observer.completed(core, slot.note.get(), result);
        }
        let is_users = slot.label.take().is_some() || !is_transfer;
        let failure = result.as_ref().err().filter(|error| error.kind() != ErrorKind::Cancelled);
        if let Some(error) = failure.filter(|_| is_users) {
            core.failed_operations.add(error);
        }
        slot.close_span(core, failure);
        if slot.state.get() == State::Detached {
            if let Some(parked) = slot.parked.take() {
                core.deliver_later(Delivery::Drop(parked));
            }
            slot.observer.take();
            self.free(slot);
        } else {
            slot.state.set(State::Done);
            slot.error.set(result.err());
            if let Some(waker) = slot.waker.take() {
                core.wake_later(waker);
            }
        }
        true
    }

    /// Visits the user's operations that have not ended.
    pub(crate) fn for_each_pending(&self, mut visit: impl FnMut(Label, Began)) {
        for slot in self.all.borrow().iter().filter(|slot| slot.is_pending()) {
            let tag_receive = Label { kind: Kind::TagReceive, bytes: 0, endpoint: None };
            if let Some(label) =
                if slot.is_transfer.get() { slot.label.get() } else { Some(tag_receive) }
            {
                visit(label, slot.began.get());
            }
        }
    }

    /// Cancels the unmatched receives that `observer` watches.
    pub(crate) fn cancel_receives_of(&self, core: &Core, observer: *const ()) {
        let is_its = |slot: &&SlotRef| {
            slot.observer().is_some_and(|own| Rc::as_ptr(&own).cast() == observer)
        };
        self.all.borrow().iter().filter(is_its).for_each(|slot| slot.cancel(core));
    }

    #[cfg(feature = "tokio")]
    pub(super) fn wake_all(&self, core: &Core) {
        self.all
            .borrow()
            .iter()
            .filter_map(|slot| slot.waker.take())
            .for_each(|waker| core.wake_later(waker));
    }

    /// Frees the requests of pending closes, since UCX aborts if it finds one as it destroys the worker.
    pub(super) fn give_up_closes(&self) {
        for slot in self.all.borrow().iter().filter(|slot| slot.is_transfer.get()) {
            let request = slot.request.replace(ptr::null_mut());
            if slot.remaining.get() > 0 && !request.is_null() {
                // SAFETY: the request is pending, and freeing it suppresses its callback.
                unsafe { sys::ucp_request_free(request) };
            }
        }
    }

    pub(super) fn has_parked(&self) -> bool {
        self.all.borrow().iter().any(|slot| {
            let parked = slot.parked.take();
            let is_parked = parked.is_some();
            slot.parked.set(parked);
            is_parked
        })
    }

    pub(super) fn leak_parked(&self) {
        self.all.borrow().iter().for_each(|slot| std::mem::forget(slot.parked.take()));
    }

    /// Releases what is left once UCX's worker is destroyed, which skips some callbacks.
    pub(super) fn clear(&self, core: &Core) {
        self.first_finished.set(None);
        self.last_finished.set(None);
        for slot in self.all.borrow().iter() {
            slot.observer.take();
            slot.close_span(core, None);
            if let Some(parked) = slot.parked.take() {
                core.deliver_later(Delivery::Drop(parked));
            }
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        for slot in self.all.take() {
            // SAFETY: each slot was leaked from a box once, and UCX's worker is gone.
            drop(unsafe { Box::from_raw(slot.0.as_ptr()) });
        }
    }
}

/// The error for an operation that UCX ended with `status`.
#[cold]
pub(crate) fn failure(status: sys::ucs_status_t) -> Error {
    if status == sys::UCS_ERR_IO_ERROR && locked_memory::was_just_met() {
        return Error::unpinned("pinning the operation's buffer");
    }
    Error::from_status(status, "the operation failed")
}

/// The error for a receive that UCX cancels unasked.
#[cold]
pub(crate) fn sender_gone() -> Error {
    let message =
        "a message's data was still at its sender when their connection ended: send it again";
    Error::new(ErrorKind::PeerLost, message)
}

impl SlotRef {
    /// # Safety
    ///
    /// `argument` must come from [`as_argument`](Self::as_argument), on a live worker.
    #[inline(always)]
    pub(super) unsafe fn from_argument(argument: *mut c_void) -> SlotRef {
        // SAFETY: the caller's promise.
        SlotRef(unsafe { NonNull::new_unchecked(argument.cast()) })
    }

    #[inline(always)]
    pub(super) fn as_argument(self) -> *mut c_void {
        self.0.as_ptr().cast()
    }

    /// UCX lays its request out below this address.
    #[inline(always)]
    pub(super) fn request_room_end(self) -> *mut c_void {
        self.request_room.as_ptr_range().end.cast_mut().cast()
    }

    /// Gives `words` of storage that stay in place until the operation ends.
    pub(crate) fn scratch(self, words: usize) -> *mut u64 {
        let mut scratch = self.scratch.take();
        if scratch.len() < words {
            scratch.resize(words, 0);
        }
        let start = scratch.as_mut_ptr();
        self.scratch.set(scratch);
        start
    }

    /// Notes UCX's request for the close that has this slot.
    pub(crate) fn hold_close(self, request: *mut c_void) {
        self.request.set(request);
    }

    pub(crate) fn set_label(self, label: Label) {
        self.label.set(Some(label));
    }

    pub(crate) fn set_span(self, span: DeferredSpan) {
        self.span.set(Some(span));
    }

    fn close_span(self, core: &Core, failure: Option<&Error>) {
        if let Some(span) = self.span.take() {
            let failure = failure.cloned();
            span.close(core, move |span| {
                failure.inspect(|error| tracing::trace!(parent: span, %error, "failed"));
            });
        }
    }

    fn is_pending(self) -> bool {
        matches!(self.state.get(), State::PlainReceive | State::Awaited | State::Detached)
            && self.remaining.get() > 0
    }

    pub(crate) fn observe(self, observer: Rc<dyn Observer>, note: u64) {
        self.state.set(State::Awaited);
        self.observer.replace(Some(observer));
        self.note.set(note);
    }

    #[inline(always)]
    fn core(&self) -> &Core {
        // SAFETY: a slot is used only while its core is alive and locked.
        unsafe { &*self.core }
    }

    fn observer(self) -> Option<Rc<dyn Observer>> {
        self.observer.borrow().clone()
    }

    /// Makes the operation wait for one more part.
    #[inline]
    pub(crate) fn add_part(self) {
        self.remaining.set(self.remaining.get() + 1);
    }

    /// Ends a tag receive that has succeeded, from its callback.
    #[inline(always)]
    pub(super) fn record_received(self, outcome: Outcome) {
        self.core().counts.add(Kind::TagReceive, 1, outcome.len as u64);
        if self.state.get() != State::PlainReceive {
            return self.record(sys::UCS_OK, outcome);
        }
        self.outcome.set(outcome);
        self.state.set(State::PlainReceiveDone);
        if let Some(waker) = self.waker.take() {
            self.core().wake_later(waker);
        }
    }

    /// Ends one part, from a callback. The first failure counts.
    #[inline(never)]
    pub(super) fn record(self, status: sys::ucs_status_t, outcome: Outcome) {
        self.outcome.set(outcome);
        if status != sys::UCS_OK && self.status.get() == sys::UCS_OK {
            self.status.set(status);
        }
        self.remaining.set(self.remaining.get() - 1);
        if self.remaining.get() == 0 {
            self.core().slots.push_finished(self.core(), self);
        }
    }

    /// Ends one part that UCX does not call back for.
    pub(crate) fn end_part(self, result: Result<()>) {
        if let Err(error) = result {
            self.error.set(self.error.take().or(Some(error)));
        }
        self.record(sys::UCS_OK, self.outcome.get());
    }

    /// Whether the operation has ended. If not, `waker` is woken when it does.
    #[inline(always)]
    pub(crate) fn poll(self, core: &Core, waker: Option<&Waker>) -> bool {
        if let Some(waker) = waker.filter(|_| self.state.get() < State::Done) {
            self.waker.set(Some(super::wait_list::renew(core, self.waker.take(), waker)));
        }
        self.state.get() >= State::Done
    }

    /// Asks UCX to cancel, which it does only for a tag receive that is not matched yet.
    pub(crate) fn cancel(self, core: &Core) {
        if self.is_pending() && !self.is_transfer.get() && !self.request.get().is_null() {
            let request = self.request.replace(ptr::null_mut());
            // SAFETY: the request is this worker's, and has not completed.
            unsafe { sys::ucp_request_cancel(core.handle(), request) };
        }
    }

    /// Takes the result of an operation that has ended, and frees the slot.
    #[inline(always)]
    pub(crate) fn finish(self, core: &Core) -> (Outcome, Result<()>) {
        let outcome = self.outcome.get();
        if self.state.get() == State::PlainReceiveDone {
            core.slots.free_untouched(self);
            return (outcome, Ok(()));
        }
        (outcome, self.finish_settled(core))
    }

    fn finish_settled(self, core: &Core) -> Result<()> {
        debug_assert!(self.state.get() == State::Done);
        let finished = self.error.take().map_or(Ok(()), Err);
        if let Some(observer) = self.observer.take() {
            observer.released(core, self.note.get());
        }
        core.slots.free(self);
        finished
    }

    /// Lets the operation end with no request, as the worker's own operations do.
    pub(crate) fn detach(self) {
        self.state.set(State::Detached);
    }

    /// Gives the operation up. `payload` is dropped once UCX is done with it.
    pub(crate) fn abandon<T: Send + 'static>(self, core: &Core, payload: T) {
        if self.state.get() >= State::Done {
            _ = self.finish(core);
            return core.drop_later(payload);
        }
        self.detach();
        self.parked.set(Some(Parked::new(payload)));
        if let Some(waker) = self.waker.take() {
            core.drop_later(waker);
        }
        if let Some(observer) = self.observer() {
            observer.released(core, self.note.get());
        }
        self.cancel(core);
    }
}
