//! Writes borrowed bytes to a stream with one copy, straight into the transport's buffers.
//!
//! The I/O traits only lend their bytes, while UCX may need them long after the call. So UCX is not
//! given their address. It gets a *generic datatype*, whose callback copies the next piece whenever
//! the transport has room. Usually all are copied within the call. Otherwise the rest is saved
//! before the call returns, and the callback reads on from there.

use std::cell::RefCell;
use std::ffi::c_void;
use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::Arc;

use ucx_sys as sys;

use crate::context::Features;
use crate::endpoint::Endpoint;
use crate::endpoint::state::Role;
use crate::error::Error;
use crate::request::Request;
use crate::request::posted::Transfer;
use crate::worker::core::Extension;
use crate::worker::counts::Kind;
use crate::worker::params::Params;
use crate::worker::threading::Threading;

/// Where UCX finds the bytes of one write. It can be used again once that has ended.
#[derive(Default)]
pub(super) struct Source(Arc<RefCell<Bytes>>);

// SAFETY: while a write is pending its source is touched only with the worker locked, and otherwise
// it has one owner. `lent` is `None` outside the posting call.
unsafe impl Send for Source {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl Sync for Source {}

#[derive(Default)]
struct Bytes {
    len: usize,
    /// The caller's slices, during the posting call only.
    lent: Option<*const [IoSlice<'static>]>,
    /// Where the piece starts that UCX asked for last. A transport that then failed to send it may
    /// ask again, but never for an earlier one.
    last_asked: usize,
    /// After the posting call, the write's bytes from `last_asked` on, as that was then.
    saved: Vec<u8>,
}

impl<M: Threading> Endpoint<M> {
    /// Sends the first `len` bytes of `slices`, which must have that many. `len` must be above 0.
    pub(super) fn write_to_stream(
        &self,
        slices: &[IoSlice<'_>],
        len: usize,
        source: Source,
    ) -> Request<Transfer<Source>, M> {
        let bytes = Arc::as_ptr(&source.0);
        self.worker().post(Ok(()), source, |core, ()| {
            let state = self.inner.get(core);
            let endpoint = state.ready_for(Features::STREAM)?;
            let mut params = Params::send(core.slots.next());
            params.set_datatype(core.extension::<Datatype>().0.clone()?);
            params.set_memory_type(sys::UCS_MEMORY_TYPE_HOST);
            state.sent_messages.set(true);

            // SAFETY: `source` keeps it alive, in the request or its slot, until the send ends.
            let cell = unsafe { &*bytes };
            let lent = ptr::slice_from_raw_parts(slices.as_ptr().cast(), slices.len());
            cell.replace_with(|old| Bytes {
                len,
                lent: Some(lent),
                last_asked: 0,
                saved: std::mem::take(&mut old.saved),
            });
            // SAFETY: the endpoint is open, and the datatype's callbacks expect such a buffer.
            let returned =
                unsafe { sys::ucp_stream_send_nbx(endpoint, bytes.cast(), 1, params.as_ptr()) };

            let Bytes { lent, last_asked, saved, .. } = &mut *cell.borrow_mut();
            *lent = None;
            saved.clear();
            if sys::UCS_PTR_IS_PTR(returned) {
                pieces(slices, *last_asked, len).for_each(|piece| saved.extend_from_slice(piece));
            }
            state.count(Kind::StreamSend, len, state.started(returned, Role::Send))
        })
    }
}

/// The bytes from `start` to `end` of what `slices` would be if they were joined.
fn pieces<'a>(
    slices: &'a [IoSlice<'_>],
    start: usize,
    end: usize,
) -> impl Iterator<Item = &'a [u8]> {
    let mut passed = 0;
    slices.iter().map_while(move |slice| {
        let within = |offset: usize| offset.saturating_sub(passed).min(slice.len());
        let piece = (passed < end).then(|| &slice[within(start)..within(end)]);
        passed += slice.len();
        piece
    })
}

/// A worker's handle for the callbacks below. It is dropped after UCX's worker.
struct Datatype(Result<sys::ucp_datatype_t, Error>);

impl Extension for Datatype {}

impl Default for Datatype {
    fn default() -> Self {
        // Nothing is ever received with it.
        let callbacks = sys::ucp_generic_dt_ops_t {
            start_pack: Some(start_pack),
            packed_size: Some(packed_size),
            pack: Some(pack),
            finish: Some(finish),
            ..Default::default()
        };
        let mut datatype = 0;
        // SAFETY: UCX copies the callbacks, which need no context.
        let status =
            unsafe { sys::ucp_dt_create_generic(&callbacks, ptr::null_mut(), &mut datatype) };
        Datatype(match status {
            sys::UCS_OK => Ok(datatype),
            status => Err(Error::from_status(status, "preparing to write to a stream")),
        })
    }
}

impl Drop for Datatype {
    fn drop(&mut self) {
        if let Ok(datatype) = self.0 {
            // SAFETY: the worker makes no more progress, so no send uses it.
            unsafe { sys::ucp_dt_destroy(datatype) };
        }
    }
}

/// The buffer of the posting call is the state that the other callbacks get.
extern "C" fn start_pack(
    _context: *mut c_void,
    buffer: *const c_void,
    _count: usize,
) -> *mut c_void {
    buffer.cast_mut()
}

extern "C" fn finish(_state: *mut c_void) {}

unsafe extern "C" fn packed_size(state: *mut c_void) -> usize {
    // SAFETY: the state is the source of a pending write, and the worker is locked.
    unsafe { &*state.cast::<RefCell<Bytes>>() }.borrow().len
}

/// Copies the bytes from `offset` on into the transport's buffer, and returns how many.
unsafe extern "C" fn pack(
    state: *mut c_void,
    offset: usize,
    to: *mut c_void,
    room: usize,
) -> usize {
    // SAFETY: as for `packed_size`.
    let bytes = &mut *unsafe { &*state.cast::<RefCell<Bytes>>() }.borrow_mut();
    let end = bytes.len.min(offset.saturating_add(room));
    let mut to = to.cast::<MaybeUninit<u8>>();
    // SAFETY: the pieces have `end - offset` bytes in all, for which UCX has room.
    let mut append = |piece: &[u8]| unsafe {
        to.copy_from_nonoverlapping(piece.as_ptr().cast(), piece.len());
        to = to.add(piece.len());
    };
    match bytes.lent {
        // SAFETY: the slices are lent only during the posting call, which is still running.
        Some(slices) => pieces(unsafe { &*slices }, offset, end).for_each(append),
        None => {
            let first_saved = bytes.len - bytes.saved.len();
            append(&bytes.saved[offset - first_saved..end - first_saved]);
        }
    }
    bytes.last_asked = offset;
    end - offset
}
