//! Inboxes: the bounded queues where active messages arrive.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::pin::Pin;
use std::ptr;
use std::rc::{Rc, Weak};
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

use ucx_sys as sys;

use super::am::check_id;
use super::am_message::{AmMessage, Arrival};
use crate::endpoint::control;
use crate::endpoint::table::Table;
use crate::error::{Error, ErrorKind, Result};
use crate::process::log;
use crate::request::{Operation, Request, opaque_debug, poll_next};
use crate::workarounds::register::UNSET_HANDLERS;
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::core::{Core, Extension};
use crate::worker::counts::Kind;
use crate::worker::lock::Locked;
use crate::worker::threading::{Local, Threading};
use crate::worker::timeline::Began;
use crate::worker::wait_list::{Ticket, WaitList};

const DEFAULT_LIMIT: usize = 128 << 20;
const MOST_SPARES: usize = 1024;

/// How long a half-full inbox holds the worker back after its last read.
const READER_PATIENCE: Duration = Duration::from_secs(1);

/// What a waiting message counts for. UCX keeps it in a buffer of its own size class: a small one,
/// or a whole segment of the transport.
fn weight(held_len: usize) -> usize {
    if held_len <= 1024 { 8 << 10 } else { held_len.max(64 << 10) }
}

impl<M: Threading> Worker<M> {
    /// Opens the inbox for active messages with this id. Open it before peers send.
    pub fn am_inbox(&self, id: u16) -> Result<Inbox<M>> {
        check_id(id)?;
        let core = self.lock();
        let inboxes = core.extension::<Inboxes>();
        if inboxes.by_id.borrow().contains_key(&id) {
            return Err(Error::new(
                ErrorKind::InUse,
                format!("this worker has an inbox for id {id} already: clone that one"),
            ));
        }
        let state = Rc::new(InboxState {
            core: &*core,
            id,
            queue: RefCell::default(),
            weight: Cell::new(0),
            limit: Cell::new(DEFAULT_LIMIT),
            is_congested: Cell::new(false),
            received: Cell::default(),
            discarded: Cell::new(0),
            spares: RefCell::default(),
            waiters: WaitList::default(),
            table: core.extension(),
            inboxes,
        });
        state.inboxes.by_id.borrow_mut().insert(id, Rc::downgrade(&state));
        let open = Rc::new(Open(state));
        // SAFETY: `Open` removes the handler before it lets go of the state.
        unsafe { set_handler(&core, id, Some(on_message), Rc::as_ptr(&open.0).cast_mut().cast()) }?;
        Ok(Inbox { open: Bound::new(self, open), next: None })
    }
}

/// The active messages of one id, in order of arrival. It is also a `futures::Stream`, which never
/// ends.
///
/// # A reader that does not keep up
///
/// Waiting messages may take up 128 MiB, or the [limit](Self::set_limit) that you set. Each counts
/// for the buffer that UCX keeps it in: 8 KiB up to a size of 1 KiB, and otherwise at least 64 KiB.
/// Rendezvous data counts for nothing, as it is still with the sender.
///
/// - While the inbox is over half full and was read within the last second, the worker takes in
///   nothing more, unless it has a transfer of its own to finish. Senders see their sends wait.
/// - When it is full, further messages are discarded, and the reader finds an
///   [`Overflow`](ErrorKind::Overflow) error with their number in their place. A rendezvous send
///   fails as [`Exhausted`](ErrorKind::Exhausted); an eager one has already succeeded.
///
/// Clones share the queue. When the last is dropped, waiting messages are discarded.
pub struct Inbox<M: Threading = Local> {
    next: Option<Request<AmRecv, M>>,
    open: Bound<Rc<Open>, M>,
}

impl<M: Threading> Inbox<M> {
    /// Gives the next message.
    ///
    /// An inbox outlasts every peer. To wait for one peer's answer, wait for
    /// [`Endpoint::closed`](crate::Endpoint::closed) beside this, or set a timeout.
    ///
    /// Cancel-safe.
    #[inline]
    pub fn recv(&self) -> Request<AmRecv, M> {
        Self::request(&self.open)
    }

    /// Gives the next message if one is waiting. This does not drive the worker.
    #[inline]
    pub fn try_recv(&self) -> Result<Option<AmMessage<M>>> {
        self.open.with(|open, _| open.0.pop(self.open.worker()).transpose())
    }

    /// Sets how many bytes waiting messages may take up. An empty inbox takes a message of any size.
    pub fn set_limit(&self, bytes: usize) {
        self.open.with(|open, _| {
            open.0.limit.set(bytes);
            open.0.update_congestion();
        });
    }

    pub(crate) fn with_state<T>(&self, read: impl FnOnce(&InboxState) -> T) -> T {
        self.open.with(|open, _| read(&open.0))
    }

    #[inline]
    fn request(open: &Bound<Rc<Open>, M>) -> Request<AmRecv, M> {
        open.with(|state, _| {
            Request::pending(
                open.worker(),
                AmRecv { open: state.clone(), ticket: Ticket::default() },
            )
        })
    }
}

impl<M: Threading> futures_core::Stream for Inbox<M> {
    type Item = Result<AmMessage<M>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        let Inbox { next, open } = self.get_mut();
        poll_next(next, cx, || Self::request(open)).map(Some)
    }
}

impl<M: Threading> Clone for Inbox<M> {
    fn clone(&self) -> Self {
        Inbox { next: None, open: self.open.clone() }
    }
}

#[derive(Default)]
pub(crate) struct Inboxes {
    by_id: RefCell<BTreeMap<u16, Weak<InboxState>>>,
    congested: Cell<usize>,
}

impl Extension for Inboxes {}

impl Inboxes {
    pub(crate) fn all(&self) -> Vec<Rc<InboxState>> {
        self.by_id.borrow().values().filter_map(Weak::upgrade).collect()
    }
}

enum Entry {
    Message(Box<Arrival>),
    Discarded(u64),
}

pub(crate) struct InboxState {
    core: *const Core,
    pub(crate) id: u16,
    queue: RefCell<VecDeque<Entry>>,
    pub(crate) weight: Cell<usize>,
    pub(crate) limit: Cell<usize>,
    /// Messages and bytes so far.
    pub(crate) received: Cell<(u64, u64)>,
    pub(crate) discarded: Cell<u64>,
    is_congested: Cell<bool>,
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    spares: RefCell<Vec<Box<Arrival>>>,
    waiters: WaitList,
    table: Rc<Table>,
    inboxes: Rc<Inboxes>,
}

impl InboxState {
    pub(crate) fn core(&self) -> &Core {
        // SAFETY: whatever holds this state also keeps the worker alive.
        unsafe { &*self.core }
    }

    /// Visits the time of arrival and the size of each waiting message.
    pub(crate) fn for_each_unread(&self, mut visit: impl FnMut(Began, usize)) {
        for entry in self.queue.borrow().iter() {
            if let Entry::Message(arrival) = entry {
                visit(arrival.arrived, arrival.len);
            }
        }
    }

    pub(super) fn recycle(&self, mut arrival: Box<Arrival>) {
        arrival.release(self.core());
        arrival.sender = None;
        arrival.header.clear();
        let mut spares = self.spares.borrow_mut();
        if spares.len() < MOST_SPARES {
            spares.push(arrival);
        }
    }

    #[inline(always)]
    fn pop<M: Threading>(self: &Rc<Self>, worker: &Worker<M>) -> Option<Result<AmMessage<M>>> {
        let entry = self.queue.borrow_mut().pop_front()?;
        Some(match entry {
            Entry::Message(arrival) => {
                self.weight.set(self.weight.get() - arrival.weight);
                if self.is_congested.get() {
                    self.update_congestion();
                }
                Ok(AmMessage::new(worker, arrival, self.clone()))
            }
            Entry::Discarded(count) => Err(self.overflow(count)),
        })
    }

    #[cold]
    fn overflow(&self, count: u64) -> Error {
        let (id, cure) = (self.id, "read it sooner, raise its limit, or send by rendezvous");
        Error::new(
            ErrorKind::Overflow,
            format!(
                "{count} active messages were discarded because the inbox for id {id} was full: {cure}"
            ),
        )
    }

    /// Pauses the worker while any inbox is over half full. Each call renews the pause, so it lasts
    /// only as long as the reader keeps reading.
    #[cold]
    fn update_congestion(&self) {
        let is_congested = self.weight.get() > self.limit.get() / 2;
        let others =
            self.inboxes.congested.get() - usize::from(self.is_congested.replace(is_congested));
        self.inboxes.congested.set(others + usize::from(is_congested));
        if is_congested || others == 0 {
            self.core().pause_until(is_congested.then(|| Instant::now() + READER_PATIENCE));
        }
    }

    #[cold]
    fn count_discarded(&self) {
        self.discarded.set(self.discarded.get() + 1);
        let mut queue = self.queue.borrow_mut();
        match queue.back_mut() {
            Some(Entry::Discarded(count)) => *count += 1,
            _ => queue.push_back(Entry::Discarded(1)),
        }
    }
}

/// Keeps the handler installed.
struct Open(Rc<InboxState>);

impl Drop for Open {
    fn drop(&mut self) {
        let (state, core) = (&self.0, self.0.core());
        // SAFETY: this handler takes no argument. Replacing a handler allocates nothing, so it works.
        _ = unsafe { set_handler(core, state.id, Some(on_stray_message), ptr::null_mut()) };
        state.inboxes.by_id.borrow_mut().remove(&state.id);
        for entry in state.queue.take() {
            if let Entry::Message(arrival) = entry {
                arrival.release(core);
            }
        }
        state.weight.set(0);
        state.update_congestion();
    }
}

/// # Safety
///
/// `argument` must be what `handler` expects, for as long as it is installed.
unsafe fn set_handler(
    core: &Core,
    id: u16,
    handler: sys::ucp_am_recv_callback_t,
    argument: *mut c_void,
) -> Result<()> {
    let params = sys::ucp_am_handler_param_t {
        field_mask: u64::from(
            sys::UCP_AM_HANDLER_PARAM_FIELD_ID
                | sys::UCP_AM_HANDLER_PARAM_FIELD_FLAGS
                | sys::UCP_AM_HANDLER_PARAM_FIELD_CB
                | sys::UCP_AM_HANDLER_PARAM_FIELD_ARG,
        ),
        id: id.into(),
        flags: sys::UCP_AM_FLAG_WHOLE_MSG | sys::UCP_AM_FLAG_PERSISTENT_DATA,
        cb: handler,
        arg: argument,
    };
    // SAFETY: the worker is alive and locked; the argument is the caller's promise.
    match unsafe { sys::ucp_worker_set_am_recv_handler(core.handle(), &params) } {
        sys::UCS_OK => Ok(()),
        status => Err(Error::from_status(status, "installing an active message handler")),
    }
}

/// Installs the handlers that every worker has.
pub(crate) fn install_handlers(core: &Core) -> Result<()> {
    // SAFETY: the core outlives its worker, and the other handler takes no argument.
    unsafe {
        set_handler(
            core,
            control::ID,
            Some(control::on_message),
            ptr::from_ref(core).cast_mut().cast(),
        )?;
        // Older releases call through garbage for an unset id below a set one.
        let unset = if UNSET_HANDLERS.is_on() { 0..control::ID } else { 0..0 };
        unset
            .into_iter()
            .try_for_each(|id| set_handler(core, id, Some(on_stray_message), ptr::null_mut()))
    }
}

fn has(params: &sys::ucp_am_recv_param_t, flag: sys::ucp_am_recv_attr_t) -> bool {
    params.recv_attr & u64::from(flag) != 0
}

/// Only a rendezvous handler may return an error, which then reaches the sender.
fn refuse(params: &sys::ucp_am_recv_param_t, status: sys::ucs_status_t) -> sys::ucs_status_t {
    if has(params, sys::UCP_AM_RECV_ATTR_FLAG_RNDV) { status } else { sys::UCS_OK }
}

unsafe extern "C" fn on_stray_message(
    _: *mut c_void,
    _: *const c_void,
    _: usize,
    _: *mut c_void,
    _: usize,
    params: *const sys::ucp_am_recv_param_t,
) -> sys::ucs_status_t {
    log::warn(c"discarded an active message whose id has no inbox");
    // SAFETY: UCX passes valid parameters.
    refuse(unsafe { &*params }, sys::UCS_ERR_INVALID_PARAM)
}

unsafe extern "C" fn on_message(
    argument: *mut c_void,
    header_start: *const c_void,
    header_len: usize,
    data: *mut c_void,
    len: usize,
    params: *const sys::ucp_am_recv_param_t,
) -> sys::ucs_status_t {
    // SAFETY: the argument is the state, which outlives its handler, and UCX passes valid parameters.
    let (state, params) = unsafe { (&*argument.cast::<InboxState>(), &*params) };
    state.waiters.wake_all(state.core());
    let is_rendezvous = has(params, sys::UCP_AM_RECV_ATTR_FLAG_RNDV);
    let is_held = is_rendezvous || len > 0;
    let own_weight = weight(if is_rendezvous { header_len } else { header_len + len });
    let total = state.weight.get().saturating_add(own_weight);
    // UCX lends the data only for this call if it had no memory to keep it in.
    let can_hold = !is_held || is_rendezvous || has(params, sys::UCP_AM_RECV_ATTR_FLAG_DATA);
    if total > state.limit.get() && state.weight.get() > 0 || !can_hold {
        state.count_discarded();
        return refuse(params, sys::UCS_ERR_EXCEEDS_LIMIT);
    }

    let mut arrival = state.spares.borrow_mut().pop().unwrap_or_default();
    (arrival.len, arrival.is_rendezvous, arrival.weight) = (len, is_rendezvous, own_weight);
    arrival.arrived = state.core().timeline.begin();
    state.core().counts.add(Kind::AmReceive, 1, len as u64);
    let (messages, bytes) = state.received.get();
    state.received.set((messages + 1, bytes + len as u64));
    if is_held {
        arrival.held.set(data);
    }
    if header_len > 0 {
        // SAFETY: the header has `header_len` bytes during this call.
        let header = unsafe { std::slice::from_raw_parts(header_start.cast(), header_len) };
        arrival.header.extend_from_slice(header);
    }
    // An endpoint that UCX made by itself can vanish without notice, so only our own count.
    if has(params, sys::UCP_AM_RECV_ATTR_FIELD_REPLY_EP) {
        arrival.sender = state.table.find(params.reply_ep);
    }
    state.queue.borrow_mut().push_back(Entry::Message(arrival));
    state.weight.set(total);
    if total > state.limit.get() / 2 && !state.is_congested.get() {
        state.update_congestion();
    }
    if is_held { sys::UCS_INPROGRESS } else { sys::UCS_OK }
}

/// See [`Inbox::recv`].
pub struct AmRecv {
    open: Rc<Open>,
    ticket: Ticket,
}
opaque_debug!(AmRecv);

impl<M: Threading> Operation<M> for AmRecv {
    type Output = Result<AmMessage<M>>;

    #[inline(always)]
    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        let state = &self.open.0;
        state.waiters.poll(core, &mut self.ticket, waker, || !state.queue.borrow().is_empty())
    }

    #[inline(always)]
    fn finish(self, worker: &Worker<M>, core: Locked<'_>) -> Self::Output {
        let message = self.open.0.pop(worker);
        Operation::<M>::abandon(self, &core);
        message.unwrap_or_else(|| Err(Error::cancelled()))
    }

    #[inline]
    fn abandon(self, core: &Core) {
        self.open.0.waiters.leave(core, &self.ticket);
    }
}
