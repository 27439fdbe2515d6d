//! Sending active messages, and what one is when it has arrived.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::{fmt, ptr, slice};

use ucx_sys as sys;

use super::inbox::InboxState;
use super::rma::Fill;
use super::{too_long, vec_for};
use crate::buffer::{Borrowed, Buffer, BufferMut, MemoryType};
use crate::context::Features;
use crate::endpoint::state::{EndpointState, Role};
use crate::endpoint::{Endpoint, EndpointId, control};
use crate::error::{BufferError, Error, ErrorKind, Result};
use crate::memory::shared_bytes::copy;
use crate::process::library::older_than;
use crate::request::Request;
use crate::request::data::{Data, Layout, Parts};
use crate::request::posted::{Started, Transfer};
use crate::workarounds::register::EAGER_TO_GPU;
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::core::Core;
use crate::worker::params::Params;
use crate::worker::slots::{Outcome, failure};
use crate::worker::threading::{Local, Threading};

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

    /// Whether the receiver learns the [sender](AmMessage::sender), so that it can answer.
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
                state.started(returned, Role::Send)
            },
        )
    }
}

/// What UCX's handler was given, and must be handed back once. Inboxes reuse these, so that a
/// message allocates nothing and is cheap to move.
#[derive(Default)]
pub(super) struct Arrival {
    /// Eager data or a rendezvous descriptor. Null once received, or if there is neither.
    pub(super) held: Cell<*mut c_void>,
    pub(super) len: usize,
    pub(super) is_rendezvous: bool,
    /// What it counts for in its inbox.
    pub(super) weight: usize,
    pub(super) header: Vec<u8>,
    pub(super) sender: Option<Rc<EndpointState>>,
}

impl Arrival {
    #[inline]
    pub(super) fn release(&self, core: &Core) {
        let held = self.held.replace(ptr::null_mut());
        if !held.is_null() {
            // SAFETY: the handler kept it, the worker is alive, and this is its one release.
            unsafe { sys::ucp_am_data_release(core.handle(), held) };
            if self.is_rendezvous {
                core.rouse();
            }
        }
    }
}

struct Taken {
    arrival: ManuallyDrop<Box<Arrival>>,
    inbox: Rc<InboxState>,
}

impl Drop for Taken {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the field's last use.
        self.inbox.recycle(unsafe { ManuallyDrop::take(&mut self.arrival) });
    }
}

/// An active message that has arrived. Dropping it discards the data, and its sender sees success.
pub struct AmMessage<M: Threading = Local> {
    taken: Bound<Taken, M>,
}

impl<M: Threading> AmMessage<M> {
    /// Call it with `worker` locked.
    #[inline(always)]
    pub(super) fn new(worker: &Worker<M>, arrival: Box<Arrival>, inbox: Rc<InboxState>) -> Self {
        AmMessage {
            taken: Bound::new(worker, Taken { arrival: ManuallyDrop::new(arrival), inbox }),
        }
    }

    #[inline(always)]
    fn arrival(&self) -> &Arrival {
        // SAFETY: the arrival is this message's alone, and changes only in calls that consume it.
        // Of its sender, only the id is read this way, which never changes.
        &unsafe { self.taken.get_unlocked() }.arrival
    }

    /// The header.
    pub fn header(&self) -> &[u8] {
        &self.arrival().header
    }

    /// The size of the data in bytes.
    pub fn len(&self) -> usize {
        self.arrival().len
    }

    /// Whether the data's size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The data of an eager message, without a copy. It is `None` for a rendezvous message, whose
    /// data is still with the sender. [`recv`](Self::recv) works for both.
    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        match self.arrival() {
            Arrival { is_rendezvous: true, .. } => None,
            Arrival { len: 0, .. } => Some(&[]),
            Arrival { held, len, .. } => {
                // SAFETY: UCX leaves held data in place until the message releases it.
                Some(unsafe { slice::from_raw_parts(held.get().cast(), *len) })
            }
        }
    }

    /// The endpoint that the message came on, to answer through.
    ///
    /// It is `None` unless the sender asked for a [reply](AmEnvelope::reply) and this worker had an
    /// endpoint to it: an accepted or connected one, or one made from the sender's address.
    pub fn sender(&self) -> Option<Endpoint<M>> {
        self.taken.with(|taken, _| {
            taken.arrival.sender.as_ref().map(|state| Endpoint::new(self.taken.worker(), state))
        })
    }

    /// The id of the [`sender`](Self::sender), which is cheaper to get.
    pub fn sender_id(&self) -> Option<EndpointId> {
        self.arrival().sender.as_ref().map(|sender| sender.id)
    }

    /// Receives the data into `buffer`'s space, which may be on a GPU. If it does not fit, it is
    /// discarded as [`Truncated`](ErrorKind::Truncated).
    ///
    /// Cancel-safe through `&mut`.
    pub fn recv<B: BufferMut>(self, mut buffer: B) -> Request<Fill<B>, M> {
        self.taken.worker().post(Data::space(&mut buffer), (buffer, self.len()), |core, data| {
            let arrival = &self.taken.get(core).arrival;
            if arrival.len > data.len() {
                return Err(too_long(Some(arrival.len), data.len()));
            }
            if arrival.len == 0 || !arrival.is_rendezvous && data.memory_type == MemoryType::Host {
                let from = self.data().unwrap_or_default();
                // SAFETY: the buffer's space has room for the data, which lies in UCX's memory.
                unsafe { copy(from.as_ptr(), data.bytes.cast(), from.len()) };
                return Ok(Started::Done(Outcome::default()));
            }
            let mut params = Params::am_receive(core.slots.next());
            let (start, _) = data.describe(core, &mut params)?;
            // Older releases crash on receiving eager data that they had to reassemble.
            if let Some(from) = self.data().filter(|_| EAGER_TO_GPU.is_on()) {
                // SAFETY: the buffer has space for the data, in memory that `describe` has admitted.
                return unsafe { copy_to_device(core, from, data) };
            }
            // SAFETY: this consumes the held descriptor, and the request or its slot owns the
            // buffer, which has space for the data, to the end.
            let returned = unsafe {
                sys::ucp_am_recv_data_nbx(
                    core.handle(),
                    arrival.held.replace(ptr::null_mut()),
                    start,
                    arrival.len,
                    params.as_ptr(),
                )
            };
            Started::read(returned, || core.slots.take(core), failure)
        })
    }

    /// As [`recv`](Self::recv), into a new `Vec` of the data's size.
    pub fn recv_vec(self) -> Request<Fill<Vec<u8>>, M> {
        match vec_for(self.len()) {
            Ok(bytes) => self.recv(bytes),
            Err(error) => Request::ready(Err(BufferError::new(error, Vec::new()))),
        }
    }
}

/// The copy that UCX makes for eager data, through a function that it exports without a header.
///
/// # Safety
///
/// `to` must have space for `from`, in a type of device memory that the worker can use.
unsafe fn copy_to_device(core: &Core, from: &[u8], to: Data) -> Result<Started> {
    type Unpack = unsafe extern "C" fn(
        sys::ucp_worker_h,
        *mut u8,
        *const u8,
        usize,
        sys::ucs_memory_type_t,
    ) -> sys::ucs_status_t;
    let function = sys::resolve(c"ucp_mem_type_unpack").ok_or_else(|| {
        let cure = "send it with Protocol::Rendezvous, or use UCX 1.22";
        Error::new(
            ErrorKind::Unsupported,
            format!("this UCX cannot copy eager data to a GPU: {cure}"),
        )
    })?;
    // SAFETY: it has these parameters from 1.13 to 1.21, and the memory is the caller's promise.
    let status = unsafe {
        let unpack = std::mem::transmute::<*mut c_void, Unpack>(function.as_ptr());
        unpack(core.handle(), to.bytes.cast(), from.as_ptr(), from.len(), to.memory_type.to_ucx())
    };
    // Only 1.13 is known to return a status.
    if older_than(14) && status != sys::UCS_OK {
        return Err(failure(status));
    }
    Ok(Started::Done(Outcome::default()))
}

impl<M: Threading> fmt::Debug for AmMessage<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AmMessage")
            .field("header_len", &self.header().len())
            .field("len", &self.len())
            .field("is_eager", &self.data().is_some())
            .finish()
    }
}
