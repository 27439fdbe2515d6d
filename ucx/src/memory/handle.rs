//! UCX's memory handle.

use std::ffi::c_void;
use std::sync::Arc;
use std::{ptr, slice};

use ucx_sys as sys;

use crate::buffer::{MemoryType, Registration};
use crate::context::RawContext;
use crate::error::{Error, ErrorKind, Result};
use crate::process::exit::Teardown;
use crate::process::log;
use crate::workarounds::interpose::pinning::needing_write_access;

/// How [`expose`](crate::raw::expose) treats memory. The default is writable memory, of whichever
/// type UCX finds it to be.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Exposure {
    memory_type: Option<MemoryType>,
    is_read_only: bool,
}

impl Exposure {
    /// States the type. UCX takes memory that it does not recognise for the host's.
    pub fn memory_type(self, memory_type: MemoryType) -> Exposure {
        Exposure { memory_type: Some(memory_type), ..self }
    }

    /// Registers the memory for reading alone, which a card needs for pages that are read-only.
    pub fn read_only(self) -> Exposure {
        Exposure { is_read_only: true, ..self }
    }
}

impl From<MemoryType> for Exposure {
    fn from(memory_type: MemoryType) -> Exposure {
        Exposure::default().memory_type(memory_type)
    }
}

/// A range that is mapped with `ucp_mem_map`, and unmapped when this is dropped.
pub(super) struct MemoryHandle {
    pub(super) registration: Registration,
    pub(super) memory_type: MemoryType,
    context: Arc<RawContext>,
}

impl MemoryHandle {
    /// Lets UCX allocate host memory, which it takes from shared memory where it can.
    pub(super) fn allocate(context: &Arc<RawContext>, len: usize) -> Result<MemoryHandle> {
        let params =
            sys::ucp_mem_map_params_t { flags: sys::UCP_MEM_MAP_ALLOCATE, ..Default::default() };
        // SAFETY: no other memory of ours is involved.
        unsafe { Self::map(context, params, len, MemoryType::Host.into()) }
    }

    /// # Safety
    ///
    /// `bytes` must be memory as `exposure` says, and stay allocated until the handle is dropped.
    pub(super) unsafe fn register(
        context: &Arc<RawContext>,
        bytes: *mut [u8],
        exposure: impl Into<Exposure>,
    ) -> Result<MemoryHandle> {
        let exposure = exposure.into();
        exposure.memory_type.map_or(Ok(()), |stated| context.profile.check_memory_type(stated))?;
        let address = if bytes.is_empty() { ptr::null_mut() } else { bytes.cast() };
        // UCX takes a null address only with the flag to allocate, which for no bytes does nothing.
        let flags = if bytes.is_empty() { sys::UCP_MEM_MAP_ALLOCATE } else { 0 };
        let params = sys::ucp_mem_map_params_t { address, flags, ..Default::default() };
        let mapped_as = if bytes.is_empty() { MemoryType::Host.into() } else { exposure };
        // SAFETY: the caller's promise.
        let mut handle = unsafe { Self::map(context, params, bytes.len(), mapped_as) }?;
        handle.memory_type = exposure.memory_type.unwrap_or(handle.memory_type);
        context.profile.check_memory_type(handle.memory_type)?;
        handle.registration.addresses = bytes.addr()..bytes.addr() + bytes.len();
        Ok(handle)
    }

    /// # Safety
    ///
    /// As for [`register`](Self::register), unless `params` asks UCX to allocate.
    unsafe fn map(
        context: &Arc<RawContext>,
        mut params: sys::ucp_mem_map_params_t,
        len: usize,
        exposure: Exposure,
    ) -> Result<MemoryHandle> {
        params.field_mask = u64::from(
            sys::UCP_MEM_MAP_PARAM_FIELD_ADDRESS
                | sys::UCP_MEM_MAP_PARAM_FIELD_LENGTH
                | sys::UCP_MEM_MAP_PARAM_FIELD_FLAGS,
        );
        params.length = len;
        if let Some(stated) = exposure.memory_type {
            params.field_mask |= u64::from(sys::UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE);
            params.memory_type = stated.to_ucx();
        }
        if exposure.is_read_only {
            params.field_mask |= u64::from(sys::UCP_MEM_MAP_PARAM_FIELD_PROT);
            params.prot = sys::UCP_MEM_MAP_PROT_LOCAL_READ | sys::UCP_MEM_MAP_PROT_REMOTE_READ;
        }
        let mut handle = ptr::null_mut();
        // SAFETY: the context is alive and locks itself; the memory is the caller's promise.
        let map = || unsafe { sys::ucp_mem_map(context.profile.handle, &params, &mut handle) };
        let mapped = log::explained(format_args!("registering {len} bytes"), || {
            needing_write_access(!exposure.is_read_only, map)
        });
        log::deliver();
        mapped?;

        let mut attributes = sys::ucp_mem_attr_t {
            field_mask: (sys::UCP_MEM_ATTR_FIELD_ADDRESS | sys::UCP_MEM_ATTR_FIELD_MEM_TYPE).into(),
            ..Default::default()
        };
        // SAFETY: the handle was just made. This query cannot fail.
        unsafe { sys::ucp_mem_query(handle, &mut attributes) };
        let start = attributes.address.expose_provenance();
        let registration =
            Registration { context: context.profile.handle, handle, addresses: start..start + len };
        // The handle comes first, so that an error unmaps the memory.
        let mut mapped =
            MemoryHandle { registration, memory_type: MemoryType::Host, context: context.clone() };
        let found = attributes.mem_type;
        mapped.memory_type =
            exposure.memory_type.or(MemoryType::from_ucx(found)).ok_or_else(|| {
                let message = format!(
                    "this crate cannot use UCX's memory type {found}: use host or GPU memory"
                );
                Error::new(ErrorKind::Unsupported, message)
            })?;
        Ok(mapped)
    }

    /// The key that lets peers reach the memory.
    pub(super) fn pack_key(&self) -> Result<Arc<[u8]>> {
        let (mut start, mut len) = (ptr::null_mut::<c_void>(), 0);
        // SAFETY: the handle is this context's. UCX returns `len` bytes, released after the copy.
        unsafe {
            log::explained("packing a region's key", || {
                sys::ucp_rkey_pack(
                    self.context.profile.handle,
                    self.registration.handle,
                    &mut start,
                    &mut len,
                )
            })?;
            let key = slice::from_raw_parts(start.cast::<u8>(), len).into();
            sys::ucp_rkey_buffer_release(start);
            Ok(key)
        }
    }
}

impl Drop for MemoryHandle {
    fn drop(&mut self) {
        if let Some(_teardown) = Teardown::begin() {
            // SAFETY: the context is alive, and operations own the buffers that use this handle.
            unsafe { sys::ucp_mem_unmap(self.context.profile.handle, self.registration.handle) };
        }
    }
}
