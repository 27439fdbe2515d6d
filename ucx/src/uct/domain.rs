//! Components and their memory domains.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::{env, fmt, ptr};

use ucx_sys as sys;

use super::region::Block;
use crate::buffer::MemoryType;
use crate::context::transport::{self, Transport};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::pages::Spare;
use crate::process::components::{Components, name_in};
use crate::process::library::Version;
use crate::process::{fork, log};

/// Runs a set-up step, and then passes on what UCX logged.
pub(super) fn setting_up<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome =
        crate::workarounds::initialize().and_then(|()| check_release()).and_then(|()| step());
    log::deliver();
    outcome
}

/// Unlike UCP, UCT has inline functions and structs whose layout differs between releases.
fn check_release() -> Result<()> {
    let (loaded, headers) = (Version::loaded(), Version::headers());
    let (major, minor) = (headers.major(), headers.minor());
    if (loaded.major(), loaded.minor()) == (major, minor) {
        return Ok(());
    }
    let message = format!(
        "UCT needs the UCX that the program was built for, {major}.{minor}, but {loaded} is \
         loaded: rebuild with UCX_DIR set to the loaded one"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

pub(super) fn c_string(name: &str) -> Result<CString> {
    CString::new(name)
        .map_err(|_| Error::new(ErrorKind::InvalidInput, format!("{name:?} has a zero byte")))
}

/// A family of transports, such as `tcp`, `posix` or `ib`.
#[derive(Clone)]
pub struct Component {
    pub(super) handle: sys::uct_component_h,
    name: String,
}

// SAFETY: a component lives as long as the process, and UCX lets any thread query and open it.
unsafe impl Send for Component {}
// SAFETY: as for `Send`.
unsafe impl Sync for Component {}

impl Component {
    /// Every component of the loaded UCX and its plug-ins.
    pub fn all() -> Result<Vec<Component>> {
        let describe = |handle| {
            let field_mask = sys::UCT_COMPONENT_ATTR_FIELD_NAME.into();
            let mut attributes = sys::uct_component_attr_t { field_mask, ..Default::default() };
            // SAFETY: the handle is from UCX's list, and UCX writes only the name.
            log::explained("querying a component", || unsafe {
                sys::uct_component_query(handle, &mut attributes)
            })?;
            Ok(Component { handle, name: name_in(&attributes.name) })
        };
        setting_up(|| Components::query()?.handles().iter().copied().map(describe).collect())
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The names of its memory domains on this host. There may be none.
    pub fn memory_domains(&self) -> Vec<String> {
        // SAFETY: the handle is from UCX's list.
        let domains = unsafe { transport::memory_domains(self.handle) };
        domains.iter().map(|domain| name_in(&domain.md_name)).collect()
    }

    /// Opens one of its memory domains, with the settings of UCX's environment variables.
    /// `POSIX_USE_PROC_LINK` is off unless they set it; see the [limits](super#limits).
    pub fn open(&self, memory_domain: &str) -> Result<MemoryDomain> {
        setting_up(|| {
            let known = self.memory_domains();
            if !known.iter().any(|name| name == memory_domain) {
                let name = &self.name;
                let message =
                    format!("{name} has no memory domain {memory_domain:?}, only {known:?}");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            Domain::open(self, &c_string(memory_domain)?)
                .map(|domain| MemoryDomain(Rc::new(domain)))
        })
    }
}

impl fmt::Debug for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Component").field(&self.name).finish()
    }
}

/// The memory that a group of transports can reach, and the keys to it. Clones share one domain.
#[derive(Clone)]
pub struct MemoryDomain(pub(super) Rc<Domain>);

impl MemoryDomain {
    /// The name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Its component.
    pub fn component(&self) -> &Component {
        &self.0.component
    }

    /// Its transports on this host's devices, for [`Worker::open_in`](super::Worker::open_in).
    pub fn transports(&self) -> Vec<Transport> {
        // SAFETY: the domain is open.
        unsafe { transport::of_domain(self.0.handle) }
    }
}

impl fmt::Debug for MemoryDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MemoryDomain").field(&self.name()).finish()
    }
}

pub(super) struct Domain {
    pub(super) handle: sys::uct_md_h,
    pub(super) component: Component,
    pub(super) attributes: sys::uct_md_attr_t,
    /// Random. It ties a descriptor to the endpoints that lead to this domain.
    pub(super) id: u64,
    /// The memory of dropped regions, which a peer may still write.
    pub(super) spare: RefCell<HashMap<MemoryType, Spare<Block>>>,
    name: String,
    _live: fork::Live,
}

impl Domain {
    fn open(component: &Component, name: &CStr) -> Result<Domain> {
        // By default posix names memory by a file descriptor's number. Once the owner has reused
        // that, a peer's send or put maps some other file and writes to it.
        let needs_names =
            component.name == "posix" && env::var_os("UCX_POSIX_USE_PROC_LINK").is_none();
        let changes = needs_names.then_some((c"POSIX_USE_PROC_LINK", c"n"));
        let mut domain = Domain {
            // SAFETY: the handle is from UCX's list, and the name is one of its domains'.
            handle: unsafe {
                transport::open_domain(component.handle, name.as_ptr(), changes.as_slice())
            }?,
            component: component.clone(),
            attributes: Default::default(),
            id: RandomState::new().hash_one(std::process::id()),
            spare: RefCell::default(),
            name: name.to_string_lossy().into_owned(),
            _live: fork::Live::new(),
        };
        // SAFETY: the domain is open, and UCX writes only the attributes.
        log::explained("querying a memory domain", || unsafe {
            sys::uct_md_query(domain.handle, &mut domain.attributes)
        })?;
        Ok(domain)
    }

    /// Whether it has one of `UCT_MD_FLAG_*`.
    pub(super) fn has(&self, flag: u32) -> bool {
        self.attributes.cap.flags & u64::from(flag) != 0
    }

    pub(super) fn can_allocate(&self, memory: MemoryType) -> bool {
        self.has(sys::UCT_MD_FLAG_ALLOC) && is_among(memory, self.attributes.cap.alloc_mem_types)
    }

    pub(super) fn can_register(&self, memory: MemoryType) -> bool {
        self.has(sys::UCT_MD_FLAG_REG) && is_among(memory, self.attributes.cap.reg_mem_types)
    }

    pub(super) fn can_access(&self, memory: MemoryType) -> bool {
        is_among(memory, self.attributes.cap.access_mem_types)
    }

    /// # Safety
    ///
    /// `bytes` must stay allocated, and the domain open, until the registration is dropped.
    pub(super) unsafe fn register(&self, bytes: *mut [u8], access: u32) -> Result<Registration> {
        let mut handle = ptr::null_mut();
        // SAFETY: the domain is open, and the caller vouches for the memory.
        log::explained(format_args!("registering {} bytes", bytes.len()), || unsafe {
            sys::uct_md_mem_reg(self.handle, bytes.cast(), bytes.len(), access, &mut handle)
        })?;
        Ok(Registration { domain: self.handle, handle })
    }
}

fn is_among(memory: MemoryType, set: u64) -> bool {
    set >> memory.to_ucx() & 1 != 0
}

impl Drop for Domain {
    fn drop(&mut self) {
        self.spare.take();
        if !fork::inherited() {
            // SAFETY: interfaces and regions keep the domain alive, so none is left.
            unsafe { sys::uct_md_close(self.handle) };
        }
    }
}

/// Memory that is registered with a domain.
pub(super) struct Registration {
    domain: sys::uct_md_h,
    pub(super) handle: sys::uct_mem_h,
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !fork::inherited() {
            // SAFETY: the caller of `register` keeps the domain open.
            unsafe { sys::uct_md_mem_dereg(self.domain, self.handle) };
        }
    }
}
