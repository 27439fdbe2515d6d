//! One operation: what to ask of UCT, and the state that stays in place until it has ended.

use std::any::Any;
use std::cell::{Cell, RefCell, UnsafeCell};
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use ucx_sys as sys;

use super::domain::Registration;
use crate::error::{Error, Result};
use crate::process::contain_panic;

/// How far a [`Request`](super::Request) has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Nothing has started: it waits for room in the transport or, as a receive, for a message.
    #[default]
    Queued,
    /// The transport is working on it.
    InFlight,
    /// It has a result.
    Finished,
}

/// A place in a peer's memory.
#[derive(Clone, Copy)]
pub(super) struct Target {
    pub(super) address: u64,
    pub(super) key: sys::uct_rkey_t,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Action {
    AmShort(u8, u64),
    AmBcopy(u8),
    /// The header is in the slot's `bytes`.
    AmZcopy(u8),
    PutShort(Target),
    PutBcopy(Target),
    PutZcopy(Target),
    GetShort(Target),
    GetBcopy(Target),
    GetZcopy(Target),
    #[default]
    Flush,
}

impl Action {
    /// Makes the UCT call.
    ///
    /// # Safety
    ///
    /// The endpoint must be alive, and the action within its interface's capabilities. `data` must
    /// suit the action until it has ended, and so must `slot`. Only sends that copy may lack one.
    #[inline]
    pub(super) unsafe fn start(
        self,
        ep: sys::uct_ep_h,
        mut data: *mut [u8],
        slot: Option<&Slot>,
    ) -> sys::ucs_status_t {
        let (start, len) = (data.cast::<c_void>(), data.len());
        let packed = |result: isize| result.min(0) as sys::ucs_status_t;
        let (iov, done) = slot.map_or((ptr::null(), ptr::null_mut()), |slot| slot.prepare(data));
        let source = (&raw mut data).cast();
        // SAFETY: by the contract above. `pack` runs only during the call, while `data` is alive.
        unsafe {
            match self {
                Action::AmShort(id, header) => {
                    sys::uct_ep_am_short(ep, id, header, start, len as _)
                }
                Action::AmBcopy(id) => packed(sys::uct_ep_am_bcopy(ep, id, Some(pack), source, 0)),
                Action::AmZcopy(id) => {
                    let header: *const [u8] = slot.map_or(&[], |slot| &slot.bytes.borrow()[..]);
                    sys::uct_ep_am_zcopy(ep, id, header.cast(), header.len() as _, iov, 1, 0, done)
                }
                Action::PutShort(to) => {
                    sys::uct_ep_put_short(ep, start, len as _, to.address, to.key)
                }
                Action::PutBcopy(to) => {
                    packed(sys::uct_ep_put_bcopy(ep, Some(pack), source, to.address, to.key))
                }
                Action::PutZcopy(to) => sys::uct_ep_put_zcopy(ep, iov, 1, to.address, to.key, done),
                Action::GetShort(at) => {
                    sys::uct_ep_get_short(ep, start, len as _, at.address, at.key)
                }
                Action::GetBcopy(at) => {
                    sys::uct_ep_get_bcopy(ep, Some(unpack), start, len, at.address, at.key, done)
                }
                Action::GetZcopy(at) => sys::uct_ep_get_zcopy(ep, iov, 1, at.address, at.key, done),
                Action::Flush => sys::uct_ep_flush(ep, sys::UCT_FLUSH_FLAG_LOCAL, done),
            }
        }
    }
}

unsafe extern "C" fn pack(target: *mut c_void, source: *mut c_void) -> usize {
    // SAFETY: `start` passes its `data`, whose length was checked against the transport's buffer.
    unsafe {
        let data = *source.cast::<*mut [u8]>();
        ptr::copy(data.cast::<u8>(), target.cast(), data.len());
        data.len()
    }
}

unsafe extern "C" fn unpack(target: *mut c_void, source: *const c_void, len: usize) {
    // SAFETY: UCX passes the bytes that `start` asked for, and the buffer that it gave for them.
    unsafe { ptr::copy(source.cast::<u8>(), target.cast(), len) };
}

/// What an operation keeps alive. The fields are dropped in this order.
#[derive(Default)]
pub(super) struct Holdings {
    pub(super) registration: Option<Registration>,
    pub(super) key: Option<Rc<dyn Any>>,
    /// The buffer of a dropped request, kept here ("parked") until UCX has finished with it.
    pub(super) parked: Option<Box<dyn Any>>,
}

/// It lives in an `Rc`, so it never moves. Its endpoint keeps a reference while UCX may use it.
#[repr(C)]
#[derive(Default)]
pub(super) struct Slot {
    /// The first field, so that [`complete`] can cast its pointer to the slot.
    completion: UnsafeCell<sys::uct_completion_t>,
    iov: UnsafeCell<sys::uct_iov_t>,
    pub(super) action: Cell<Action>,
    pub(super) data: Cell<Option<*mut [u8]>>,
    /// A queued send's copy of its bytes, a header, or a received message.
    pub(super) bytes: RefCell<Vec<u8>>,
    /// A received message's place in the order of arrival.
    pub(super) arrival: Cell<u64>,
    pub(super) holdings: RefCell<Holdings>,
    pub(super) stage: Cell<Stage>,
    /// How UCT ended it. The request learns that once earlier operations have ended too.
    pub(super) status: Cell<Option<sys::ucs_status_t>>,
    error: Cell<Option<Error>>,
    /// An interface's flush is one slot that waits for one part on each endpoint.
    pub(super) whole: Cell<Option<Rc<Slot>>>,
    pub(super) parts_left: Cell<usize>,
}

impl Slot {
    /// Readies the completion for an attempt. UCT leaves it alone unless it says "in progress".
    fn prepare(&self, data: *mut [u8]) -> (*const sys::uct_iov_t, *mut sys::uct_completion_t) {
        let registration = self.holdings.borrow().registration.as_ref().map(|it| it.handle);
        let (buffer, memh) = (data.cast(), registration.unwrap_or(ptr::null_mut()));
        // SAFETY: no attempt is in progress, so UCX has no pointer to either.
        unsafe {
            *self.iov.get() =
                sys::uct_iov_t { buffer, length: data.len(), memh, stride: 0, count: 1 };
            *self.completion.get() =
                sys::uct_completion_t { func: Some(complete), count: 1, status: sys::UCS_OK };
        }
        (self.iov.get(), ptr::from_ref(self).cast_mut().cast())
    }

    /// Gives the request its result. UCX must have finished with the slot.
    pub(super) fn finish(&self, outcome: Result<()>) {
        if let Some(whole) = self.whole.take() {
            let first_error = whole.error.take().or(outcome.clone().err());
            whole.error.set(first_error);
            whole.part_ended();
        }
        // The buffer may be freed as soon as the request sees the result.
        self.holdings.borrow_mut().registration = None;
        self.error.set(outcome.err());
        self.stage.set(Stage::Finished);
    }

    pub(super) fn part_ended(&self) {
        self.parts_left.update(|left| left - 1);
        if self.parts_left.get() == 0 {
            self.stage.set(Stage::Finished);
        }
    }

    pub(super) fn take_outcome(&self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

unsafe extern "C" fn complete(completion: *mut sys::uct_completion_t) {
    // SAFETY: `prepare` gave UCX the start of a slot, which its endpoint keeps until this has run.
    let (slot, status) = unsafe { (&*completion.cast::<Slot>(), (*completion).status) };
    slot.status.set(Some(status));
}

/// Slots to use again, so that operations do not allocate.
#[derive(Default)]
pub(super) struct Pool(RefCell<Vec<Rc<Slot>>>);

impl Pool {
    const MAX_KEPT: usize = 1024;

    pub(super) fn take(&self) -> Rc<Slot> {
        self.0.borrow_mut().pop().unwrap_or_default()
    }

    /// Lets go of a slot. If nobody else has it, this runs the destructor of a parked buffer.
    pub(super) fn release(&self, mut slot: Rc<Slot>) {
        let Some(unshared) = Rc::get_mut(&mut slot) else { return };
        let mut used = std::mem::take(unshared);
        *unshared.bytes.get_mut() = used.bytes.take();
        unshared.bytes.get_mut().clear();
        if self.0.borrow().len() < Self::MAX_KEPT {
            self.0.borrow_mut().push(slot);
        }
        if let Some(buffer) = used.holdings.get_mut().parked.take() {
            contain_panic(|| drop(buffer));
        }
    }
}
