//! Tasks that wait for something other than a slot.

use std::cell::RefCell;
use std::task::Waker;

use super::core::Core;

/// A waiter's place in a [`WaitList`]; 0 until it first waits.
#[derive(Default)]
pub(crate) struct Ticket(u64);

/// The tickets of those who wait for one thing. Their wakers live in the [`Core`], so that dropping
/// a driver can wake every waiter of the worker.
#[derive(Default)]
pub(crate) struct WaitList(RefCell<Vec<u64>>);

impl WaitList {
    /// Returns `is_ready()`. If that is false, `waker` is woken by the next `wake_all`.
    #[inline(always)]
    pub(crate) fn poll(
        &self,
        core: &Core,
        ticket: &mut Ticket,
        waker: Option<&Waker>,
        is_ready: impl Fn() -> bool,
    ) -> bool {
        if let Some(waker) = waker.filter(|_| !is_ready()) {
            let waker = renew(core, self.take(core, ticket), waker);
            if ticket.0 == 0 {
                ticket.0 = core.new_id();
            }
            self.0.borrow_mut().push(ticket.0);
            core.listed_wakers.borrow_mut().insert(ticket.0, waker);
        }
        is_ready()
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        // SAFETY: the reference ends here, and no borrow of the list spans a call of this.
        unsafe { &*self.0.as_ptr() }.is_empty()
    }

    /// Forgets a waiter that has finished or given up.
    #[inline]
    pub(crate) fn leave(&self, core: &Core, ticket: &Ticket) {
        if ticket.0 != 0
            && let Some(waker) = self.take(core, ticket)
        {
            core.drop_later(waker);
        }
    }

    fn take(&self, core: &Core, ticket: &Ticket) -> Option<Waker> {
        let mut tickets = self.0.borrow_mut();
        let index = tickets.iter().position(|&listed| listed == ticket.0)?;
        core.listed_wakers.borrow_mut().remove(&tickets.remove(index))
    }

    #[inline(always)]
    pub(crate) fn wake_all(&self, core: &Core) {
        if !self.is_empty() {
            self.wake_each(core);
        }
    }

    fn wake_each(&self, core: &Core) {
        let mut wakers = core.listed_wakers.borrow_mut();
        self.0
            .borrow_mut()
            .drain(..)
            .filter_map(|ticket| wakers.remove(&ticket))
            .for_each(|waker| core.wake_later(waker));
    }
}

/// A waker like `wanted`, which is `stored` if that will do.
///
/// Cloning a waker is the only user code that runs with a worker locked. Callers hold no borrow
/// meanwhile, and check their condition afterwards.
pub(crate) fn renew(core: &Core, stored: Option<Waker>, wanted: &Waker) -> Waker {
    match stored {
        Some(stored) if stored.will_wake(wanted) => stored,
        stale => {
            stale.into_iter().for_each(|waker| core.drop_later(waker));
            wanted.clone()
        }
    }
}
