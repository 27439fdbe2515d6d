//! User code that misbehaves when the library calls it.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Wake;
use std::thread;

use fastrand::Rng;

/// What a waker or a destructor does besides its job.
#[derive(Clone, Copy)]
pub enum Temper {
    Calm,
    Panics,
    /// Drives the workers, if it runs on the program's thread.
    Reenters,
}

struct Deliberate;

thread_local! {
    static REENTRY: RefCell<Option<Box<dyn Fn()>>> = const { RefCell::new(None) };
}

pub fn set_reentry(reentry: Option<Box<dyn Fn()>>) {
    REENTRY.set(reentry);
}

impl Temper {
    pub fn random(rng: &mut Rng) -> Temper {
        match rng.u8(..10) {
            0 => Temper::Panics,
            1 => Temper::Reenters,
            _ => Temper::Calm,
        }
    }

    pub fn show(self) {
        match self {
            // Unlike `panic!`, this prints nothing.
            Temper::Panics if !thread::panicking() => panic::resume_unwind(Box::new(Deliberate)),
            Temper::Reenters => _ = REENTRY.try_with(|it| it.borrow().iter().for_each(|go| go())),
            _ => {}
        }
    }
}

/// Drops a value that may hold a buffer. No other call may let a deliberate panic through.
pub fn discard<T>(value: T) {
    if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(|| drop(value)))
        && !panic.is::<Deliberate>()
    {
        panic::resume_unwind(panic);
    }
}

/// A waker that notes that it was woken.
pub struct Flag {
    is_raised: AtomicBool,
    temper: Temper,
}

impl Flag {
    pub fn new(temper: Temper) -> Arc<Flag> {
        Arc::new(Flag { is_raised: AtomicBool::new(false), temper })
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Ordering::Acquire)
    }
}

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.is_raised.store(true, Ordering::Release);
        self.temper.show();
    }
}
