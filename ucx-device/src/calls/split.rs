//! UCX 1.21 and later: a local list, and a remote list with gaps and any number of endpoints.

use std::ptr;

use ucx::raw::Access;
use ucx::{Result, Threading};
use ucx_sys as sys;

use super::common::{Element, Params, function, params, release};
use super::{Handles, Source, Target};

type Create = unsafe extern "C" fn(&Params, &mut u64) -> sys::ucs_status_t;

fn create_remote() -> Result<Create> {
    function!(c"ucp_device_remote_mem_list_create", fn(&Params, &mut u64) -> sys::ucs_status_t)
}

fn remote_element(target: &Target) -> Element {
    let field_mask = sys::UCP_DEVICE_MEM_LIST_ELEM_FIELD_EP.into();
    let mut element = Element { field_mask, ep: target.endpoint, ..Default::default() };
    target.describe(&mut element);
    element
}

/// Asks for a list that UCX refuses at its second element, after it has looked at the endpoint of
/// the first. A real list is no safe way to ask: it crashes on a key from before the wireup.
///
/// The key is an empty one, because UCX 1.21 does not check the endpoint for a key that it can map.
///
/// # Safety
///
/// `endpoint` must be open, and the locked worker's.
pub(crate) unsafe fn is_connected(
    access: &Access<impl Threading>,
    endpoint: sys::ucp_ep_h,
) -> Result<bool> {
    /// No memory domains, and host memory.
    const EMPTY_KEY: [u8; 16] = [0; 16];
    let (create, mut key) = (create_remote()?, ptr::null_mut());
    // SAFETY: the endpoint is the caller's promise, and the bytes are a whole key.
    access.call("unpacking an empty key", || unsafe {
        sys::ucp_ep_rkey_unpack(endpoint, EMPTY_KEY.as_ptr().cast(), &mut key)
    })?;
    let elements = [key, ptr::null_mut()]
        .map(|key| remote_element(&Target { endpoint, key, address: 0, len: 0 }));
    // SAFETY: UCX checks for the null key, so no list is made that could use the other.
    unsafe {
        let status = create(&params(&elements), &mut 0);
        sys::ucp_rkey_destroy(key);
        Ok(status != sys::UCS_ERR_NOT_CONNECTED)
    }
}

/// # Safety
///
/// All handles must be valid and the locked worker's, and each key fit its endpoint's device lane.
pub(crate) unsafe fn create(
    access: &Access<impl Threading>,
    sources: &[Source],
    targets: &[Option<Target>],
) -> Result<Handles> {
    let create_local =
        function!(c"ucp_device_local_mem_list_create", fn(&Params, &mut u64) -> sys::ucs_status_t)?;
    let create_side = |create: Create, action, elements: Vec<Element>| -> Result<u64> {
        let (mut params, mut handle) = (params(&elements), 0);
        params.field_mask |= u64::from(sys::UCP_DEVICE_MEM_LIST_PARAMS_FIELD_WORKER);
        params.worker = access.worker();
        if !elements.is_empty() {
            // SAFETY: the caller's promise.
            access.call(action, || unsafe { create(&params, &mut handle) })?;
        }
        Ok(handle)
    };
    // An element without fields is a gap.
    let remotes = targets.iter().map(|to| to.as_ref().map(remote_element).unwrap_or_default());
    let locals = sources.iter().map(|source| {
        let mut element = Element::default();
        source.describe(&mut element);
        element
    });
    let remote = create_side(create_remote()?, "creating a remote memory list", remotes.collect())?;
    let local = create_side(create_local, "creating a local memory list", locals.collect());
    if local.is_err() && remote != 0 {
        // SAFETY: the list was just made, and nobody has seen it.
        unsafe { release(remote) };
    }
    Ok(Handles { local: local?, remote })
}
