//! Checks that UCX can tell GPU memory from the host's.
//!
//! It learns of GPU allocations through its module `libucm_cuda`, which needs CUDA's runtime library.
//! Without that it goes on silently, takes GPU memory for the host's, and can deliver wrong bytes.

use std::ffi::{CStr, CString};
use std::fs;
use std::sync::OnceLock;

use super::library::older_than;
use super::log;

/// Why a UCX that has its CUDA transports cannot be trusted with GPU memory, if so.
pub(crate) fn fault() -> Option<&'static str> {
    static FAULT: OnceLock<Option<String>> = OnceLock::new();
    let look = || {
        if older_than(19) {
            log::warn(
                c"before UCX 1.19, GPU copies fail on a thread without a CUDA context, such as a \
                  shared worker's or an agent's: use a later UCX",
            );
        }
        load_module().err()
    };
    FAULT.get_or_init(look).as_deref()
}

/// UCX may not have needed the module yet, so this loads it from beside the transports' module.
fn load_module() -> Result<(), String> {
    let mappings = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    if mappings.contains("/libucm_cuda") {
        return Ok(());
    }
    let mut files = mappings.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    let beside = files.find_map(|file| file.split_once("/libuct_cuda.so"));
    // A UCX with its modules built in has nothing to miss.
    let Some((directory, version)) = beside else { return Ok(()) };
    let Ok(path) = CString::new(format!("{directory}/libucm_cuda.so{version}")) else {
        return Ok(());
    };
    // SAFETY: the path is a C string, and names a module that UCX itself loads in this way. After a
    // failure, `dlerror` gives this thread's message.
    unsafe {
        if libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NODELETE).is_null() {
            return Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned());
        }
    }
    Ok(())
}
