//! Puts this crate between UCX and the calls of libc at which no setting or callback reaches it.
//!
//! A static UCX shares those functions with the rest of the program, which must see no change. So
//! each guard passes its call on untouched, outside [`guarded`] and UCX's own thread.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{LazyLock, Once};

use ucx_sys as sys;

use super::imports::Object;
use super::library::is_in_library;
use super::{broken_sockets, log, spare_descriptor, stale_events};

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Unguarded,
    Guarded,
    /// The spare descriptor must be made again when the call ends.
    OwesSpare,
}

thread_local! {
    static CALL: Cell<Call> = const { Cell::new(Call::Unguarded) };
}

/// Declares each guarded function with its guard, and the table of what the guards stand in for.
macro_rules! guards {
    ($($module:ident::$name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        /// libc's functions, or those of a preloaded library.
        pub(super) struct Originals {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        // SAFETY: these are libc's signatures. `open` takes its optional mode as a fixed argument would go.
        pub(super) static ORIGINAL: LazyLock<Originals> = LazyLock::new(|| unsafe {
            Originals { $($name: original(c_name(concat!(stringify!($name), "\0")), libc::$name as *const ()),)* }
        });

        fn replacements() -> impl Iterator<Item = (&'static CStr, usize)> {
            let typed = Originals { $($name: $module::$name,)* };
            [$((c_name(concat!(stringify!($name), "\0")), typed.$name as usize),)*].into_iter()
        }
    };
}

guards! {
    broken_sockets::send(c_int, *const c_void, usize, c_int) -> isize;
    broken_sockets::sendmsg(c_int, *const libc::msghdr, c_int) -> isize;
    broken_sockets::accept(c_int, *mut libc::sockaddr, *mut libc::socklen_t) -> c_int;
    broken_sockets::connect(c_int, *const libc::sockaddr, libc::socklen_t) -> c_int;
    stale_events::socket(c_int, c_int, c_int) -> c_int;
    stale_events::epoll_wait(c_int, *mut libc::epoll_event, c_int, c_int) -> c_int;
    spare_descriptor::open(*const c_char, c_int, libc::mode_t) -> c_int;
}

fn c_name(name: &'static str) -> &'static CStr {
    CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default()
}

/// The function `name` that UCX would call. A static program has only `linked`.
///
/// # Safety
///
/// `F` must be the type of a pointer to that function.
unsafe fn original<F>(name: &CStr, linked: *const ()) -> F {
    // A program's own symbol can be a stub that leads back here. Preloads come before a library.
    let scope = if is_in_library() { libc::RTLD_DEFAULT } else { libc::RTLD_NEXT };
    // SAFETY: the name is a C string, and the type is the caller's promise.
    unsafe {
        let found = libc::dlsym(scope, name.as_ptr()).cast_const().cast::<()>();
        std::mem::transmute_copy(if found.is_null() { &linked } else { &found })
    }
}

pub(super) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        LazyLock::force(&ORIGINAL);
        spare_descriptor::keep();
        let libucs = Object::containing(sys::ucs_status_string as *const () as usize);
        // SAFETY: this crate links UCX, so it stays loaded. Each has the C function's signature.
        let redirect = |libucs: Object| unsafe {
            replacements().filter(|&(name, guard)| !libucs.redirect(name, guard)).count() == 0
        };
        if !libucs.is_some_and(redirect) {
            log::warn(
                c"cannot guard UCX's sockets: a peer that dies over TCP can end this process",
            );
        }
    });
}

/// Runs a call in which UCX makes progress, or starts a socket connection.
#[inline(always)]
pub(crate) fn guarded<T>(call: impl FnOnce() -> T) -> T {
    CALL.set(Call::Guarded);
    let result = call();
    if CALL.replace(Call::Unguarded) == Call::OwesSpare {
        spare_descriptor::keep();
    }
    result
}

pub(super) fn is_guarded() -> bool {
    CALL.get() != Call::Unguarded
}

/// Call it only within [`guarded`].
pub(super) fn owe_spare() {
    CALL.set(Call::OwesSpare);
}

/// Whether this is the thread on which UCX accepts connections and runs their handshakes.
pub(super) fn is_ucxs_thread() -> bool {
    let mut name = [0u8; 16];
    // SAFETY: a thread's name has at most 16 bytes.
    unsafe { libc::prctl(libc::PR_GET_NAME, name.as_mut_ptr()) };
    name.starts_with(b"async\0")
}
