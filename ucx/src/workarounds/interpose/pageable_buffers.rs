//! Lets UCX carry on with host memory that the CUDA driver refuses to pin.
//!
//! On a thread with a current CUDA context, UCX has the driver pin the host memory that it registers.
//! That includes its pool of message headers, and it crashes if that pool cannot grow. On any other
//! thread it leaves the memory pageable, which the driver copies too, only more slowly. So a refusal
//! can safely read as success.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Mutex, MutexGuard, Once, OnceLock, PoisonError};

use super::imports::{Object, imported_by};
use crate::process::library::file_containing;
use crate::process::log;
use crate::workarounds::register::PAGEABLE_BUFFERS;

const CUDA_SUCCESS: c_int = 0;

struct Driver {
    pin: unsafe extern "C" fn(*mut c_void, usize, c_uint) -> c_int,
    unpin: unsafe extern "C" fn(*mut c_void) -> c_int,
}

static ORIGINAL: OnceLock<Driver> = OnceLock::new();
/// Where each range starts that UCX wrongly believes it has pinned. UCX must not unpin those, as
/// someone else may have pinned them since.
static REFUSED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

fn refused() -> MutexGuard<'static, Vec<usize>> {
    REFUSED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn driver() -> &'static Driver {
    ORIGINAL.get().expect("it is set before anything is redirected")
}

/// Call it once, with an address in UCX's CUDA module. `None` means that it has failed.
pub(super) fn install(in_module: *const ()) -> Option<()> {
    if !PAGEABLE_BUFFERS.is_on() {
        return Some(());
    }
    // Linked into the program, the module would share its imports with callers who need the truth.
    if file_containing(in_module) == file_containing(install as *const ()) {
        return None;
    }
    let module = Object::containing(in_module.addr())?;
    // SAFETY: these are the functions' signatures, and the replacements have the same. UCX never
    // unloads a module.
    unsafe {
        let driver = Driver {
            pin: imported_by(in_module, c"cuMemHostRegister_v2")?,
            unpin: imported_by(in_module, c"cuMemHostUnregister")?,
        };
        ORIGINAL.set(driver).ok()?;
        let is_done = module.redirect(c"cuMemHostUnregister", unpin as *const () as usize)
            && module.redirect(c"cuMemHostRegister_v2", pin as *const () as usize);
        is_done.then_some(())
    }
}

unsafe extern "C" fn pin(start: *mut c_void, len: usize, flags: c_uint) -> c_int {
    static WARNING: Once = Once::new();
    // `unpin` is given only the start, so it could not tell a real pin from a refused one there.
    let is_refused_already = refused().contains(&start.addr());
    // SAFETY: the arguments are the caller's own.
    if is_refused_already || unsafe { (driver().pin)(start, len, flags) } != CUDA_SUCCESS {
        refused().push(start.addr());
        WARNING.call_once(|| {
            log::warn(c"CUDA refuses to pin host memory, so GPU copies that use it will be slower");
        });
    }
    CUDA_SUCCESS
}

unsafe extern "C" fn unpin(start: *mut c_void) -> c_int {
    let was_refused = {
        let mut refused = refused();
        refused
            .iter()
            .position(|&it| it == start.addr())
            .map(|at| refused.swap_remove(at))
            .is_some()
    };
    // SAFETY: the argument is the caller's own.
    if was_refused { CUDA_SUCCESS } else { unsafe { (driver().unpin)(start) } }
}
