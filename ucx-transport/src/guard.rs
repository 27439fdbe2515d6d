//! Calls into a fabric, whose panics must not reach UCX.

use std::any::Any;
use std::io;
use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::LinkError;

/// Runs a fabric's code, and makes a panic an error.
#[inline(always)]
pub fn guard<T, E: From<io::Error>>(call: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|panic| Err(panic_error(panic).into()))
}

/// Runs a link operation, and repeats it a few times on a retriable error. Longer trouble is left
/// to a later progress call.
#[inline(always)]
pub fn attempt<T>(mut call: impl FnMut() -> Result<T, LinkError>) -> Result<T, LinkError> {
    // The first try is on the data path. Kept apart from the loop, it compiles to straight code.
    match guard(&mut call) {
        Ok(value) => Ok(value),
        Err(error) => attempt_again(error, call),
    }
}

#[cold]
#[inline(never)]
fn attempt_again<T>(
    first: LinkError,
    mut call: impl FnMut() -> Result<T, LinkError>,
) -> Result<T, LinkError> {
    const RETRIES: usize = 2;
    let mut outcome = Err(first);
    for _ in 0..RETRIES {
        if let Err(LinkError::Retry) = outcome {
            outcome = guard(&mut call);
        }
    }
    outcome
}

#[cold]
fn panic_error(panic: Box<dyn Any + Send>) -> io::Error {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or(panic.downcast_ref::<String>().map(String::as_str));
    let error = io::Error::other(format!("panic: {}", text.unwrap_or("no message")));
    // The payload's destructor may panic too.
    mem::forget(catch_unwind(AssertUnwindSafe(|| drop(panic))));
    error
}

/// A fabric's value, whose destructor may panic.
pub struct Guarded<T>(ManuallyDrop<T>);

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Guarded(ManuallyDrop::new(value))
    }

    /// The value, to call inside [`guard`] or [`attempt`].
    #[inline(always)]
    pub fn get(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        // The panic hook has reported any panic, and there is no connection left to fail.
        let _: io::Result<()> = guard(|| {
            // SAFETY: this is the only place that drops the value, and nothing uses it afterwards.
            unsafe { ManuallyDrop::drop(&mut self.0) };
            Ok(())
        });
    }
}
