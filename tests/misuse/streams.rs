//! Byte streams, through owned buffers and through the I/O traits.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures::{AsyncRead, AsyncWrite};
use ucx::{ErrorKind, Stream};

use crate::buffer::contents;
use crate::connections::State;
use crate::operation::{Due, Stake};
use crate::program::Program;
use crate::temper::{Flag, Temper, discard};
use crate::world::Kind;

#[derive(Default)]
enum Reader<M: Kind> {
    #[default]
    Free,
    Receiving,
    Stream(Box<Stream<M>>),
    Lost,
}

pub struct StreamEnd<M: Kind> {
    reader: Reader<M>,
    written: usize,
    read: usize,
    is_finished: bool,
}

impl<M: Kind> Default for StreamEnd<M> {
    fn default() -> Self {
        StreamEnd { reader: Reader::Free, written: 0, read: 0, is_finished: false }
    }
}

impl<M: Kind> StreamEnd<M> {
    pub fn lose_reader(&mut self, for_good: bool) {
        self.reader = if for_good { Reader::Lost } else { Reader::Free };
    }

    pub fn take_handle(&mut self) -> impl Sized + use<M> {
        std::mem::replace(&mut self.reader, Reader::Lost)
    }
}

/// Where an end's stream starts in the pattern, so that bytes on the wrong stream show.
fn start(number: u64, end: usize) -> usize {
    number as usize * 16 + end
}

impl<M: Kind> Program<M> {
    fn waker(&mut self) -> Waker {
        Flag::new(Temper::random(&mut self.rng)).into()
    }

    pub fn write_stream(&mut self, end: usize) {
        let (endpoint, len, choice) = (self.endpoint(end), self.size(), self.rng.u8(..8));
        let (waker, is_open) = (self.waker(), self.ends[end].state == State::Open);
        let (is_sound, sent) = (is_open && self.is_sound(end), self.sent(end));
        self.trace(format_args!("writing {len} bytes to end {end} in way {choice}"));
        let it = &mut self.ends[end].stream;
        let written_before = it.written;
        let bytes = contents(start(self.number, end) + it.written, len);
        let cx = &mut Context::from_waker(&waker);
        match (&mut it.reader, choice) {
            (Reader::Stream(stream), 0) => {
                let polled = Pin::new(stream).poll_close(cx);
                assert!(!(is_sound && matches!(polled, Poll::Ready(Err(_)))), "{polled:?}");
                it.is_finished = true;
            }
            _ if it.is_finished => {}
            (Reader::Stream(stream), 1..5) => match Pin::new(stream).poll_write(cx, bytes) {
                Poll::Ready(Ok(count)) => it.written += count,
                Poll::Ready(Err(error)) => assert!(!is_sound, "{error:?}"),
                Poll::Pending => {}
            },
            (_, 5) => {
                it.written += if is_open { len } else { 0 };
                let send = endpoint.stream_send_vectored(self.filled_parts(bytes));
                self.track("stream_send_vectored", Due::OnEnd(end), send, self.sent(end));
            }
            _ => {
                it.written += if is_open { len } else { 0 };
                let send = endpoint.stream_send(self.filled(bytes));
                self.track("stream_send", Due::OnEnd(end), send, sent);
            }
        }
        self.count(end, "stream_sends", self.ends[end].stream.written - written_before);
    }

    pub fn read_stream(&mut self, end: usize) {
        let room = self.size().max(1);
        match self.ends[end].stream.reader {
            Reader::Free if self.rng.u8(..3) == 0 => {
                self.trace(format_args!("opening the stream of end {end}"));
                let stream = self.endpoint(end).stream().unwrap();
                self.ends[end].stream.reader = Reader::Stream(Box::new(stream));
            }
            Reader::Receiving | Reader::Lost => {
                assert_eq!(self.endpoint(end).stream().unwrap_err().kind(), ErrorKind::InUse);
            }
            _ => self.read_some(end, room),
        }
    }

    fn read_some(&mut self, end: usize, room: usize) {
        let waker = self.waker();
        match &mut self.ends[end].stream.reader {
            Reader::Stream(stream) => {
                let mut bytes = vec![0; room];
                match Pin::new(stream).poll_read(&mut Context::from_waker(&waker), &mut bytes) {
                    Poll::Ready(Ok(count)) => self.was_read(end, &bytes[..count]),
                    Poll::Ready(Err(error)) => self.read_failed(end, &error),
                    Poll::Pending => {}
                }
            }
            reader @ Reader::Free => {
                *reader = Reader::Receiving;
                let receive = self.endpoint(end).stream_recv(self.space(room));
                let check = move |program: &mut Self, result: Result<(usize, _), _>| {
                    program.ends[end].stream.reader = Reader::Free;
                    program.stream_received(end, result);
                };
                self.track("stream_recv", Due::Waiting(end % 2), receive, check).stake =
                    Stake::Reader(end);
            }
            Reader::Receiving | Reader::Lost => {}
        }
    }

    fn stream_received(
        &mut self,
        end: usize,
        result: Result<(usize, crate::buffer::Tracked), ucx::BufferError<crate::buffer::Tracked>>,
    ) {
        match &result {
            Ok((count, buffer)) => {
                assert_eq!(*count, buffer.bytes.len());
                self.was_read(end, &buffer.bytes);
            }
            Err(error) if self.was_cancelled(error.error()) => {}
            Err(error) => self.read_failed(end, error),
        }
        discard(result);
    }

    fn was_read(&mut self, end: usize, bytes: &[u8]) {
        let (writer, read) = (&self.ends[end ^ 1], self.ends[end].stream.read);
        let expected = contents(start(self.number, end ^ 1) + read, bytes.len());
        assert!(bytes == expected, "end {end} has read wrong bytes after {read}");
        assert!(read + bytes.len() <= writer.stream.written, "end {end} has read too much");
        if bytes.is_empty() {
            assert!(writer.stream.is_finished || writer.state != State::Open, "an early end");
            assert!(read == writer.stream.written || !self.is_sound(end ^ 1), "an early end");
        }
        self.ends[end].stream.read += bytes.len();
        self.count(end, "stream_receives", bytes.len());
    }

    fn read_failed(&self, end: usize, error: &dyn std::error::Error) {
        assert!(!self.is_sound(end ^ 1), "reading from end {end}: {error:?}");
    }

    fn is_owed_bytes(&self, end: usize) -> bool {
        let it = &self.ends[end].stream;
        self.is_sound(end ^ 1)
            && it.read < self.ends[end ^ 1].stream.written
            && !matches!(it.reader, Reader::Lost)
    }

    pub fn drain_streams(&mut self) {
        for end in 0..self.ends.len() {
            if self.is_owed_bytes(end) {
                self.read_some(end, self.ends[end ^ 1].stream.written.min(100_000));
            }
        }
    }

    pub fn missing_stream_bytes(&self) -> Option<String> {
        let end = (0..self.ends.len()).find(|&end| self.is_owed_bytes(end))?;
        Some(format!("the stream to end {end} has lost bytes"))
    }
}
