//! UCX's byte stream, with owned buffers. [`Stream`](crate::Stream) puts the I/O traits on top.

use std::rc::Rc;
use std::task::Waker;

use ucx_sys as sys;

use crate::buffer::{Buffer, BufferMut, MemoryType};
use crate::context::Features;
use crate::endpoint::Endpoint;
use crate::endpoint::state::{EndpointState, Lease, Role};
use crate::endpoint::table::Table;
use crate::error::{BufferError, Error, Result};
use crate::request::data::{Data, Layout, Parts};
use crate::request::posted::{Started, Transfer};
use crate::request::{Operation, Request, opaque_debug};
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::counts::Kind;
use crate::worker::lock::Locked;
use crate::worker::params::Params;
use crate::worker::slots::{Outcome, SlotRef};
use crate::worker::threading::Threading;
use crate::worker::wait_list::Ticket;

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
    /// Only one can be pending, and none after [`stream`](Self::stream), which takes all that
    /// arrives. A receive into GPU memory that is already pending sees the end as an error, once
    /// the endpoint has ended.
    ///
    /// Cancel-safe, except that a dropped receive into GPU memory still takes its bytes.
    pub fn stream_recv<B: BufferMut>(&self, mut buffer: B) -> Request<StreamRecv<B>, M> {
        let is_on_device = buffer.memory_type() != MemoryType::Host;
        let can_copy = if is_on_device { buffer.write_from_host(0, &[]) } else { Ok(()) };
        let source = Data::space(&mut buffer).and_then(|data| {
            self.inner.with(|state, core| {
                state.check_new_reader()?;
                let waiting = state.stream.borrow().len().min(data.len());
                if is_on_device && waiting > 0 {
                    can_copy?;
                    let mut bytes = vec![0; waiting];
                    // SAFETY: `bytes` is an exclusive slice.
                    unsafe { state.read_stream(&raw mut bytes[..]) }?;
                    return Ok(Source::Staged(bytes));
                }
                if data.memory_type != MemoryType::Host {
                    return receive_in_ucx(state, data).map(|started| match started {
                        Started::Done(outcome) => Source::Done(outcome.len),
                        Started::Pending(slot) => Source::Ucx(slot),
                    });
                }
                state.stream.borrow_mut().has_receive = true;
                state.collect_stream_data();
                core.extension::<Table>().add_stream_reader(core);
                Ok(Source::Buffer(state.clone(), Ticket::default(), data))
            })
        });
        match source {
            Ok(source) => Request::pending(self.worker(), StreamRecv { source, buffer }),
            Err(error) => Request::ready(received(buffer, Err(error))),
        }
    }

    fn send_to_stream<B: Send + 'static>(
        &self,
        layout: Result<impl Layout>,
        payload: B,
    ) -> Request<Transfer<B>, M> {
        self.worker().post(layout, payload, |core, layout| {
            let state = self.inner.get(core);
            let endpoint = state.ready_for(Features::STREAM)?;
            // An empty send fails an assertion in a receiver on UCX 1.13.
            if layout.len() == 0 {
                return Ok(Started::Done(Outcome::default()));
            }
            let mut params = Params::send(core.slots.next());
            let (start, count) = layout.describe(core, &mut params)?;
            state.sent_messages.set(true);
            // SAFETY: the endpoint is open, and the request or its slot owns the memory to the end.
            let returned =
                unsafe { sys::ucp_stream_send_nbx(endpoint, start, count, params.as_ptr()) };
            state.count(Kind::StreamSend, layout.len(), state.started(returned, Role::Send))
        })
    }
}

/// The CPU cannot copy to a GPU, so UCX must.
fn receive_in_ucx(state: &Rc<EndpointState>, data: Data) -> Result<Started> {
    let (core, mut len) = (state.core(), 0);
    if state.stream.borrow().has_ended {
        return Ok(Started::Done(Outcome::default()));
    }
    let endpoint = state.ready_for(Features::STREAM)?;
    let mut params = Params::stream_receive(core.slots.next());
    let (start, count) = data.describe(core, &mut params)?;
    // SAFETY: the endpoint is open, and the request or its slot owns the buffer to the end.
    let returned =
        unsafe { sys::ucp_stream_recv_nbx(endpoint, start, count, &mut len, params.as_ptr()) };
    Ok(match state.started(returned, Role::Background)? {
        Started::Done(_) => Started::Done(Outcome { len, tag: 0 }),
        pending => pending,
    })
}

fn received<B: BufferMut>(
    mut buffer: B,
    result: Result<usize>,
) -> Result<(usize, B), BufferError<B>> {
    match result {
        Ok(len) => {
            // SAFETY: that many bytes of the space were written.
            unsafe { buffer.set_filled(len) };
            Ok((len, buffer))
        }
        Err(error) => Err(BufferError::new(error, buffer)),
    }
}

/// See [`Endpoint::stream_recv`].
pub struct StreamRecv<B> {
    source: Source,
    buffer: B,
}
opaque_debug!(StreamRecv<B>);

enum Source {
    /// The receive waits on the endpoint's own buffer. One that was posted with UCX could not be
    /// cancelled, and so would never learn of the end of the stream.
    Buffer(Lease, Ticket, Data),
    Ucx(SlotRef),
    /// Bytes for a device, which only the buffer can copy there.
    Staged(Vec<u8>),
    Done(usize),
}

impl<B: BufferMut, M: Threading> Operation<M> for StreamRecv<B> {
    type Output = Result<(usize, B), BufferError<B>>;

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        match &mut self.source {
            Source::Buffer(state, ticket, data) => {
                state.waiters.poll(core, ticket, waker, || data.len() == 0 || state.is_readable())
            }
            Source::Ucx(slot) => slot.poll(core, waker),
            Source::Staged(_) | Source::Done(_) => true,
        }
    }

    fn finish(mut self, _: &Worker<M>, core: Locked<'_>) -> Self::Output {
        let result = match self.source {
            Source::Buffer(state, ticket, data) => {
                stop_waiting(&state, &ticket);
                let is_ready = data.len() == 0 || state.is_readable();
                if is_ready {
                    // SAFETY: `data` is the space of the buffer, which this operation owns.
                    unsafe { state.read_stream(data.bytes) }
                } else {
                    Err(Error::cancelled())
                }
            }
            Source::Ucx(slot) => {
                let (outcome, result) = slot.finish(&core);
                result.map(|()| outcome.len)
            }
            Source::Staged(bytes) => {
                drop(core);
                let result = self.buffer.write_from_host(0, &bytes);
                return received(self.buffer, result.map(|()| bytes.len()));
            }
            Source::Done(len) => Ok(len),
        };
        drop(core);
        received(self.buffer, result)
    }

    fn cancel(&mut self, core: &Core) -> bool {
        !matches!(self.source, Source::Ucx(slot) if !slot.poll(core, None))
    }

    fn abandon(self, core: &Core) {
        match self.source {
            Source::Ucx(slot) => return slot.abandon(core, self.buffer),
            Source::Buffer(state, ticket, _) => stop_waiting(&state, &ticket),
            Source::Staged(_) | Source::Done(_) => {}
        }
        core.drop_later(self.buffer);
    }
}

fn stop_waiting(state: &EndpointState, ticket: &Ticket) {
    state.waiters.leave(state.core(), ticket);
    state.stream.borrow_mut().has_receive = false;
    state.core().extension::<Table>().remove_stream_reader();
}
