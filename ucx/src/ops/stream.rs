//! UCX's byte stream, with owned buffers. [`Stream`](crate::Stream) puts the I/O traits on top.

use ucx_sys as sys;

use crate::buffer::{Buffer, BufferMut, MemoryType};
use crate::context::Features;
use crate::endpoint::Endpoint;
use crate::endpoint::state::Role;
use crate::error::{BufferError, Error, ErrorKind, Result};
use crate::request::Request;
use crate::request::data::{Data, Layout, Parts};
use crate::request::posted::{Started, Transfer, posted};
use crate::worker::core::Core;
use crate::worker::params::Params;
use crate::worker::slots::{Outcome, failure};
use crate::worker::threading::Threading;

impl<M: Threading> Endpoint<M> {
    /// Appends `buffer`'s contents to the endpoint's byte stream, and gives the buffer back once it
    /// can be reused. Unlike a [`Stream`](crate::Stream), this has no flow control, and makes no
    /// copy of its own.
    ///
    /// Dropping the request does not stop the send.
    pub fn stream_send<B: Buffer>(&self, buffer: B) -> Request<Transfer<B>, M> {
        self.send_to_stream(Data::contents(&buffer), buffer)
    }

    /// As [`stream_send`](Self::stream_send), for several buffers.
    pub fn stream_send_vectored<B: Buffer>(&self, buffers: Vec<B>) -> Request<Transfer<Vec<B>>, M> {
        self.send_to_stream(Parts::new(buffers.iter().map(Data::contents)), buffers)
    }

    /// Receives the stream's next bytes into `buffer`'s space, and gives their number with the
    /// buffer. It is 0 only for an empty space, or once the peer has ended the stream.
    ///
    /// It is an error after [`stream`](Self::stream), which takes all that arrives.
    ///
    /// Cancel-safe through `&mut`. A dropped request still takes its bytes from the stream.
    pub fn stream_recv<B: BufferMut>(&self, mut buffer: B) -> Request<StreamRecv<B>, M> {
        self.worker().post(Data::space(&mut buffer), buffer, |core, data| {
            let state = self.inner.get(core);
            core.profile.check_features(Features::STREAM)?;
            let mut waiting = state.stream.borrow_mut();
            if waiting.is_open {
                return Err(Error::new(
                    ErrorKind::InUse,
                    "this endpoint has a Stream: read from that",
                ));
            }
            if waiting.len() > 0 || waiting.has_ended || data.len() == 0 {
                return copy_out(core, &mut waiting, data)
                    .map(|len| Started::Done(Outcome { len, tag: 0 }));
            }
            drop(waiting);
            let endpoint = state.ready_for(Features::STREAM)?;
            let mut params = Params::receive(core.slots.next());
            let (start, count) = data.describe(core, &mut params)?;
            let mut len = 0;
            // SAFETY: the endpoint is open, and the request or its slot owns the buffer to the end.
            let returned = unsafe {
                sys::ucp_stream_recv_nbx(endpoint, start, count, &mut len, params.as_ptr())
            };
            let take_slot = || {
                let slot = core.slots.take_for_receive(core, std::ptr::null_mut());
                state.track(slot, Role::Background, (**state).clone());
                slot
            };
            Ok(match Started::read(returned, take_slot, |status| state.explain(failure(status)))? {
                Started::Done(_) => Started::Done(Outcome { len, tag: 0 }),
                pending => pending,
            })
        })
    }

    fn send_to_stream<B: Send + 'static>(
        &self,
        layout: Result<impl Layout>,
        payload: B,
    ) -> Request<Transfer<B>, M> {
        self.worker().post(layout, payload, |core, layout| {
            let state = self.inner.get(core);
            let endpoint = state.ready_for(Features::STREAM)?;
            let mut params = Params::send(core.slots.next());
            let (start, count) = layout.describe(core, &mut params)?;
            state.sent_messages.set(true);
            // SAFETY: the endpoint is open, and the request or its slot owns the memory to the end.
            state.started(
                unsafe { sys::ucp_stream_send_nbx(endpoint, start, count, params.as_ptr()) },
                Role::Send,
            )
        })
    }
}

/// Gives out bytes that were taken from UCX to save them from the peer's close.
fn copy_out(
    core: &Core,
    waiting: &mut crate::endpoint::stream_buffer::StreamBuffer,
    data: Data,
) -> Result<usize> {
    let mut bytes = vec![0; waiting.len().min(data.len())];
    if data.memory_type != MemoryType::Host && !bytes.is_empty() {
        let message = "the peer uses a Stream or has closed, so its bytes are in host memory: receive them into a host buffer";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    waiting.read(core, &mut bytes);
    // SAFETY: the buffer's space is host memory of at least that size.
    unsafe { crate::memory::shared_bytes::copy(bytes.as_ptr(), data.bytes.cast(), bytes.len()) };
    Ok(bytes.len())
}

posted! {
    /// See [`Endpoint::stream_recv`].
    StreamRecv<B: BufferMut>(B) -> Result<(usize, B), BufferError<B>>,
    |mut buffer, outcome, result| match result {
        Ok(()) => {
            // SAFETY: that many bytes of the space were written.
            unsafe { buffer.set_filled(outcome.len) };
            Ok((outcome.len, buffer))
        }
        Err(error) => Err(BufferError::new(error, buffer)),
    }
}
