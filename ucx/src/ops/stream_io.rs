//! An endpoint's byte stream behind the I/O traits of `std`, `futures` and `tokio`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::IoSlice;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll, ready};
use std::time::Duration;
use std::{fmt, future, io};

use super::stream_write::Source;
use crate::endpoint::control_header::Header;
use crate::endpoint::state::EndpointState;
use crate::endpoint::table::Table;
use crate::endpoint::{Endpoint, control};
use crate::error::{Error, ErrorKind, Result};
use crate::request::posted::{Completion, Transfer};
use crate::request::{Request, with_budget};
use crate::worker::bound::Bound;
use crate::worker::counts::Kind;
use crate::worker::threading::{Local, Threading};
use crate::worker::wait_list::Ticket;

/// The most that one write takes, and how many writes may be pending.
const CHUNK: usize = 256 << 10;
const PENDING_CHUNKS: usize = 8;

/// The writer sets a checkpoint after this many bytes, and waits when too many are unanswered.
pub(crate) const CHECKPOINT_INTERVAL: usize = 1 << 20;
pub(crate) const PENDING_CHECKPOINTS: usize = 4;

impl<M: Threading> Endpoint<M> {
    /// The endpoint's byte stream. There is one, so a second call is an error.
    ///
    /// By worker address, each side must have made its endpoint to the other before either writes.
    pub fn stream(&self) -> Result<Stream<M>> {
        let reader = self.inner.with(|state, core| {
            state.check_new_reader()?;
            state.stream.borrow_mut().is_open = true;
            state.collect_stream_data();
            if !state.handle().is_null() {
                core.extension::<Table>().add_stream_reader(core);
            }
            Ok::<_, Error>(Bound::new(self.worker(), Reader(Rc::clone(state), RefCell::default())))
        })?;
        Ok(Stream {
            reader,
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
    reader: Bound<Reader, M>,
    sends: VecDeque<Request<Transfer<Source>, M>>,
    spare: Vec<Source>,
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

    /// # Safety
    ///
    /// `into` must be writable host memory.
    unsafe fn poll_read_into(
        &mut self,
        cx: &mut task::Context<'_>,
        into: *mut [u8],
    ) -> Poll<Result<usize>> {
        if into.is_empty() {
            return Poll::Ready(Ok(0));
        }
        // SAFETY: only the reference is taken here. It is used with the worker locked.
        let Reader(state, ticket) = unsafe { self.reader.get_unlocked() };
        with_budget(cx, |waker| {
            let core = self.reader.worker().poll_until(waker, |core, waker| {
                state.waiters.poll(core, &mut ticket.borrow_mut(), waker, || state.is_readable())
            })?;
            state.waiters.leave(&core, &ticket.take());
            // SAFETY: the caller's promise.
            Some(unsafe { state.read_stream(into) })
        })
    }

    fn poll_read_slice(
        &mut self,
        cx: &mut task::Context<'_>,
        into: &mut [u8],
    ) -> Poll<Result<usize>> {
        // SAFETY: `into` is an exclusive slice.
        unsafe { self.poll_read_into(cx, into) }
    }

    fn poll_write_from(
        &mut self,
        cx: &mut task::Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<Result<usize>> {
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
        let len = slices.iter().fold(0, |len, slice| CHUNK.min(len + slice.len()));
        // An empty send fails an assertion in a receiver on UCX 1.13.
        if len == 0 {
            return Poll::Ready(self.endpoint.error().map_or(Ok(0), Err));
        }
        let source = self.spare.pop().unwrap_or_default();
        let mut send = self.endpoint.write_to_stream(slices, len, source);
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
        self.endpoint.worker().post(Ok(()), (), |core, ()| {
            let state = self.endpoint.inner.get(core);
            let started = control::send_marker(state, kind);
            if kind == Header::Checkpoint {
                state.count(Kind::Checkpoint, 0, started)
            } else {
                started
            }
        })
    }
}

impl<M: Threading> io::Read for Stream<M> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.block(|stream, cx| stream.poll_read_slice(cx, into))
    }
}

impl<M: Threading> io::Write for Stream<M> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.block(|stream, cx| stream.poll_write_from(cx, slices))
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
        self.get_mut().poll_read_slice(cx, into).map_err(Into::into)
    }
}

/// The two `AsyncWrite` traits differ in one name, and in one method that only tokio's has.
macro_rules! async_write {
    ($trait:path, $poll_end:ident, { $($more:item)* }) => {
        impl<M: Threading> $trait for Stream<M> {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut task::Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().poll_write_from(cx, &[IoSlice::new(bytes)]).map_err(Into::into)
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut task::Context<'_>,
                slices: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                self.get_mut().poll_write_from(cx, slices).map_err(Into::into)
            }

            $($more)*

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

async_write!(futures_io::AsyncWrite, poll_close, {});
#[cfg(feature = "tokio")]
async_write!(tokio::io::AsyncWrite, poll_shutdown, {
    fn is_write_vectored(&self) -> bool {
        true
    }
});

#[cfg(feature = "tokio")]
impl<M: Threading> tokio::io::AsyncRead for Stream<M> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
        into: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // SAFETY: the unfilled part is an exclusive slice, into which only received bytes go, so
        // the first `count` are then initialised.
        let count = unsafe {
            let room = std::ptr::from_mut(into.unfilled_mut()) as *mut [u8];
            let count = ready!(self.get_mut().poll_read_into(cx, room))?;
            into.assume_init(count);
            count
        };
        into.advance(count);
        Poll::Ready(Ok(()))
    }
}

impl<M: Threading> fmt::Debug for Stream<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unread = self.reader.with(|reader, _| reader.0.stream.borrow().len());
        f.debug_struct("Stream")
            .field("endpoint", &self.endpoint)
            .field("unread", &unread)
            .field("is_finished", &!matches!(self.end, End::Open))
            .finish()
    }
}

/// A stream's place among those who wait on its endpoint.
struct Reader(Rc<EndpointState>, RefCell<Ticket>);

impl Drop for Reader {
    fn drop(&mut self) {
        self.0.waiters.leave(self.0.core(), self.1.get_mut());
    }
}
