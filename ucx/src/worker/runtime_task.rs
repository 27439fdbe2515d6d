//! Lets a tokio runtime drive a shared worker for as long as its tasks keep that worker busy.
//!
//! Otherwise the progress thread would find each event and wake a task on another thread. That hop
//! costs more than the message, and the spinning thread takes a core from the runtime.
//!
//! So a future that must wait spawns a small task, which makes progress whenever the runtime has
//! nothing else to run, and ends when the worker falls idle or futures stop coming. The progress
//! thread stands aside meanwhile, but looks in every millisecond. If the runtime is blocked or gone,
//! it takes over.

use std::mem;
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

/// A task ends after this many turns in which no future was polled: the traffic is someone else's.
const TURNS_WITHOUT_A_POLL: u32 = 256;

/// Spawns the task on the caller's runtime, unless there is none, or the worker has its task.
pub(super) fn spawn_if_wanted(core: &Arc<Core>, locked: Locked<'_>) {
    if locked.sleep.runtime.count.get() == 0
        && !locked.sleep.idle.spin.is_zero()
        && let Ok(runtime) = Handle::try_current()
    {
        locked.sleep.idle.restart();
        spawn(&runtime, core, locked);
    }
}

fn spawn(runtime: &Handle, core: &Arc<Core>, locked: Locked<'_>) {
    locked.sleep.runtime.count.set(locked.sleep.runtime.count.get() + 1);
    let generation = locked.sleep.runtime.generation.get();
    let driver = Driver {
        core: core.clone(),
        generation,
        has_run: false,
        polls_seen: 0,
        turns_without_a_poll: 0,
    };
    // A runtime that is shutting down drops the task at once, which locks the worker.
    drop(locked);
    runtime.spawn(driver.run());
}

struct Driver {
    /// Only the core, so that it keeps no worker alive.
    core: Arc<Core>,
    generation: u64,
    has_run: bool,
    polls_seen: u64,
    turns_without_a_poll: u32,
}

enum Turn {
    FoundWork,
    FoundNothing,
    /// The task is no longer needed.
    Last,
}

impl Driver {
    async fn run(mut self) {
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

    fn turn(&mut self) -> Turn {
        if fork::inherited() {
            return Turn::Last;
        }
        // At first the progress thread has the lock, and must learn of this task. Later, whoever has
        // it may have lost its processor, and waiting would stall this thread too.
        let core = match mem::replace(&mut self.has_run, true) {
            false => Some(Locked::new(&self.core)),
            true => Locked::try_new(&self.core),
        };
        let Some(core) = core.map(Locked::driving) else { return Turn::FoundNothing };
        let tasks = &core.sleep.runtime;
        let was_polled = mem::replace(&mut self.polls_seen, tasks.polls.get()) != tasks.polls.get();
        self.turns_without_a_poll = if was_polled { 0 } else { self.turns_without_a_poll + 1 };
        if !core.is_alive()
            || tasks.generation.get() != self.generation
            || self.turns_without_a_poll > TURNS_WITHOUT_A_POLL
        {
            return Turn::Last;
        }
        tasks.are_driving.set(true);
        core.sleep.note_visit();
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
        let (runtime, core) = (Handle::current(), Locked::new(&self.core));
        if core.sleep.runtime.count.get() == 1 && runtime.metrics().num_workers() > 1 {
            spawn(&runtime, &self.core, core);
        }
    }
}

/// The last task to end calls the progress thread back.
impl Drop for Driver {
    fn drop(&mut self) {
        if fork::inherited() {
            return;
        }
        let core = Locked::new(&self.core);
        if core.sleep.runtime.generation.get() != self.generation {
            return;
        }
        core.sleep.runtime.count.set(core.sleep.runtime.count.get() - 1);
        if core.sleep.runtime.count.get() == 0 {
            core.sleep.runtime.are_driving.set(false);
            core.recall_thread();
        }
    }
}
