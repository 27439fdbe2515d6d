//! Finds the transports that cannot wake a sleeping worker, such as EFA's `srd` and ROCm's.
//!
//! Only an open interface tells, and UCP does not pass that on. So each kind of transport is opened
//! for a moment, once in a process.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use ucx_sys as sys;

use super::transport::{Transport, memory_domains, of_domain, open_domain};
use crate::process::components::Components;
use crate::process::log;
use crate::workarounds::interpose::{Role, making, pinning};
use crate::workarounds::register::EVENTLESS_TRANSPORTS;

/// Whether a worker with these transports must poll.
pub(crate) fn is_among(transports: &[Transport]) -> bool {
    static LACKS_EVENTS: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());
    let mut known = LACKS_EVENTS.lock().unwrap_or_else(PoisonError::into_inner);
    // Opening the others would take shared memory or a CUDA context, and they all have events.
    let may_lack_events = |it: &&Transport| it.is_network() || it.name().starts_with("rocm");
    EVENTLESS_TRANSPORTS.is_on()
        && transports.iter().filter(may_lack_events).any(|transport| {
            if !known.contains_key(transport.name())
                && let Some(attributes) = log::quietly(|| attributes_of(transport))
            {
                known.insert(transport.name().to_owned(), lacks_events(&attributes));
            }
            known.get(transport.name()) == Some(&true)
        })
}

fn lacks_events(attributes: &sys::uct_iface_attr_t) -> bool {
    const NEEDED: u64 = sys::UCT_IFACE_FLAG_EVENT_SEND_COMP | sys::UCT_IFACE_FLAG_EVENT_RECV;
    // Without these, as on a transport that only GPU kernels use, there is nothing to wait for.
    const ENDING_LATER: u64 = sys::UCT_IFACE_FLAG_AM_BCOPY
        | sys::UCT_IFACE_FLAG_PUT_ZCOPY
        | sys::UCT_IFACE_FLAG_GET_ZCOPY;
    attributes.cap.flags & ENDING_LATER != 0 && attributes.cap.event_flags & NEEDED != NEEDED
}

fn attributes_of(transport: &Transport) -> Option<sys::uct_iface_attr_t> {
    let components = Components::query().ok()?;
    let wanted = transport.component_name();
    let component = components.find(wanted)?;
    // SAFETY: the component and its domains' names are UCX's own, and each domain is closed once.
    unsafe {
        memory_domains(component).iter().find_map(|name| {
            let domain = open_domain(component, name.md_name.as_ptr(), &[]).ok()?;
            let is_there = of_domain(domain).contains(transport);
            let attributes = is_there.then(|| open_and_ask(domain, transport)).flatten();
            sys::uct_md_close(domain);
            attributes
        })
    }
}

/// # Safety
///
/// `domain` must be open, and have the transport.
unsafe fn open_and_ask(
    domain: sys::uct_md_h,
    transport: &Transport,
) -> Option<sys::uct_iface_attr_t> {
    let (name, device) =
        (CString::new(transport.name()).ok()?, CString::new(transport.device()).ok()?);
    let mut params = sys::uct_iface_params_t {
        field_mask: (sys::UCT_IFACE_PARAM_FIELD_OPEN_MODE | sys::UCT_IFACE_PARAM_FIELD_DEVICE)
            .into(),
        open_mode: sys::UCT_IFACE_OPEN_MODE_DEVICE.into(),
        ..Default::default()
    };
    // The second element is room for the fields that a UCX newer than the headers may add.
    let mut attributes = <[sys::uct_iface_attr_t; 2]>::default();
    let (mut events, mut worker, mut config, mut interface) = Default::default();
    // SAFETY: the zeroed union is valid as two pointers. Each object is used only if it was made, and
    // is destroyed once, before what it was made from. The interface carries no traffic.
    unsafe {
        let names = params.mode.device.as_mut();
        (names.tl_name, names.dev_name) = (name.as_ptr(), device.as_ptr());
        let (mode, null) = (sys::UCS_ASYNC_MODE_THREAD_SPINLOCK, ptr::null());
        let open = || {
            sys::ucs_async_context_create(mode, &mut events) == sys::UCS_OK
                && sys::uct_worker_create(events, sys::UCS_THREAD_MODE_SINGLE, &mut worker)
                    == sys::UCS_OK
                && sys::uct_md_iface_config_read(domain, name.as_ptr(), null, null, &mut config)
                    == sys::UCS_OK
                && sys::uct_iface_open(domain, worker, &params, config, &mut interface)
                    == sys::UCS_OK
        };
        let (is_open, _) = pinning::opening_interfaces("", || making(Role::Lane, open));
        let is_known =
            is_open && sys::uct_iface_query(interface, attributes.as_mut_ptr()) == sys::UCS_OK;
        if is_open {
            sys::uct_iface_close(interface);
        }
        if !config.is_null() {
            sys::uct_config_release(config.cast());
        }
        if !worker.is_null() {
            sys::uct_worker_destroy(worker);
        }
        if !events.is_null() {
            sys::ucs_async_context_destroy(events);
        }
        attributes.into_iter().next().filter(|_| is_known)
    }
}
