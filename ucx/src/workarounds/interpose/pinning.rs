//! Stands between UCX and libibverbs where an RDMA card pins memory.
//!
//! Only a registration that has failed is touched, so the usual ones cost nothing more. There are two
//! failures to mend: pages that are read-only, and the limit on locked memory.

use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{io, ptr};

use super::imports::{Object, imported_by};
use super::sockets::is_ucx_opening;
use crate::error::{Error, Result};
use crate::locked_memory;
use crate::workarounds::register::{READ_ONLY_MEMORY, UNPINNED_BUFFERS};

/// `IBV_ACCESS_LOCAL_WRITE`, `_REMOTE_WRITE` and `_REMOTE_ATOMIC`.
const WRITE_ACCESS: c_uint = 1 | 2 | 8;

/// An `ibv_mr`. One without a device is a stand-in, which pins nothing and whose keys are invalid.
#[repr(C)]
struct Registration {
    device: *mut c_void,
    domain: *mut c_void,
    start: *mut c_void,
    len: usize,
    handle_and_keys: [u32; 3],
}

struct Verbs {
    alloc_pd: unsafe extern "C" fn(*mut c_void) -> *mut c_void,
    reg_mr_iova2:
        unsafe extern "C" fn(*mut c_void, *mut c_void, usize, u64, c_uint) -> *mut Registration,
    dereg_mr: unsafe extern "C" fn(*mut Registration) -> c_int,
}

static ORIGINAL: OnceLock<Verbs> = OnceLock::new();
/// The protection domains that are UCX's. A program that links UCX statically may have its own.
static DOMAINS: Mutex<Vec<usize>> = Mutex::new(Vec::new());

thread_local! {
    /// While this thread opens interfaces, whether any has got a stand-in.
    static HAS_STAND_IN: Cell<Option<bool>> = const { Cell::new(None) };
    static NEEDS_WRITE_ACCESS: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    /// Tells the registration caches that a range is gone.
    fn ucm_vm_munmap(start: *mut c_void, len: usize);
}

/// Call it once, with UCX's RDMA module and an address in that. `None` means that it has failed.
pub(super) fn install(module: &Object, in_module: *const ()) -> Option<()> {
    let replacements = [
        (c"ibv_dereg_mr", dereg_mr as *const ()),
        (c"ibv_alloc_pd", alloc_pd as *const ()),
        (c"ibv_reg_mr_iova2", reg_mr_iova2 as *const ()),
    ];
    // SAFETY: these are the functions' signatures, and the replacements have the same.
    unsafe {
        let verbs = Verbs {
            alloc_pd: imported_by(in_module, c"ibv_alloc_pd")?,
            reg_mr_iova2: imported_by(in_module, c"ibv_reg_mr_iova2")?,
            dereg_mr: imported_by(in_module, c"ibv_dereg_mr")?,
        };
        ORIGINAL.set(verbs).ok()?;
        replacements.iter().all(|(name, ours)| module.redirect(name, ours.addr())).then_some(())
    }
}

pub(super) fn is_ucxs_domain(domain: *mut c_void) -> bool {
    DOMAINS.lock().unwrap_or_else(PoisonError::into_inner).contains(&domain.addr())
}

fn verbs() -> &'static Verbs {
    ORIGINAL.get().expect("it is set before anything is redirected")
}

/// Runs a call that opens interfaces, and says whether their buffers were all pinned. If not, what the
/// call made must be destroyed without being used.
///
/// A UD or SRD interface retries for ever if it cannot pin its buffers. So it is told that it has.
pub(crate) fn opening_interfaces<T>(action: &str, call: impl FnOnce() -> T) -> (T, Result<()>) {
    let outer = HAS_STAND_IN.replace(UNPINNED_BUFFERS.is_on().then_some(false));
    let result = call();
    let is_short = HAS_STAND_IN.replace(outer) == Some(true);
    (result, if is_short { Err(Error::unpinned(action)) } else { Ok(()) })
}

/// Runs a call that registers memory. If `is_needed`, a failed registration is not retried as
/// read-only, since it is of no use unless the card can write to the pages.
pub(crate) fn needing_write_access<T>(is_needed: bool, call: impl FnOnce() -> T) -> T {
    let outer = NEEDS_WRITE_ACCESS.replace(is_needed);
    let result = call();
    NEEDS_WRITE_ACCESS.set(outer);
    result
}

unsafe extern "C" fn alloc_pd(device: *mut c_void) -> *mut c_void {
    // SAFETY: the arguments are the caller's own.
    let domain = unsafe { (verbs().alloc_pd)(device) };
    if !domain.is_null() {
        let mut domains = DOMAINS.lock().unwrap_or_else(PoisonError::into_inner);
        // Freeing is not watched, so the address may have been an earlier domain's.
        domains.retain(|&known| known != domain.addr());
        domains.extend(is_ucx_opening().then_some(domain.addr()));
    }
    domain
}

unsafe extern "C" fn reg_mr_iova2(
    domain: *mut c_void,
    start: *mut c_void,
    len: usize,
    iova: u64,
    access: c_uint,
) -> *mut Registration {
    // SAFETY: the arguments are the caller's own, with at most the access that it asked for.
    let register = |access| unsafe { (verbs().reg_mr_iova2)(domain, start, len, iova, access) };
    let registration = register(access);
    if !registration.is_null() {
        return registration;
    }
    let cause = io::Error::last_os_error().raw_os_error().unwrap_or_default();
    let is_ucxs = is_ucxs_domain(domain);
    let is_short = is_ucxs && [libc::ENOMEM, libc::EPERM].contains(&cause);
    // An RC send also retries for ever. With a stand-in the card fails it, and so its endpoint.
    let is_spinning = is_short && locked_memory::note_refusal(len) && UNPINNED_BUFFERS.is_on();
    match cause {
        libc::EFAULT if is_ucxs && READ_ONLY_MEMORY.is_on() && !NEEDS_WRITE_ACCESS.get() => {
            // The cache would take this for a writable registration, and a mapping can be made
            // writable later. A program's constants never are, so theirs may stay cached.
            if Object::containing(start.addr()).is_none() {
                // SAFETY: this only drops cached registrations, each once its users are done.
                unsafe { ucm_vm_munmap(start, len) };
            }
            register(access & !WRITE_ACCESS)
        }
        _ if is_spinning || is_short && HAS_STAND_IN.get().is_some() => {
            HAS_STAND_IN.set(HAS_STAND_IN.get().map(|_| true));
            let (device, handle_and_keys) = (ptr::null_mut(), [0; 3]);
            Box::into_raw(Box::new(Registration { device, domain, start, len, handle_and_keys }))
        }
        _ => {
            // SAFETY: this is the calling thread's own `errno`.
            unsafe { libc::__errno_location().write(cause) };
            ptr::null_mut()
        }
    }
}

unsafe extern "C" fn dereg_mr(registration: *mut Registration) -> c_int {
    // SAFETY: the caller passes a registration, once. Only a box of ours has no device.
    unsafe {
        if !(*registration).device.is_null() {
            return (verbs().dereg_mr)(registration);
        }
        drop(Box::from_raw(registration));
    }
    0
}
