//! Which puts, gets and atomics a flush must cover.
//!
//! UCX's own flush can return while a GPU copy is pending (1.20.1), and says nothing of an earlier
//! operation that failed. So a flush first waits for the operations before it, then asks UCX,
//! and over RDMA then reads back.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ucx_sys as sys;

use super::read_back::{LatestWrites, Target};
use super::state::{EndpointState, Role, decrement, increment};
use crate::error::{Error, Result};
use crate::request::posted::Started;
use crate::worker::params::Params;
use crate::worker::slots::SlotRef;

#[derive(Default)]
pub(crate) struct Ledger {
    /// How many writes were posted, and how many of those a flush has confirmed.
    writes: Cell<u64>,
    confirmed_writes: Cell<u64>,
    /// How many operations did not complete at once; each is numbered by this count.
    numbered: Cell<u64>,
    pending: Cell<usize>,
    /// The first failure that no flush has covered yet.
    unreported: Cell<Option<Error>>,
    flushes: RefCell<Vec<Flush>>,
    pub(super) latest_writes: LatestWrites,
}

/// A flush that is one part of `whole`.
struct Flush {
    whole: SlotRef,
    /// The operations numbered below this came before it.
    before: u64,
    waiting_for: usize,
    writes: u64,
    /// Set once UCX has been asked; it names the flush in its slot's note.
    asked: Option<u64>,
    is_reading_back: bool,
    /// The first failure among the operations that it covers.
    failure: Option<Error>,
}

impl Ledger {
    #[inline(always)]
    pub(crate) fn count_write(&self) {
        self.writes.set(self.writes.get() + 1);
    }

    /// Counts a put that UCX makes to `address`, which over RDMA has a `target`.
    #[inline(always)]
    pub(crate) fn count_put(&self, target: &Option<Rc<Target>>, address: u64) {
        self.count_write();
        if let Some(target) = target {
            self.latest_writes.note(target, address, self.writes.get());
        }
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.numbered.get()
    }

    pub(super) fn begin(&self) {
        self.numbered.set(self.numbered.get() + 1);
        increment(&self.pending);
    }

    pub(crate) fn unconfirmed_writes(&self) -> u64 {
        self.writes.get() - self.confirmed_writes.get()
    }

    pub(crate) fn has_unconfirmed_writes(&self) -> bool {
        self.unconfirmed_writes() > 0
    }

    /// Whether a flush has anything to wait for or to report.
    pub(crate) fn needs_flush(&self) -> bool {
        let unreported = self.unreported.take();
        let any = unreported.is_some();
        self.unreported.set(unreported);
        any || self.pending.get() > 0 || self.has_unconfirmed_writes()
    }

    pub(super) fn confirm_all(&self) {
        self.confirmed_writes.set(self.writes.get());
    }

    pub(crate) fn record_failure(&self, error: &Error) {
        self.unreported.set(self.unreported.take().or_else(|| Some(error.clone())));
    }
}

impl EndpointState {
    /// Makes `whole` wait for a flush of this endpoint, whose handle must be valid.
    pub(crate) fn add_flush(self: &Rc<Self>, whole: SlotRef) {
        let ledger = &self.ledger;
        whole.add_part();
        let flush = Flush {
            whole,
            before: ledger.numbered.get(),
            waiting_for: ledger.pending.get(),
            writes: ledger.writes.get(),
            asked: None,
            is_reading_back: false,
            failure: ledger.unreported.take(),
        };
        increment(&self.in_flight);
        if flush.waiting_for == 0 {
            self.ask_ucx(flush)
        } else {
            ledger.flushes.borrow_mut().push(flush)
        }
    }

    pub(super) fn rma_completed(self: &Rc<Self>, number: u64, result: &Result<()>) {
        decrement(&self.ledger.pending);
        let (failure, mut is_covered) = (result.as_ref().err(), false);
        for flush in
            self.ledger.flushes.borrow_mut().iter_mut().filter(|flush| number < flush.before)
        {
            flush.waiting_for -= 1;
            flush.failure = flush.failure.take().or_else(|| failure.cloned());
            is_covered = true;
        }
        if let Some(error) = failure.filter(|_| !is_covered) {
            self.ledger.record_failure(error);
        }
        while let Some(flush) =
            self.take_flush(|flush| flush.waiting_for == 0 && flush.asked.is_none())
        {
            self.ask_ucx(flush);
        }
    }

    pub(super) fn flush_completed(self: &Rc<Self>, id: u64, result: Result<()>) {
        if let Some(flush) = self.take_flush(|flush| flush.asked == Some(id)) {
            self.ucx_has_answered(flush, result);
        }
    }

    /// Ends every flush, since what they wait for may never end now. Returns whether there was one.
    pub(super) fn fail_flushes(self: &Rc<Self>, error: &Error) -> bool {
        let flushes = self.ledger.flushes.take();
        let any = !flushes.is_empty();
        flushes.into_iter().for_each(|flush| self.end_flush(flush, Err(error.clone())));
        any
    }

    fn take_flush(&self, wanted: impl Fn(&Flush) -> bool) -> Option<Flush> {
        let mut flushes = self.ledger.flushes.borrow_mut();
        let index = flushes.iter().position(wanted)?;
        Some(flushes.remove(index))
    }

    fn ask_ucx(self: &Rc<Self>, mut flush: Flush) {
        if self.handle().is_null() {
            return self.end_flush(flush, Err(Error::cancelled()));
        }
        let id = self.core().new_id();
        // SAFETY: the handle is valid, and a failed endpoint has no flush left.
        let returned = unsafe {
            sys::ucp_ep_flush_nbx(self.handle(), Params::send(self.core().slots.next()).as_ptr())
        };
        match self.started(returned, Role::Flush(id)) {
            Ok(Started::Pending(_)) => {
                flush.asked = Some(id);
                self.ledger.flushes.borrow_mut().push(flush);
            }
            done => self.ucx_has_answered(flush, done.map(drop)),
        }
    }

    fn ucx_has_answered(self: &Rc<Self>, flush: Flush, result: Result<()>) {
        let id = self.core().new_id();
        let has_more_to_do = result.is_ok()
            && !flush.is_reading_back
            && flush.writes > self.ledger.confirmed_writes.get()
            && !self.handle().is_null();
        if has_more_to_do && self.read_back(id) {
            let flush = Flush { asked: Some(id), is_reading_back: true, ..flush };
            self.ledger.flushes.borrow_mut().push(flush);
        } else {
            self.end_flush(flush, result);
        }
    }

    fn end_flush(self: &Rc<Self>, flush: Flush, result: Result<()>) {
        let ledger = &self.ledger;
        if result.is_ok() {
            ledger.confirmed_writes.set(ledger.confirmed_writes.get().max(flush.writes));
            ledger.latest_writes.confirm_up_to(flush.writes);
        }
        flush.whole.end_part(flush.failure.map_or(result, Err));
        decrement(&self.in_flight);
        self.transfer_completed(&Ok(()));
    }
}
