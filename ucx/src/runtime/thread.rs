//! The progress thread of a shared worker.

use std::sync::Arc;
use std::thread;
use std::time::Instant;

use crate::error::{Error, Result};
use crate::worker::core::Core;
use crate::worker::doorbell::Doorbell;
use crate::worker::idle::NAP;
use crate::worker::lock::Locked;
use crate::worker::sleep::{Driver, State};

/// `core` must belong to a shared worker.
pub(super) fn start(core: Arc<Core>) -> Result<()> {
    let bell = Arc::new(Doorbell::new()?);
    let locked = Locked::new(&core);
    locked.sleep.replace_driver(&locked, Driver::Thread(bell.clone()));
    drop(locked);
    let started =
        thread::Builder::new().name("ucx-progress".into()).spawn(move || drive(&core, &bell));
    started.map(drop).map_err(|error| Error::from_os(error, "starting the progress thread"))
}

fn drive(unlocked: &Core, bell: &Doorbell) {
    loop {
        let core = Locked::after_others(unlocked);
        if !core.is_alive() {
            return;
        }
        core.sleep.state.set(State::Awake);
        let rest = if core.sleep.is_attended() {
            core.sleep.state.set(State::Aside);
            drop(core);
            // Taking the lock for each look would hold up those who are driving.
            while !bell.wait(None, Some(Instant::now() + NAP)) && unlocked.sleep.take_visit() {}
            continue;
        } else if core.turn() {
            continue;
        } else if !core.has_spun_enough() {
            drop(core);
            // A caller that this thread has just woken may be waiting for this very processor.
            thread::yield_now();
            continue;
        } else {
            let rest = core.rest();
            core.sleep.state.set(State::Asleep(rest.until));
            rest
        };
        drop(core);
        // If the worker is destroyed meanwhile, its event fd may be gone, but the bell has rung.
        bell.wait(rest.event_fd, rest.until);
    }
}
