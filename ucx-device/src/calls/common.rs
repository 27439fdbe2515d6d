//! What both generations of the device API share.

use std::ffi::{CStr, c_void};
use std::ptr;

use ucx::raw::Access;
use ucx::{Error, ErrorKind, Result, Threading, Version};
use ucx_sys as sys;

use super::{Source, Target};

/// A function of the loaded UCX, looked up once. Linking to it by name would keep the program from
/// starting on a UCX that lacks it.
macro_rules! function {
    ($name:literal, fn($($argument:ty),*) $(-> $output:ty)?) => {{
        type Function = unsafe extern "C" fn($($argument),*) $(-> $output)?;
        static FOUND: std::sync::OnceLock<Option<Function>> = std::sync::OnceLock::new();
        // SAFETY: each use states the signature that UCX's header gives the name.
        let find = || sys::resolve($name).map(|code| unsafe {
            std::mem::transmute::<*mut std::ffi::c_void, Function>(code.as_ptr())
        });
        FOUND.get_or_init(find).ok_or_else(|| $crate::calls::common::missing($name))
    }};
}
pub(super) use function;

pub(super) fn missing(name: &CStr) -> Error {
    let loaded = Version::loaded();
    Error::new(
        ErrorKind::Unsupported,
        format!("the loaded UCX {loaded} has no {name:?}: build this program against that UCX"),
    )
}

pub(super) type Element = sys::ucp_device_mem_list_elem_t;
pub(super) type Params = sys::ucp_device_mem_list_params_t;

impl Source {
    pub(super) fn describe(&self, element: &mut Element) {
        element.field_mask |= u64::from(
            sys::UCP_DEVICE_MEM_LIST_ELEM_FIELD_MEMH
                | sys::UCP_DEVICE_MEM_LIST_ELEM_FIELD_LOCAL_ADDR
                | sys::UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH,
        );
        element.memh = self.handle;
        element.local_addr = ptr::with_exposed_provenance_mut(self.address as usize);
        element.length = self.len;
    }
}

impl Target {
    pub(super) fn describe(&self, element: &mut Element) {
        element.field_mask |= u64::from(
            sys::UCP_DEVICE_MEM_LIST_ELEM_FIELD_RKEY
                | sys::UCP_DEVICE_MEM_LIST_ELEM_FIELD_REMOTE_ADDR
                | sys::UCP_DEVICE_MEM_LIST_ELEM_FIELD_LENGTH,
        );
        element.rkey = self.key;
        element.remote_addr = self.address;
        element.length = self.len;
    }
}

/// The result points into `elements`.
#[allow(clippy::needless_update, reason = "UCX 1.21 has more fields than 1.20")]
pub(super) fn params(elements: &[Element]) -> Params {
    Params {
        field_mask: u64::from(
            sys::UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENTS
                | sys::UCP_DEVICE_MEM_LIST_PARAMS_FIELD_ELEMENT_SIZE
                | sys::UCP_DEVICE_MEM_LIST_PARAMS_FIELD_NUM_ELEMENTS,
        ),
        element_size: size_of::<Element>(),
        num_elements: elements.len(),
        elements: elements.as_ptr(),
        ..Default::default()
    }
}

/// # Safety
///
/// `handle` must be a list's, not released before, and its UCX context alive.
pub(crate) unsafe fn release(handle: u64) {
    if let Ok(release) = function!(c"ucp_device_mem_list_release", fn(u64)) {
        // SAFETY: the caller's promise.
        unsafe { release(handle) };
    }
}

type CounterParams = sys::ucp_device_counter_params_t;

fn in_gpu_memory() -> CounterParams {
    CounterParams {
        field_mask: sys::UCP_DEVICE_COUNTER_PARAMS_FIELD_MEM_TYPE.into(),
        mem_type: sys::UCS_MEMORY_TYPE_CUDA,
        ..Default::default()
    }
}

/// # Safety
///
/// `address` must be 8 bytes of GPU memory, and the worker's context have CUDA support.
pub(crate) unsafe fn reset_counter(access: &Access<impl Threading>, address: u64) -> Result<()> {
    let init = function!(
        c"ucp_device_counter_init",
        fn(sys::ucp_worker_h, &CounterParams, *mut c_void) -> sys::ucs_status_t
    )?;
    // SAFETY: the caller's promise, and the worker is locked.
    access.call("setting a counter", || unsafe {
        init(access.worker(), &in_gpu_memory(), address as *mut c_void)
    })
}

/// # Safety
///
/// As for [`reset_counter`].
pub(crate) unsafe fn read_counter(access: &Access<impl Threading>, address: u64) -> Result<u64> {
    let read = function!(
        c"ucp_device_counter_read",
        fn(sys::ucp_worker_h, &CounterParams, *mut c_void) -> u64
    )?;
    // SAFETY: the caller's promise, and the worker is locked.
    Ok(unsafe { read(access.worker(), &in_gpu_memory(), address as *mut c_void) })
}
