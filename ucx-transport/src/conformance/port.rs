//! One interface with one endpoint, driven through UCT's public API as UCP would drive it.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_uint, c_void};
use std::marker::PhantomData;
use std::time::Duration;
use std::{io, ptr, slice};

use ucx_sys::*;

use super::ensure;
use crate::Fabric;
use crate::alarm::is_readable;
use crate::iface::{Iface, WireAddress};

const ID: u8 = 31;

/// What UCX's callbacks record.
#[repr(C)]
#[derive(Default)]
pub struct Events {
    /// The first field, so that `on_room` can cast its pointer to the whole struct.
    request: Cell<uct_pending_req_t>,
    pub dispatched: Cell<u32>,
    pub failures: Cell<u32>,
    pub messages: RefCell<Vec<Vec<u8>>>,
}

/// Each handle is null or live, and `events` outlives them all. The SAFETY comments rest on that.
pub struct Port<F: Fabric> {
    context: *mut ucs_async_context_t,
    worker: uct_worker_h,
    md: uct_md_h,
    iface: uct_iface_h,
    ep: Cell<uct_ep_h>,
    pub events: std::rc::Rc<Events>,
    fabric: PhantomData<F>,
}

fn succeeded(what: &str, status: ucs_status_t) -> io::Result<()> {
    ensure(status == UCS_OK, &format!("{what} failed with UCX status {status}; see UCX's log"))
}

impl<F: Fabric> Port<F> {
    /// `component` is `F`'s.
    pub fn open(component: uct_component_h, device: &str) -> io::Result<Self> {
        let (name, device) = (CString::new(F::NAME)?, CString::new(device)?);
        let mut port = Port {
            context: ptr::null_mut(),
            worker: ptr::null_mut(),
            md: ptr::null_mut(),
            iface: ptr::null_mut(),
            ep: Cell::new(ptr::null_mut()),
            events: Default::default(),
            fabric: PhantomData,
        };
        let events = port.events();
        let mut params = uct_iface_params_t {
            field_mask: u64::from(
                UCT_IFACE_PARAM_FIELD_OPEN_MODE
                    | UCT_IFACE_PARAM_FIELD_DEVICE
                    | UCT_IFACE_PARAM_FIELD_ERR_HANDLER
                    | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG,
            ),
            open_mode: UCT_IFACE_OPEN_MODE_DEVICE.into(),
            err_handler: Some(on_failure),
            err_handler_arg: events,
            ..Default::default()
        };
        // SAFETY: the union is zeroed, which is valid for two pointers.
        let names = unsafe { params.mode.device.as_mut() };
        (names.tl_name, names.dev_name) = (name.as_ptr(), device.as_ptr());
        let (mut config, null) = (ptr::null_mut(), ptr::null());
        // SAFETY: each call gets live handles from the ones before it, and C strings. This crate's
        // memory domains ignore their settings.
        unsafe {
            let mode = UCS_ASYNC_MODE_THREAD_SPINLOCK;
            succeeded("making a context", ucs_async_context_create(mode, &mut port.context))?;
            let status = uct_worker_create(port.context, UCS_THREAD_MODE_SINGLE, &mut port.worker);
            succeeded("making a worker", status)?;
            let status = uct_md_open(component, name.as_ptr(), ptr::null(), &mut port.md);
            succeeded("opening the memory domain", status)?;
            let status = uct_md_iface_config_read(port.md, name.as_ptr(), null, null, &mut config);
            succeeded("reading the settings", status)?;
            let status = uct_iface_open(port.md, port.worker, &params, config, &mut port.iface);
            uct_config_release(config.cast());
            succeeded("opening the interface", status)?;
            let status = uct_iface_set_am_handler(port.iface, ID, Some(on_message), events, 0);
            succeeded("setting a handler", status)?;
            uct_iface_progress_enable(port.iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        }
        Ok(port)
    }

    fn events(&self) -> *mut c_void {
        ptr::from_ref::<Events>(&self.events).cast_mut().cast()
    }

    fn ep(&self) -> uct_ep_h {
        assert!(!self.ep.get().is_null(), "not connected");
        self.ep.get()
    }

    pub fn connect(&self, peer: &Self) -> io::Result<()> {
        self.disconnect();
        let mut address = [0u8; size_of::<WireAddress>()];
        let address = address.as_mut_ptr().cast();
        let params = uct_ep_params_t {
            field_mask: u64::from(UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_IFACE_ADDR),
            iface: self.iface,
            iface_addr: address,
            ..Default::default()
        };
        // SAFETY: both interfaces are live, and `address` has the length of their addresses.
        unsafe {
            succeeded("getting an address", uct_iface_get_address(peer.iface, address))?;
            succeeded("connecting", uct_ep_create(&params, self.ep.as_ptr()))
        }
    }

    pub fn disconnect(&self) {
        let ep = self.ep.replace(ptr::null_mut());
        if !ep.is_null() {
            // SAFETY: it was live, and is now forgotten. This crate's endpoints drop their queues.
            unsafe { uct_ep_destroy(ep) };
        }
    }

    /// Returns false if there is no room. `message` is no longer than `MAX_PAYLOAD`.
    pub fn send(&self, mut message: &[u8]) -> io::Result<bool> {
        unsafe extern "C" fn pack(buffer: *mut c_void, message: *mut c_void) -> usize {
            // SAFETY: `send` passes its slice, which the assertion there shows to fit.
            unsafe {
                let message = *message.cast::<&[u8]>();
                ptr::copy_nonoverlapping(message.as_ptr(), buffer.cast(), message.len());
                message.len()
            }
        }
        assert!(message.len() <= crate::ring_format::MAX_PAYLOAD);
        // SAFETY: the endpoint is live, and `pack` runs only during the call.
        let sent =
            unsafe { uct_ep_am_bcopy(self.ep(), ID, Some(pack), (&raw mut message).cast(), 0) };
        match sent.min(0) as ucs_status_t {
            UCS_ERR_NO_RESOURCE => Ok(false),
            status => succeeded("a send", status).map(|()| true),
        }
    }

    pub fn is_flushed(&self) -> bool {
        // SAFETY: the endpoint is live.
        unsafe { uct_ep_flush(self.ep(), 0, ptr::null_mut()) == UCS_OK }
    }

    /// Queues a request that counts in `dispatched`.
    pub fn add_pending(&self) -> io::Result<()> {
        self.events.request.set(uct_pending_req_t { func: Some(on_room), ..Default::default() });
        // SAFETY: the endpoint is live, and the request starts `events`, which outlives it.
        succeeded("queueing a request", unsafe {
            uct_ep_pending_add(self.ep(), self.events().cast(), 0)
        })
    }

    pub fn progress(&self) -> u32 {
        // SAFETY: the worker is live.
        unsafe { uct_worker_progress(self.worker) }
    }

    /// Makes progress, and then tries to arm the event fd.
    pub fn arm(&self) -> bool {
        // SAFETY: the interface is live.
        self.progress() == 0 && unsafe { uct_iface_event_arm(self.iface, UCT_EVENT_RECV) == UCS_OK }
    }

    pub fn is_woken(&self, timeout: Duration) -> bool {
        is_readable(self.transport().node().event_fd(), timeout)
    }

    pub fn ring_count(&self) -> usize {
        self.transport().node().ring_count()
    }

    fn transport(&self) -> &Iface<F> {
        // SAFETY: the interface is live, and from `F`'s component.
        unsafe { Iface::from_raw(self.iface) }
    }
}

impl<F: Fabric> Drop for Port<F> {
    fn drop(&mut self) {
        self.disconnect();
        // SAFETY: each live handle is closed once, before those that it depends on.
        unsafe {
            if !self.iface.is_null() {
                uct_iface_close(self.iface);
            }
            if !self.md.is_null() {
                uct_md_close(self.md);
            }
            if !self.worker.is_null() {
                uct_worker_destroy(self.worker);
            }
            if !self.context.is_null() {
                ucs_async_context_destroy(self.context);
            }
        }
    }
}

unsafe extern "C" fn on_message(
    events: *mut c_void,
    data: *mut c_void,
    len: usize,
    _flags: c_uint,
) -> ucs_status_t {
    // SAFETY: UCX passes the port's `events`, and `len` bytes.
    let (events, message) =
        unsafe { (&*events.cast::<Events>(), slice::from_raw_parts(data.cast::<u8>(), len)) };
    events.messages.borrow_mut().push(message.to_vec());
    UCS_OK
}

unsafe extern "C" fn on_failure(events: *mut c_void, _: uct_ep_h, _: ucs_status_t) -> ucs_status_t {
    // SAFETY: UCX passes the port's `events`.
    unsafe { &*events.cast::<Events>() }.failures.update(|count| count + 1);
    UCS_OK
}

unsafe extern "C" fn on_room(request: *mut uct_pending_req_t) -> ucs_status_t {
    // SAFETY: the request is the start of the port's `events`.
    unsafe { &*request.cast::<Events>() }.dispatched.update(|count| count + 1);
    UCS_OK
}
