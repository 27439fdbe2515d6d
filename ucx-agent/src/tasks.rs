//! The agent's background work. Whoever drives a worker runs it, so it costs no hop between threads.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use ucx::{Shared, Task, Worker};

use crate::sync::Lock;

/// Futures that run until they end, or until this is dropped.
#[derive(Default)]
pub(crate) struct Tasks(Arc<Lock<Running>>);

#[derive(Default)]
struct Running {
    tasks: HashMap<u64, Option<Task<Shared>>>,
    last_id: u64,
}

/// Adds to [`Tasks`] without keeping them, so that a task may hold the part that spawned it.
#[derive(Clone)]
pub(crate) struct Spawner(Weak<Lock<Running>>);

impl Tasks {
    pub fn spawner(&self) -> Spawner {
        Spawner(Arc::downgrade(&self.0))
    }
}

impl Spawner {
    /// Has `worker` run `future`, or drops it if the agent has ended.
    pub fn spawn(
        &self,
        worker: &Worker<Shared>,
        future: impl Future<Output = ()> + Send + 'static,
    ) {
        let Some(all) = self.0.upgrade() else { return };
        // The entry comes first, since the task may end before `spawn` returns.
        let id = {
            let running = &mut *all.lock();
            running.last_id += 1;
            running.tasks.insert(running.last_id, None);
            running.last_id
        };
        let running = self.0.clone();
        let mut task = Some(worker.spawn(async move {
            future.await;
            if let Some(running) = running.upgrade() {
                let _ended = running.lock().tasks.remove(&id);
            }
        }));
        if let Some(entry) = all.lock().tasks.get_mut(&id) {
            *entry = task.take();
        }
    }
}
