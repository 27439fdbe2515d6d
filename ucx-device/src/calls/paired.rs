//! UCX 1.20: one list for one endpoint, whose elements each pair a local and a remote range.

use ucx::raw::Access;
use ucx::{Result, Threading};
use ucx_sys as sys;

use super::common::{Element, Params, function, params};
use super::{Handles, Source, Target};

type Create = unsafe extern "C" fn(sys::ucp_ep_h, &Params, &mut u64) -> sys::ucs_status_t;

fn create_function() -> Result<Create> {
    function!(
        c"ucp_device_mem_list_create",
        fn(sys::ucp_ep_h, &Params, &mut u64) -> sys::ucs_status_t
    )
}

/// Asks for a list without elements. UCX looks at the endpoint before it refuses that.
///
/// # Safety
///
/// `endpoint` must be open, and the locked worker's.
pub(crate) unsafe fn is_connected(
    _: &Access<impl Threading>,
    endpoint: sys::ucp_ep_h,
) -> Result<bool> {
    // SAFETY: the caller's promise.
    Ok(unsafe { create_function()?(endpoint, &params(&[]), &mut 0) } != sys::UCS_ERR_NOT_CONNECTED)
}

/// # Safety
///
/// All handles must be valid and the locked worker's. There must be one source for each target, at
/// least one of them, one endpoint and no gap.
pub(crate) unsafe fn create(
    access: &Access<impl Threading>,
    sources: &[Source],
    targets: &[Option<Target>],
) -> Result<Handles> {
    let (mut elements, mut endpoint) = (Vec::new(), std::ptr::null_mut());
    for (source, target) in sources.iter().zip(targets.iter().flatten()) {
        let mut element = Element::default();
        source.describe(&mut element);
        target.describe(&mut element);
        // `ucp_device_put_multi` moves this many bytes.
        element.length = source.len.min(target.len);
        elements.push(element);
        endpoint = target.endpoint;
    }
    let (create, mut handle) = (create_function()?, 0);
    // SAFETY: the caller's promise.
    access.call("creating a device memory list", || unsafe {
        create(endpoint, &params(&elements), &mut handle)
    })?;
    Ok(Handles { local: handle, remote: handle })
}
