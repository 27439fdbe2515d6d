//! A UCT interface, its endpoints and its received messages. The worker keeps it until its
//! endpoints have finished.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::c_void;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::{array, env, ptr};

use ucx_sys as sys;

use super::capabilities::Capabilities;
use super::domain::{MemoryDomain, c_string};
use super::inbox::{Inbox, on_message};
use super::link::Link;
use crate::context::transport::Transport;
use crate::error::Result;
use crate::process::log;
use crate::workarounds::interpose::{Role, making, pinning};

const ALL_PROGRESS: u32 = sys::UCT_PROGRESS_SEND | sys::UCT_PROGRESS_RECV;

/// What UCX's callbacks reach. It is apart, because the interface needs it before the port exists.
struct Handlers {
    links: RefCell<HashMap<sys::uct_ep_h, Rc<Link>>>,
    /// A failure that was reported before the call that makes the endpoint had returned it.
    early_failure: Cell<Option<(sys::uct_ep_h, sys::ucs_status_t)>>,
    inboxes: [Inbox; Capabilities::AM_IDS as usize],
}

pub(super) struct Port {
    pub(super) handle: sys::uct_iface_h,
    pub(super) capabilities: Capabilities,
    pub(super) transport: Transport,
    pub(super) event_fd: Option<RawFd>,
    /// Whether the user has dropped it.
    pub(super) is_released: Cell<bool>,
    handlers: Rc<Handlers>,
    pub(super) domain: MemoryDomain,
}

impl Port {
    /// # Safety
    ///
    /// `worker` must stay alive until [`close`](Self::close), and `transport` be the domain's.
    pub(super) unsafe fn open(
        worker: sys::uct_worker_h,
        domain: &MemoryDomain,
        transport: &Transport,
    ) -> Result<Port> {
        let handlers = Rc::new(Handlers {
            links: RefCell::default(),
            early_failure: Cell::new(None),
            inboxes: array::from_fn(|_| Inbox::default()),
        });
        // SAFETY: the caller vouches for the arguments, and the port keeps `handlers`.
        let handle = unsafe { open_interface(worker, domain, transport, &handlers) }?;
        // SAFETY: the interface is open, and the port keeps the inboxes until it is closed.
        unsafe {
            let capabilities = Capabilities::query(handle).and_then(|capabilities| {
                for (id, inbox) in (0..).zip(&handlers.inboxes).filter(|_| capabilities.receives())
                {
                    let inbox = ptr::from_ref(inbox).cast_mut().cast();
                    log::explained("setting a handler", || {
                        sys::uct_iface_set_am_handler(handle, id, Some(on_message), inbox, 0)
                    })?;
                }
                Ok(capabilities)
            });
            let capabilities = capabilities.inspect_err(|_| sys::uct_iface_close(handle))?;
            let mut fd = -1;
            let has_fd = capabilities.has_event(sys::UCT_IFACE_FLAG_EVENT_FD)
                && sys::uct_iface_event_fd_get(handle, &mut fd) == sys::UCS_OK;
            sys::uct_iface_progress_enable(handle, ALL_PROGRESS);
            Ok(Port {
                handle,
                capabilities,
                transport: transport.clone(),
                event_fd: has_fd.then_some(fd),
                is_released: Cell::new(false),
                handlers,
                domain: domain.clone(),
            })
        }
    }

    pub(super) fn inbox(&self, id: u8) -> &Inbox {
        &self.handlers.inboxes[usize::from(id)]
    }

    /// Makes an endpoint.
    ///
    /// # Safety
    ///
    /// The port must be open, and the addresses in `params` valid for its transport.
    pub(super) unsafe fn create_link(&self, mut params: sys::uct_ep_params_t) -> Result<Rc<Link>> {
        params.field_mask |= u64::from(sys::UCT_EP_PARAM_FIELD_IFACE);
        params.iface = self.handle;
        self.handlers.early_failure.set(None);
        let mut handle = ptr::null_mut();
        // SAFETY: by the contract above. The port is closed only when it has no links.
        let link = unsafe {
            log::explained("connecting", || {
                making(Role::Lane, || sys::uct_ep_create(&params, &mut handle))
            })?;
            Link::new(handle, self.capabilities.has(sys::UCT_IFACE_FLAG_PENDING))
        };
        if let Some((_, status)) = self.handlers.early_failure.take().filter(|it| it.0 == handle) {
            link.fail(status);
        }
        self.handlers.links.borrow_mut().insert(handle, link.clone());
        Ok(link)
    }

    /// # Safety
    ///
    /// As for [`Link::destroy`]. The link must be one of [`links`](Self::links).
    pub(super) unsafe fn destroy_link(&self, link: &Link) {
        let _kept = self.handlers.links.borrow_mut().remove(&link.handle());
        // SAFETY: by the contract above.
        unsafe { link.destroy() };
    }

    pub(super) fn links(&self) -> Vec<Rc<Link>> {
        self.handlers.links.borrow().values().cloned().collect()
    }

    pub(super) fn has_links(&self) -> bool {
        !self.handlers.links.borrow().is_empty()
    }

    /// Nobody can receive on a released port.
    pub(super) fn discard_messages(&self) {
        self.handlers.inboxes.iter().for_each(Inbox::clear);
    }

    /// Looks for dead peers, where the transport finds them only when asked.
    pub(super) fn probe_peers(&self) {
        if self.capabilities.has(sys::UCT_IFACE_FLAG_EP_CHECK)
            && !self.capabilities.has(sys::UCT_IFACE_FLAG_EP_KEEPALIVE)
        {
            // SAFETY: the links are not destroyed, and the interface offers the check.
            self.links().iter().for_each(|link| unsafe { link.probe() });
        }
    }

    /// Asks for the event fd to signal the next event. False if it cannot be relied on.
    pub(super) fn arm(&self) -> bool {
        let offered = |flag, event| if self.capabilities.has_event(flag) { event } else { 0 };
        let events = offered(sys::UCT_IFACE_FLAG_EVENT_SEND_COMP, sys::UCT_EVENT_SEND_COMP)
            | offered(sys::UCT_IFACE_FLAG_EVENT_RECV, sys::UCT_EVENT_RECV);
        let signals_messages = self.event_fd.is_some() && events & sys::UCT_EVENT_RECV != 0;
        // SAFETY: the interface is open, and offers these events.
        (self.event_fd.is_none()
            || unsafe { sys::uct_iface_event_arm(self.handle, events) } == sys::UCS_OK)
            && (signals_messages || !self.capabilities.receives())
    }

    pub(super) fn signals_completions(&self) -> bool {
        self.event_fd.is_some() && self.capabilities.has_event(sys::UCT_IFACE_FLAG_EVENT_SEND_COMP)
    }

    /// # Safety
    ///
    /// The port must have no links, and not be used afterwards.
    pub(super) unsafe fn close(&self) {
        // SAFETY: by the contract above.
        unsafe {
            sys::uct_iface_progress_disable(self.handle, ALL_PROGRESS);
            sys::uct_iface_close(self.handle);
        }
    }
}

/// # Safety
///
/// As for [`Port::open`]. `handlers` must outlive the interface.
unsafe fn open_interface(
    worker: sys::uct_worker_h,
    domain: &MemoryDomain,
    transport: &Transport,
    handlers: &Handlers,
) -> Result<sys::uct_iface_h> {
    let (name, device) = (c_string(transport.name())?, c_string(transport.device())?);
    let mut params = sys::uct_iface_params_t {
        field_mask: u64::from(
            sys::UCT_IFACE_PARAM_FIELD_OPEN_MODE
                | sys::UCT_IFACE_PARAM_FIELD_DEVICE
                | sys::UCT_IFACE_PARAM_FIELD_ERR_HANDLER
                | sys::UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG,
        ),
        open_mode: sys::UCT_IFACE_OPEN_MODE_DEVICE.into(),
        err_handler: Some(on_failure),
        err_handler_arg: ptr::from_ref(handlers).cast_mut().cast(),
        ..Default::default()
    };
    let (md, null) = (domain.0.handle, ptr::null());
    let (mut config, mut handle) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the zeroed union is valid as two pointers. The names are C strings, and `config` is
    // used only between the calls that make and release it.
    unsafe {
        let names = params.mode.device.as_mut();
        (names.tl_name, names.dev_name) = (name.as_ptr(), device.as_ptr());
        log::explained(format_args!("reading the settings of {transport}"), || {
            sys::uct_md_iface_config_read(md, name.as_ptr(), null, null, &mut config)
        })?;
        // Shared memory detects a dead peer only with this. Releases differ in its spelling.
        if !env::vars_os().any(|(name, _)| name.as_encoded_bytes().ends_with(b"_ERROR_HANDLING")) {
            for setting in [c"ERROR_HANDLING", c"MM_ERROR_HANDLING"] {
                sys::uct_config_modify(config.cast(), setting.as_ptr(), c"y".as_ptr());
            }
        }
        let action = format!("opening {transport}");
        let open = || sys::uct_iface_open(md, worker, &params, config, &mut handle);
        let (opened, pinned) = pinning::opening_interfaces(&action, || {
            log::explained(&action, || making(Role::Lane, open))
        });
        sys::uct_config_release(config.cast());
        if opened.is_ok() && pinned.is_err() {
            sys::uct_iface_close(handle);
        }
        pinned.and(opened).map(|()| handle)
    }
}

unsafe extern "C" fn on_failure(
    handlers: *mut c_void,
    endpoint: sys::uct_ep_h,
    status: sys::ucs_status_t,
) -> sys::ucs_status_t {
    // SAFETY: UCX passes the port's handlers, on the worker's thread.
    let handlers = unsafe { &*handlers.cast::<Handlers>() };
    match handlers.links.borrow().get(&endpoint) {
        Some(link) => link.fail(status),
        None => handlers.early_failure.set(Some((endpoint, status))),
    }
    // Some transports abort the process on any other answer.
    sys::UCS_OK
}
