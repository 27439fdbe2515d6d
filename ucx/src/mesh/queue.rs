//! The way from a node's driver to the futures that wait for it.

use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use crate::{Error, ErrorKind, Result};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a user's waker or destructor, whose panic must not end the node.
pub fn catch_panic(user_code: impl FnOnce()) {
    _ = catch_unwind(AssertUnwindSafe(user_code));
}

pub fn closed() -> Error {
    Error::new(ErrorKind::Closed, "this mesh node is closed")
}

/// Items for any number of futures, which take them as they are polled.
pub struct Queue<T>(Mutex<State<T>>);

struct State<T> {
    items: VecDeque<T>,
    /// What to give once the items have run out, if no more will come.
    end: Option<fn() -> T>,
    waiters: Vec<(u64, Waker)>,
    last_waiter_id: u64,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let items = VecDeque::new();
        Queue(Mutex::new(State { items, end: None, waiters: Vec::new(), last_waiter_id: 0 }))
    }
}

impl<T> Queue<T> {
    pub fn push(&self, item: T) {
        self.change(|items| items.push_back(item));
    }

    /// Changes the items, and wakes every waiter.
    pub fn change(&self, change: impl FnOnce(&mut VecDeque<T>)) {
        let mut state = lock(&self.0);
        change(&mut state.items);
        let waiters = mem::take(&mut state.waiters);
        drop(state);
        waiters.into_iter().for_each(|(_, waker)| catch_panic(|| waker.wake()));
    }

    /// Takes the next item. If there is none, `waker` is stored under `waiter_id`. That starts as 0,
    /// and is assigned here.
    pub fn take(&self, waiter_id: &mut u64, waker: Option<&Waker>) -> Option<T> {
        self.take_first(|_| true, waiter_id, waker)
    }

    /// As `take`, passing over the items that are not wanted.
    pub fn take_first(
        &self,
        is_wanted: impl Fn(&T) -> bool,
        waiter_id: &mut u64,
        waker: Option<&Waker>,
    ) -> Option<T> {
        let waker = waker.cloned();
        let mut state = lock(&self.0);
        let item = match state.items.iter().position(is_wanted) {
            Some(index) => state.items.remove(index),
            None => state.end.map(|end| end()),
        };
        let Some(waker) = waker.filter(|_| item.is_none()) else { return item };
        if *waiter_id == 0 {
            state.last_waiter_id += 1;
            *waiter_id = state.last_waiter_id;
        }
        let _earlier = state.remove(*waiter_id);
        state.waiters.push((*waiter_id, waker));
        drop(state);
        None
    }

    /// Whether `take_first` would give anything.
    pub fn has(&self, is_wanted: impl Fn(&T) -> bool) -> bool {
        let state = lock(&self.0);
        state.items.iter().any(is_wanted) || state.end.is_some()
    }

    pub fn for_each(&self, look: impl FnMut(&T)) {
        lock(&self.0).items.iter().for_each(look);
    }

    pub fn leave(&self, waiter_id: u64) {
        let _waker = lock(&self.0).remove(waiter_id);
    }
}

impl<T> State<T> {
    fn remove(&mut self, waiter_id: u64) -> Option<Waker> {
        let index = self.waiters.iter().position(|waiter| waiter.0 == waiter_id)?;
        Some(self.waiters.swap_remove(index).1)
    }
}

impl<T> Queue<Result<T>> {
    /// Answers with an error once the items have run out.
    pub fn close(&self) {
        lock(&self.0).end = Some(|| Err(closed()));
        self.change(|_| {});
    }
}

/// The sending end for one call's answer. Dropping it answers that the node is closed.
pub struct Reply<T>(Arc<Queue<Result<T>>>);

impl<T> Reply<T> {
    pub fn new() -> (Reply<T>, Arc<Queue<Result<T>>>) {
        let queue = Arc::<Queue<_>>::default();
        (Reply(queue.clone()), queue)
    }

    pub fn give(self, answer: Result<T>) {
        self.0.push(answer);
    }
}

impl<T> Drop for Reply<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}
