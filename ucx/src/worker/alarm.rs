//! Lets tasks sleep under an executor that knows nothing of this crate.
//!
//! A small thread watches the worker's event fd and wakes every waiting task, any of which then
//! drives the worker. It never touches the worker itself.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread;

use super::doorbell::Doorbell;
use super::idle::Rest;
use crate::error::{Error, Result};
use crate::process::contain_panic;

/// Beyond this many waiting tasks they keep polling, which bounds the list.
const MOST_SLEEPERS: usize = 1 << 16;

pub(crate) struct Alarm {
    bell: Doorbell,
    orders: Mutex<Orders>,
}

#[derive(Default)]
struct Orders {
    sleepers: Vec<Waker>,
    rest: Rest,
    stopped: bool,
}

impl Alarm {
    pub(crate) fn start() -> Result<Arc<Alarm>> {
        let alarm = Arc::new(Alarm { bell: Doorbell::new()?, orders: Mutex::default() });
        let watcher = alarm.clone();
        let started =
            thread::Builder::new().name("ucx-alarm".into()).spawn(move || watcher.watch());
        started.map(|_| alarm).map_err(|error| Error::from_os(error, "starting a thread"))
    }

    fn orders(&self) -> MutexGuard<'_, Orders> {
        self.orders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes `sleeper` when `rest` ends. Hands it back if it is listed already, or as an error if
    /// there is no room.
    pub(crate) fn set(&self, sleeper: Waker, rest: Rest) -> Result<Option<Waker>, Waker> {
        let mut orders = self.orders();
        if orders.sleepers.len() >= MOST_SLEEPERS {
            return Err(sleeper);
        }
        if orders.sleepers.is_empty() || orders.rest != rest {
            orders.rest = rest;
            self.bell.ring();
        }
        if orders.sleepers.iter().rev().take(8).any(|known| known.will_wake(&sleeper)) {
            return Ok(Some(sleeper));
        }
        orders.sleepers.push(sleeper);
        Ok(None)
    }

    pub(crate) fn take_sleepers(&self) -> Vec<Waker> {
        std::mem::take(&mut self.orders().sleepers)
    }

    pub(crate) fn stop(&self) {
        self.orders().stopped = true;
        self.bell.ring();
    }

    fn watch(&self) {
        loop {
            let rest = match &*self.orders() {
                Orders { stopped: true, .. } => return,
                Orders { sleepers, .. } if sleepers.is_empty() => Rest::default(),
                Orders { rest, .. } => *rest,
            };
            // A ring means new orders; anything else is the end of the rest.
            if !self.bell.wait(rest.event_fd, rest.until) {
                self.take_sleepers()
                    .into_iter()
                    .for_each(|sleeper| contain_panic(|| sleeper.wake()));
            }
        }
    }
}
