//! Progress, sleep, and the end of what the user has dropped.

use std::cell::{Cell, OnceCell, RefCell};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, mem, ptr};

use rustix::event::epoll;
use ucx_sys as sys;

use super::domain::setting_up;
use super::link::Link;
use super::port::Port;
use super::slot::{Pool, Slot};
use crate::error::{Error, Result};
use crate::process::{contain_panic, fork, log};
use crate::workarounds::interpose::Foothold;
use crate::workarounds::register::LATE_ARMING;
use crate::worker::alarm::Alarm;
use crate::worker::doorbell::wait_readable;
use crate::worker::idle::{Idle, Rest};

/// How long a wait polls an idle worker before it sleeps.
const SPIN: Duration = Duration::from_micros(50);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Bounds the progress that a dropped worker makes, which a sending peer could keep going.
const MAX_ROUNDS_ON_DROP: usize = 1024;

/// Opens interfaces and makes progress on them. Clones share one worker.
///
/// Waiting for any request drives the whole worker, and sleeps when it is idle.
///
/// Everything made from a worker keeps it alive. When the last of that is dropped, unfinished
/// operations are cancelled, so wait for a flush first. If the transport cannot cancel one, as
/// with a GPU copy, its interface and its buffer are leaked.
#[derive(Clone)]
pub struct Worker(pub(super) Rc<Core>);

impl Worker {
    /// Makes a worker.
    pub fn new() -> Result<Worker> {
        setting_up(Core::new).map(|core| Worker(Rc::new(core)))
    }

    /// Moves every operation on, without waiting. Returns whether anything happened.
    ///
    /// Call it when no request is being waited for, so that peers can connect, put and flush.
    pub fn progress(&self) -> bool {
        self.0.probe_peers_when_due(Instant::now());
        self.0.progress()
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}

pub(super) struct Core {
    context: *mut sys::ucs_async_context_t,
    pub(super) handle: sys::uct_worker_h,
    pub(super) slots: Pool,
    /// Every open interface.
    ports: RefCell<Vec<Rc<Port>>>,
    has_released_ports: Cell<bool>,
    /// The endpoints that have operations.
    busy: RefCell<Vec<(Rc<Port>, Rc<Link>)>>,
    /// Kept only for its capacity.
    finished: Cell<Vec<Rc<Slot>>>,
    next_probe: Cell<Instant>,
    /// The event fds of all interfaces.
    epoll: OwnedFd,
    idle: Idle,
    /// Counts the changes that a waiter may care about: see `announce_change`.
    events: Cell<u64>,
    /// Wakes sleeping futures, and when it will at the latest if there are any.
    alarm: OnceCell<Arc<Alarm>>,
    asleep_until: Cell<Option<Instant>>,
    _foothold: Arc<Foothold>,
    _live: fork::Live,
}

impl Core {
    fn new() -> Result<Core> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)
            .map_err(|error| Error::from_os(error.into(), "creating an epoll set"))?;
        let (mut context, mut handle, foothold) =
            (ptr::null_mut(), ptr::null_mut(), Foothold::get()?);
        // SAFETY: UCX writes the two locals, and the context is destroyed only if it is unused.
        unsafe {
            let action = "creating a UCT worker";
            log::explained(action, || {
                sys::ucs_async_context_create(sys::UCS_ASYNC_MODE_THREAD_SPINLOCK, &mut context)
            })?;
            log::explained(action, || {
                sys::uct_worker_create(context, sys::UCS_THREAD_MODE_SINGLE, &mut handle)
            })
            .inspect_err(|_| sys::ucs_async_context_destroy(context))?;
        }
        Ok(Core {
            context,
            handle,
            slots: Pool::default(),
            ports: RefCell::default(),
            has_released_ports: Cell::new(false),
            busy: RefCell::default(),
            finished: Cell::default(),
            next_probe: Cell::new(Instant::now() + PROBE_INTERVAL),
            epoll,
            idle: Idle::new(SPIN),
            events: Cell::new(0),
            alarm: OnceCell::new(),
            asleep_until: Cell::new(None),
            _foothold: foothold,
            _live: fork::Live::new(),
        })
    }

    /// Adds a new interface to those that the worker drives, sleeps on and closes.
    pub(super) fn add_port(&self, mut port: Port) -> Rc<Port> {
        // If its event fd cannot be watched, the port goes without, and waits poll it.
        port.event_fd.take_if(|&mut fd| !self.watch(fd, true));
        let port = Rc::new(port);
        self.ports.borrow_mut().push(port.clone());
        self.announce_change();
        port
    }

    fn watch(&self, event_fd: RawFd, is_wanted: bool) -> bool {
        // SAFETY: the fd is that of an interface that is open.
        let fd = unsafe { BorrowedFd::borrow_raw(event_fd) };
        match is_wanted {
            true => {
                epoll::add(&self.epoll, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
            }
            false => epoll::delete(&self.epoll, fd),
        }
        .is_ok()
    }

    /// Closes an interface as soon as its endpoints have finished.
    pub(super) fn release(&self, port: &Port) {
        port.is_released.set(true);
        self.close_released_ports();
    }

    fn close_released_ports(&self) {
        let mut ports = self.ports.borrow_mut();
        ports.retain(|port| {
            let is_done = port.is_released.get() && !port.has_links();
            if is_done {
                if let Some(fd) = port.event_fd {
                    self.watch(fd, false);
                }
                // SAFETY: it has no links, and neither the user nor this list has it any more.
                unsafe { port.close() };
            } else if port.is_released.get() {
                port.discard_messages();
            }
            !is_done
        });
        self.has_released_ports.set(ports.iter().any(|port| port.is_released.get()));
    }

    /// Call it after a post on `link`, or its release. It starts what is queued, finishes what has
    /// ended, and lists the link as busy if anything is left.
    pub(super) fn settle_link(&self, port: &Rc<Port>, link: &Rc<Link>) {
        let mut finished = self.finished.take();
        if settle(port, link, &mut finished) && !link.is_listed.replace(true) {
            self.busy.borrow_mut().push((port.clone(), link.clone()));
        }
        self.deliver(finished, true);
    }

    fn progress(&self) -> bool {
        // SAFETY: the worker is alive, and no callback of ours runs user code or makes progress.
        let events = unsafe { sys::uct_worker_progress(self.handle) };
        let mut finished = self.finished.take();
        self.busy.borrow_mut().retain(|(port, link)| {
            link.is_listed.set(settle(port, link, &mut finished));
            link.is_listed.get()
        });
        if self.has_released_ports.get() {
            self.close_released_ports();
        }
        let found_work = events != 0 || !finished.is_empty();
        self.deliver(finished, found_work);
        found_work
    }

    /// Runs the user code that UCX calls have left: destructors, wakers and log subscribers.
    fn deliver(&self, mut finished: Vec<Rc<Slot>>, has_news: bool) {
        for slot in finished.drain(..) {
            self.slots.release(slot);
        }
        self.finished.set(finished);
        if has_news {
            self.announce_change();
        }
        log::deliver();
    }

    /// Wakes sleeping futures, since their request may have ended, or what they sleep on may have
    /// changed.
    #[inline]
    pub(super) fn announce_change(&self) {
        self.events.set(self.events.get() + 1);
        self.wake_sleepers();
    }

    #[inline]
    fn wake_sleepers(&self) {
        if let (Some(_), Some(alarm)) = (self.asleep_until.take(), self.alarm.get()) {
            for task in alarm.take_sleepers() {
                contain_panic(|| task.wake());
            }
        }
    }

    fn probe_peers_when_due(&self, now: Instant) {
        if now >= self.next_probe.get() {
            self.next_probe.set(now + PROBE_INTERVAL);
            for port in self.ports.borrow().iter() {
                port.probe_peers();
            }
            // A probe can leave its report for the next progress.
            self.idle.restart();
        }
    }

    /// Makes progress once. If the worker has been idle for long enough, says how it may sleep.
    fn turn(&self) -> Option<Rest> {
        self.probe_peers_when_due(Instant::now());
        if self.progress() || !self.idle.has_spun_enough(self.events.get()) {
            return None;
        }
        let is_signalled = |(port, link): &(Rc<Port>, Rc<Link>)| {
            port.signals_completions() && !link.needs_polling()
        };
        let is_armed = self.busy.borrow().iter().all(is_signalled)
            && self.ports.borrow().iter().all(|port| port.arm());
        // A card signals only the completions that come after it was armed.
        let has_rdma = self.ports.borrow().iter().any(|port| port.transport.is_rdma());
        if is_armed && has_rdma && LATE_ARMING.is_on() && self.progress() {
            return None;
        }
        let next_probe = Some(self.next_probe.get());
        Some(self.idle.rest(self.events.get(), self.epoll.as_raw_fd(), is_armed, next_probe))
    }

    /// Drives the worker until `is_ready`. Returns false if `deadline` passes first.
    pub(super) fn block(&self, deadline: Option<Instant>, is_ready: impl Fn() -> bool) -> bool {
        while !is_ready() {
            let rest = self.turn();
            if is_ready() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                // Arming may have taken a signal on which a future sleeps.
                self.announce_change();
                break;
            }
            if let Some(rest) = rest {
                wait_readable([rest.event_fd], rest.until.into_iter().chain(deadline).min());
            }
        }
        is_ready()
    }

    /// Drives the worker once. Unless `is_ready` then, `waker` is woken when that may have changed
    /// or at `deadline`.
    pub(super) fn poll(
        &self,
        waker: &Waker,
        deadline: Option<Instant>,
        is_ready: impl Fn() -> bool,
    ) -> bool {
        // All sleeping futures share the alarm's one wake-up time. If that has passed, wake them
        // now, before ours replaces it with a later one.
        if self.asleep_until.get().is_some_and(|until| until <= Instant::now()) {
            self.wake_sleepers();
        }
        let (waker, rest) = (waker.clone(), self.turn());
        if is_ready() {
            return true;
        }
        // Without an alarm the task keeps polling, which is slow but right.
        let Some((mut rest, alarm)) = rest.and_then(|rest| Some((rest, self.alarm()?))) else {
            waker.wake();
            return false;
        };
        rest.until = [rest.until, deadline, self.asleep_until.get()].into_iter().flatten().min();
        self.asleep_until.set(rest.until);
        if let Err(refused) = alarm.set(waker, rest) {
            refused.wake();
        }
        false
    }

    fn alarm(&self) -> Option<&Alarm> {
        if self.alarm.get().is_none() {
            _ = self.alarm.set(Alarm::start().ok()?);
        }
        self.alarm.get().map(Arc::as_ref)
    }
}

/// Moves a link's operations on, and ends it when it is done. Returns whether it is still busy.
fn settle(port: &Port, link: &Link, finished: &mut Vec<Rc<Slot>>) -> bool {
    if link.handle().is_null() {
        return false;
    }
    link.settle(finished);
    if link.is_idle() && link.is_released.get() {
        // SAFETY: it is idle and not yet destroyed, and the user can post nothing more.
        unsafe { port.destroy_link(link) };
    }
    !link.is_idle()
}

impl Drop for Core {
    fn drop(&mut self) {
        if !fork::inherited() {
            let mut finished = Vec::new();
            for (_, link) in self.busy.borrow().iter() {
                link.abort(&mut finished);
            }
            self.deliver(finished, true);
            for _ in 0..MAX_ROUNDS_ON_DROP {
                if !self.progress() || self.busy.borrow().is_empty() {
                    break;
                }
            }
            if let Some(alarm) = self.alarm.get() {
                alarm.stop();
            }
        }
        // UCX may still use what is left, so it must stay where it is.
        if fork::inherited() || !self.ports.borrow().is_empty() {
            return mem::forget((self.ports.take(), self.busy.take(), self.alarm.take()));
        }
        // SAFETY: every interface is closed, and nothing uses the handles afterwards.
        unsafe {
            sys::uct_worker_destroy(self.handle);
            sys::ucs_async_context_destroy(self.context);
        }
    }
}
