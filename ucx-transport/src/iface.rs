//! A fabric as a UCT interface.

use std::cell::{Cell, RefCell, RefMut, UnsafeCell};
use std::ffi::{c_int, c_uint};
use std::io;

use ucx_sys::*;

use crate::guard::guard;
use crate::node::{Node, Step};
use crate::note::FORMAT;
use crate::private::{Base, Opening, Transport};
use crate::ring_format::{MAX_PAYLOAD, SLOTS};
use crate::{Address, Device, Fabric, endpoint};

/// The longest short message, with its 8-byte header.
pub const MAX_SHORT: usize = 2048;
/// The processor time of one send or receive, in seconds, for UCX's choice of protocol.
const OVERHEAD: f64 = 20e-9;
/// Bounds the pending requests of one endpoint in one progress call, so that others get a turn.
const STEPS_PER_PROGRESS: usize = 64;

/// An interface address as UCX carries it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct WireAddress {
    format: u8,
    address: Address,
}

impl WireAddress {
    /// # Safety
    ///
    /// `wire` is null, or an address from some version of this transport.
    pub unsafe fn read(wire: *const uct_iface_addr_t) -> Option<Address> {
        // SAFETY: every version starts with the format, and this one has the length of `Self`.
        unsafe {
            (*wire.cast::<u8>().as_ref()? == FORMAT).then(|| (*wire.cast::<WireAddress>()).address)
        }
    }
}

/// Where a message is put together. UCX's pack callbacks may read what they write, and cannot be
/// run again after a link error, so they never get a window.
#[repr(C, align(64))]
pub struct Staging([u8; MAX_PAYLOAD]);

/// UCX serialises the calls on an interface, except `query` and `get_address`, which read only
/// what never changes. Its callbacks call back in, so none runs while `node` is borrowed.
#[repr(C)]
pub struct Iface<F: Fabric> {
    base: Base,
    node: RefCell<Node<F>>,
    progressing: Cell<bool>,
    address: WireAddress,
    device: Device,
    pub staging: UnsafeCell<Staging>,
}

impl<F: Fabric> Iface<F> {
    /// # Safety
    ///
    /// `iface` came from [`Transport::open`] for this `F`, and stays open for `'a`.
    #[inline(always)]
    pub unsafe fn from_raw<'a>(iface: uct_iface_h) -> &'a Self {
        // SAFETY: by the contract above, `iface` points to `base`, the first field.
        unsafe { &*iface.cast() }
    }

    #[inline(always)]
    pub fn node(&self) -> RefMut<'_, Node<F>> {
        self.node.borrow_mut()
    }

    #[inline(always)]
    fn progress(&self) -> u32 {
        // A nested call would deliver the current message again.
        if self.progressing.replace(true) {
            return 0;
        }
        let mut events = self.node().begin_progress();
        let rings = self.node().ring_count();
        for ring in 0..rings {
            for _ in 0..SLOTS {
                let Some(message) = self.node().peek(ring) else { break };
                // SAFETY: the ring keeps the message until `consume`, and only `end_progress`
                // frees rings.
                unsafe { self.base.deliver(message.id, message.payload) };
                self.node().consume(ring, message);
                events += 1;
            }
        }
        if self.node().has_waiting() {
            events += self.serve_waiting();
        }
        self.node().end_progress(events);
        self.progressing.set(false);
        events
    }

    #[inline(never)]
    fn serve_waiting(&self) -> u32 {
        let mut events = 0;
        for connection in (0..).map_while(|index| self.node().waiting(index)) {
            for _ in 0..STEPS_PER_PROGRESS {
                if !self.step(connection) {
                    break;
                }
                events += 1;
            }
        }
        self.node().forget_served();
        events
    }

    /// Returns whether anything happened.
    fn step(&self, connection: u64) -> bool {
        let step = self.node().next_step(connection);
        match step {
            None => false,
            Some(Step::ReportFailure(endpoint, status)) => {
                // SAFETY: the node forgets an endpoint when it is destroyed.
                unsafe { self.base.report_failure(endpoint, status) };
                true
            }
            Some(Step::Dispatch(request)) => {
                // SAFETY: a queued request is ours until its function returns OK or it is purged.
                let status = unsafe { (*request).func.map_or(UCS_OK, |run| run(request)) };
                self.node().end_dispatch(connection, (status != UCS_OK).then_some(request));
                !UCS_STATUS_IS_ERR(status)
            }
        }
    }

    fn describe(&self, attributes: &mut uct_iface_attr_t) {
        let reach = if self.device.same_host_only { 0 } else { UCT_IFACE_FLAG_INTER_NODE };
        attributes.cap.flags = UCT_IFACE_FLAG_AM_SHORT
            | UCT_IFACE_FLAG_AM_BCOPY
            | UCT_IFACE_FLAG_PENDING
            | UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE
            | UCT_IFACE_FLAG_EP_CHECK
            | UCT_IFACE_FLAG_CONNECT_TO_IFACE
            | UCT_IFACE_FLAG_CB_SYNC
            | reach;
        attributes.cap.event_flags =
            UCT_IFACE_FLAG_EVENT_SEND_COMP | UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;
        attributes.cap.am.max_short = MAX_SHORT;
        attributes.cap.am.max_bcopy = MAX_PAYLOAD;
        attributes.cap.am.max_iov = usize::MAX;
        attributes.cap.am.opt_zcopy_align = 1;
        attributes.cap.am.align_mtu = 1;
        attributes.iface_addr_len = size_of::<WireAddress>();
        attributes.overhead = OVERHEAD;
        attributes.latency.c = self.device.latency.as_secs_f64();
        attributes.bandwidth.dedicated = self.device.bytes_per_second as f64;
        attributes.max_num_eps = self.base.max_endpoints();
        attributes.dev_num_paths = 1;
    }
}

impl<F: Fabric> Transport for Iface<F> {
    const NAME: &'static str = F::NAME;

    fn devices() -> io::Result<Vec<Device>> {
        guard(F::devices)
    }

    fn open(device: Device, opening: Opening<'_>) -> io::Result<uct_iface_h> {
        let node = Node::<F>::open(&device.name)?;
        let iface = Box::new(Iface {
            base: Base::new(),
            address: WireAddress { format: FORMAT, address: node.address() },
            node: RefCell::new(node),
            progressing: Cell::new(false),
            device,
            staging: UnsafeCell::new(Staging([0; MAX_PAYLOAD])),
        });
        opening.initialize(&iface.base, operations::<F>())?;
        Ok(Box::into_raw(iface).cast())
    }

    unsafe fn can_reach(iface: uct_iface_h, address: *const uct_iface_addr_t) -> bool {
        // SAFETY: the trait's contract covers both pointers.
        let (iface, peer) = unsafe { (Self::from_raw(iface), WireAddress::read(address)) };
        peer.is_some_and(|peer| iface.node().can_reach(&peer))
    }

    unsafe fn is_connected(ep: uct_ep_h, address: *const uct_iface_addr_t) -> bool {
        // SAFETY: the trait's contract covers both pointers.
        let ((iface, connection), peer) =
            unsafe { (endpoint::parts::<F>(ep), WireAddress::read(address)) };
        peer.is_some_and(|peer| iface.node().is_connected_to(connection, &peer))
    }
}

/// UCX calls each of these with a live interface or endpoint of this transport, and with arguments
/// as `uct.h` describes them. The SAFETY comments here and in `endpoint` rest on that.
fn operations<F: Fabric>() -> uct_iface_ops_t {
    uct_iface_ops_t {
        ep_create: Some(endpoint::create::<F>),
        ep_destroy: Some(endpoint::destroy::<F>),
        ep_am_short: Some(endpoint::am_short::<F>),
        ep_am_short_iov: Some(endpoint::am_short_iov::<F>),
        ep_am_bcopy: Some(endpoint::am_bcopy::<F>),
        ep_pending_add: Some(endpoint::pending_add::<F>),
        ep_pending_purge: Some(endpoint::pending_purge::<F>),
        ep_flush: Some(endpoint::flush::<F>),
        ep_fence: Some(fence),
        ep_check: Some(endpoint::check::<F>),
        iface_flush: Some(flush::<F>),
        iface_fence: Some(fence),
        iface_progress: Some(progress::<F>),
        iface_event_fd_get: Some(event_fd::<F>),
        iface_event_arm: Some(arm::<F>),
        iface_close: Some(close::<F>),
        iface_query: Some(query::<F>),
        iface_get_device_address: Some(get_device_address),
        iface_get_address: Some(get_address::<F>),
        iface_is_reachable: Some(is_reachable::<F>),
        ..Default::default()
    }
}

/// A ring keeps its messages in order.
extern "C" fn fence<T>(_handle: *mut T, _flags: c_uint) -> ucs_status_t {
    UCS_OK
}

unsafe extern "C" fn flush<F: Fabric>(
    iface: uct_iface_h,
    _flags: c_uint,
    completion: *mut uct_completion_t,
) -> ucs_status_t {
    if !completion.is_null() {
        return UCS_ERR_UNSUPPORTED;
    }
    // SAFETY: UCX passes our live interface.
    if unsafe { Iface::<F>::from_raw(iface) }.node().is_flushed() { UCS_OK } else { UCS_INPROGRESS }
}

unsafe extern "C" fn progress<F: Fabric>(iface: uct_iface_h) -> c_uint {
    // SAFETY: UCX passes our live interface.
    unsafe { Iface::<F>::from_raw(iface) }.progress()
}

unsafe extern "C" fn event_fd<F: Fabric>(iface: uct_iface_h, fd: *mut c_int) -> ucs_status_t {
    // SAFETY: UCX passes our live interface, and a place for the result.
    unsafe { *fd = Iface::<F>::from_raw(iface).node().event_fd() };
    UCS_OK
}

unsafe extern "C" fn arm<F: Fabric>(iface: uct_iface_h, _events: c_uint) -> ucs_status_t {
    // SAFETY: UCX passes our live interface.
    let iface = unsafe { Iface::<F>::from_raw(iface) };
    if !iface.progressing.get() && iface.node().arm() { UCS_OK } else { UCS_ERR_BUSY }
}

unsafe extern "C" fn close<F: Fabric>(iface: uct_iface_h) {
    // SAFETY: UCX passes our live interface, which `open` boxed, and never uses it again.
    unsafe {
        Iface::<F>::from_raw(iface).base.finalize();
        drop(Box::from_raw(iface.cast::<Iface<F>>()));
    }
}

unsafe extern "C" fn query<F: Fabric>(
    iface: uct_iface_h,
    out: *mut uct_iface_attr_t,
) -> ucs_status_t {
    let mut attributes = uct_iface_attr_t::default();
    // SAFETY: UCX passes our live interface, and a place for the result.
    unsafe {
        Iface::<F>::from_raw(iface).describe(&mut attributes);
        out.write(attributes);
    }
    UCS_OK
}

/// The device address is empty: the interface address says everything.
extern "C" fn get_device_address(_: uct_iface_h, _: *mut uct_device_addr_t) -> ucs_status_t {
    UCS_OK
}

unsafe extern "C" fn get_address<F: Fabric>(
    iface: uct_iface_h,
    out: *mut uct_iface_addr_t,
) -> ucs_status_t {
    // SAFETY: UCX passes our live interface, and room for `iface_addr_len` bytes.
    unsafe { out.cast::<WireAddress>().write(Iface::<F>::from_raw(iface).address) };
    UCS_OK
}

unsafe extern "C" fn is_reachable<F: Fabric>(
    iface: uct_iface_h,
    _device: *const uct_device_addr_t,
    address: *const uct_iface_addr_t,
) -> c_int {
    // SAFETY: UCX passes our live interface, and an address from this transport.
    unsafe { Iface::<F>::can_reach(iface, address) }.into()
}
