//! Remote atomics.

use std::task::Waker;

use ucx_sys as sys;

use crate::buffer::MemoryType;
use crate::context::Features;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::remote::RemoteRegion;
use crate::memory::shared_bytes::check_aligned;
use crate::request::posted::{Completion, InFlight, Posted, Started};
use crate::request::{Operation, Request, opaque_debug};
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::counts::Kind;
use crate::worker::lock::Locked;
use crate::worker::params::Params;
use crate::worker::slots::SlotRef;
use crate::worker::threading::Threading;

/// A word for atomics: `u32` or `u64`.
pub trait Word: sealed::Word {}

impl Word for u32 {}
impl Word for u64 {}

mod sealed {
    pub trait Word: Copy + Send + 'static {}

    impl Word for u32 {}
    impl Word for u64 {}
}

/// What an atomic does to the remote word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Atomic<W> {
    /// Adds, and wraps around.
    Add(W),
    /// Bitwise and.
    And(W),
    /// Bitwise or.
    Or(W),
    /// Bitwise exclusive or.
    Xor(W),
    /// Stores the value.
    Swap(W),
    /// Stores `new` if the word is `expected`.
    CompareAndSwap {
        /// The value that the word must have.
        expected: W,
        /// The value to store.
        new: W,
    },
}

impl<M: Threading> RemoteRegion<M> {
    /// Applies `operation` to the aligned word at `offset`, in the target's byte order. As with a
    /// put, it has taken effect only after a flush.
    ///
    /// Both contexts need [`Features::ATOMIC`] and, from UCX 1.16 on,
    /// [`ErrorMode::None`](crate::ErrorMode::None). Otherwise it is refused, and the endpoint goes on.
    ///
    /// Dropping the request does not stop the operation.
    pub fn atomic<W: Word>(&self, offset: usize, operation: Atomic<W>) -> Request<Completion, M> {
        let core = self.key.worker().lock();
        match self.post_atomic(&core, offset, operation, false) {
            Ok(Started::Pending(slot)) => {
                Request::pending(self.key.worker(), Completion::new(InFlight::new(slot, ())))
            }
            done => Request::ready(done.map(drop)),
        }
    }

    /// As [`atomic`](Self::atomic), but ends once it has taken effect, with the word's old value.
    ///
    /// Cancel-safe through `&mut`.
    pub fn fetch_atomic<W: Word>(
        &self,
        offset: usize,
        operation: Atomic<W>,
    ) -> Request<Fetch<W>, M> {
        let core = self.key.worker().lock();
        match self.post_atomic(&core, offset, operation, true) {
            Ok(Started::Pending(slot)) => {
                Request::pending(self.key.worker(), Fetch(slot, std::marker::PhantomData))
            }
            done => Request::ready(done.map(|_| old_value(core.slots.next()))),
        }
    }

    fn post_atomic<W: Word>(
        &self,
        core: &Locked<'_>,
        offset: usize,
        operation: Atomic<W>,
        fetch: bool,
    ) -> Result<Started> {
        let key = self.key.get(core);
        let (endpoint, address) =
            (key.endpoint.ready_for(Features::ATOMIC)?, self.address_of(offset, size_of::<W>())?);
        check_aligned(address, offset, size_of::<W>())?;
        if self.descriptor().memory_type() != MemoryType::Host {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "UCX has no atomics on GPU memory: keep the word in a host region",
            ));
        }
        // UCX takes a compare-and-swap's new value from where it puts the old one.
        let (opcode, operand, reply) = match operation {
            Atomic::Add(value) => (sys::UCP_ATOMIC_OP_ADD, value, value),
            Atomic::And(value) => (sys::UCP_ATOMIC_OP_AND, value, value),
            Atomic::Or(value) => (sys::UCP_ATOMIC_OP_OR, value, value),
            Atomic::Xor(value) => (sys::UCP_ATOMIC_OP_XOR, value, value),
            Atomic::Swap(value) => (sys::UCP_ATOMIC_OP_SWAP, value, value),
            Atomic::CompareAndSwap { expected, new } => (sys::UCP_ATOMIC_OP_CSWAP, expected, new),
        };
        let slot = core.slots.next();
        let (reply_word, operand_word) = (slot.scratch(2), slot.scratch(2).wrapping_add(1));
        let mut params = Params::send(slot);
        params.set_datatype(sys::ucp_dt_make_contig(size_of::<W>()));
        // UCX has the two swaps only in their fetching form.
        if fetch || matches!(operation, Atomic::Swap(_) | Atomic::CompareAndSwap { .. }) {
            params.set_reply_buffer(reply_word.cast());
        } else {
            // Otherwise UCX reports a queued operation as done, while it still needs the key.
            params.always_call_back();
        }
        key.endpoint.ledger.count_write();
        // SAFETY: the endpoint is open, and the word is aligned and within the key. The slot's
        // scratch space has room for both values, and stays in place to the end.
        let post = || unsafe {
            reply_word.cast::<W>().write(reply);
            operand_word.cast::<W>().write(operand);
            sys::ucp_atomic_op_nbx(
                endpoint,
                opcode,
                operand_word.cast(),
                1,
                address,
                key.handle,
                params.as_ptr(),
            )
        };
        key.endpoint.count(Kind::Atomic, size_of::<W>(), key.started(core.perhaps_fencing(post)))
    }
}

fn old_value<W: Word>(slot: SlotRef) -> W {
    // SAFETY: the scratch space is initialised and aligned, and any bits are a valid word.
    unsafe { slot.scratch(1).cast::<W>().read() }
}

/// See [`RemoteRegion::fetch_atomic`].
pub struct Fetch<W>(SlotRef, std::marker::PhantomData<W>);
opaque_debug!(Fetch<W>);

impl<W: Word, M: Threading> Operation<M> for Fetch<W> {
    type Output = Result<W>;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        self.0.poll(core, waker)
    }

    fn finish(self, _: &Worker<M>, core: Locked<'_>) -> Result<W> {
        let value = old_value(self.0);
        self.0.finish(&core).1.map(|()| value)
    }

    fn cancel(&mut self, core: &Core) -> bool {
        self.0.poll(core, None)
    }

    fn abandon(self, core: &Core) {
        self.0.abandon(core, ());
    }
}
