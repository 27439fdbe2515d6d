//! Which UCX is loaded.

use std::ffi::{CStr, CString, OsStr};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ucx_sys as sys;

use crate::error::{Error, ErrorKind, Result};

/// A UCX version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version {
    major: u32,
    minor: u32,
    patch: u32,
}

impl Version {
    /// A version to compare with.
    pub const fn new(major: u32, minor: u32, patch: u32) -> Version {
        Version { major, minor, patch }
    }

    /// The version of the UCX that this process has loaded.
    pub fn loaded() -> Version {
        let mut version = Version::new(0, 0, 0);
        // SAFETY: UCX writes one number through each pointer.
        unsafe { sys::ucp_get_version(&mut version.major, &mut version.minor, &mut version.patch) };
        version
    }

    /// The version of the headers that this crate was built with. They state no patch number.
    pub const fn headers() -> Version {
        Version::new(sys::UCP_API_MAJOR, sys::UCP_API_MINOR, 0)
    }

    /// The first number.
    pub const fn major(self) -> u32 {
        self.major
    }

    /// The second number.
    pub const fn minor(self) -> u32 {
        self.minor
    }

    /// The third number.
    pub const fn patch(self) -> u32 {
        self.patch
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// The file that UCX was loaded from. For a vendored UCX that is the program itself.
pub fn library_path() -> Option<PathBuf> {
    let path = file_containing(sys::ucp_get_version as *const ())?;
    // The loader names the program as it was invoked, which need not be a path.
    path.canonicalize().ok().or_else(|| std::env::current_exe().ok())
}

pub(crate) fn file_containing(code: *const ()) -> Option<PathBuf> {
    // SAFETY: `dladdr` takes any address, and on success names the file with a C string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(code.cast(), &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()).into())
    }
}

/// Whether this crate is part of a shared library rather than of the program.
pub(crate) fn is_in_library() -> bool {
    // SAFETY: this only reads the auxiliary vector.
    let program = unsafe { libc::getauxval(libc::AT_PHDR) };
    file_containing(program as *const ()) != file_containing(is_in_library as *const ())
}

/// UCX keeps pointers to this crate's code, and can outlive a library that its host unloads.
pub(super) fn stay_loaded() {
    let file = file_containing(stay_loaded as *const ()).filter(|_| is_in_library());
    if let Some(Ok(name)) = file.map(|path| CString::new(path.as_os_str().as_bytes())) {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        // SAFETY: the name is a C string, and nothing new is loaded.
        unsafe { libc::dlopen(name.as_ptr(), flags) };
    }
}

/// Refuses a UCX older than the headers, whose structs and flags it would misread.
pub(super) fn check_version() -> Result<()> {
    let (loaded, headers) = (Version::loaded(), Version::headers());
    if loaded >= headers {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Unsupported,
        format!(
            "this program was built for UCX {}.{} but loaded UCX {loaded} from {}: put the newer \
             one first in LD_LIBRARY_PATH (it was at {})",
            headers.major,
            headers.minor,
            library_path().unwrap_or_default().display(),
            sys::LIB_DIR.unwrap_or("an unknown place"),
        ),
    ))
}

/// Whether the loaded UCX is older than 1.`minor`.
pub(crate) fn older_than(minor: u32) -> bool {
    Version::loaded() < Version::new(1, minor, 0)
}
