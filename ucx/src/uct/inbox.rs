//! Matches the active messages of one id with receives.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::{c_uint, c_void};
use std::rc::Rc;
use std::slice;

use ucx_sys as sys;

use super::slot::{Slot, Stage};
use crate::error::Error;

/// At most one of the two queues has entries.
#[derive(Default)]
pub(super) struct Inbox {
    /// Each with its place in the order of arrival.
    messages: RefCell<VecDeque<(u64, Vec<u8>)>>,
    receives: RefCell<VecDeque<Rc<Slot>>>,
    arrivals: Cell<u64>,
}

impl Inbox {
    pub(super) fn receive(&self, receive: Rc<Slot>) {
        self.receives.borrow_mut().push_back(receive);
        self.pair_up();
    }

    /// Ends a receive that has no message yet.
    pub(super) fn cancel(&self, receive: &Rc<Slot>) {
        self.receives.borrow_mut().retain(|other| !Rc::ptr_eq(other, receive));
        receive.finish(Err(Error::cancelled()));
    }

    /// Forgets a receive, and takes back its message if it has one.
    pub(super) fn abandon(&self, receive: &Rc<Slot>) {
        match receive.stage.get() {
            Stage::Finished => self.offer(receive.arrival.get(), receive.bytes.take()),
            _ => self.cancel(receive),
        }
    }

    pub(super) fn clear(&self) {
        self.messages.take();
    }

    fn offer(&self, arrival: u64, message: Vec<u8>) {
        let place = self.messages.borrow().partition_point(|(other, _)| *other < arrival);
        self.messages.borrow_mut().insert(place, (arrival, message));
        self.pair_up();
    }

    fn pair_up(&self) {
        let (mut messages, mut receives) = (self.messages.borrow_mut(), self.receives.borrow_mut());
        if !messages.is_empty()
            && let Some(receive) = receives.pop_front()
            && let Some((arrival, message)) = messages.pop_front()
        {
            receive.arrival.set(arrival);
            receive.bytes.replace(message);
            receive.finish(Ok(()));
        }
    }
}

pub(super) unsafe extern "C" fn on_message(
    inbox: *mut c_void,
    data: *mut c_void,
    len: usize,
    _flags: c_uint,
) -> sys::ucs_status_t {
    // SAFETY: UCX passes one of the port's inboxes and `len` bytes, on the worker's thread.
    let (inbox, message) = unsafe {
        (
            &*inbox.cast::<Inbox>(),
            if len == 0 { &[] } else { slice::from_raw_parts(data.cast(), len) },
        )
    };
    inbox.offer(inbox.arrivals.replace(inbox.arrivals.get() + 1), message.to_vec());
    sys::UCS_OK
}
