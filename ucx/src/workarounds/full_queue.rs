//! Lets UCX give up a shared-memory endpoint whose peer's queue is full.
//!
//! A failed or aborted endpoint ends its rendezvous operations only once each lane has answered a
//! flush with `UCT_FLUSH_FLAG_CANCEL`. `uct_mm_ep_flush` ignores that flag and waits for room in the
//! peer's queue, which a dead or stopped peer never makes. Such a lane has nothing in flight, since
//! each send is a copy that is complete on return. So a cancelling flush may succeed at once.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use ucx_sys as sys;

use super::register::FULL_QUEUE;

type IfaceOpen = unsafe extern "C" fn(
    sys::uct_md_h,
    sys::uct_worker_h,
    *const sys::uct_iface_params_t,
    *const sys::uct_iface_config_t,
    *mut sys::uct_iface_h,
) -> sys::ucs_status_t;
type EpFlush =
    unsafe extern "C" fn(sys::uct_ep_h, c_uint, *mut sys::uct_completion_t) -> sys::ucs_status_t;

/// The start of `uct_tl_t`, in `uct/base/uct_iface.h`.
#[repr(C)]
struct Tl {
    name: [c_char; 10],
    query_devices: usize,
    iface_open: IfaceOpen,
}

const SYMBOLS: [&CStr; 4] =
    [c"uct_sysv_tl", c"uct_posix_tl", c"uct_mm_iface_t_new", c"uct_mm_ep_flush"];

static ORIGINAL: OnceLock<(IfaceOpen, EpFlush)> = OnceLock::new();

unsafe extern "C" {
    static mut uct_sysv_tl: Tl;
    static mut uct_posix_tl: Tl;
    fn uct_mm_iface_t_new();
    fn uct_mm_ep_flush();
}

/// The addresses of the [`SYMBOLS`]. A later UCX may lack them, so only a static one is linked to them.
fn find_symbols() -> Option<[*mut c_void; SYMBOLS.len()]> {
    if sys::VENDORED {
        return Some([
            (&raw mut uct_sysv_tl).cast(),
            (&raw mut uct_posix_tl).cast(),
            uct_mm_iface_t_new as *mut c_void,
            uct_mm_ep_flush as *mut c_void,
        ]);
    }
    let [sysv, posix, open, flush] = SYMBOLS.map(sys::resolve);
    Some([sysv?, posix?, open?, flush?].map(NonNull::as_ptr))
}

/// Call it once, before any worker exists.
pub(super) fn install() {
    let Some([sysv, posix, open, flush]) = find_symbols().filter(|_| FULL_QUEUE.is_on()) else {
        return;
    };
    // SAFETY: on the tested releases these are the functions' signatures, and the two transports are
    // writable statics with the layout above. An aligned word is written in one piece.
    unsafe {
        let open = mem::transmute::<*mut c_void, IfaceOpen>(open);
        ORIGINAL.get_or_init(|| (open, mem::transmute::<*mut c_void, EpFlush>(flush)));
        for transport in [sysv, posix].map(<*mut c_void>::cast::<Tl>) {
            if ptr::fn_addr_eq((*transport).iface_open, open) {
                (&raw mut (*transport).iface_open).write_volatile(open_iface);
            }
        }
    }
}

unsafe extern "C" fn open_iface(
    domain: sys::uct_md_h,
    worker: sys::uct_worker_h,
    params: *const sys::uct_iface_params_t,
    config: *const sys::uct_iface_config_t,
    iface: *mut sys::uct_iface_h,
) -> sys::ucs_status_t {
    // It was set before this function was installed, so this never waits.
    let &(open, flush) = ORIGINAL.wait();
    // SAFETY: the arguments are the caller's own. A new interface has its own copy of the table of
    // operations, which nothing uses yet.
    unsafe {
        let status = open(domain, worker, params, config, iface);
        if status == sys::UCS_OK
            && (**iface).ops.ep_flush.is_some_and(|found| ptr::fn_addr_eq(found, flush))
        {
            (**iface).ops.ep_flush = Some(flush_or_cancel);
        }
        status
    }
}

unsafe extern "C" fn flush_or_cancel(
    lane: sys::uct_ep_h,
    flags: c_uint,
    completion: *mut sys::uct_completion_t,
) -> sys::ucs_status_t {
    if flags & sys::UCT_FLUSH_FLAG_CANCEL != 0 {
        return sys::UCS_OK;
    }
    // SAFETY: the arguments are the caller's own.
    unsafe { ORIGINAL.wait().1(lane, flags, completion) }
}
