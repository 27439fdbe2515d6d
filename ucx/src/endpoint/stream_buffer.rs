//! Stream data that has arrived and is not read yet. UCX would drop it when the peer goes.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr;
use std::rc::Rc;

use ucx_sys as sys;

use super::state::{EndpointState, Phase};
use super::table::Table;
use crate::context::Features;
use crate::error::{Error, ErrorKind, Result};
use crate::worker::core::Core;
use crate::worker::counts::Kind;

/// How many of UCX's buffers the streams of one worker may hold. Each takes up to 64 KiB however
/// little is in it, and UCX's pools never shrink. Beyond this, data is copied out of them.
const MOST_FRAGMENTS: usize = 256;

/// One piece of the stream, in the buffer that UCX received it in. Dropping it gives that back.
struct Fragment {
    /// Valid for as long as this exists: an endpoint releases its fragments before its handle.
    endpoint: sys::ucp_ep_h,
    bytes: *mut [u8],
    read: usize,
    _counted: Rc<()>,
}

impl Fragment {
    fn unread(&self) -> &[u8] {
        // SAFETY: UCX lends the bytes until their release.
        let bytes = unsafe { &*self.bytes };
        &bytes[self.read..]
    }
}

impl Drop for Fragment {
    fn drop(&mut self) {
        // SAFETY: the endpoint is valid and its worker locked, and this is the data's one release.
        unsafe { sys::ucp_stream_data_release(self.endpoint, self.bytes.cast()) };
    }
}

/// The unread data is `bytes` and then `fragments`. A reader that keeps up copies straight from
/// the fragments.
#[derive(Default)]
pub(crate) struct StreamBuffer {
    bytes: VecDeque<u8>,
    fragments: VecDeque<Fragment>,
    /// How many bytes have arrived so far, and how many of them were read.
    received: u64,
    position: u64,
    /// The peer's checkpoints, each with the position at which to answer it.
    checkpoints: VecDeque<(u64, *mut c_void)>,
    /// Whether the peer has said that no more will come.
    pub(crate) has_ended: bool,
    /// Whether a [`Stream`](crate::Stream) reads from here.
    pub(crate) is_open: bool,
    /// Whether a [`stream_recv`](crate::Endpoint::stream_recv) waits here.
    pub(crate) has_receive: bool,
}

impl StreamBuffer {
    fn is_wanted(&self) -> bool {
        self.is_open || self.has_receive
    }

    pub(crate) fn len(&self) -> usize {
        (self.received - self.position) as usize
    }

    /// Moves bytes into `into`, and returns how many.
    ///
    /// # Safety
    ///
    /// `into` must be writable host memory.
    unsafe fn read(&mut self, core: &Core, into: *mut [u8]) -> usize {
        let count = into.len().min(self.len());
        let mut done = 0;
        while done < count {
            let waiting = match self.fragments.front() {
                Some(fragment) if self.bytes.is_empty() => fragment.unread(),
                _ => self.bytes.as_slices().0,
            };
            let len = waiting.len().min(count - done);
            // SAFETY: `into` has room for `count` bytes, and is no part of this buffer.
            unsafe { into.cast::<u8>().add(done).copy_from_nonoverlapping(waiting.as_ptr(), len) };
            done += len;
            if !self.bytes.is_empty() {
                self.bytes.drain(..len);
            } else if len < waiting.len() {
                self.fragments[0].read += len;
            } else {
                self.fragments.pop_front();
            }
        }
        self.position += count as u64;
        self.answer_checkpoints(core, self.position);
        count
    }

    /// Copies what is still in UCX's memory, and gives that back.
    pub(super) fn release_fragments(&mut self) {
        self.fragments.drain(..).for_each(|fragment| self.bytes.extend(fragment.unread()));
    }

    /// Returns false if the reader is there already.
    pub(super) fn hold_checkpoint(&mut self, descriptor: *mut c_void) -> bool {
        if self.len() > 0 {
            self.checkpoints.push_back((self.received, descriptor));
        }
        self.len() > 0
    }

    pub(super) fn end(&mut self, core: &Core) {
        self.has_ended = true;
        self.release_checkpoints(core);
    }

    pub(super) fn release_checkpoints(&mut self, core: &Core) {
        self.answer_checkpoints(core, u64::MAX);
    }

    fn answer_checkpoints(&mut self, core: &Core, reached: u64) {
        while let Some(&(_, descriptor)) =
            self.checkpoints.front().filter(|(position, _)| *position <= reached)
        {
            self.checkpoints.pop_front();
            // SAFETY: the control handler kept the descriptor, and this is its one release.
            unsafe { sys::ucp_am_data_release(core.handle(), descriptor) };
            core.rouse();
        }
    }
}

impl EndpointState {
    /// A stream has one reader at a time.
    pub(crate) fn check_new_reader(&self) -> Result<()> {
        self.core().profile.check_features(Features::STREAM)?;
        if self.stream.borrow().is_wanted() {
            let message = "this endpoint's stream has a reader already: use that";
            return Err(Error::new(ErrorKind::InUse, message));
        }
        Ok(())
    }

    /// Whether a read would not have to wait.
    pub(crate) fn is_readable(&self) -> bool {
        let waiting = self.stream.borrow();
        waiting.len() > 0 || waiting.has_ended || self.phase.get() >= Phase::Finished
    }

    /// Gives waiting bytes, or else 0 at the end of the stream, or else the endpoint's error.
    ///
    /// # Safety
    ///
    /// `into` must be writable host memory.
    pub(crate) unsafe fn read_stream(&self, into: *mut [u8]) -> Result<usize> {
        let mut waiting = self.stream.borrow_mut();
        // SAFETY: the caller's promise.
        match (unsafe { waiting.read(self.core(), into) }, self.error()) {
            (0, Some(error)) if !waiting.has_ended && !into.is_empty() => Err(error),
            (count, _) => {
                self.counts.add(Kind::StreamReceive, u64::from(count > 0), count as u64);
                // An endpoint that has ended has handed its counts to the worker already.
                if self.handle().is_null() {
                    self.core().counts.add(Kind::StreamReceive, u64::from(count > 0), count as u64);
                }
                Ok(count)
            }
        }
    }

    /// Moves the stream data that UCX holds for this endpoint into its buffer.
    pub(crate) fn collect_stream_data(&self) {
        if self.handle().is_null() || !self.core().profile.features.contains(Features::STREAM) {
            return;
        }
        let (endpoint, table) = (self.handle(), self.core().extension::<Table>());
        let (mut stream, mut len) = (self.stream.borrow_mut(), 0);
        loop {
            // SAFETY: the handle is valid.
            let data = unsafe { sys::ucp_stream_recv_data_nb(endpoint, &mut len) };
            if !sys::UCS_PTR_IS_PTR(data) {
                break;
            }
            let bytes = ptr::slice_from_raw_parts_mut(data.cast(), len);
            let _counted = table.fragments.clone();
            stream.fragments.push_back(Fragment { endpoint, bytes, read: 0, _counted });
            stream.received += len as u64;
            if Rc::strong_count(&table.fragments) > MOST_FRAGMENTS {
                stream.release_fragments();
            }
            self.waiters.wake_all(self.core());
        }
    }
}

/// Collects the data of every open stream that has some.
pub(super) fn collect_arrivals(core: &Core, table: &Table) {
    let mut ready = std::mem::MaybeUninit::<sys::ucp_stream_poll_ep_t>::uninit();
    // SAFETY: a stream is open, so the context has the feature. UCX fills the entry that it counts.
    while let Some(handle) = unsafe {
        (sys::ucp_stream_worker_poll(core.handle(), ready.as_mut_ptr(), 1, 0) == 1)
            .then(|| (*ready.as_ptr()).ep)
    } {
        if let Some(state) = table.find(handle).filter(|state| state.stream.borrow().is_wanted()) {
            state.collect_stream_data();
        }
    }
}
