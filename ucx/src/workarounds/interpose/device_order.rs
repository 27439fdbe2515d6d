//! Makes a UCX before 1.16 list its TCP devices by name, as later ones do.
//!
//! `uct_tcp_query_devices` takes them in the order of `/sys/class/net`, which the kernel shuffles for
//! each network namespace. Two hosts with the same devices then number their lanes differently. With
//! three or more, some pairs of orders leave both ends of a lane waiting for the other to connect.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::{iter, ptr};

use ucx_sys as sys;

use super::imports::Object;
use crate::process::library::file_containing;
use crate::process::log;
use crate::workarounds::register::DEVICE_ORDER;

const DEVICES: &CStr = c"/sys/class/net";

/// The device directory that UCX is reading on this thread.
struct Listing {
    directory: *mut libc::DIR,
    entries: Vec<libc::dirent>,
    next: usize,
}

thread_local! {
    static LISTING: RefCell<Option<Listing>> = const { RefCell::new(None) };
}

pub(super) fn install() {
    let in_libuct = sys::uct_iface_open as *const ();
    // A static UCX shares its imports with the program, whose own calls must not change.
    if !DEVICE_ORDER.is_on() || file_containing(in_libuct) == file_containing(install as *const ())
    {
        return;
    }
    let libuct = Object::containing(in_libuct.addr());
    // SAFETY: this crate links UCX, so it stays loaded. Each has the C function's signature.
    let is_done = libuct.is_some_and(|libuct| unsafe {
        libuct.redirect(c"readdir", readdir as *const () as usize)
            && libuct.redirect(c"opendir", opendir as *const () as usize)
    });
    if !is_done {
        log::warn(c"cannot sort UCX's devices: connecting over three or more of them can stall");
    }
}

unsafe extern "C" fn opendir(path: *const c_char) -> *mut libc::DIR {
    // SAFETY: this is `opendir`, whose caller passes a C string.
    let (directory, path) = unsafe { (libc::opendir(path), CStr::from_ptr(path)) };
    let listing = (!directory.is_null() && path == DEVICES).then(|| {
        // SAFETY: the directory was just opened, and nothing else has it yet.
        let mut entries = Vec::from_iter(iter::from_fn(|| unsafe { next_entry(directory) }));
        entries.sort_by_key(|entry| entry.d_name);
        Listing { directory, entries, next: 0 }
    });
    // This also forgets an earlier listing, whose address the new directory may have.
    LISTING.set(listing);
    directory
}

/// # Safety
///
/// `directory` must be open.
unsafe fn next_entry(directory: *mut libc::DIR) -> Option<libc::dirent> {
    // SAFETY: the caller's promise. An entry can be shorter than its type, so only its own bytes are
    // copied, over zeroes, which are valid for the rest.
    unsafe {
        let entry = ptr::NonNull::new(libc::readdir(directory))?.as_ptr();
        let mut copy: libc::dirent = std::mem::zeroed();
        let len = usize::from((*entry).d_reclen).min(size_of_val(&copy));
        ptr::copy_nonoverlapping(entry.cast::<u8>(), (&raw mut copy).cast(), len);
        Some(copy)
    }
}

unsafe extern "C" fn readdir(directory: *mut libc::DIR) -> *mut libc::dirent {
    LISTING.with_borrow_mut(|listing| match listing {
        Some(listing) if listing.directory == directory => {
            listing.next += 1;
            listing.entries.get_mut(listing.next - 1).map_or(ptr::null_mut(), ptr::from_mut)
        }
        // SAFETY: this is `readdir`, whose contract the caller keeps.
        _ => unsafe { libc::readdir(directory) },
    })
}
