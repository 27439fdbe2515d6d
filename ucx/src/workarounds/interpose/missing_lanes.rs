//! Keeps UCX's keepalive off a lane that it could not make.
//!
//! If a lane fails to connect during the handshake, UCX leaves it and the later ones null, and only
//! schedules the endpoint's failure. A round of keepalives can come first.

use std::sync::OnceLock;

use ucx_sys as sys;

use super::imports::{Object, imported_by};
use crate::workarounds::register::MISSING_LANES;

type ByMessage = unsafe extern "C" fn(sys::ucp_ep_h, sys::uct_ep_h, u8) -> sys::ucs_status_t;
type ByCheck =
    unsafe extern "C" fn(sys::uct_ep_h, u32, *mut sys::uct_completion_t) -> sys::ucs_status_t;

static ORIGINAL: OnceLock<(ByMessage, ByCheck)> = OnceLock::new();

/// Call it once. A static UCX calls these functions directly, so there it does nothing.
pub(super) fn install() {
    let in_libucp = sys::ucp_get_version as *const ();
    let (message, check) = (c"ucp_ep_do_uct_ep_am_keepalive", c"uct_ep_check");
    if !MISSING_LANES.is_on() || sys::VENDORED {
        return;
    }
    // SAFETY: on the tested releases these are the signatures, and the replacements have the same.
    unsafe {
        if let Some(originals) = imported_by(in_libucp, message).zip(imported_by(in_libucp, check))
            && let Some(libucp) = Object::containing(in_libucp.addr())
            && ORIGINAL.set(originals).is_ok()
        {
            libucp.redirect(message, by_message as *const () as usize);
            libucp.redirect(check, by_check as *const () as usize);
        }
    }
}

unsafe extern "C" fn by_message(
    endpoint: sys::ucp_ep_h,
    lane: sys::uct_ep_h,
    resource: u8,
) -> sys::ucs_status_t {
    let original = ORIGINAL.get().filter(|_| !lane.is_null());
    // SAFETY: the arguments are the caller's own.
    original.map_or(sys::UCS_OK, |(send, _)| unsafe { send(endpoint, lane, resource) })
}

unsafe extern "C" fn by_check(
    lane: sys::uct_ep_h,
    flags: u32,
    completion: *mut sys::uct_completion_t,
) -> sys::ucs_status_t {
    let original = ORIGINAL.get().filter(|_| !lane.is_null());
    // SAFETY: the arguments are the caller's own.
    original.map_or(sys::UCS_OK, |(_, check)| unsafe { check(lane, flags, completion) })
}
