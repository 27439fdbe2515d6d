//! The worker: it calls UCX's progress, keeps the state of pending operations, and sleeps when idle.
//! It knows nothing of endpoints or of any kind of operation, which are built on top of it.
//!
//! Read `core.rs` first, which has the state and the order in which things happen. Then:
//!
//! | Files | Topic |
//! |---|---|
//! | `slots.rs`, `params.rs`, `parked.rs` | One pending operation, and UCX's callbacks for it |
//! | `lock.rs`, `mutex.rs`, `bound.rs`, `threading.rs` | Access to the core, from one thread or many |
//! | `wait.rs`, `wait_list.rs`, `timers.rs` | Waiting, from a thread or a future |
//! | `sleep.rs`, `idle.rs`, `alarm.rs`, `doorbell.rs`, `runtime_task.rs` | Who drives the worker, and when they sleep |
//! | `counts.rs`, `timeline.rs`, `span.rs` | What snapshots and `tracing` are told |
//! | `queue_watch.rs` | Freeing a shared-memory queue that a dead peer has blocked |
//!
//! [`Worker`]'s other methods are with what they make or do:
//!
//! | Methods | Place |
//! |---|---|
//! | `address`; `spawn`, `block_on` | `address.rs`; `tasks.rs` |
//! | `sleep`, `next_event` | `request/waiting.rs` |
//! | `connect`, `connect_worker`; `listen` | `endpoint/connect.rs`; `listener.rs` |
//! | `tag_recv`, `tag_probe`, `am_inbox`, `flush`, `fence` | `ops/`, a file for each family |
//! | `driver`, `run_until`, and making a worker | `runtime/` |
//! | `stats` | `stats/take.rs` |

pub(crate) mod address;
pub(crate) mod alarm;
pub(crate) mod bound;
pub(crate) mod core;
pub(crate) mod counts;
pub(crate) mod doorbell;
pub(crate) mod idle;
pub(crate) mod lock;
mod mutex;
pub(crate) mod params;
pub(crate) mod parked;
pub(crate) mod queue_watch;
#[cfg(feature = "tokio")]
mod runtime_task;
pub(crate) mod sleep;
pub(crate) mod slots;
pub(crate) mod span;
pub(crate) mod tasks;
pub(crate) mod threading;
pub(crate) mod timeline;
pub(crate) mod timers;
mod wait;
pub(crate) mod wait_list;

use std::mem::ManuallyDrop;
use std::sync::Arc;

use self::core::Core;
use self::lock::Locked;
use self::threading::{Local, Threading};
use crate::context::Context;
use crate::process::exit::Teardown;

/// Makes connections, receives messages, and drives both forward.
///
/// A `Worker` and all that it makes stay on one thread, and use no lock. A `Worker<Shared>`, from
/// [`Context::shared_worker`], has the same methods and can be used from any thread.
///
/// Cloning gives another handle to the same worker. Endpoints, listeners and pending requests keep
/// it alive. Dropping the last of them never blocks: it aborts connections that are still closing.
pub struct Worker<M: Threading = Local> {
    owner: M::Handle,
}

/// What all handles share. A progress thread holds only the core, so it keeps no worker alive.
#[allow(missing_debug_implementations, reason = "public only as an associated type")]
pub struct Owner {
    core: Arc<Core>,
    context: ManuallyDrop<Context>,
}

impl<M: Threading> Worker<M> {
    /// Takes over a new core, which must belong to `context`.
    pub(crate) fn new(core: Arc<Core>, context: Context) -> Self {
        Worker { owner: M::share(Owner { core, context: ManuallyDrop::new(context) }) }
    }

    /// Gains access to the core. Dropping the guard delivers what became due meanwhile.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Locked<'_> {
        if M::SHARED {
            Locked::new(&self.owner.core)
        } else {
            // SAFETY: a `Local` handle cannot leave its thread, and no other thread has the core.
            unsafe { Locked::unshared(&self.owner.core) }
        }
    }

    /// The context that made this worker.
    pub fn context(&self) -> &Context {
        &self.owner.context
    }

    /// The id that this worker's connections present to listeners.
    pub fn client_id(&self) -> Option<u64> {
        self.owner.core.client_id
    }

    /// Does the work that is ready, without waiting. Returns whether there was any.
    ///
    /// Waiting for a request does this by itself. Call it from a loop of your own, or to serve
    /// peers while this thread waits for nothing.
    #[inline]
    pub fn progress(&self) -> bool {
        let core = self.lock().driving();
        if M::SHARED {
            core.sleep.note_visit();
        }
        core.turn()
    }
}

impl<M: Threading> Clone for Worker<M> {
    #[inline]
    fn clone(&self) -> Self {
        Worker { owner: self.owner.clone() }
    }
}

/// Two workers are equal if one is a clone of the other.
impl<M: Threading> PartialEq for Worker<M> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.owner.core, &other.owner.core)
    }
}

impl<M: Threading> Eq for Worker<M> {}

impl Drop for Owner {
    fn drop(&mut self) {
        let Some(_teardown) = Teardown::begin() else {
            return std::mem::forget(self.core.clone());
        };
        if Locked::new(&self.core).shut_down() {
            // SAFETY: this is the field's last use, and UCX's worker is gone.
            unsafe { ManuallyDrop::drop(&mut self.context) };
        } else {
            // UCX's worker points to the slots.
            std::mem::forget(self.core.clone());
        }
    }
}
