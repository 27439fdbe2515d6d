//! Stream data that has arrived and is not read yet. UCX would drop it when the peer goes.

use std::collections::VecDeque;
use std::ffi::c_void;

use ucx_sys as sys;

use super::state::{EndpointState, Phase};
use super::table::Table;
use crate::context::Features;
use crate::error::{Error, ErrorKind, Result};
use crate::worker::core::Core;

#[derive(Default)]
pub(crate) struct StreamBuffer {
    bytes: VecDeque<u8>,
    /// How many bytes were read so far.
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
        self.bytes.len()
    }

    /// Moves bytes into `into`, and returns how many.
    ///
    /// # Safety
    ///
    /// `into` must be writable host memory.
    unsafe fn read(&mut self, core: &Core, into: *mut [u8]) -> usize {
        let count = into.len().min(self.bytes.len());
        let (front, back) = self.bytes.as_slices();
        let first = count.min(front.len());
        // SAFETY: the two halves of the ring give `count` bytes in all, which `into` has room for.
        unsafe {
            into.cast::<u8>().copy_from(front.as_ptr(), first);
            into.cast::<u8>().add(first).copy_from(back.as_ptr(), count - first);
        }
        self.bytes.drain(..count);
        self.position += count as u64;
        self.answer_checkpoints(core, self.position);
        count
    }

    /// Returns false if the reader is there already.
    pub(super) fn hold_checkpoint(&mut self, descriptor: *mut c_void) -> bool {
        if !self.bytes.is_empty() {
            self.checkpoints.push_back((self.position + self.bytes.len() as u64, descriptor));
        }
        !self.bytes.is_empty()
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
            (count, _) => Ok(count),
        }
    }

    /// Moves the stream data that UCX holds for this endpoint into its buffer.
    pub(crate) fn collect_stream_data(&self) {
        if self.handle().is_null() || !self.core().profile.features.contains(Features::STREAM) {
            return;
        }
        loop {
            let mut len = 0;
            // SAFETY: the handle is valid. UCX lends `len` bytes until their release.
            unsafe {
                let data = sys::ucp_stream_recv_data_nb(self.handle(), &mut len);
                if !sys::UCS_PTR_IS_PTR(data) {
                    break;
                }
                self.stream
                    .borrow_mut()
                    .bytes
                    .extend(std::slice::from_raw_parts(data.cast::<u8>(), len));
                sys::ucp_stream_data_release(self.handle(), data);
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
