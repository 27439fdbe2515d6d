//! Put and get.

use std::rc::Rc;
use std::{fmt, ptr};

use ucx_sys as sys;

use super::address::Descriptor;
use super::capabilities::OperationKind;
use super::domain::{MemoryDomain, setting_up};
use super::endpoint::{Endpoint, Returned, hand_back};
use super::request::Request;
use super::slot::{Action, Slot, Target};
use crate::buffer::{Buffer, BufferMut};
use crate::error::{BufferError, Error, ErrorKind, Result, check_range};
use crate::process::{fork, log};

impl Endpoint {
    /// Opens a region of the peer's for put and get. It must be from the memory domain of the
    /// interface that this endpoint leads to.
    pub fn attach(&self, region: &Descriptor) -> Result<RemoteRegion> {
        if region.domain != self.peer_domain() {
            let message = "the region is not from the memory domain of this endpoint's peer: \
                           expose it through that interface's `memory_domain()`";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let domain = self.interface().memory_domain().clone();
        let mut bundle = None;
        if domain.0.has(sys::UCT_MD_FLAG_NEED_RKEY) {
            let (packed, mut unpacked) = (region.key.padded(), sys::uct_rkey_bundle_t::default());
            setting_up(|| {
                // SAFETY: the key is from the peer's domain, of this component and release.
                log::explained("unpacking a region's key", || unsafe {
                    sys::uct_rkey_unpack(
                        domain.0.component.handle,
                        packed.as_ptr().cast(),
                        &mut unpacked,
                    )
                })
            })?;
            bundle = Some(unpacked);
        }
        let key = Rc::new(Key { bundle, domain });
        Ok(RemoteRegion { key, descriptor: region.clone(), endpoint: self.clone() })
    }
}

struct Key {
    bundle: Option<sys::uct_rkey_bundle_t>,
    domain: MemoryDomain,
}

impl Drop for Key {
    fn drop(&mut self) {
        if let Some(bundle) = self.bundle.filter(|_| !fork::inherited()) {
            // SAFETY: this component unpacked it, and operations that use it keep it alive.
            unsafe { sys::uct_rkey_release(self.domain.0.component.handle, &bundle) };
        }
    }
}

/// A peer's [`Region`](super::Region), through one endpoint, which it keeps open.
///
/// A put's request says only that its bytes may be reused; [`Endpoint::flush`] says that they have
/// arrived. A get fills the start of the buffer's space. Every request is cancel-safe, as [`Request`]
/// describes.
#[derive(Clone)]
pub struct RemoteRegion {
    key: Rc<Key>,
    descriptor: Descriptor,
    endpoint: Endpoint,
}

impl RemoteRegion {
    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.descriptor.len()
    }

    /// Whether the length is 0, which it never is.
    pub fn is_empty(&self) -> bool {
        self.descriptor.is_empty()
    }

    /// The descriptor that it was attached with.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// Its endpoint.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Writes a few bytes at `offset`. They are copied before this returns.
    pub fn put_short(&self, offset: usize, bytes: &[u8]) -> Request<Result<()>> {
        self.put_copy(OperationKind::PutShort, Action::PutShort, offset, bytes)
    }

    /// Writes at `offset` through the transport's buffer. The bytes are copied before this returns.
    pub fn put_bcopy(&self, offset: usize, bytes: &[u8]) -> Request<Result<()>> {
        self.put_copy(OperationKind::PutBcopy, Action::PutBcopy, offset, bytes)
    }

    /// Writes at `offset` straight from `buffer`, and hands that back.
    pub fn put_zcopy<B: Buffer>(
        &self,
        offset: usize,
        buffer: B,
    ) -> Request<Result<B, BufferError<B>>> {
        let data = buffer.contents().cast_mut();
        let action = self.target(OperationKind::PutZcopy, offset, data.len()).map(Action::PutZcopy);
        // SAFETY: the action is checked, and only reads the buffer's contents.
        unsafe { self.transfer(action, buffer, data, hand_back) }
    }

    /// Reads `len` bytes, which are few, at `offset`.
    pub fn get_short<B: BufferMut>(
        &self,
        offset: usize,
        len: usize,
        buffer: B,
    ) -> Request<Result<B, BufferError<B>>> {
        self.get(OperationKind::GetShort, Action::GetShort, offset, len, buffer)
    }

    /// Reads `len` bytes at `offset` through the transport's buffer, into host memory.
    pub fn get_bcopy<B: BufferMut>(
        &self,
        offset: usize,
        len: usize,
        buffer: B,
    ) -> Request<Result<B, BufferError<B>>> {
        self.get(OperationKind::GetBcopy, Action::GetBcopy, offset, len, buffer)
    }

    /// Reads `len` bytes at `offset` straight into `buffer`.
    pub fn get_zcopy<B: BufferMut>(
        &self,
        offset: usize,
        len: usize,
        buffer: B,
    ) -> Request<Result<B, BufferError<B>>> {
        self.get(OperationKind::GetZcopy, Action::GetZcopy, offset, len, buffer)
    }

    fn target(&self, operation: OperationKind, offset: usize, len: usize) -> Result<Target> {
        self.endpoint.interface().capabilities().check(operation, len)?;
        check_range(offset, len, self.len(), "remote region")?;
        let key = self.key.bundle.map_or(sys::uct_rkey_t::MAX, |bundle| bundle.rkey);
        Ok(Target { address: self.descriptor.start + offset as u64, key })
    }

    fn put_copy(
        &self,
        operation: OperationKind,
        action: fn(Target) -> Action,
        offset: usize,
        bytes: &[u8],
    ) -> Request<Result<()>> {
        let action = self.target(operation, offset, bytes.len()).map(action);
        if action.is_ok() && bytes.is_empty() {
            return Request::ready(self.endpoint.error().map_or(Ok(()), Err));
        }
        // SAFETY: both callers pass a put that copies, which `target` has checked.
        unsafe { self.endpoint.post_copy(action, bytes, Some(self.key.clone())) }
    }

    fn get<B: BufferMut>(
        &self,
        operation: OperationKind,
        action: fn(Target) -> Action,
        offset: usize,
        len: usize,
        mut buffer: B,
    ) -> Request<Returned<B>> {
        let space = buffer.space();
        let fits = check_range(0, len, space.len(), "buffer");
        let action = fits.and_then(|()| self.target(operation, offset, len)).map(action);
        let space = ptr::slice_from_raw_parts_mut(space.cast(), len);
        if len == 0 && action.is_ok() {
            // SAFETY: no bytes are claimed.
            unsafe { buffer.set_filled(0) };
        }
        let conclude = |success, slot: &Slot| {
            let mut buffer: B = hand_back(success, slot)?;
            // SAFETY: a get that succeeds has filled its whole data, which starts the buffer's space.
            unsafe { buffer.set_filled(slot.data.get().map_or(0, |space| space.len())) };
            Ok(buffer)
        };
        // SAFETY: the action is checked, and only writes the buffer's space.
        unsafe { self.transfer(action, buffer, space, conclude) }
    }

    /// # Safety
    ///
    /// As for [`Endpoint::post_owned`].
    unsafe fn transfer<B: Buffer>(
        &self,
        action: Result<Action>,
        buffer: B,
        data: *mut [u8],
        conclude: fn(Returned<B>, &Slot) -> Returned<B>,
    ) -> Request<Returned<B>> {
        // Transports disagree about empty transfers, so they never see one.
        if action.is_ok() && data.is_empty() && self.endpoint.error().is_none() {
            return Request::ready(Ok(buffer));
        }
        let slot = action.and_then(|action| self.endpoint.prepare(action, &buffer, data));
        let slot = slot.inspect(|slot| slot.holdings.borrow_mut().key = Some(self.key.clone()));
        // SAFETY: by the contract above. The slot keeps the key.
        unsafe { self.endpoint.post_owned(slot, buffer, conclude) }
    }
}

impl fmt::Debug for RemoteRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteRegion").field("len", &self.len()).finish_non_exhaustive()
    }
}
