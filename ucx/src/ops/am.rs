//! Sending active messages.

use std::ptr;

use ucx_sys as sys;

use crate::buffer::{Borrowed, Buffer};
use crate::context::Features;
use crate::endpoint::state::Role;
use crate::endpoint::{Endpoint, control};
use crate::error::{Error, ErrorKind, Result};
use crate::request::Request;
use crate::request::data::{Data, Layout, Parts};
use crate::request::posted::Transfer;
use crate::worker::Worker;
use crate::worker::counts::Kind;
use crate::worker::params::Params;
use crate::worker::threading::Threading;

/// How an active message's data travels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// UCX decides by size.
    #[default]
    Auto,
    /// With the message. The send does not wait for the receiver.
    Eager,
    /// When the receiver asks for it, straight into the receiver's buffer. The send ends once the
    /// receiver has taken or dropped the message, and fails if its inbox had no room.
    Rendezvous,
}

/// An active message's id, header and options. A plain `u16` converts to one with only that id.
///
/// ```
/// # use ucx::{AmEnvelope, Protocol};
/// let envelope = AmEnvelope::new(7).header(b"get").reply(true).protocol(Protocol::Eager);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AmEnvelope<'a> {
    id: u16,
    header: &'a [u8],
    reply: bool,
    protocol: Protocol,
}

impl<'a> AmEnvelope<'a> {
    /// For the peer's [inbox](Worker::am_inbox) of this id. The id 65535 is reserved.
    #[inline]
    pub const fn new(id: u16) -> Self {
        AmEnvelope { id, header: &[], reply: false, protocol: Protocol::Auto }
    }

    /// Bytes that arrive at once, even with rendezvous data; at most [`Worker::max_am_header`].
    /// They are copied.
    #[inline]
    pub const fn header(self, header: &'a [u8]) -> Self {
        AmEnvelope { header, ..self }
    }

    /// Whether the receiver learns the [sender](crate::AmMessage::sender), so that it can answer.
    #[inline]
    pub const fn reply(self, reply: bool) -> Self {
        AmEnvelope { reply, ..self }
    }

    /// How the data travels.
    #[inline]
    pub const fn protocol(self, protocol: Protocol) -> Self {
        AmEnvelope { protocol, ..self }
    }

    #[inline(always)]
    fn header_words(&self) -> usize {
        self.header.len().div_ceil(size_of::<u64>())
    }

    #[inline(always)]
    fn flags(&self) -> u32 {
        let protocol = match self.protocol {
            Protocol::Auto => 0,
            Protocol::Eager => sys::UCP_AM_SEND_FLAG_EAGER,
            Protocol::Rendezvous => sys::UCP_AM_SEND_FLAG_RNDV,
        };
        protocol | if self.reply { sys::UCP_AM_SEND_FLAG_REPLY } else { 0 }
    }
}

impl From<u16> for AmEnvelope<'_> {
    #[inline]
    fn from(id: u16) -> Self {
        AmEnvelope::new(id)
    }
}

#[inline(always)]
pub(super) fn check_id(id: u16) -> Result<()> {
    if id == control::ID {
        Err(Error::new(
            ErrorKind::InvalidInput,
            "the active message id 65535 is reserved: use a lower one",
        ))
    } else {
        Ok(())
    }
}

#[cold]
fn header_too_long(len: usize, most: usize) -> Error {
    Error::new(
        ErrorKind::InvalidInput,
        format!(
            "a header of {len} bytes is above this worker's limit of {most}: send the rest as data"
        ),
    )
}

impl<M: Threading> Worker<M> {
    /// The largest header that an active message from this worker can have.
    pub fn max_am_header(&self) -> usize {
        self.lock().max_am_header
    }
}

impl<M: Threading> Endpoint<M> {
    /// Sends an active message with `buffer`'s contents as its data, and gives the buffer back once
    /// it can be reused.
    ///
    /// The peer must have opened the id's [inbox](Worker::am_inbox). Otherwise it logs a warning
    /// and discards the message, which only a rendezvous sender notices.
    ///
    /// Dropping the request does not stop the send.
    #[inline(always)]
    pub fn am_send<'a, B: Buffer>(
        &self,
        envelope: impl Into<AmEnvelope<'a>>,
        buffer: B,
    ) -> Request<Transfer<B>, M> {
        self.send_active(envelope.into(), Data::contents(&buffer), buffer)
    }

    /// As [`am_send`](Self::am_send), with data made of several buffers.
    pub fn am_send_vectored<'a, B: Buffer>(
        &self,
        envelope: impl Into<AmEnvelope<'a>>,
        buffers: Vec<B>,
    ) -> Request<Transfer<Vec<B>>, M> {
        let envelope = envelope.into();
        let parts = Parts::new(buffers.iter().map(Data::contents))
            .map(|parts| parts.after_words(envelope.header_words()));
        self.send_active(envelope, parts, buffers)
    }

    /// Sends borrowed bytes, and blocks until UCX is done with them. That can have no deadline;
    /// for one, use [`am_send`](Self::am_send).
    #[inline]
    pub fn am_send_blocking<'a>(
        &self,
        envelope: impl Into<AmEnvelope<'a>>,
        bytes: &[u8],
    ) -> Result<()> {
        // SAFETY: the send ends before this returns, and only reads.
        self.am_send(envelope, unsafe { Borrowed::new(bytes) }).wait_for_borrow()?;
        Ok(())
    }

    #[inline(always)]
    fn send_active<B: Send + 'static>(
        &self,
        envelope: AmEnvelope<'_>,
        layout: Result<impl Layout>,
        payload: B,
    ) -> Request<Transfer<B>, M> {
        self.worker().post(
            layout,
            payload,
            #[inline(always)]
            |core, layout| {
                let state = self.inner.get(core);
                let endpoint = state.ready_for(Features::empty())?;
                check_id(envelope.id)?;
                if envelope.header.len() > core.max_am_header {
                    return Err(header_too_long(envelope.header.len(), core.max_am_header));
                }
                let mut params = Params::send(core.slots.next());
                if envelope.flags() != 0 {
                    params.set_flags(envelope.flags());
                }
                let (start, count) = layout.describe(core, &mut params)?;
                state.sent_messages.set(true);
                state.sent_active_messages.set(true);
                let mut header = ptr::null_mut::<u8>();
                // SAFETY: the endpoint is open, and the request or its slot owns the data to the end.
                // UCX reads the header late too, so it is copied into the slot's scratch space.
                let returned = unsafe {
                    if !envelope.header.is_empty() {
                        header = core.slots.next().scratch(envelope.header_words()).cast();
                        header.copy_from_nonoverlapping(
                            envelope.header.as_ptr(),
                            envelope.header.len(),
                        );
                    }
                    sys::ucp_am_send_nbx(
                        endpoint,
                        envelope.id.into(),
                        header.cast(),
                        envelope.header.len(),
                        start,
                        count,
                        params.as_ptr(),
                    )
                };
                state.count(Kind::AmSend, layout.len(), state.started(returned, Role::Send))
            },
        )
    }
}
