//! Sending: the calls, their checks, and a message on its way to the driver.

use super::copy::total_len;
use super::frame::FRAME_LEN;
use super::loan::{Source, lend, only, prepare};
use super::queue::{Reply, closed};
use super::{Mesh, Request};
use crate::{Buffer, BufferError, Error, ErrorKind, MemoryType, Result, Threading};

/// Small enough for one packet of any transport, so that a program does not depend on which.
const MAX_HEADER: usize = 1024;

/// A send that ends by giving back `T`, which is a buffer or a `Vec` of them.
type Sending<T, M> = Request<Result<T, BufferError<T>>, M>;

/// A message to send.
pub(super) struct Outgoing {
    /// How many sends to its peer were made before it. The mailbox sets this.
    pub number: u64,
    pub header: Vec<u8>,
    /// The size of the header and the data.
    pub bytes: usize,
    pub source: Source,
}

impl<M: Threading> Mesh<M> {
    /// Sends `buffer`'s contents to `peer`, connecting first if need be. It succeeds, and gives the
    /// buffer back, once the message is in the peer's queue. `peer` may be this node's own id.
    ///
    /// A peer gets messages in the order of these calls, so there is no need to wait for one send
    /// before making the next. A loss or a timeout also fails the sends that wait behind. After
    /// any failed send, the next message to arrive [follows a gap](super::Message::follows_gap).
    ///
    /// | Error | Cause | Has it arrived? |
    /// |---|---|---|
    /// | [`Exhausted`](ErrorKind::Exhausted) | The [send limit](super::MeshBuilder::send_limit) is reached; see [`send_when_room`](Self::send_when_room) | No |
    /// | [`TimedOut`](ErrorKind::TimedOut) | No connection, or no room at the peer, within the [send timeout](super::MeshBuilder::send_timeout) of this send or an earlier one | No |
    /// | [`Unreachable`](ErrorKind::Unreachable) | The peer has no address and no connection | No |
    /// | [`Unsupported`](ErrorKind::Unsupported) | Device memory for this node itself | No |
    /// | [`Config`](ErrorKind::Config) | The address leads to another node, or is of the wrong IP version | No |
    /// | [`InUse`](ErrorKind::InUse) | Another live node has this node's id | Perhaps |
    /// | [`InvalidData`](ErrorKind::InvalidData) | The peer speaks another mesh format | Perhaps |
    /// | [`PeerLost`](ErrorKind::PeerLost), [`Closed`](ErrorKind::Closed) | The connection ended | Perhaps |
    ///
    /// Dropping the future does not stop the send, and loses only its result.
    pub fn send<B: Buffer>(&self, peer: u64, buffer: B) -> Request<Result<B, BufferError<B>>, M> {
        self.send_with_header(peer, &[], buffer)
    }

    /// As [`send`](Self::send), with a header of up to 1 KiB, which is copied. The reader can see
    /// it before it [chooses a buffer](Self::incoming).
    ///
    /// A longer header fails as [`InvalidInput`](ErrorKind::InvalidInput). A node of the first
    /// release takes only an empty one: any other fails as [`Unsupported`](ErrorKind::Unsupported),
    /// with the sends that wait behind it.
    ///
    /// Dropping the future does not stop the send, and loses only its result.
    pub fn send_with_header<B: Buffer>(
        &self,
        peer: u64,
        header: &[u8],
        buffer: B,
    ) -> Request<Result<B, BufferError<B>>, M> {
        self.post(peer, header, vec![buffer], only, None)
    }

    /// As [`send_with_header`](Self::send_with_header), with data made of several buffers of one
    /// memory type. They make one message, and go to UCX as they are. Box buffers of different types
    /// as `Box<dyn Buffer>`.
    ///
    /// Dropping the future does not stop the send, and loses only its result.
    pub fn send_vectored<B: Buffer>(
        &self,
        peer: u64,
        header: &[u8],
        buffers: Vec<B>,
    ) -> Request<Result<Vec<B>, BufferError<Vec<B>>>, M> {
        self.post(peer, header, buffers, |buffers| buffers, None)
    }

    /// As [`send_vectored`](Self::send_vectored), but it waits at the
    /// [send limit](super::MeshBuilder::send_limit) instead of failing.
    ///
    /// The message takes its place in the order, and its send timeout starts, at this call. The
    /// future ends when the message is within the limit or has failed, and gives the send itself. So
    /// a producer that awaits each of these has at most the limit and one message unfinished. To
    /// block, pass it to [`Worker::block_on`](crate::Worker::block_on).
    ///
    /// Cancel-safe through `&mut`. Dropping the future does not stop the send, and loses its result.
    #[allow(clippy::async_yields_async, reason = "the room and the arrival are two waits")]
    #[allow(clippy::type_complexity, reason = "an alias would be one more public name")]
    pub fn send_when_room<B: Buffer>(
        &self,
        peer: u64,
        header: &[u8],
        buffers: Vec<B>,
    ) -> impl Future<Output = Request<Result<Vec<B>, BufferError<Vec<B>>>, M>> + use<B, M> {
        let (reply, answer) = Reply::new();
        let send = self.post(peer, header, buffers, |buffers| buffers, Some(reply));
        let room = Request::new(self, answer);
        async move {
            // If there will never be room, the send says why.
            _ = room.await;
            send
        }
    }

    fn post<B: Buffer, T: Send + 'static>(
        &self,
        peer: u64,
        header: &[u8],
        buffers: Vec<B>,
        pack: fn(Vec<B>) -> T,
        room: Option<Reply<()>>,
    ) -> Sending<T, M> {
        let checked = self.check_message(peer, header, &buffers);
        let bytes = total_len(&buffers).saturating_add(header.len());
        let (source, returned) = lend(buffers, pack, |lent| Box::new(lent) as _, closed);
        let message = Outgoing { number: 0, header: header.to_vec(), bytes, source };
        self.0.mailbox.post_message(peer, message, checked, room);
        Request::new(self, returned)
    }

    fn check_message(&self, peer: u64, header: &[u8], buffers: &[impl Buffer]) -> Result<()> {
        if !header.is_empty() {
            let most = MAX_HEADER.min(self.worker().max_am_header().saturating_sub(FRAME_LEN));
            if header.len() > most {
                let message = format!(
                    "a header of {} bytes is above the limit of {most}: send the rest as data",
                    header.len()
                );
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
        }
        let memory_type = prepare(buffers, self.worker().context())?;
        if peer == self.id() && memory_type != MemoryType::Host {
            let message = format!(
                "node {peer} cannot send {memory_type:?} memory to itself: copy it to the host first"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }
}
