//! Keeps requests that complete at once from starving a tokio thread's other tasks.

use std::cell::Cell;
use std::task::{Context, Poll};

use tokio::task::coop::{RestoreOnPending, poll_proceed};

/// They are far quicker than the system calls that tokio's budget is meant for.
const COMPLETIONS_PER_UNIT: u8 = 4;

thread_local! {
    static UNPAID: Cell<u8> = const { Cell::new(0) };
}

/// One poll's claim on the task's budget. Dropping it gives the claim back.
pub(super) struct Charge(Option<RestoreOnPending>);

impl Charge {
    /// Once the budget is spent, this refuses every poll until the task has yielded.
    #[inline(always)]
    pub(super) fn begin(cx: &mut Context<'_>) -> Poll<Charge> {
        if UNPAID.get() + 1 < COMPLETIONS_PER_UNIT {
            return Poll::Ready(Charge(None));
        }
        poll_proceed(cx).map(|claim| Charge(Some(claim)))
    }

    #[inline(always)]
    pub(super) fn complete(self) {
        UNPAID.set((UNPAID.get() + 1) % COMPLETIONS_PER_UNIT);
        self.0.inspect(RestoreOnPending::made_progress);
    }
}
