//! The one life cycle of everything that is posted to UCX.
//!
//! The request owns the operation's buffers. If it is dropped early, they move into the slot.

use std::task::Waker;

use ucx_sys as sys;

use super::{Operation, Request};
use crate::error::{BufferError, Error, Result};
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::lock::Locked;
use crate::worker::slots::{Outcome, SlotRef};
use crate::worker::threading::Threading;

/// How a posting call went, short of failing.
pub(crate) enum Started {
    Done(Outcome),
    Pending(SlotRef),
}

impl Started {
    /// Reads what a posting call returned. `on_request` takes the worker's next slot.
    #[inline(always)]
    pub(crate) fn read(
        returned: sys::ucs_status_ptr_t,
        on_request: impl FnOnce() -> SlotRef,
        on_failure: impl FnOnce(sys::ucs_status_t) -> Error,
    ) -> Result<Started> {
        if returned.is_null() {
            Ok(Started::Done(Outcome::default()))
        } else if sys::UCS_PTR_IS_ERR(returned) {
            Err(on_failure(sys::UCS_PTR_RAW_STATUS(returned)))
        } else {
            Ok(Started::Pending(on_request()))
        }
    }
}

/// A pending operation and all that UCX may touch for it.
#[allow(missing_debug_implementations, reason = "public only in a sealed trait")]
pub struct InFlight<P> {
    slot: SlotRef,
    payload: P,
    /// Stands in for a bound `P: 'static` on the operation. With that bound, the compiler cannot
    /// prove `Send` for an async block that holds the request for a `&'static str`.
    abandon: fn(SlotRef, &Core, P),
}

impl<P: Send + 'static> InFlight<P> {
    #[inline(always)]
    pub(crate) fn new(slot: SlotRef, payload: P) -> Self {
        InFlight { slot, payload, abandon: SlotRef::abandon }
    }
}

/// An operation that is nothing but an [`InFlight`]. [`posted!`] implements it.
pub trait Posted: Sized {
    type Payload: Send;
    type Result;

    fn new(in_flight: InFlight<Self::Payload>) -> Self;
    fn in_flight(&self) -> &InFlight<Self::Payload>;
    fn into_in_flight(self) -> InFlight<Self::Payload>;

    /// Makes the result, with the worker unlocked. On success, UCX has written `outcome.len` bytes.
    fn result(payload: Self::Payload, outcome: Outcome, result: Result<()>) -> Self::Result;
}

/// Declares a [`Posted`] operation: its name, payload and result, and how to make that.
macro_rules! posted {
    ($(#[$doc:meta])* $name:ident $(<$parameter:ident: $bound:path>)? ($payload:ty) -> $result:ty, $make:expr) => {
        $(#[$doc])*
        pub struct $name $(<$parameter>)? ($crate::request::posted::InFlight<$payload>);
        $crate::request::opaque_debug!($name $(<$parameter>)?);

        impl $(<$parameter: $bound + Send>)? $crate::request::posted::Posted for $name $(<$parameter>)? {
            type Payload = $payload;
            type Result = $result;

            #[inline(always)]
            fn new(in_flight: $crate::request::posted::InFlight<$payload>) -> Self {
                $name(in_flight)
            }

            #[inline(always)]
            fn in_flight(&self) -> &$crate::request::posted::InFlight<$payload> {
                &self.0
            }

            #[inline(always)]
            fn into_in_flight(self) -> $crate::request::posted::InFlight<$payload> {
                self.0
            }

            #[inline(always)]
            fn result(payload: $payload, outcome: $crate::worker::slots::Outcome, result: $crate::Result<()>) -> $result {
                let make: fn($payload, $crate::worker::slots::Outcome, $crate::Result<()>) -> $result = $make;
                make(payload, outcome, result)
            }
        }
    };
}
pub(crate) use posted;

posted! {
    /// An operation that gives its buffers back as they were: a send, a put or a batch.
    Transfer<B: Sized>(B) -> Result<B, BufferError<B>>,
    |buffer, _, result| with_buffer(buffer, result)
}

posted! {
    /// An operation with no buffer: a flush, or an atomic that fetches nothing.
    Completion(()) -> Result<()>,
    |(), _, result| result
}

#[inline(always)]
pub(crate) fn with_buffer<B>(buffer: B, result: Result<()>) -> Result<B, BufferError<B>> {
    match result {
        Ok(()) => Ok(buffer),
        Err(error) => Err(BufferError::new(error, buffer)),
    }
}

impl<P: Posted, M: Threading> Operation<M> for P {
    type Output = P::Result;

    #[inline(always)]
    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        self.in_flight().slot.poll(core, waker)
    }

    #[inline(always)]
    fn finish(self, _: &Worker<M>, core: Locked<'_>) -> P::Result {
        let InFlight { slot, payload, .. } = self.into_in_flight();
        let (outcome, result) = slot.finish(&core);
        drop(core);
        P::result(payload, outcome, result)
    }

    fn cancel(&mut self, core: &Core) -> bool {
        let slot = self.in_flight().slot;
        slot.cancel(core);
        core.settle();
        slot.poll(core, None)
    }

    fn abandon(self, core: &Core) {
        let InFlight { slot, payload, abandon } = self.into_in_flight();
        abandon(slot, core, payload);
    }
}

impl<M: Threading> Worker<M> {
    /// Makes the request for an operation that `start` posts.
    ///
    /// `layout` describes the payload's memory, which is why moving the payload must not move that.
    #[inline(always)]
    pub(crate) fn post<P: Posted<Payload: 'static>, L>(
        &self,
        layout: Result<L>,
        payload: P::Payload,
        start: impl FnOnce(&Locked<'_>, L) -> Result<Started>,
    ) -> Request<P, M> {
        // Nothing unwinds between the post and the request that owns the payload.
        let started = match layout {
            Ok(layout) => start(&self.lock(), layout),
            Err(error) => Err(error),
        };
        match started {
            Ok(Started::Done(outcome)) => Request::ready(P::result(payload, outcome, Ok(()))),
            Ok(Started::Pending(slot)) => {
                Request::pending(self, P::new(InFlight::new(slot, payload)))
            }
            Err(error) => Request::ready(P::result(payload, Outcome::default(), Err(error))),
        }
    }
}

impl<P: Posted, M: Threading> Request<P, M> {
    /// Waits for an operation on borrowed memory. Returning early, even by a panic, would leave
    /// UCX with a dangling pointer.
    #[inline(always)]
    pub(crate) fn wait_for_borrow(self) -> P::Result {
        struct AbortOnUnwind;

        impl Drop for AbortOnUnwind {
            fn drop(&mut self) {
                std::process::abort();
            }
        }
        let guard = AbortOnUnwind;
        let result = self.wait();
        std::mem::forget(guard);
        result
    }
}
