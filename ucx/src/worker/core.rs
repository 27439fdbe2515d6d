//! A worker's state, and the order in which things happen to it.
//!
//! UCX's callbacks only record: they complete a slot, schedule a [`Hook`] or queue a waker. They
//! post nothing and run no user code. [`Core::settle`] acts on the records once UCX has returned,
//! and user code runs later still, when the [`Locked`](super::lock::Locked) guard is dropped.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::os::fd::AsRawFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use foldhash::HashMap;
use ucx_sys as sys;

use super::counts::{Counts, Failures};
use super::doorbell::Doorbell;
use super::idle::NAP;
use super::lock::Delivery;
use super::mutex::WorkerMutex;
use super::parked::Parked;
use super::queue_watch::QueueWatch;
use super::sleep::Sleep;
use super::slots::Slots;
use super::tasks::RunQueue;
use super::timeline::Timeline;
use super::timers::Timers;
use super::wait_list::WaitList;
use crate::context::{ErrorMode, Profile};
use crate::error::Result;
use crate::process::log;
use crate::workarounds::interpose::pinning::opening_interfaces;
use crate::workarounds::interpose::{Foothold, Role, guarded, making};
use crate::workarounds::register::DEAD_SENDERS_SLOT;
use crate::workarounds::shm_fifo::Queue;
use crate::workarounds::shm_reach::Reach;

/// How long destroying a worker waits for what UCX cannot stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Work of a higher layer that must wait until UCX has returned.
pub(crate) trait Hook {
    fn run(self: Rc<Self>, core: &Core);
}

/// A higher layer's state, of which each worker has one.
pub(crate) trait Extension: Any {
    /// Looks for what UCX has no callback for, after [`Core::start_watching`]. Returns whether to
    /// go on looking.
    fn watch(&self, _core: &Core) -> bool {
        false
    }

    /// Whether data would be lost unless a worker that is being dropped goes on for a moment.
    fn has_unfinished_work(&self) -> bool {
        false
    }

    /// UCX could not pin buffers of its own for RDMA, and would wait for them for ever.
    fn lacks_rdma_buffers(&self) {}

    /// Lets go of UCX's objects, because the worker is about to be destroyed.
    fn shut_down(&self, _core: &Core) {}
}

/// Everything mutable in here is guarded by `mutex`, or by staying on one thread.
#[allow(missing_debug_implementations, reason = "public only in hidden trait methods")]
pub struct Core {
    /// Null once the worker is destroyed.
    handle: Cell<sys::ucp_worker_h>,
    /// Whether there may be records to settle or user code to deliver.
    pub(super) needs_attention: Cell<bool>,
    /// Whether an extension wants its [`watch`](Extension::watch) called.
    watching: Cell<bool>,
    /// Whether any operation has had a buffer that is not host memory.
    pub(crate) has_used_gpu: Cell<bool>,
    /// Whether UCX's own fence was used. UCX must then see every put and get, to keep their order.
    pub(crate) has_fenced: Cell<bool>,
    pub(crate) slots: Slots,
    pub(crate) sleep: Sleep,
    pub(crate) timers: Timers,
    pub(crate) timeline: Timeline,
    /// The receives that belong to no endpoint, and all traffic of the endpoints that have ended.
    pub(crate) counts: Counts,
    pub(crate) failed_operations: Failures,
    pub(crate) lost_endpoints: Failures,
    /// Counts the progress calls that found work.
    pub(crate) events: Cell<u64>,
    pub(crate) event_waiters: WaitList,
    /// The wakers of all wait lists, by ticket.
    pub(super) listed_wakers: RefCell<HashMap<u64, Waker>>,
    pub(crate) profile: Profile,
    pub(crate) client_id: Option<u64>,
    pub(crate) max_am_header: usize,
    last_id: Cell<u64>,
    scheduled: RefCell<VecDeque<Rc<dyn Hook>>>,
    extensions: RefCell<Vec<Rc<dyn Extension>>>,
    pub(super) deliveries: RefCell<VecDeque<Delivery>>,
    pub(super) tasks: Arc<RunQueue>,
    pub(super) mutex: WorkerMutex,
    /// What the workarounds need for as long as any worker exists.
    foothold: Cell<Option<Arc<Foothold>>>,
}

// SAFETY: a core is reached only through `Locked`. UCX's worker is in serialized mode, parked
// values are `Send`, and every `Rc` in here is shared only with values under the same lock.
unsafe impl Send for Core {}
// SAFETY: as for `Send`.
unsafe impl Sync for Core {}

impl Core {
    /// The context of `profile` must stay alive until [`shut_down`](Self::shut_down).
    pub(crate) fn new(
        profile: Profile,
        reach: &Reach,
        client_id: Option<u64>,
        presented_id: u64,
        spin: Duration,
    ) -> Result<Arc<Core>> {
        const ACTION: &str = "creating a worker";
        // Without UCX's events, other threads need another way to end the worker's sleep.
        let bell = (!profile.has_events).then(Doorbell::new).transpose()?.map(Arc::new);
        let params = sys::ucp_worker_params_t {
            field_mask: (sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE
                | sys::UCP_WORKER_PARAM_FIELD_CLIENT_ID)
                .into(),
            thread_mode: sys::UCS_THREAD_MODE_SERIALIZED,
            client_id: presented_id,
            ..Default::default()
        };
        let (mut handle, foothold) = (ptr::null_mut(), Foothold::get()?);
        // SAFETY: the context is alive, and the parameters are valid for the call. Only this core
        // gets the queues.
        let ((created, pinned), queues) = unsafe {
            let create = || sys::ucp_worker_create(profile.handle, &params, &mut handle);
            let create = || log::explained(ACTION, || making(Role::Lane, create));
            Queue::made_by(|| opening_interfaces(ACTION, create))
        };
        if created.is_ok() && pinned.is_err() {
            // SAFETY: the worker was just made, and nothing else knows it.
            unsafe { sys::ucp_worker_destroy(handle) };
        }
        pinned.and(created)?;
        reach.note_own_queues(&queues);

        let mut attributes = sys::ucp_worker_attr_t {
            field_mask: sys::UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER.into(),
            ..Default::default()
        };
        let mut event_fd = bell.as_ref().map_or(-1, |bell| bell.as_raw_fd());
        // SAFETY: the worker was just made, and without a bell it has events. Neither query can fail.
        unsafe {
            sys::ucp_worker_query(handle, &mut attributes);
            if bell.is_none() {
                sys::ucp_worker_get_efd(handle, &mut event_fd);
            }
        }
        let core = Arc::new_cyclic(|core| Core {
            handle: Cell::new(handle),
            needs_attention: Cell::new(false),
            watching: Cell::new(false),
            has_used_gpu: Cell::new(false),
            has_fenced: Cell::new(false),
            slots: Slots::new(core.as_ptr(), profile.request_size),
            sleep: Sleep::new(event_fd, bell.clone(), spin),
            timers: Timers::default(),
            timeline: Timeline::default(),
            counts: Counts::default(),
            failed_operations: Failures::default(),
            lost_endpoints: Failures::default(),
            events: Cell::new(0),
            event_waiters: WaitList::default(),
            listed_wakers: RefCell::default(),
            profile,
            client_id,
            // UCX reports the transport's limit, but packs the header into a segment of its own.
            max_am_header: attributes.max_am_header.min(profile.segment_size.saturating_sub(64)),
            last_id: Cell::new(0),
            scheduled: RefCell::default(),
            extensions: RefCell::default(),
            deliveries: RefCell::default(),
            tasks: RunQueue::new(handle, bell),
            mutex: WorkerMutex::default(),
            foothold: Cell::new(Some(foothold)),
        });
        let detects_deaths = profile.error_mode == ErrorMode::Peer && profile.shm_error_handling;
        if detects_deaths && DEAD_SENDERS_SLOT.is_on() && !queues.is_empty() {
            QueueWatch::start(&core, queues);
        }
        Ok(core)
    }

    #[inline(always)]
    pub(crate) fn handle(&self) -> sys::ucp_worker_h {
        self.handle.get()
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.handle().is_null()
    }

    /// A number above 0 that this worker has not given out before.
    pub(crate) fn new_id(&self) -> u64 {
        self.last_id.set(self.last_id.get() + 1);
        self.last_id.get()
    }

    pub(crate) fn extension<T: Extension + Default>(&self) -> Rc<T> {
        let mut extensions = self.extensions.borrow_mut();
        let found = extensions
            .iter()
            .find_map(|extension| (extension.clone() as Rc<dyn Any>).downcast().ok());
        found.unwrap_or_else(|| {
            let made = Rc::<T>::default();
            extensions.push(made.clone());
            made
        })
    }

    pub(super) fn for_each_extension(&self, mut visit: impl FnMut(&dyn Extension)) {
        // No borrow is held during a visit, which may ask for another extension.
        let nth = |index: usize| self.extensions.borrow().get(index).cloned();
        (0..).map_while(nth).for_each(|extension| visit(&*extension));
    }

    pub(crate) fn schedule(&self, hook: Rc<dyn Hook>) {
        self.scheduled.borrow_mut().push_back(hook);
        self.needs_attention.set(true);
    }

    /// Has [`Extension::watch`] called after everything that could change what it looks for.
    pub(crate) fn start_watching(&self) {
        self.watching.set(true);
        self.needs_attention.set(true);
    }

    pub(super) fn is_watching(&self) -> bool {
        self.watching.get()
    }

    /// Wakes every task that waits on this worker, because the driver that they relied on is gone.
    #[cfg(feature = "tokio")]
    pub(crate) fn wake_every_waiter(&self) {
        self.slots.wake_all(self);
        self.timers.wake_all(self);
        self.listed_wakers.take().into_values().for_each(|waker| self.wake_later(waker));
    }

    pub(crate) fn wake_later(&self, waker: Waker) {
        self.deliver_later(Delivery::Wake(waker));
    }

    /// Drops `value` where user code may run.
    pub(crate) fn drop_later<T: Send + 'static>(&self, value: T) {
        if std::mem::needs_drop::<T>() {
            self.deliver_later(Delivery::Drop(Parked::new(value)));
        }
    }

    pub(super) fn deliver_later(&self, delivery: Delivery) {
        self.deliveries.borrow_mut().push_back(delivery);
        self.needs_attention.set(true);
    }

    #[inline]
    pub(crate) fn has_deliveries(&self) -> bool {
        self.needs_attention.get() && !self.deliveries.borrow().is_empty()
    }

    /// Runs a set-up call: UCX's reason goes into the error, its log to the subscriber, and a
    /// sleeping driver learns that there may be new work.
    pub(crate) fn set_up(
        &self,
        action: impl std::fmt::Display,
        call: impl FnOnce() -> sys::ucs_status_t,
    ) -> Result<()> {
        self.needs_attention.set(true);
        self.rouse();
        log::explained(action, call)
    }

    /// Calls UCX's progress once, without settling. Returns whether it found work.
    #[inline(always)]
    pub(crate) fn progress_ucx(&self) -> bool {
        // SAFETY: the worker is alive, and no callback gets here, so this does not nest.
        let found_work = guarded(|| unsafe { sys::ucp_worker_progress(self.handle()) }) != 0;
        if found_work {
            self.events.set(self.events.get() + 1);
            self.event_waiters.wake_all(self);
            self.rouse();
            if log::is_waiting() {
                self.needs_attention.set(true);
            }
        }
        found_work
    }

    /// Runs a put, get or atomic. After a fence, UCX makes progress inside such a call, which then
    /// needs the same guards as [`progress_ucx`](Self::progress_ucx).
    #[inline(always)]
    pub(crate) fn perhaps_fencing<T>(&self, call: impl FnOnce() -> T) -> T {
        if self.has_fenced.get() { guarded(call) } else { call() }
    }

    /// One step of a spin loop. Timers are left to [`turn`](Self::turn), as the clock costs as
    /// much as an idle step.
    #[inline(always)]
    pub(crate) fn step(&self) -> bool {
        let found_work = !self.is_paused() && self.progress_ucx();
        if self.needs_attention.get() {
            self.settle();
        }
        found_work
    }

    /// One step, with the timers and a look for tasks that are due.
    #[inline]
    pub(crate) fn turn(&self) -> bool {
        self.timeline.mark();
        let has_tasks = self.tasks.has_due() && !self.tasks.is_driven_here();
        if has_tasks {
            self.needs_attention.set(true);
        }
        has_tasks | self.timers.fire(self) | self.step()
    }

    /// Acts on what callbacks recorded.
    #[inline(never)]
    pub(crate) fn settle(&self) {
        loop {
            // Hooks go first, so that an endpoint knows its error before its operations ask why.
            let hook = self.scheduled.borrow_mut().pop_front();
            match hook {
                Some(hook) => hook.run(self),
                None if self.slots.settle_one(self) => {}
                None => break,
            }
        }
        if self.watching.replace(false) {
            self.for_each_extension(|extension| {
                if extension.watch(self) {
                    self.watching.set(true);
                }
            });
        }
    }

    /// Ends UCX's worker. No handle is left, so every pending operation is an abandoned one.
    ///
    /// Returns whether it was destroyed. If not, its context must be leaked with it.
    pub(super) fn shut_down(&self) -> bool {
        self.finish_ready_work();
        self.linger(|| self.extensions.borrow().iter().any(|it| it.has_unfinished_work()));
        self.for_each_extension(|extension| extension.shut_down(self));
        self.finish_ready_work();
        // UCX neither stops nor waits for a GPU's copies, and a card takes a moment to cancel what
        // was aborted. Neither needs a peer, so they end soon.
        let is_peer_mode = self.profile.error_mode == ErrorMode::Peer;
        let ends_soon = self.has_used_gpu.get() || self.profile.has_rdma && is_peer_mode;
        self.linger(|| ends_soon && self.slots.has_parked());

        // UCX's registration cache ends an aborted send only when all other users of its pages have
        // let go of them. It then calls back into this worker, which must therefore still exist.
        let must_leak_worker =
            is_peer_mode && self.profile.caches_registrations && self.slots.has_parked();
        // Without failure detection a peer may read or write these buffers through the kernel (CMA),
        // even after this worker is gone. So they are leaked, as are those that a GPU may still use.
        if !is_peer_mode || must_leak_worker || self.has_used_gpu.get() {
            self.slots.leak_parked();
        }
        self.slots.give_up_closes();
        self.tasks.close();
        let handle = self.handle.replace(ptr::null_mut());
        if !must_leak_worker {
            // SAFETY: listeners, keys, messages and requests keep a handle, so none is left.
            unsafe { sys::ucp_worker_destroy(handle) };
        }
        self.foothold.take();
        self.slots.clear(self);
        self.timers.clear();
        self.scheduled.take();
        self.extensions.take();
        self.watching.set(false);
        self.needs_attention.set(true);
        self.sleep.stop(self);
        !must_leak_worker
    }

    /// Does a bounded amount of the work that is ready. Returns whether there was any.
    pub(crate) fn finish_ready_work(&self) -> bool {
        self.settle();
        const MAX_STEPS: usize = 64;
        let mut steps = 0;
        while steps < MAX_STEPS && self.step() {
            steps += 1;
        }
        steps > 0
    }

    /// Goes on working for a while, as long as `must_stay`.
    fn linger(&self, must_stay: impl Fn() -> bool) {
        let start = Instant::now();
        while must_stay() && start.elapsed() < SHUTDOWN_TIMEOUT {
            thread::sleep(NAP);
            self.finish_ready_work();
        }
    }
}
