//! Regions: memory that peers may read and write.

use std::any::Any;
use std::fmt;
use std::ops::{Deref, RangeBounds};
use std::sync::{Arc, Mutex, PoisonError};

use super::descriptor::Descriptor;
use super::handle::{Exposure, MemoryHandle};
use super::pool::{Block, Pool};
use super::shared_bytes::SharedBytes;
use crate::buffer::{Buffer, BufferMut, MemoryType, Registration, Slice};
use crate::context::Context;
use crate::error::Result;

impl Context {
    /// Allocates `len` zeroed bytes of host memory that peers may read and write.
    pub fn expose(&self, len: usize) -> Result<Region> {
        let pool = self.attachments().get_or_insert(|| Pool::new(self.raw()));
        let block = pool.take(len)?;
        // SAFETY: the block has at least `len` bytes, and the region holds it.
        let bytes = unsafe {
            SharedBytes::new(
                std::ptr::slice_from_raw_parts_mut(block.start(), len),
                MemoryType::Host,
            )
        };
        Ok(Region::new(self, bytes, block.key.clone(), Backing::Pooled(Some(block), pool)))
    }

    /// Exposes memory that something else allocated. The region keeps `owner` until its last clone
    /// and operation is gone.
    ///
    /// # Safety
    ///
    /// `bytes` must be writable, initialised memory of `memory_type`, valid while `owner` lives.
    /// Peers and operations may write it at any time, so no Rust reference to it may be alive then.
    /// A peer that has the descriptor can write even after the region is dropped, so the memory may
    /// be freed or reused only once all peers have stopped.
    pub unsafe fn expose_raw(
        &self,
        bytes: *mut [u8],
        memory_type: MemoryType,
        owner: impl Any + Send + Sync,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { self.expose_as(bytes, memory_type.into(), owner) }
    }

    /// # Safety
    ///
    /// As for [`raw::expose`](crate::raw::expose).
    pub(crate) unsafe fn expose_as(
        &self,
        bytes: *mut [u8],
        exposure: Exposure,
        owner: impl Any + Send + Sync,
    ) -> Result<Region> {
        // The memory may come from a pool that another crate keeps in this context.
        let pools = vec![self.raw().clone() as Keeper];
        // SAFETY: the caller's promise.
        unsafe { self.expose_owned(bytes, exposure, Box::new(owner), pools) }
    }

    /// # Safety
    ///
    /// As for [`raw::expose`](crate::raw::expose).
    unsafe fn expose_owned(
        &self,
        bytes: *mut [u8],
        exposure: Exposure,
        owner: Box<dyn Any + Send + Sync>,
        pools: Vec<Keeper>,
    ) -> Result<Region> {
        // SAFETY: the backing drops the handle before the owner.
        let handle = unsafe { MemoryHandle::register(self.raw(), bytes, exposure) }?;
        // SAFETY: the caller's promise, and the region holds the owner.
        let bytes = unsafe { SharedBytes::new(bytes, handle.memory_type) };
        Ok(Region::new(
            self,
            bytes,
            handle.pack_key()?,
            Backing::Foreign { handle, _owner: owner, pools },
        ))
    }
}

/// Memory that peers may read and write, once they have its [`descriptor`](Self::descriptor).
///
/// This process [copies](SharedBytes) in and out, or uses the region or a [`slice`](Self::slice)
/// of it as the buffer of an operation. Clones share the memory.
///
/// Dropping a region does not stop peers. A late write cannot reach other memory, but it can reach
/// a later region of the same context, which may reuse the pages. Over RDMA a peer's flush reads from
/// the region of its last put, and loses its connection if that memory is no longer registered.
#[derive(Clone)]
pub struct Region(Arc<Inner>);

struct Inner {
    bytes: SharedBytes,
    key: Arc<[u8]>,
    backing: Backing,
    context: Context,
}

/// Keeps the memory of dropped regions from going back to its allocator.
type Keeper = Arc<dyn Any + Send + Sync>;

enum Backing {
    /// The block is there until the drop.
    Pooled(Option<Block>, Arc<Pool>),
    /// Memory that something else allocated. `pools` keeps alive the pools that it may have come
    /// from.
    Foreign { handle: MemoryHandle, _owner: Box<dyn Any + Send + Sync>, pools: Vec<Keeper> },
}

impl Drop for Backing {
    fn drop(&mut self) {
        if let Backing::Pooled(block, pool) = self
            && let Some(block) = block.take()
        {
            pool.give_back(block);
        }
    }
}

/// Other contexts' pools whose memory has been exposed in this one. They are kept as long as this
/// context, since its workers may apply a peer's write after the region is dropped.
#[derive(Default)]
struct BorrowedPools(Mutex<Vec<Keeper>>);

impl Region {
    fn new(context: &Context, bytes: SharedBytes, key: Arc<[u8]>, backing: Backing) -> Region {
        Region(Arc::new(Inner { bytes, key, backing, context: context.clone() }))
    }

    /// What a peer needs for [`Endpoint::attach`](crate::Endpoint::attach).
    pub fn descriptor(&self) -> Descriptor {
        let is_shared =
            matches!(&self.0.backing, Backing::Pooled(Some(block), _) if block.is_shared);
        Descriptor::new(
            &self.0.bytes,
            self.0.context.profile().origin,
            is_shared,
            self.0.key.clone(),
        )
    }

    /// The context whose workers serve this region.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// A part of the region, as a buffer for operations.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<Region>> {
        Ok(Slice::new(self.clone(), range)?)
    }

    /// Exposes the same memory through a second context too, under a descriptor of its own.
    pub fn expose_in(&self, context: &Context) -> Result<Region> {
        let pools = match &self.0.backing {
            Backing::Pooled(_, pool) => vec![pool.clone() as Keeper],
            Backing::Foreign { pools, .. } => pools.clone(),
        };
        let borrowed = context.attachments().get_or_insert(BorrowedPools::default);
        for pool in &pools {
            let mut borrowed = borrowed.0.lock().unwrap_or_else(PoisonError::into_inner);
            if !borrowed.iter().any(|known| Arc::ptr_eq(known, pool)) {
                borrowed.push(pool.clone());
            }
        }
        // SAFETY: the memory is exposed already, the new region holds this one, and `context` now
        // keeps the pool from unmapping it.
        unsafe {
            context.expose_owned(
                self.0.bytes.raw(),
                self.0.bytes.memory_type().into(),
                Box::new(self.clone()),
                pools,
            )
        }
    }
}

impl Deref for Region {
    type Target = SharedBytes;

    #[inline]
    fn deref(&self) -> &SharedBytes {
        &self.0.bytes
    }
}

// SAFETY: the `Arc` keeps the initialised memory in place.
unsafe impl Buffer for Region {
    #[inline]
    fn contents(&self) -> *const [u8] {
        self.0.bytes.raw()
    }

    #[inline]
    fn memory_type(&self) -> MemoryType {
        self.0.bytes.memory_type()
    }

    #[inline]
    fn registration(&self) -> Option<&Registration> {
        match &self.0.backing {
            Backing::Pooled(block, _) => block.as_ref().map(|block| &block.handle.registration),
            Backing::Foreign { handle, .. } => Some(&handle.registration),
        }
    }
}

// SAFETY: the memory is writable, and safe code never gets a reference to its bytes.
unsafe impl BufferMut for Region {
    #[inline]
    fn space(&mut self) -> *mut [u8] {
        self.0.bytes.raw()
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Region").field(&self.0.bytes).finish()
    }
}
