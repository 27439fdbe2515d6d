//! Lets UCX hear only once that a queue pair has done its last request.
//!
//! UCX destroys the pair for each such event, and Soft-RoCE sends several. Turning UCX's handling of
//! events off instead would leak every pair.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use super::imports::{Object, imported_by};
use super::pinning::is_ucxs_domain;
use crate::workarounds::register::REPEATED_EVENTS;

const IBV_EVENT_QP_LAST_WQE_REACHED: c_int = 16;

/// The start of an `ibv_qp`.
#[repr(C)]
struct QueuePair {
    /// An `ibv_context`, which starts with its device.
    context: *mut *mut c_void,
    argument: *mut c_void,
    domain: *mut c_void,
    queues: [*mut c_void; 3],
    handle: u32,
    number: u32,
}

/// An `ibv_async_event`. What `element` points to depends on the kind.
#[repr(C)]
struct Event {
    element: *mut QueuePair,
    kind: c_int,
}

struct Verbs {
    get_async_event: unsafe extern "C" fn(*mut c_void, *mut Event) -> c_int,
    ack_async_event: unsafe extern "C" fn(*mut Event),
    get_device_name: unsafe extern "C" fn(*mut c_void) -> *const c_char,
    destroy_qp: unsafe extern "C" fn(*mut QueuePair) -> c_int,
}

static ORIGINAL: OnceLock<Verbs> = OnceLock::new();
/// The address and number of each pair that has had its event, until it is destroyed.
static FINISHED: Mutex<BTreeSet<(usize, u32)>> = Mutex::new(BTreeSet::new());

fn finished() -> MutexGuard<'static, BTreeSet<(usize, u32)>> {
    FINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn verbs() -> &'static Verbs {
    ORIGINAL.get().expect("it is set before anything is redirected")
}

/// Call it once, with UCX's RDMA module and an address in that. `None` means that it has failed.
pub(super) fn install(module: &Object, in_module: *const ()) -> Option<()> {
    if !REPEATED_EVENTS.is_on() {
        return Some(());
    }
    // SAFETY: these are the functions' signatures, and the replacements have the same.
    unsafe {
        let verbs = Verbs {
            get_async_event: imported_by(in_module, c"ibv_get_async_event")?,
            ack_async_event: imported_by(in_module, c"ibv_ack_async_event")?,
            get_device_name: imported_by(in_module, c"ibv_get_device_name")?,
            destroy_qp: imported_by(in_module, c"ibv_destroy_qp")?,
        };
        ORIGINAL.set(verbs).ok()?;
        let is_done = module.redirect(c"ibv_destroy_qp", destroy_qp as *const () as usize)
            && module.redirect(c"ibv_get_async_event", get_async_event as *const () as usize);
        is_done.then_some(())
    }
}

/// Only a device that is emulated on a network interface names that as its parent.
fn is_software(device: &CStr) -> bool {
    Path::new("/sys/class/infiniband").join(&*device.to_string_lossy()).join("parent").exists()
}

unsafe extern "C" fn get_async_event(device: *mut c_void, event: *mut Event) -> c_int {
    // SAFETY: the arguments are the caller's own. An event of this kind is about a queue pair, which
    // cannot be destroyed until the event is acknowledged. `errno` is this thread's.
    unsafe {
        let result = (verbs().get_async_event)(device, event);
        if result != 0 || (*event).kind != IBV_EVENT_QP_LAST_WQE_REACHED {
            return result;
        }
        let pair = (*event).element;
        // Cards say it once, and mlx5's module destroys its pairs without `destroy_qp` below.
        let name = CStr::from_ptr((verbs().get_device_name)(*(*pair).context));
        let applies = is_ucxs_domain((*pair).domain) && is_software(name);
        if !applies || finished().insert((pair.addr(), (*pair).number)) {
            return result;
        }
        (verbs().ack_async_event)(event);
        libc::__errno_location().write(libc::EAGAIN);
    }
    -1
}

unsafe extern "C" fn destroy_qp(pair: *mut QueuePair) -> c_int {
    // SAFETY: the caller passes a live pair, whose number is read before it is destroyed.
    let (number, result) = unsafe { ((*pair).number, (verbs().destroy_qp)(pair)) };
    if result == 0 {
        finished().remove(&(pair.addr(), number));
    }
    result
}
