//! The agent's background work. Whoever drives a worker runs it, so it costs no hop between threads.

use std::collections::HashMap;
use std::sync::Arc;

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

impl Tasks {
    pub fn spawn(
        &self,
        worker: &Worker<Shared>,
        future: impl Future<Output = ()> + Send + 'static,
    ) {
        // The entry comes first, since the task may end before `spawn` returns.
        let id = {
            let running = &mut *self.0.lock();
            running.last_id += 1;
            running.tasks.insert(running.last_id, None);
            running.last_id
        };
        let running = Arc::downgrade(&self.0);
        let mut task = Some(worker.spawn(async move {
            future.await;
            if let Some(running) = running.upgrade() {
                let _ended = running.lock().tasks.remove(&id);
            }
        }));
        if let Some(entry) = self.0.lock().tasks.get_mut(&id) {
            *entry = task.take();
        }
    }
}
