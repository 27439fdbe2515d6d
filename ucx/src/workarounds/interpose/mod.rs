//! Redirects some of UCX's calls, mostly of libc, to functions of ours, for the faults that no
//! setting or callback can repair. Such a replacement function is called a *guard*.
//!
//! A static UCX shares those functions with the rest of the program, which must see no change. So a
//! guard acts only within one of our calls of UCX, on UCX's own `thread`, or on one of its
//! `sockets`.
//!
//! Read the `guards!` table here first, then `imports`, which does the redirecting. Each other file
//! has the guards against one fault. A *lane* is one of an endpoint's transport connections; over
//! TCP, a socket.

pub(crate) mod broken_sockets;
mod device_order;
mod exit_tables;
mod imports;
mod inheritance;
mod missing_lanes;
pub(super) mod owed_answer;
mod pageable_buffers;
pub(crate) mod pinning;
mod repeated_events;
pub(super) mod silence;
pub(super) mod sockets;
mod spare_descriptor;
mod stale_events;
mod strangers;
mod thread;

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use ucx_sys as sys;

use self::imports::Object;
pub(crate) use self::sockets::{Role, making};
pub(crate) use self::thread::Foothold;
use self::thread::is_ucxs_thread;
use super::register::KEEPALIVE_DESCRIPTOR;
use super::{Remedy, shm_fifo};
use crate::process::components::Components;
use crate::process::library::is_in_library;
use crate::process::log;

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Unguarded,
    Guarded,
    /// Guarded, and the call may have used up the spare fd of `spare_descriptor`, which must be
    /// opened again when it ends.
    MustRefillSpare,
}

thread_local! {
    static CALL: Cell<Call> = const { Cell::new(Call::Unguarded) };
}

/// Declares each guarded function with its guard, and the table of what the guards stand in for.
macro_rules! guards {
    ($($($caller:ident)|+ => $module:ident::$name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        /// libc's functions, or those of a preloaded library.
        pub(super) struct Originals {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        // SAFETY: these are libc's signatures. `open` takes its optional mode as a fixed argument would go.
        pub(super) static ORIGINAL: LazyLock<Originals> = LazyLock::new(|| unsafe {
            // A program's own symbol can be a stub that leads back here. Preloads come before a library.
            let scope = if is_in_library() { libc::RTLD_DEFAULT } else { libc::RTLD_NEXT };
            Originals { $($name: original(scope, c_name(concat!(stringify!($name), "\0")), libc::$name as *const ()),)* }
        });

        fn replacements() -> impl Iterator<Item = (Library, &'static CStr, usize)> {
            let typed = Originals { $($name: $module::$name,)* };
            [$($((Library::$caller, c_name(concat!(stringify!($name), "\0")), typed.$name as usize),)+)*].into_iter()
        }
    };
}

guards! {
    Ucs => broken_sockets::send(c_int, *const c_void, usize, c_int) -> isize;
    Ucs => broken_sockets::sendmsg(c_int, *const libc::msghdr, c_int) -> isize;
    Ucs => broken_sockets::accept(c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> c_int;
    Ucs => broken_sockets::connect(c_int, *const libc::sockaddr, libc::socklen_t) -> c_int;
    Ucs | Uct => sockets::socket(c_int, c_int, c_int) -> c_int;
    Ucs => strangers::recv(c_int, *mut c_void, usize, c_int) -> isize;
    Ucs => inheritance::epoll_create(c_int) -> c_int;
    Ucs => inheritance::pipe(*mut c_int) -> c_int;
    Ucp => inheritance::timerfd_create(c_int, c_int) -> c_int;
    Ucs => stale_events::epoll_wait(c_int, *mut libc::epoll_event, c_int, c_int) -> c_int;
    Ucs => spare_descriptor::open(*const c_char, c_int, libc::mode_t) -> c_int;
    Uct => shm_fifo::getsockname(c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> c_int;
}

/// The part of UCX whose calls are redirected.
enum Library {
    Ucs,
    Uct,
    Ucp,
}

impl Library {
    fn object(self) -> Option<Object> {
        Object::containing(match self {
            Library::Ucs => sys::ucs_status_string as *const () as usize,
            Library::Ucp => sys::ucp_get_version as *const () as usize,
            Library::Uct => sys::uct_iface_open as *const () as usize,
        })
    }
}

fn c_name(name: &'static str) -> &'static CStr {
    CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default()
}

/// The function `name` that UCX would call. A static program has only `linked`.
///
/// # Safety
///
/// `F` must be the type of a pointer to that function.
unsafe fn original<F>(scope: *mut c_void, name: &CStr, linked: *const ()) -> F {
    // SAFETY: the name is a C string, and the type is the caller's promise.
    unsafe {
        let found = libc::dlsym(scope, name.as_ptr()).cast_const().cast::<()>();
        std::mem::transmute_copy(if found.is_null() { &linked } else { &found })
    }
}

/// Call it once. With every workaround off that needs a guard, nothing is redirected.
pub(super) fn install() {
    LazyLock::force(&ORIGINAL);
    missing_lanes::install();
    exit_tables::install();
    let mut users = super::all().iter().filter(|it| it.remedy() == Remedy::Redirection);
    if !users.any(|workaround| workaround.is_on()) && !shm_fifo::are_wanted() {
        return;
    }
    if KEEPALIVE_DESCRIPTOR.is_on() {
        spare_descriptor::keep();
    }
    // SAFETY: this crate links UCX, so it stays loaded. Each has the C function's signature.
    let redirect = |(library, name, guard): (Library, _, _)| unsafe {
        library.object().is_some_and(|object| object.redirect(name, guard))
    };
    if replacements().map(redirect).filter(|&is_done| !is_done).count() > 0 {
        log::warn(c"cannot guard UCX's sockets: a peer that dies can end or stall this process");
    }
    device_order::install();
    guard_verbs();
    guard_cuda();
    inheritance::watch_forks();
}

fn guard_verbs() {
    // A component lies in its module, which UCX never unloads.
    let Some(component) = Components::query().ok().and_then(|all| all.find("ib")) else { return };
    let guard = |module: Object| {
        pinning::install(&module, component.cast())?;
        repeated_events::install(&module, component.cast())
    };
    if Object::containing(component.addr()).and_then(guard).is_none() {
        log::warn(c"cannot guard UCX's verbs: sending read-only memory over RDMA can crash");
    }
}

fn guard_cuda() {
    let Some(component) = Components::query().ok().and_then(|all| all.find("cuda_cpy")) else {
        return;
    };
    if pageable_buffers::install(component.cast()).is_none() {
        log::warn(c"cannot guard UCX's CUDA module: a send can crash if the driver refuses to pin");
    }
}

/// Runs a call in which UCX makes progress or an endpoint. It must be no more than that C call,
/// which cannot unwind.
#[inline(always)]
pub(crate) fn guarded<T>(call: impl FnOnce() -> T) -> T {
    CALL.set(Call::Guarded);
    let result = call();
    if CALL.replace(Call::Unguarded) == Call::MustRefillSpare {
        spare_descriptor::keep();
    }
    result
}

fn is_guarded() -> bool {
    CALL.get() != Call::Unguarded
}

/// Whether the call of libc that has led here is UCX's.
fn is_from_ucx() -> bool {
    is_guarded() || is_ucxs_thread()
}

/// Has the spare fd opened again when the current call ends. Call it only within [`guarded`].
fn refill_spare_later() {
    CALL.set(Call::MustRefillSpare);
}
