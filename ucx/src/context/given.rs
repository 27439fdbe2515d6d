//! Asks UCX what value a setting was given, in the environment or in any of its `ucx.conf` files.
//!
//! No call tells that directly. But UCX fills in any table of settings that it is asked to list, so
//! this hands it a table with the one name. Its files, sections and precedence then stay its own.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use crate::process::printed;

/// The default in our table. No user would write it, so reading it back means that no value was
/// given.
const NOT_GIVEN: &CStr = c"\x01";

/// A `ucs_config_field_t`, and the empty one that ends a table. Releases differ only in what follows
/// `help`, where zeroes suit them all.
#[repr(C)]
struct Table {
    name: *const c_char,
    default: *const c_char,
    documentation: *const c_char,
    offset: usize,
    read: unsafe extern "C" fn(*const c_char, *mut c_void, *const c_void) -> c_int,
    write: unsafe extern "C" fn(*mut c_char, usize, *const c_void, *const c_void) -> c_int,
    clone: usize,
    release: extern "C" fn(*mut c_void, *const c_void),
    help: unsafe extern "C" fn(*mut c_char, usize, *const c_void),
    zeroes: [usize; 24],
}

/// A `ucs_config_global_list_entry_t`.
#[repr(C)]
struct Entry {
    name: *const c_char,
    prefix: *const c_char,
    table: *const Table,
    size: usize,
    link: Link,
    flags: usize,
}

#[repr(C)]
struct Link([*mut Link; 2]);

unsafe extern "C" {
    /// Releases without the filter ignore it.
    fn ucs_config_parser_print_all_opts(
        stream: *mut libc::FILE,
        prefix: *const c_char,
        flags: c_int,
        tables: *mut Link,
        filter: *const c_char,
    );
    fn ucs_str_to_memunits(text: *const c_char, size: *mut usize) -> ucx_sys::ucs_status_t;
}

thread_local! {
    static LAST_READ: Cell<Option<String>> = const { Cell::new(None) };
}

unsafe extern "C" fn read(text: *const c_char, _: *mut c_void, _: *const c_void) -> c_int {
    // SAFETY: UCX passes a C string.
    let text = unsafe { CStr::from_ptr(text) };
    LAST_READ.set((text != NOT_GIVEN).then(|| text.to_string_lossy().into_owned()));
    1
}

unsafe extern "C" fn write(
    to: *mut c_char,
    room: usize,
    _: *const c_void,
    _: *const c_void,
) -> c_int {
    // SAFETY: the caller's buffer is the same.
    unsafe { help(to, room, ptr::null()) };
    1
}

unsafe extern "C" fn help(to: *mut c_char, room: usize, _: *const c_void) {
    // SAFETY: UCX's buffer has that much room.
    unsafe { to.write_bytes(0, room.min(1)) }
}

extern "C" fn release(_: *mut c_void, _: *const c_void) {}

/// The value of the setting `name`, which is without the `UCX_` prefix.
pub(super) fn value_of(name: &str) -> Option<String> {
    let (name, empty) = (CString::new(name).ok()?, c"".as_ptr());
    let table = Table {
        name: name.as_ptr(),
        default: NOT_GIVEN.as_ptr(),
        documentation: empty,
        offset: 0,
        read,
        write,
        clone: 0,
        release,
        help,
        zeroes: [0; 24],
    };
    let mut head = Link([ptr::null_mut(); 2]);
    let head = &raw mut head;
    let mut entry = Entry {
        name: empty,
        prefix: empty,
        table: &table,
        size: 8,
        link: Link([head; 2]),
        flags: 0,
    };
    let entry = &raw mut entry;
    // SAFETY: the list, its one entry and the table outlive the call, and UCX keeps none of them.
    printed(|stream| unsafe {
        head.write(Link([&raw mut (*entry).link; 2]));
        ucs_config_parser_print_all_opts(stream, c"UCX_".as_ptr(), 0, head, ptr::null());
    });
    LAST_READ.take()
}

/// A size or a count, such as `32k`.
pub(super) fn as_size(value: &str) -> Option<usize> {
    let (value, mut size) = (CString::new(value).ok()?, 0);
    // SAFETY: UCX reads the C string, and writes only the local.
    (unsafe { ucs_str_to_memunits(value.as_ptr(), &mut size) } == ucx_sys::UCS_OK).then_some(size)
}
