//! The inside of a handle: state that belongs to a worker, and the worker that guards it.

use std::mem::ManuallyDrop;

use super::Worker;
use super::lock::Locked;
use super::threading::{Shared, Threading};
use crate::process::fork;

/// A value full of `Rc`s and `Cell`s. It is read, cloned and dropped only with its worker locked,
/// and dropped before that worker.
pub(crate) struct Bound<T, M: Threading> {
    value: ManuallyDrop<T>,
    worker: Worker<M>,
}

// SAFETY: every access to the value holds the worker's lock, as do the `Rc`s that it shares.
unsafe impl<T> Send for Bound<T, Shared> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Bound<T, Shared> {}

impl<T, M: Threading> Bound<T, M> {
    /// `value` must belong to `worker`, and dropping it must run no user code.
    #[inline(always)]
    pub(crate) fn new(worker: &Worker<M>, value: T) -> Self {
        Bound { value: ManuallyDrop::new(value), worker: worker.clone() }
    }

    #[inline(always)]
    pub(crate) fn worker(&self) -> &Worker<M> {
        &self.worker
    }

    /// The value, given the guard from this handle's own worker.
    #[inline(always)]
    pub(crate) fn get<'a>(&'a self, locked: &'a Locked<'_>) -> &'a T {
        debug_assert!(std::ptr::eq(&**locked, &*self.worker.owner.core));
        &self.value
    }

    /// # Safety
    ///
    /// The caller may read only what nothing changes while this handle is borrowed.
    #[inline(always)]
    pub(crate) unsafe fn get_unlocked(&self) -> &T {
        &self.value
    }

    /// Runs `read` on the value, with the worker locked.
    #[inline(always)]
    pub(crate) fn with<R>(&self, read: impl FnOnce(&T, &Locked<'_>) -> R) -> R {
        read(&self.value, &self.worker.lock())
    }
}

impl<T: Clone, M: Threading> Clone for Bound<T, M> {
    fn clone(&self) -> Self {
        self.with(|value, _| Bound::new(&self.worker, value.clone()))
    }
}

impl<T, M: Threading> Drop for Bound<T, M> {
    #[inline]
    fn drop(&mut self) {
        if !fork::inherited() {
            let _locked = self.worker.lock();
            // SAFETY: this is the value's last use.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        }
    }
}
