//! A peer's region, as one endpoint reaches it.

use std::ops::Deref;
use std::ptr::NonNull;
use std::rc::Rc;
use std::{fmt, ptr};

use ucx_sys as sys;

use super::descriptor::Descriptor;
use super::shared_bytes::SharedBytes;
use crate::buffer::MemoryType;
use crate::context::Features;
use crate::endpoint::Endpoint;
use crate::endpoint::read_back::Target;
use crate::endpoint::state::{EndpointState, Role};
use crate::error::{Error, ErrorKind, Result, check_range};
use crate::request::posted::Started;
use crate::workarounds::register::STALE_KEYS;
use crate::worker::bound::Bound;
use crate::worker::core::Core;
use crate::worker::slots::{Observer, SlotRef, failure};
use crate::worker::threading::{Local, Threading};

impl<M: Threading> Endpoint<M> {
    /// Makes a region of this endpoint's peer accessible.
    ///
    /// A descriptor from another context is refused, if the peer is known. One on plain UCX never
    /// is, and a server is so only a round trip later to a client that has an id.
    pub fn attach(&self, descriptor: &Descriptor) -> Result<RemoteRegion<M>> {
        let key = self.inner.with(|state, core| {
            let endpoint = state.ready_for(Features::empty())?;
            if descriptor.origin().zip(state.peer.get()).is_some_and(|(owner, peer)| owner != peer) {
                let message = format!("this descriptor is not from the context of {}: it is another peer's, or predates a restart", state.peer_name());
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            if STALE_KEYS.is_on() && descriptor.is_stale(&core.profile.origin) {
                return Err(Error::new(ErrorKind::PeerLost, "the context that this descriptor came from is gone"));
            }
            let mut handle = ptr::null_mut();
            // An empty region is never accessed, and UCX has no key for one.
            if !descriptor.is_empty() {
                // SAFETY: the key is whole: it passed its checksum, or the caller of `from_raw` said so.
                core.set_up(format_args!("attaching a region of {}", state.peer_name()), || unsafe {
                    sys::ucp_ep_rkey_unpack(endpoint, descriptor.raw_key().as_ptr().cast(), &mut handle)
                })
                .map_err(|error| if error.is_unmappable() { state.describe(&error) } else { error })?;
            }
            let mut mapped = ptr::null_mut();
            let is_mapped = !handle.is_null()
                && descriptor.memory_type() == MemoryType::Host
                // SAFETY: the key is valid, and the address lies within it.
                && unsafe { sys::ucp_rkey_ptr(handle, descriptor.address(), &mut mapped) } == sys::UCS_OK;
            let mapped = NonNull::new(mapped.cast()).filter(|_| is_mapped);
            let target = Target::of(core, descriptor.raw_key());
            Ok(Bound::new(self.worker(), Rc::new(Key { handle, mapped, target, endpoint: Rc::clone(state) })))
        })?;
        Ok(RemoteRegion { key, endpoint: self.clone(), descriptor: descriptor.clone() })
    }
}

/// A peer's region, for puts, gets and atomics. It knows its bounds, and keeps its endpoint open.
#[derive(Clone)]
pub struct RemoteRegion<M: Threading = Local> {
    pub(crate) key: Bound<Rc<Key>, M>,
    endpoint: Endpoint<M>,
    descriptor: Descriptor,
}

impl<M: Threading> RemoteRegion<M> {
    /// The region's size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.descriptor.len()
    }

    /// Whether the region's size is 0.
    pub fn is_empty(&self) -> bool {
        self.descriptor.is_empty()
    }

    /// The descriptor that it was attached with.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// The endpoint that it is reached through.
    pub fn endpoint(&self) -> &Endpoint<M> {
        &self.endpoint
    }

    /// Maps the region into this process, for access with no UCX call at all.
    ///
    /// That works for a region from [`Context::expose`](crate::Context::expose) on the same host,
    /// with shared memory allowed at both ends. Otherwise it is
    /// [`Unsupported`](ErrorKind::Unsupported).
    pub fn map(&self) -> Result<Mapping<M>> {
        let unmappable = || {
            let why = "it must be host memory from Context::expose, on this host, with shared memory among both contexts' transports";
            Error::new(ErrorKind::Unsupported, format!("this region cannot be mapped: {why}"))
        };
        let start = self.key.with(|key, _| {
            key.endpoint.ready_for(Features::empty())?;
            let start = if self.is_empty() { Some(NonNull::dangling()) } else { key.mapped };
            start.ok_or_else(unmappable)
        })?;
        // SAFETY: UCX keeps the whole region mapped until the key is destroyed.
        let bytes = unsafe {
            SharedBytes::new(
                ptr::slice_from_raw_parts_mut(start.as_ptr(), self.len()),
                MemoryType::Host,
            )
        };
        Ok(Mapping { bytes, _key: self.key.clone() })
    }

    /// The peer's address of `len` bytes at `offset`.
    #[inline(always)]
    pub(crate) fn address_of(&self, offset: usize, len: usize) -> Result<u64> {
        check_range(offset, len, self.len(), "remote region")?;
        Ok(self.descriptor.address().wrapping_add(offset as u64))
    }
}

impl<M: Threading> fmt::Debug for RemoteRegion<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteRegion")
            .field("endpoint", &self.endpoint)
            .field("descriptor", &self.descriptor)
            .finish()
    }
}

/// A peer's region in this process's address space; see [`RemoteRegion::map`]. It stays valid
/// after the endpoint or the peer is gone.
pub struct Mapping<M: Threading = Local> {
    bytes: SharedBytes,
    _key: Bound<Rc<Key>, M>,
}

impl<M: Threading> Deref for Mapping<M> {
    type Target = SharedBytes;

    #[inline]
    fn deref(&self) -> &SharedBytes {
        &self.bytes
    }
}

impl<M: Threading> fmt::Debug for Mapping<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Mapping").field(&self.bytes).finish()
    }
}

/// An unpacked key. Pending operations hold it, as their observer.
pub(crate) struct Key {
    /// Null for an empty region.
    pub(crate) handle: sys::ucp_rkey_h,
    /// Where UCX has mapped the region, for as long as the key lives.
    pub(crate) mapped: Option<NonNull<u8>>,
    /// What a flush needs to confirm puts over RDMA.
    pub(crate) target: Option<Rc<Target>>,
    pub(crate) endpoint: Rc<EndpointState>,
}

impl Key {
    /// Reads what a put, get or atomic returned.
    #[inline(always)]
    pub(crate) fn started(self: &Rc<Self>, returned: sys::ucs_status_ptr_t) -> Result<Started> {
        Started::read(returned, || self.take_slot(), |status| self.failed(status))
    }

    #[inline(never)]
    pub(crate) fn take_slot(self: &Rc<Self>) -> SlotRef {
        let core = self.endpoint.core();
        let slot = core.slots.take(core);
        self.endpoint.track(slot, Role::Rma(self.endpoint.ledger.next_number()), self.clone());
        slot
    }

    #[cold]
    pub(crate) fn failed(&self, status: sys::ucs_status_t) -> Error {
        let error = self.endpoint.explain(failure(status));
        self.endpoint.ledger.record_failure(&error);
        error
    }
}

impl Observer for Key {
    fn completed(self: Rc<Self>, core: &Core, note: u64, result: Result<()>) -> Result<()> {
        self.endpoint.clone().completed(core, note, result)
    }

    fn released(self: Rc<Self>, core: &Core, note: u64) {
        self.endpoint.clone().released(core, note);
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // A key lives in its worker's pool. One that an unfinished operation held goes with that.
        if !self.handle.is_null() && self.endpoint.core().is_alive() {
            // SAFETY: the worker is alive and locked, and no operation uses the key any more.
            unsafe { sys::ucp_rkey_destroy(self.handle) };
        }
    }
}
