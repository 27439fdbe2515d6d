//! Lets a tokio runtime drive a shared worker for as long as its tasks keep that worker busy.
//!
//! Otherwise the progress thread would find each event and wake a task on another thread. That hop
//! costs more than the message, and the spinning thread takes a core from the runtime.
//!
//! So a future that must wait spawns a small task, which makes progress whenever the runtime has
//! nothing else to run, and ends when the worker falls idle. The progress thread stands aside
//! meanwhile, but looks in every millisecond. If the runtime is blocked or gone, it takes over.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::core::Core;
use super::lock::Locked;
use crate::process::fork;

/// How many steps a task takes before it lets the runtime look for other work.
const STEPS_PER_TURN: usize = 8;

/// tokio wakes a second thread whenever two tasks are ready, and that thread soon sleeps again,
/// which costs as much as a request. So under steady traffic, a second task keeps it awake.
const BUSY_TURNS_BEFORE_A_SECOND_TASK: u32 = 16;

/// Spawns the task on the caller's runtime, unless there is none, or the worker has its task.
pub(super) fn spawn_if_wanted(core: &Arc<Core>, locked: Locked<'_>) {
    if locked.sleep.runtime_tasks.get() == 0
        && !locked.sleep.idle.spin.is_zero()
        && let Ok(runtime) = Handle::try_current()
    {
        locked.sleep.idle.restart();
        spawn(&runtime, core, locked);
    }
}

fn spawn(runtime: &Handle, core: &Arc<Core>, locked: Locked<'_>) {
    locked.sleep.runtime_tasks.set(locked.sleep.runtime_tasks.get() + 1);
    let driver = Driver(core.clone());
    // A runtime that is shutting down drops the task at once, which locks the worker.
    drop(locked);
    runtime.spawn(driver.run());
}

/// Holds only the core, so it keeps no worker alive.
struct Driver(Arc<Core>);

enum Turn {
    FoundWork,
    FoundNothing,
    /// The worker has fallen idle, or is gone.
    Last,
}

impl Driver {
    async fn run(self) {
        let mut busy_turns = 0u32;
        loop {
            match self.turn() {
                Turn::FoundWork => {
                    busy_turns = busy_turns.wrapping_add(1);
                    if busy_turns == BUSY_TURNS_BEFORE_A_SECOND_TASK {
                        self.spawn_second();
                    }
                }
                // The thread that would send the next message may be waiting for this processor.
                Turn::FoundNothing => std::thread::yield_now(),
                Turn::Last => return,
            }
            tokio::task::yield_now().await;
        }
    }

    fn turn(&self) -> Turn {
        if fork::inherited() {
            return Turn::Last;
        }
        // Whoever holds the lock may have lost its processor, and waiting would stall this one too.
        let Some(core) = Locked::try_new(&self.0).map(Locked::driving) else {
            return Turn::FoundNothing;
        };
        if !core.is_alive() {
            return Turn::Last;
        }
        core.sleep.note_runtime_turn();
        let mut found_work = core.turn();
        let mut is_flowing = found_work;
        for _ in 1..STEPS_PER_TURN {
            // While more keeps coming, the tasks are woken together, which costs less for each.
            if !is_flowing && core.has_deliveries() || core.mutex.is_wanted() {
                break;
            }
            is_flowing = core.step();
            found_work |= is_flowing;
        }
        match found_work {
            true => Turn::FoundWork,
            false if core.has_spun_enough() => Turn::Last,
            false => Turn::FoundNothing,
        }
    }

    fn spawn_second(&self) {
        let (runtime, core) = (Handle::current(), Locked::new(&self.0));
        if core.sleep.runtime_tasks.get() == 1 && runtime.metrics().num_workers() > 1 {
            spawn(&runtime, &self.0, core);
        }
    }
}

/// The last task to end calls the progress thread back.
impl Drop for Driver {
    fn drop(&mut self) {
        if fork::inherited() {
            return;
        }
        let core = Locked::new(&self.0);
        core.sleep.runtime_tasks.set(core.sleep.runtime_tasks.get() - 1);
        if core.sleep.runtime_tasks.get() == 0 {
            core.sleep.runtime_is_driving.set(false);
            core.recall_thread();
        }
    }
}
