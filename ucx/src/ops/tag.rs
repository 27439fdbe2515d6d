//! Tagged messages.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::rc::Rc;

use ucx_sys as sys;

use crate::buffer::{Borrowed, Buffer, BufferMut, set_each_filled};
use crate::context::Features;
use crate::endpoint::Endpoint;
use crate::endpoint::state::{EndpointState, Phase, Role};
use crate::error::{BufferError, ErrorKind, Result};
use crate::request::Request;
use crate::request::data::{Data, Layout, Parts, too_long};
use crate::request::posted::{Started, Transfer, posted};
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::counts::Kind;
use crate::worker::params::Params;
use crate::worker::slots::{Outcome, failure, sender_gone};
use crate::worker::threading::Threading;

/// Which tags a receive takes. A plain `u64` converts to the filter for exactly that tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TagFilter {
    pub(super) tag: u64,
    pub(super) mask: u64,
}

impl TagFilter {
    /// Every tag.
    pub const ANY: TagFilter = TagFilter::masked(0, 0);

    /// The tags that agree with `tag` in the bits that are set in `mask`.
    pub const fn masked(tag: u64, mask: u64) -> TagFilter {
        TagFilter { tag, mask }
    }
}

impl From<u64> for TagFilter {
    #[inline]
    fn from(tag: u64) -> TagFilter {
        TagFilter::masked(tag, u64::MAX)
    }
}

/// A message's tag and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct TagInfo {
    /// The tag that the sender gave it.
    pub tag: u64,
    /// Its size in bytes.
    pub len: usize,
}

/// A tagged message that has arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Received<B> {
    /// The tag that the sender gave it.
    pub tag: u64,
    /// Its size in bytes.
    pub len: usize,
    /// The buffer, which starts with the message. A `Vec` has the message's length.
    pub buffer: B,
}

type SendCall = unsafe extern "C" fn(
    sys::ucp_ep_h,
    *const c_void,
    usize,
    u64,
    *const sys::ucp_request_param_t,
) -> sys::ucs_status_ptr_t;

impl<M: Threading> Endpoint<M> {
    /// Sends `buffer`'s contents under `tag`, and gives the buffer back once it can be reused.
    ///
    /// A small message is then on its way; one above about 8 KiB may wait for the peer's receive.
    /// Messages on one endpoint are matched in the order sent. The peer's worker keeps those that
    /// it has no receive for, without limit.
    ///
    /// Dropping the request does not stop the send.
    #[inline(always)]
    pub fn tag_send<B: Buffer>(&self, tag: u64, buffer: B) -> Request<Transfer<B>, M> {
        self.send_tagged(sys::ucp_tag_send_nbx, tag, Data::contents(&buffer), buffer)
    }

    /// As [`tag_send`](Self::tag_send), but ends only when a receive has matched the message.
    pub fn tag_send_sync<B: Buffer>(&self, tag: u64, buffer: B) -> Request<Transfer<B>, M> {
        self.send_tagged(sys::ucp_tag_send_sync_nbx, tag, Data::contents(&buffer), buffer)
    }

    /// As [`tag_send`](Self::tag_send), for one message made of several buffers.
    pub fn tag_send_vectored<B: Buffer>(
        &self,
        tag: u64,
        buffers: Vec<B>,
    ) -> Request<Transfer<Vec<B>>, M> {
        self.send_tagged(
            sys::ucp_tag_send_nbx,
            tag,
            Parts::new(buffers.iter().map(Data::contents)),
            buffers,
        )
    }

    /// Sends borrowed bytes, and blocks until UCX is done with them. That can have no deadline;
    /// for one, use [`tag_send`](Self::tag_send).
    #[inline]
    pub fn tag_send_blocking(&self, tag: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the send ends before this returns, and only reads.
        self.tag_send(tag, unsafe { Borrowed::new(bytes) }).wait_for_borrow()?;
        Ok(())
    }

    /// As [`Worker::tag_recv`], but fails when this endpoint ends before a message has matched.
    ///
    /// Tags belong to the worker, so the message may come from any of its peers.
    pub fn tag_recv<B: BufferMut>(
        &self,
        filter: impl Into<TagFilter>,
        mut buffer: B,
    ) -> Request<TagRecv<B>, M> {
        let filter = filter.into();
        self.worker().post(Data::space(&mut buffer), buffer, |core, data| {
            let started = receive_matching(core, filter, &data)?;
            if let Started::Pending(slot) = started {
                let state: &Rc<EndpointState> = self.inner.get(core);
                state.track(slot, Role::Receive, state.clone());
                if state.phase.get() >= Phase::Finished {
                    slot.cancel(core);
                }
            }
            Ok(started)
        })
    }

    #[inline(always)]
    fn send_tagged<B: Send + 'static>(
        &self,
        send: SendCall,
        tag: u64,
        layout: Result<impl Layout>,
        payload: B,
    ) -> Request<Transfer<B>, M> {
        self.worker().post(
            layout,
            payload,
            #[inline(always)]
            |core, layout| {
                let state = self.inner.get(core);
                let endpoint = state.ready_for(Features::TAG)?;
                let mut params = Params::send(core.slots.next());
                let (start, count) = layout.describe(core, &mut params)?;
                state.sent_messages.set(true);
                // SAFETY: the endpoint is open, and the request or its slot owns the memory to the end.
                let returned = unsafe { send(endpoint, start, count, tag, params.as_ptr()) };
                state.count(Kind::TagSend, layout.len(), state.started(returned, Role::Send))
            },
        )
    }
}

impl<M: Threading> Worker<M> {
    /// Receives the next message that passes `filter`, from any peer, into `buffer`'s space.
    ///
    /// A message that does not fit is discarded, as [`Truncated`](ErrorKind::Truncated). For one of
    /// unknown size, use [`tag_recv_vec`](Self::tag_recv_vec). Until it has matched, this receive
    /// outlasts every peer; [`Endpoint::tag_recv`] does not. It fails as
    /// [`PeerLost`](ErrorKind::PeerLost) if its message's sender goes before the data has come.
    ///
    /// Cancel-safe through `&mut`. Dropping the request loses a message that has already matched.
    #[inline(always)]
    pub fn tag_recv<B: BufferMut>(
        &self,
        filter: impl Into<TagFilter>,
        mut buffer: B,
    ) -> Request<TagRecv<B>, M> {
        let filter = filter.into();
        self.post(
            Data::space(&mut buffer),
            buffer,
            #[inline(always)]
            |core, data| receive_matching(core, filter, &data),
        )
    }

    /// As [`tag_recv`](Self::tag_recv), filling the space of each buffer in turn.
    pub fn tag_recv_vectored<B: BufferMut>(
        &self,
        filter: impl Into<TagFilter>,
        mut buffers: Vec<B>,
    ) -> Request<TagRecvVectored<B>, M> {
        let filter = filter.into();
        self.post(Parts::new(buffers.iter_mut().map(Data::space)), buffers, |core, parts| {
            receive_matching(core, filter, &parts)
        })
    }

    /// Receives into borrowed bytes, and blocks until a message has come. That can have no
    /// deadline; for one, use [`tag_recv`](Self::tag_recv).
    #[inline]
    pub fn tag_recv_blocking(
        &self,
        filter: impl Into<TagFilter>,
        into: &mut [u8],
    ) -> Result<TagInfo> {
        // SAFETY: the receive ends before this returns, and the borrow is exclusive.
        let Received { tag, len, .. } =
            self.tag_recv(filter, unsafe { Borrowed::new(&raw mut *into) }).wait_for_borrow()?;
        Ok(TagInfo { tag, len })
    }
}

#[inline(always)]
fn receive_matching(core: &Core, filter: TagFilter, layout: &impl Layout) -> Result<Started> {
    check_tag_feature(core)?;
    // SAFETY: the worker is alive, and the request or its slot owns the memory to the end.
    let started = receive(core, layout, |start, count, params| unsafe {
        sys::ucp_tag_recv_nbx(core.handle(), start, count, filter.tag, filter.mask, params)
    })?;
    if let Started::Done(outcome) = &started {
        core.counts.add(Kind::TagReceive, 1, outcome.len as u64);
    }
    Ok(started)
}

#[inline(always)]
pub(super) fn check_tag_feature(core: &Core) -> Result<()> {
    if core.profile.features.contains(Features::TAG) {
        Ok(())
    } else {
        core.profile.check_features(Features::TAG)
    }
}

/// Posts a receive with `post`, which is called unless this fails first.
#[inline(always)]
pub(super) fn receive(
    core: &Core,
    layout: &impl Layout,
    post: impl FnOnce(*mut c_void, usize, *const sys::ucp_request_param_t) -> sys::ucs_status_ptr_t,
) -> Result<Started> {
    let mut params = Params::tag_receive(core.slots.next());
    let (start, count) = layout.describe(core, &mut params)?;
    let mut info = MaybeUninit::<sys::ucp_tag_recv_info_t>::uninit();
    // Before 1.16, only the callback tells a message's tag and size.
    if sys::UCP_API_MINOR < 16 {
        params.always_call_back()
    } else {
        params.set_tag_info(info.as_mut_ptr())
    }
    let returned = post(start, count, params.as_ptr());
    if sys::UCS_PTR_IS_PTR(returned) {
        return Ok(Started::Pending(core.slots.take_for_receive(core, returned)));
    }
    // A synchronous sender's acknowledgement may be queued.
    core.rouse();
    match sys::UCS_PTR_RAW_STATUS(returned) {
        sys::UCS_OK => {
            // SAFETY: UCX fills it in when a receive succeeds at once.
            let info = unsafe { info.assume_init() };
            Ok(Started::Done(Outcome { len: info.length, tag: info.sender_tag }))
        }
        sys::UCS_ERR_CANCELED => Err(sender_gone()),
        status => Err(failure(status)),
    }
}

#[cold]
fn explain<B>(error: crate::Error, outcome: Outcome, space: usize, buffer: B) -> BufferError<B> {
    if error.kind() != ErrorKind::Truncated {
        return BufferError::new(error, buffer);
    }
    let better = too_long(Some(outcome.len).filter(|&len| len > space), space);
    BufferError::new(error.restate(ErrorKind::Truncated, better.to_string()), buffer)
}

posted! {
    /// See [`Worker::tag_recv`].
    TagRecv<B: BufferMut>(B) -> Result<Received<B>, BufferError<B>>,
    |mut buffer, outcome, result| match result {
        Ok(()) => {
            // SAFETY: UCX has written that many bytes of the space.
            unsafe { buffer.set_filled(outcome.len) };
            Ok(Received { tag: outcome.tag, len: outcome.len, buffer })
        }
        Err(error) => Err(explain(error, outcome, buffer.space().len(), buffer)),
    }
}

posted! {
    /// See [`Worker::tag_recv_vectored`].
    TagRecvVectored<B: BufferMut>(Vec<B>) -> Result<Received<Vec<B>>, BufferError<Vec<B>>>,
    |mut buffers, outcome, result| match result {
        Ok(()) => {
            // SAFETY: UCX fills each space whole before it turns to the next.
            unsafe { set_each_filled(&mut buffers, outcome.len) };
            Ok(Received { tag: outcome.tag, len: outcome.len, buffer: buffers })
        }
        Err(error) => Err(explain(error, outcome, buffers.iter_mut().map(|buffer| buffer.space().len()).sum(), buffers)),
    }
}
