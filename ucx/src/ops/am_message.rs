//! An active message that has arrived, and receiving its data.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::{fmt, ptr, slice};

use ucx_sys as sys;

use super::inbox::InboxState;
use super::rma::Fill;
use crate::buffer::{BufferMut, MemoryType, set_each_filled, vec_for};
use crate::endpoint::state::EndpointState;
use crate::endpoint::{Endpoint, EndpointId};
use crate::error::{BufferError, Error, ErrorKind, Result};
use crate::memory::shared_bytes::copy;
use crate::process::library::older_than;
use crate::request::Request;
use crate::request::data::{Data, Layout, Parts};
use crate::request::posted::{Started, posted, with_buffer};
use crate::workarounds::register::EAGER_TO_GPU;
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::core::Core;
use crate::worker::counts::Kind;
use crate::worker::lock::Locked;
use crate::worker::params::Params;
use crate::worker::slots::{Label, Outcome, failure};
use crate::worker::threading::{Local, Threading};
use crate::worker::timeline::Began;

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
    pub(super) arrived: Began,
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
    /// It is `None` unless the sender asked for a [reply](crate::AmEnvelope::reply) and this worker had an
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
        let space = Data::space(&mut buffer).and_then(|data| data.first(self.len()));
        self.taken
            .worker()
            .post(space, (buffer, self.len()), |core, data| self.receive_into(core, &data, &[data]))
    }

    /// As [`recv`](Self::recv), filling the space of each buffer in turn.
    ///
    /// Cancel-safe through `&mut`.
    pub fn recv_vectored<B: BufferMut>(self, mut buffers: Vec<B>) -> Request<FillVectored<B>, M> {
        let spaces = Parts::new(buffers.iter_mut().map(Data::space));
        let spaces = spaces.and_then(|parts| parts.first(self.len()));
        self.taken.worker().post(spaces, (buffers, self.len()), |core, parts| {
            self.receive_into(core, &parts, parts.as_slice())
        })
    }

    /// `layout` is made of `parts`, which have the data's size in all, and which the request owns.
    fn receive_into(
        &self,
        core: &Locked<'_>,
        layout: &impl Layout,
        parts: &[Data],
    ) -> Result<Started> {
        let arrival = &self.taken.get(core).arrival;
        let is_on_host = parts.iter().all(|part| part.memory_type == MemoryType::Host);
        let mut params = Params::am_receive(core.slots.next());
        let (start, count) = layout.describe(core, &mut params)?;
        // Older releases crash when they receive to a GPU eager data that they had to reassemble.
        let is_copied_here = is_on_host || arrival.len == 0 || EAGER_TO_GPU.is_on();
        let data = if arrival.len == 0 { Some(&[][..]) } else { self.data() };
        if let Some(mut rest) = data.filter(|_| is_copied_here) {
            for &part in parts.iter().filter(|part| part.len() > 0) {
                let from;
                (from, rest) = rest.split_at(part.len());
                // SAFETY: the part has the size of `from`, in memory that `describe` has admitted.
                unsafe {
                    if is_on_host {
                        copy(from.as_ptr(), part.bytes.cast(), from.len());
                    } else {
                        copy_to_device(core, from, part)?;
                    }
                }
            }
            return Ok(Started::Done(Outcome::default()));
        }
        // SAFETY: this consumes the held descriptor, and the request or its slot owns the memory,
        // which has space for the data, to the end.
        let returned = unsafe {
            let held = arrival.held.replace(ptr::null_mut());
            sys::ucp_am_recv_data_nbx(core.handle(), held, start, count, params.as_ptr())
        };
        let take_slot = || {
            let slot = core.slots.take(core);
            slot.set_label(Label { kind: Kind::AmReceive, bytes: arrival.len, endpoint: None });
            slot
        };
        Started::read(returned, take_slot, failure)
    }

    /// As [`recv`](Self::recv), into a new `Vec` of the data's size.
    pub fn recv_vec(self) -> Request<Fill<Vec<u8>>, M> {
        match vec_for(self.len()) {
            Ok(bytes) => self.recv(bytes),
            Err(error) => Request::ready(Err(BufferError::new(error, Vec::new()))),
        }
    }
}

posted! {
    /// See [`AmMessage::recv_vectored`].
    FillVectored<B: BufferMut>((Vec<B>, usize)) -> Result<Vec<B>, BufferError<Vec<B>>>,
    |(mut buffers, len), _, result| {
        if result.is_ok() {
            // SAFETY: the receive has written that many bytes, one space after the other.
            unsafe { set_each_filled(&mut buffers, len) };
        }
        with_buffer(buffers, result)
    }
}

/// The copy that UCX makes for eager data, through a function that it exports without a header.
///
/// # Safety
///
/// `to` must have space for `from`, in a type of device memory that the worker can use.
unsafe fn copy_to_device(core: &Core, from: &[u8], to: Data) -> Result<()> {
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
    Ok(())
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
