//! A connection as a UCT endpoint: the endpoint half of the table in `iface`.

use std::ffi::{c_uint, c_void};
use std::{ptr, slice};

use ucx_sys::*;

use crate::Fabric;
use crate::iface::{Iface, MAX_SHORT, WireAddress};
use crate::ring::Payload;
use crate::ring_format::MAX_PAYLOAD;

#[repr(C)]
struct Endpoint {
    base: uct_ep_t,
    connection: u64,
}

/// # Safety
///
/// `ep` came from [`create`] for this `F`, and its interface stays open for `'a`.
#[inline(always)]
pub unsafe fn parts<'a, F: Fabric>(ep: uct_ep_h) -> (&'a Iface<F>, u64) {
    // SAFETY: by the contract above, `ep` points to the first field of an `Endpoint`.
    unsafe { (Iface::from_raw((*ep).iface), (*ep.cast::<Endpoint>()).connection) }
}

#[inline(always)]
fn status<T>(outcome: Result<T, ucs_status_t>) -> ucs_status_t {
    outcome.err().unwrap_or(UCS_OK)
}

pub unsafe extern "C" fn create<F: Fabric>(
    params: *const uct_ep_params_t,
    out: *mut uct_ep_h,
) -> ucs_status_t {
    // SAFETY: UCX passes our live interface, an address from this transport if the mask says so,
    // and a place for the result. The endpoint is ours alone until it is stored there.
    unsafe {
        if (*params).field_mask & u64::from(UCT_EP_PARAM_FIELD_IFACE_ADDR) == 0 {
            return UCS_ERR_INVALID_PARAM;
        }
        let Some(peer) = WireAddress::read((*params).iface_addr) else {
            return UCS_ERR_UNREACHABLE;
        };
        let iface = (*params).iface;
        let ep = Box::into_raw(Box::new(Endpoint { base: uct_ep_t { iface }, connection: 0 }));
        let connected = Iface::<F>::from_raw(iface).node().connect(peer, ep.cast());
        match connected {
            Ok(connection) => ((*ep).connection, *out) = (connection, ep.cast()),
            Err(_) => drop(Box::from_raw(ep)),
        }
        status(connected)
    }
}

pub unsafe extern "C" fn destroy<F: Fabric>(ep: uct_ep_h) {
    // SAFETY: UCX passes our live endpoint, which `create` boxed, and never uses it again.
    unsafe {
        let (iface, connection) = parts::<F>(ep);
        iface.node().disconnect(connection);
        drop(Box::from_raw(ep.cast::<Endpoint>()));
    }
}

/// Sends what `fill` writes to the staging buffer, and returns its length.
///
/// # Safety
///
/// `ep` is our live endpoint. `fill` writes at most `MAX_PAYLOAD` bytes, and does not send.
#[inline(always)]
unsafe fn send<F: Fabric>(
    ep: uct_ep_h,
    id: u8,
    fill: impl FnOnce(*mut u8) -> usize,
) -> Result<usize, ucs_status_t> {
    // SAFETY: the caller passes our live endpoint.
    let (iface, connection) = unsafe { parts::<F>(ep) };
    // A pack callback may consume its data, so it runs only if the message will be taken.
    iface.node().room(connection)?;
    let staging = iface.staging.get().cast::<u8>();
    let len = fill(staging);
    if len > MAX_PAYLOAD {
        return Err(UCS_ERR_INVALID_PARAM);
    }
    // SAFETY: the buffer is initialised and long enough, and nothing writes it during a send.
    let rest = unsafe { slice::from_raw_parts(staging, len) };
    iface.node().send(connection, id, Payload { first: None, rest })?;
    Ok(len)
}

pub unsafe extern "C" fn am_short<F: Fabric>(
    ep: uct_ep_h,
    id: u8,
    header: u64,
    payload: *const c_void,
    len: c_uint,
) -> ucs_status_t {
    let len = len as usize;
    if size_of_val(&header) + len > MAX_SHORT {
        return UCS_ERR_INVALID_PARAM;
    }
    // SAFETY: UCX passes our live endpoint, and `len` bytes or a null pointer for none.
    let ((iface, connection), rest) = unsafe {
        (parts::<F>(ep), if len == 0 { &[] } else { slice::from_raw_parts(payload.cast(), len) })
    };
    status(iface.node().send(connection, id, Payload { first: Some(header), rest }))
}

pub unsafe extern "C" fn am_short_iov<F: Fabric>(
    ep: uct_ep_h,
    id: u8,
    iov: *const uct_iov_t,
    count: usize,
) -> ucs_status_t {
    // SAFETY: UCX passes `count` entries.
    let pieces = (0..count).map(|index| unsafe { &*iov.add(index) });
    let pieces = pieces.map(|piece| (piece.buffer, piece.length * piece.count as usize));
    if pieces.clone().map(|(_, len)| len).sum::<usize>() > MAX_SHORT {
        return UCS_ERR_INVALID_PARAM;
    }
    // SAFETY: UCX passes our live endpoint and readable pieces, which together fit in the buffer.
    status(unsafe {
        send::<F>(ep, id, |buffer| {
            pieces.fold(0, |filled, (piece, len)| {
                ptr::copy_nonoverlapping(piece.cast(), buffer.add(filled), len);
                filled + len
            })
        })
    })
}

pub unsafe extern "C" fn am_bcopy<F: Fabric>(
    ep: uct_ep_h,
    id: u8,
    pack: uct_pack_callback_t,
    argument: *mut c_void,
    _flags: c_uint,
) -> isize {
    let Some(pack) = pack else { return UCS_ERR_INVALID_PARAM.into() };
    // SAFETY: UCX passes our live endpoint, and a callback that writes at most `max_bcopy` bytes.
    let sent = unsafe { send::<F>(ep, id, |buffer| pack(buffer.cast(), argument)) };
    sent.map_or_else(isize::from, |len| len as isize)
}

pub unsafe extern "C" fn pending_add<F: Fabric>(
    ep: uct_ep_h,
    request: *mut uct_pending_req_t,
    _flags: c_uint,
) -> ucs_status_t {
    // SAFETY: UCX passes our live endpoint.
    let (iface, connection) = unsafe { parts::<F>(ep) };
    if iface.node().add_pending(connection, request) { UCS_OK } else { UCS_ERR_BUSY }
}

pub unsafe extern "C" fn pending_purge<F: Fabric>(
    ep: uct_ep_h,
    callback: uct_pending_purge_callback_t,
    argument: *mut c_void,
) {
    // SAFETY: UCX passes our live endpoint.
    let (iface, connection) = unsafe { parts::<F>(ep) };
    let requests = iface.node().take_pending(connection);
    let Some(callback) = callback else { return };
    for request in requests {
        // SAFETY: the request was queued, so it is alive, and this hands it back to its owner.
        unsafe { callback(request, argument) };
    }
}

pub unsafe extern "C" fn flush<F: Fabric>(
    ep: uct_ep_h,
    flags: c_uint,
    _completion: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: UCX passes our live endpoint.
    let (iface, connection) = unsafe { parts::<F>(ep) };
    if flags & UCT_FLUSH_FLAG_CANCEL != 0 {
        iface.node().cancel(connection);
        return UCS_OK;
    }
    status(iface.node().flush(connection))
}

pub unsafe extern "C" fn check<F: Fabric>(
    ep: uct_ep_h,
    _flags: c_uint,
    _completion: *mut uct_completion_t,
) -> ucs_status_t {
    // SAFETY: UCX passes our live endpoint.
    let (iface, connection) = unsafe { parts::<F>(ep) };
    iface.node().check(connection);
    UCS_OK
}
