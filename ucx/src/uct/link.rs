//! A UCT endpoint and its operations. The worker keeps it until they have all ended.

use std::cell::{Cell, OnceCell, RefCell, UnsafeCell};
use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use ucx_sys as sys;

use super::slot::{Action, Slot, Stage};
use crate::error::{Error, ErrorKind, Result};

pub(super) const NO_DATA: *mut [u8] = ptr::slice_from_raw_parts_mut(ptr::dangling_mut(), 0);

/// No field is borrowed during a UCX call, because UCX's callbacks use them too.
#[repr(C)]
pub(super) struct Link {
    /// The one entry in UCT's pending queue, which stands for all of `queued`. It is the first
    /// field, so that [`retry`] can cast its pointer to the link.
    pending: UnsafeCell<sys::uct_pending_req_t>,
    is_pending: Cell<bool>,
    has_pending_queue: bool,
    /// Null once destroyed.
    handle: Cell<sys::uct_ep_h>,
    queued: RefCell<VecDeque<Rc<Slot>>>,
    /// The operations that have started, oldest first. Their results are given in that order too,
    /// so a flush covers all before it even where the transport's own returns early.
    started: RefCell<VecDeque<Rc<Slot>>>,
    /// The first failure of the connection. Nothing is posted after it.
    error: OnceCell<Error>,
    /// A failure of an operation since the last flush, which the next one reports too.
    unflushed_error: Cell<Option<Error>>,
    /// Whether anything has been posted since the last flush.
    pub(super) is_dirty: Cell<bool>,
    /// False while it is a pairing, which has no peer to ask about.
    pub(super) has_peer: Cell<bool>,
    /// Whether the user has dropped it.
    pub(super) is_released: Cell<bool>,
    /// Whether it is on the worker's list of links to settle.
    pub(super) is_listed: Cell<bool>,
}

impl Link {
    /// # Safety
    ///
    /// `handle` must be a new endpoint, whose interface stays open until [`destroy`](Self::destroy).
    pub(super) unsafe fn new(handle: sys::uct_ep_h, has_pending_queue: bool) -> Rc<Link> {
        Rc::new(Link {
            pending: UnsafeCell::new(sys::uct_pending_req_t {
                func: Some(retry),
                ..Default::default()
            }),
            is_pending: Cell::new(false),
            has_pending_queue,
            handle: Cell::new(handle),
            queued: RefCell::default(),
            started: RefCell::default(),
            error: OnceCell::new(),
            unflushed_error: Cell::new(None),
            is_dirty: Cell::new(false),
            has_peer: Cell::new(false),
            is_released: Cell::new(false),
            is_listed: Cell::new(false),
        })
    }

    pub(super) fn handle(&self) -> sys::uct_ep_h {
        self.handle.get()
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn fail(&self, status: sys::ucs_status_t) {
        self.error.get_or_init(|| Error::from_status(status, "the connection failed"));
    }

    /// The outcome of an operation that UCT has ended with `status`.
    #[inline]
    fn outcome(&self, status: sys::ucs_status_t) -> Result<()> {
        if status == sys::UCS_OK {
            return Ok(());
        }
        let error = Error::from_status(status, "a UCT operation failed");
        if error.kind() == ErrorKind::PeerLost {
            self.fail(status);
        }
        self.check().and(Err(error))
    }

    /// Tries a send that copies its bytes, without a slot. `None` means that it has to be queued.
    ///
    /// # Safety
    ///
    /// As for [`Action::start`]. The user must not have released the link.
    #[inline]
    pub(super) unsafe fn try_now(&self, action: Action, data: *const [u8]) -> Option<Result<()>> {
        if let Err(error) = self.check() {
            return Some(Err(error));
        }
        if !self.queued.borrow().is_empty() {
            return None;
        }
        self.is_dirty.set(true);
        // SAFETY: the endpoint is alive until it is released, and the caller vouches for the rest.
        let status = unsafe { action.start(self.handle(), data.cast_mut(), None) };
        (status != sys::UCS_ERR_NO_RESOURCE).then(|| self.outcome(status))
    }

    /// Starts or queues an operation. [`settle`](Self::settle) must follow.
    ///
    /// # Safety
    ///
    /// The slot's action and data must meet the contract of [`Action::start`] until it is finished.
    pub(super) unsafe fn post(&self, slot: Rc<Slot>) {
        self.is_dirty.set(!matches!(slot.action.get(), Action::Flush));
        self.queued.borrow_mut().push_back(slot);
    }

    /// Starts queued operations. Returns false if the transport has no room for the rest.
    fn start_queued(&self) -> bool {
        while self.error.get().is_none() {
            let Some(slot) = self.queued.borrow_mut().pop_front() else { break };
            let data = slot.data.get().unwrap_or(NO_DATA);
            // SAFETY: the endpoint is alive while it has operations, and `post` covers the rest.
            match unsafe { slot.action.get().start(self.handle(), data, Some(&slot)) } {
                // Nothing has started, and the completion will not be called.
                sys::UCS_ERR_NO_RESOURCE => {
                    self.queued.borrow_mut().push_front(slot);
                    return false;
                }
                // The completion is called once, and `started` keeps it alive until then.
                sys::UCS_INPROGRESS => {}
                // It has ended, and the completion will not be called.
                status => slot.status.set(Some(status)),
            }
            slot.stage.set(Stage::InFlight);
            self.started.borrow_mut().push_back(slot);
        }
        true
    }

    /// Moves operations on, outside UCX's callbacks, and adds those that end to `finished`.
    pub(super) fn settle(&self, finished: &mut Vec<Rc<Slot>>) {
        // UCT refuses a pending request if room has appeared meanwhile. One that keeps refusing,
        // or has no queue, is tried again at the next progress.
        for _ in 0..2 {
            if self.is_pending.get() || self.start_queued() || !self.has_pending_queue {
                break;
            }
            let request = ptr::from_ref(self).cast_mut().cast();
            // SAFETY: the request starts this link, which purges it before it goes.
            let status = unsafe { sys::uct_ep_pending_add(self.handle(), request, 0) };
            self.is_pending.set(status == sys::UCS_OK);
        }
        while let Some((slot, status)) = self.next_ended() {
            let mut outcome = self.outcome(status);
            let earlier = self.unflushed_error.take();
            match slot.action.get() {
                Action::Flush => outcome = earlier.map_or(outcome, Err),
                _ => self.unflushed_error.set(earlier.or(outcome.clone().err())),
            }
            slot.finish(outcome);
            finished.push(slot);
        }
        if let Some(error) = self.error.get() {
            self.fail_queued(error, finished);
        }
    }

    fn next_ended(&self) -> Option<(Rc<Slot>, sys::ucs_status_t)> {
        let mut started = self.started.borrow_mut();
        let status = started.front()?.status.get()?;
        Some((started.pop_front()?, status))
    }

    fn fail_queued(&self, error: &Error, finished: &mut Vec<Rc<Slot>>) {
        self.leave_pending_queue();
        for slot in self.queued.take() {
            slot.finish(Err(error.clone()));
            finished.push(slot);
        }
    }

    fn leave_pending_queue(&self) {
        extern "C" fn forget(_: *mut sys::uct_pending_req_t, _: *mut c_void) {}
        if self.is_pending.replace(false) {
            // SAFETY: the endpoint is alive while its request is pending.
            unsafe { sys::uct_ep_pending_purge(self.handle(), Some(forget), ptr::null_mut()) };
        }
    }

    /// Takes an operation out of the queue, if it is still there.
    pub(super) fn cancel(&self, slot: &Rc<Slot>) {
        let mut queued = self.queued.borrow_mut();
        if let Some(index) = queued.iter().position(|other| Rc::ptr_eq(other, slot)) {
            queued.remove(index);
            slot.finish(Err(Error::cancelled()));
            self.is_dirty.set(true);
        }
    }

    /// Ends what is queued, and asks the transport to end what has started. Not all of them do.
    pub(super) fn abort(&self, finished: &mut Vec<Rc<Slot>>) {
        self.fail_queued(self.error.get_or_init(Error::cancelled), finished);
        if !self.started.borrow().is_empty() {
            // SAFETY: the endpoint is alive while it has operations.
            unsafe {
                sys::uct_ep_flush(self.handle(), sys::UCT_FLUSH_FLAG_CANCEL, ptr::null_mut())
            };
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.queued.borrow().is_empty() && self.started.borrow().is_empty()
    }

    /// Whether only the next progress, and no event from the transport, would move it on.
    pub(super) fn needs_polling(&self) -> bool {
        !self.is_pending.get() && !self.queued.borrow().is_empty()
    }

    /// Has the transport look whether the peer is alive. It reports a loss to the error handler.
    ///
    /// # Safety
    ///
    /// The link must not be destroyed, and its interface must offer the check.
    pub(super) unsafe fn probe(&self) {
        if self.has_peer.get() && self.error.get().is_none() {
            // SAFETY: by the contract above.
            unsafe { sys::uct_ep_check(self.handle(), 0, ptr::null_mut()) };
        }
    }

    /// # Safety
    ///
    /// The link must be idle, and nothing may be posted on it afterwards.
    pub(super) unsafe fn destroy(&self) {
        self.leave_pending_queue();
        // SAFETY: UCX holds nothing of an idle link, and the handle is forgotten here.
        unsafe { sys::uct_ep_destroy(self.handle.replace(ptr::null_mut())) };
    }
}

unsafe extern "C" fn retry(request: *mut sys::uct_pending_req_t) -> sys::ucs_status_t {
    // SAFETY: `settle` queued the start of a link, which purges it before it goes.
    let link = unsafe { &*request.cast::<Link>() };
    if !link.start_queued() {
        return sys::UCS_ERR_NO_RESOURCE;
    }
    link.is_pending.set(false);
    sys::UCS_OK
}
