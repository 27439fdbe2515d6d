//! Put and get.

use std::sync::atomic::{self, Ordering};

use ucx_sys as sys;

use super::vec_for;
use crate::buffer::{Borrowed, Buffer, BufferMut, MemoryType};
use crate::context::Features;
use crate::error::{BufferError, Result, check_range};
use crate::memory::remote::{Key, RemoteRegion};
use crate::memory::shared_bytes::copy;
use crate::request::Request;
use crate::request::data::{Data, Layout};
use crate::request::posted::{Started, Transfer, posted, with_buffer};
use crate::worker::core::Core;
use crate::worker::counts::Kind;
use crate::worker::params::Params;
use crate::worker::slots::Outcome;
use crate::worker::threading::Threading;

/// Up to this size, calling UCX would take longer than the copy that it makes into shared memory.
/// A get has no such limit, as UCX would have the target send it a large one in messages.
const SHORT_PUT_BYTES: usize = 4096;

/// The address of the region's byte at `offset`, if a plain copy can stand in for UCX: the region is
/// mapped here, and `data` is host memory. After a fence it cannot, since only UCX knows which
/// operations must go first. The caller has checked `offset`.
#[inline(always)]
fn shortcut(core: &Core, key: &Key, offset: usize, data: Data) -> Option<*mut u8> {
    let is_plain = data.memory_type == MemoryType::Host;
    let start = key.mapped.filter(|_| is_plain && !core.has_fenced.get())?;
    Some(start.as_ptr().wrapping_add(offset))
}

/// A longer copy is made with a shared worker unlocked, so that its other users need not wait.
const LONGEST_LOCKED_COPY: usize = 1 << 20;

impl<M: Threading> RemoteRegion<M> {
    /// Copies between `data` and the mapped bytes at `offset`, if that is long and can simply be done.
    /// Returns whether it has. Errors are left for the posting call to find.
    ///
    /// # Safety
    ///
    /// `data` must be valid, and writable unless `is_put`.
    #[inline(always)]
    unsafe fn copy_unlocked(&self, offset: usize, data: Data, is_put: bool) -> bool {
        if !M::SHARED || data.len() <= LONGEST_LOCKED_COPY {
            return false;
        }
        let mapped = self.key.with(|key, core| {
            key.endpoint.ready_for(Features::RMA).and(self.address_of(offset, data.len())).ok()?;
            shortcut(core, key, offset, data)
        });
        let Some(mapped) = mapped else { return false };
        let (from, to) =
            if is_put { (data.bytes.cast(), mapped) } else { (mapped, data.bytes.cast()) };
        atomic::fence(Ordering::Acquire);
        // SAFETY: both ranges have that size and lie in host memory. `self` keeps the mapping.
        unsafe { copy(from, to, data.len()) };
        atomic::fence(Ordering::Release);
        true
    }

    /// Writes `buffer`'s contents at `offset`, and gives the buffer back once it can be reused.
    ///
    /// The bytes are at the target only after a [flush](crate::Endpoint::flush). Unless the region
    /// is in shared memory or behind an RDMA card, the target's worker must be making progress.
    ///
    /// Dropping the request does not stop the put, and a flush still covers it.
    #[inline(always)]
    pub fn put<B: Buffer>(&self, offset: usize, buffer: B) -> Request<Transfer<B>, M> {
        let data = Data::contents(&buffer);
        // SAFETY: the buffer is ours, and is only read.
        let is_copied =
            data.as_ref().is_ok_and(|&data| unsafe { self.copy_unlocked(offset, data, true) });
        self.key.worker().post(
            data,
            buffer,
            #[inline(always)]
            |core, data| {
                let key = self.key.get(core);
                let (endpoint, address) =
                    (key.endpoint.ready_for(Features::RMA)?, self.address_of(offset, data.len())?);
                if data.len() == 0 {
                    return key.endpoint.count(
                        Kind::Put,
                        data.len(),
                        Ok(Started::Done(Outcome::default())),
                    );
                }
                if is_copied {
                    key.endpoint.ledger.count_write();
                    return key.endpoint.count(
                        Kind::Put,
                        data.len(),
                        Ok(Started::Done(Outcome::default())),
                    );
                }
                if data.len() <= SHORT_PUT_BYTES
                    && let Some(to) = shortcut(core, key, offset, data)
                {
                    key.endpoint.ledger.count_write();
                    // SAFETY: both ranges have the buffer's size, and lie in host memory.
                    unsafe { copy(data.bytes.cast(), to, data.len()) };
                    atomic::fence(Ordering::Release);
                    return key.endpoint.count(
                        Kind::Put,
                        data.len(),
                        Ok(Started::Done(Outcome::default())),
                    );
                }
                let mut params = Params::send(core.slots.next());
                let (start, len) = data.describe(core, &mut params)?;
                key.endpoint.ledger.count_put(&key.target, address);
                // SAFETY: the endpoint is open, the key is its own and covers the range, and the
                // request or its slot owns the buffer and the key to the end.
                let post = || unsafe {
                    sys::ucp_put_nbx(endpoint, start, len, address, key.handle, params.as_ptr())
                };
                key.endpoint.count(Kind::Put, data.len(), key.started(core.perhaps_fencing(post)))
            },
        )
    }

    /// Reads the `len` bytes at `offset` into the start of `buffer`'s space.
    ///
    /// From a region in shared memory this call makes the whole copy. That
    /// can succeed after the peer has died, until its death is noticed.
    ///
    /// Dropping the request does not stop the get.
    #[inline(always)]
    pub fn get<B: BufferMut>(
        &self,
        offset: usize,
        len: usize,
        mut buffer: B,
    ) -> Request<Fill<B>, M> {
        let data = Data::space(&mut buffer);
        let is_copied = data.as_ref().is_ok_and(|data| {
            // SAFETY: the buffer is ours, and has space for `len` bytes.
            len <= data.len() && unsafe { self.copy_unlocked(offset, data.part(0, len), false) }
        });
        self.key.worker().post(data, (buffer, len), |core, data| {
            let key = self.key.get(core);
            let (endpoint, address) =
                (key.endpoint.ready_for(Features::RMA)?, self.address_of(offset, len)?);
            check_range(0, len, data.len(), "buffer")?;
            if len == 0 || is_copied {
                return key.endpoint.count(Kind::Get, len, Ok(Started::Done(Outcome::default())));
            }
            if let Some(from) = shortcut(core, key, offset, data.part(0, len)) {
                atomic::fence(Ordering::Acquire);
                // SAFETY: both ranges have `len` bytes, and lie in host memory.
                unsafe { copy(from, data.bytes.cast(), len) };
                return key.endpoint.count(Kind::Get, len, Ok(Started::Done(Outcome::default())));
            }
            let mut params = Params::send(core.slots.next());
            let (start, _) = data.describe(core, &mut params)?;
            // SAFETY: as for `put`, and the buffer has space for `len` bytes.
            let post = || unsafe {
                sys::ucp_get_nbx(endpoint, start, len, address, key.handle, params.as_ptr())
            };
            key.endpoint.count(Kind::Get, len, key.started(core.perhaps_fencing(post)))
        })
    }

    /// As [`get`](Self::get), into a new `Vec`.
    pub fn get_vec(&self, offset: usize, len: usize) -> Request<Fill<Vec<u8>>, M> {
        match self.address_of(offset, len).and_then(|_| vec_for(len)) {
            Ok(bytes) => self.get(offset, len, bytes),
            Err(error) => Request::ready(Err(BufferError::new(error, Vec::new()))),
        }
    }

    /// Puts borrowed bytes, and blocks until UCX is done with them. That can have no deadline; for
    /// one, use [`put`](Self::put).
    #[inline]
    pub fn put_blocking(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the put ends before this returns, and only reads.
        self.put(offset, unsafe { Borrowed::new(bytes) }).wait_for_borrow()?;
        Ok(())
    }

    /// Fills `into` from `offset`, and blocks until that is done. That can have no deadline; for
    /// one, use [`get`](Self::get).
    #[inline]
    pub fn get_blocking(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        // SAFETY: the get ends before this returns, and the borrow is exclusive.
        self.get(offset, into.len(), unsafe { Borrowed::new(&raw mut *into) }).wait_for_borrow()?;
        Ok(())
    }
}

posted! {
    /// An operation that fills its buffer with a known number of bytes: a get, or the receive of
    /// an active message.
    Fill<B: BufferMut>((B, usize)) -> Result<B, BufferError<B>>,
    |(mut buffer, len), _, result| {
        if result.is_ok() {
            // SAFETY: the operation has written that many bytes of the space.
            unsafe { buffer.set_filled(len) };
        }
        with_buffer(buffer, result)
    }
}
