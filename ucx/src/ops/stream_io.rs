//! An endpoint's byte stream behind the I/O traits of `std`, `futures` and `tokio`.

use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, Waker, ready};
use std::time::Duration;
use std::{fmt, future, io};

use crate::endpoint::control_header::Header;
use crate::endpoint::state::EndpointState;
use crate::endpoint::table::Table;
use crate::endpoint::{Endpoint, control};
use crate::error::{Error, ErrorKind, Result};
use crate::request::posted::{Completion, Transfer};
use crate::request::{Operation, Request, poll_next};
use crate::worker::Worker;
use crate::worker::core::Core;
use crate::worker::lock::Locked;
use crate::worker::threading::{Local, Threading};
use crate::worker::wait_list::Ticket;

/// The most that one write takes, and how many writes may be pending.
const CHUNK: usize = 256 << 10;
const PENDING_CHUNKS: usize = 8;

/// The writer sets a checkpoint after this many bytes, and waits when too many are unanswered.
const CHECKPOINT_INTERVAL: usize = 1 << 20;
const PENDING_CHECKPOINTS: usize = 4;

impl<M: Threading> Endpoint<M> {
    /// The endpoint's byte stream. There is one, so a second call is an error.
    ///
    /// By worker address, each side must have made its endpoint to the other before either writes.
    pub fn stream(&self) -> Result<Stream<M>> {
        self.inner.with(|state, core| {
            state.check_new_reader()?;
            state.stream.borrow_mut().is_open = true;
            state.collect_stream_data();
            if !state.handle().is_null() {
                core.extension::<Table>().add_stream_reader(core);
            }
            Ok::<(), Error>(())
        })?;
        Ok(Stream {
            readable: None,
            sends: VecDeque::new(),
            spare: Vec::new(),
            checkpoints: VecDeque::new(),
            since_checkpoint: 0,
            end: End::Open,
            timeout: None,
            endpoint: self.clone(),
        })
    }
}

/// A reliable, ordered stream of bytes in both directions, much as a TCP stream is.
///
/// It implements `std::io::{Read, Write}`, `futures::io::{AsyncRead, AsyncWrite}` and, with the
/// `tokio` feature, tokio's two traits. Their single reads and writes are cancel-safe.
///
/// A write is posted at once, and waits while the peer has about 5 MiB unread. After the peer's
/// [`finish`](Self::finish) or graceful close, reads give the remaining bytes and then end of file.
/// After its loss they give the bytes that were saved and then an error.
///
/// A peer on plain UCX has neither flow control nor an end of file: its close reads as an error.
pub struct Stream<M: Threading = Local> {
    readable: Option<Request<Readable, M>>,
    sends: VecDeque<Request<Transfer<Vec<u8>>, M>>,
    spare: Vec<Vec<u8>>,
    checkpoints: VecDeque<Request<Completion, M>>,
    since_checkpoint: usize,
    end: End<M>,
    timeout: Option<Duration>,
    endpoint: Endpoint<M>,
}

enum End<M: Threading> {
    Open,
    Announcing(Request<Completion, M>),
    Announced,
}

impl<M: Threading> Stream<M> {
    /// The stream's endpoint.
    pub fn endpoint(&self) -> &Endpoint<M> {
        &self.endpoint
    }

    /// Gives each blocking call a deadline, after which it fails as `TimedOut`. A read or write
    /// has then moved nothing, and a [`finish`](Self::finish) goes on.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    /// Ends the writing direction, and blocks until the peer's worker has all that was written.
    /// Reading goes on. Async code has `close` or `shutdown` for this.
    pub fn finish(&mut self) -> io::Result<()> {
        self.block(Self::poll_finish)
    }

    fn block<T>(
        &mut self,
        mut poll: impl FnMut(&mut Self, &mut task::Context<'_>) -> Poll<Result<T>>,
    ) -> io::Result<T> {
        let (worker, timeout) =
            (self.endpoint.worker().clone(), self.timeout.unwrap_or(Duration::MAX));
        Ok(worker.block_on_timeout(future::poll_fn(|cx| poll(self, cx)), timeout)??)
    }

    fn poll_read_into(
        &mut self,
        cx: &mut task::Context<'_>,
        into: &mut [u8],
    ) -> Poll<Result<usize>> {
        let Stream { readable, endpoint, .. } = self;
        if into.is_empty() {
            return Poll::Ready(Ok(0));
        }
        ready!(poll_next(readable, cx, || {
            endpoint.inner.with(|state, _| {
                Request::pending(endpoint.worker(), Readable(Rc::clone(state), Ticket::default()))
            })
        }));
        // SAFETY: `into` is an exclusive slice.
        Poll::Ready(endpoint.inner.with(|state, _| unsafe { state.read_stream(into) }))
    }

    fn poll_write_from(&mut self, cx: &mut task::Context<'_>, bytes: &[u8]) -> Poll<Result<usize>> {
        if !matches!(self.end, End::Open) {
            return Poll::Ready(Err(Error::new(
                ErrorKind::Closed,
                "the stream's writing direction was ended",
            )));
        }
        ready!(self.poll_sends(cx, PENDING_CHUNKS - 1))?;
        while self.checkpoints.len() >= PENDING_CHECKPOINTS {
            // A failed checkpoint means a failed endpoint, which the send will report.
            _ = ready!(Pin::new(&mut self.checkpoints[0]).poll(cx));
            self.checkpoints.pop_front();
        }
        let mut chunk = self.spare.pop().unwrap_or_default();
        chunk.clear();
        chunk.extend_from_slice(&bytes[..bytes.len().min(CHUNK)]);
        let (len, mut send) = (chunk.len(), self.endpoint.stream_send(chunk));
        if send.is_finished() {
            self.spare.push(send.wait()?)
        } else {
            self.sends.push_back(send)
        }

        self.since_checkpoint += len;
        if self.since_checkpoint >= CHECKPOINT_INTERVAL {
            self.since_checkpoint = 0;
            self.checkpoints.push_back(self.mark(Header::Checkpoint));
        }
        Poll::Ready(Ok(len))
    }

    /// Waits until at most `most` sends are pending.
    fn poll_sends(&mut self, cx: &mut task::Context<'_>, most: usize) -> Poll<Result<()>> {
        while self.sends.len() > most {
            let sent = ready!(Pin::new(&mut self.sends[0]).poll(cx));
            self.sends.pop_front();
            self.spare.push(sent?);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_finish(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        ready!(self.poll_sends(cx, 0))?;
        if let End::Open = self.end {
            self.end = End::Announcing(self.mark(Header::EndOfStream));
        }
        let End::Announcing(marker) = &mut self.end else { return Poll::Ready(Ok(())) };
        let result = ready!(Pin::new(marker).poll(cx));
        // A peer that has closed gracefully wants no more, so there is nothing left to tell it.
        let is_told =
            result.is_ok() || self.endpoint.inner.with(|state, _| state.peer_said_goodbye());
        self.end = if is_told { End::Announced } else { End::Open };
        Poll::Ready(if is_told { Ok(()) } else { result })
    }

    fn mark(&self, kind: Header) -> Request<Completion, M> {
        self.endpoint
            .worker()
            .post(Ok(()), (), |core, ()| control::send_marker(self.endpoint.inner.get(core), kind))
    }
}

impl<M: Threading> io::Read for Stream<M> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.block(|stream, cx| stream.poll_read_into(cx, into))
    }
}

impl<M: Threading> io::Write for Stream<M> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.block(|stream, cx| stream.poll_write_from(cx, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.block(|stream, cx| stream.poll_sends(cx, 0))
    }
}

impl<M: Threading> futures_io::AsyncRead for Stream<M> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_read_into(cx, into).map_err(Into::into)
    }
}

/// The two `AsyncWrite` traits differ in one name.
macro_rules! async_write {
    ($trait:path, $poll_end:ident) => {
        impl<M: Threading> $trait for Stream<M> {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut task::Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().poll_write_from(cx, bytes).map_err(Into::into)
            }

            fn poll_flush(
                self: Pin<&mut Self>,
                cx: &mut task::Context<'_>,
            ) -> Poll<io::Result<()>> {
                self.get_mut().poll_sends(cx, 0).map_err(Into::into)
            }

            fn $poll_end(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
                self.get_mut().poll_finish(cx).map_err(Into::into)
            }
        }
    };
}

async_write!(futures_io::AsyncWrite, poll_close);
#[cfg(feature = "tokio")]
async_write!(tokio::io::AsyncWrite, poll_shutdown);

#[cfg(feature = "tokio")]
impl<M: Threading> tokio::io::AsyncRead for Stream<M> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        into: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let room = into.initialize_unfilled_to(into.remaining().min(CHUNK));
        let count = ready!(self.get_mut().poll_read_into(cx, room))?;
        into.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<M: Threading> fmt::Debug for Stream<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}

/// Waits until a read would not block.
struct Readable(Rc<EndpointState>, Ticket);

impl<M: Threading> Operation<M> for Readable {
    type Output = ();

    fn poll(&mut self, core: &Core, waker: Option<&Waker>) -> bool {
        let Readable(state, ticket) = self;
        state.waiters.poll(core, ticket, waker, || state.is_readable())
    }

    fn finish(self, _: &Worker<M>, core: Locked<'_>) {
        Operation::<M>::abandon(self, &core);
    }

    fn abandon(self, core: &Core) {
        self.0.waiters.leave(core, &self.1);
    }
}
