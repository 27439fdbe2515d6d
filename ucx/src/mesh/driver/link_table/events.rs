//! Polling the listener, the endpoints and the inbox, and queueing what they report as link events.

use std::mem;
use std::pin::Pin;
use std::task::{self, Poll, Waker};
use std::time::Instant;

use futures_core::Stream;
use tracing::debug_span;

use super::{LinkEvent, LinkTable, Open, Stage, poll};
use crate::mesh::driver::arrivals::Metadata;
use crate::mesh::driver::fetch::Origin;
use crate::mesh::frame::{Frame, Malformed};
use crate::mesh::machine::{Cause, Input, Link};
use crate::mesh::queue::lock;
use crate::{AmMessage, Error, ErrorKind, Result, Threading};

/// Each public call has `driver` woken when there are more events of its kind.
impl<M: Threading> LinkTable<M> {
    pub fn poll_requests(&mut self, driver: &Waker) {
        while let Some((listener, next)) = &mut self.listener
            && let Some(request) = poll(next, driver)
        {
            *next = listener.next_request();
            // It can fail only by being cancelled.
            let Ok(request) = request else { continue };
            let caller = request.peer_addr();
            match request.client_id() {
                Some(peer) => {
                    let node = self.worker.client_id();
                    let span = debug_span!(parent: None, "mesh_accept", node, peer, %caller);
                    let link = self.add(peer, Some(caller), Stage::Held(request), span);
                    self.push_input(link, Input::Request(link), None);
                }
                None => self.events.push_back(LinkEvent::Anonymous(caller)),
            }
        }
    }

    pub fn poll_traffic(&mut self, driver: &Waker) {
        let mut woken = lock(&self.woken);
        woken.driver.get_or_insert_with(|| driver.clone());
        let links = mem::take(&mut woken.links);
        drop(woken);

        let mut failed = Vec::new();
        for link in links {
            failed.extend(self.poll_link(link).err().map(|error| (link, error)));
        }
        let cx = &mut task::Context::from_waker(driver);
        while let Poll::Ready(Some(message)) = Pin::new(&mut self.inbox).poll_next(cx) {
            match message {
                Ok(message) => self.handle_message(message),
                // UCX had no memory for a message, and it is unknown whose.
                Err(error) => failed.extend(self.by_endpoint.values().map(|&l| (l, error.clone()))),
            }
        }
        // Failures come last, so that a link's final frames are handled before it ends.
        for (link, error) in failed {
            let is_unusable = matches!(error.kind(), ErrorKind::Config | ErrorKind::InvalidInput)
                && self.endpoint(link).is_none();
            self.fail(link, if is_unusable { Cause::Unusable } else { Cause::Transport }, error);
        }
    }

    fn poll_link(&mut self, link: Link) -> Result<()> {
        let Some(state) = self.links.get_mut(&link) else { return Ok(()) };
        match &mut state.stage {
            Stage::Connecting(connect) => {
                let Some(endpoint) = poll(connect, &state.waker) else { return Ok(()) };
                state.stage = Stage::Failed;
                let endpoint = endpoint?;
                let (id, closed) = (endpoint.id(), Some(endpoint.closed()));
                state.stage = Stage::Open(Open { endpoint, closed });
                self.by_endpoint.insert(id, link);
                self.push_input(link, Input::Answered(link), None);
                if let Some((_, frame)) = self.unclaimed.remove(&id) {
                    self.handle_frame(link, frame, &[]);
                }
                self.poll_link(link)
            }
            Stage::Open(open) => {
                let error = open.closed.as_mut().and_then(|closed| poll(closed, &state.waker));
                error.inspect(|_| open.closed = None).map_or(Ok(()), Err)
            }
            Stage::Held(_) | Stage::Looped | Stage::Failed => Ok(()),
        }
    }

    fn handle_message(&mut self, message: AmMessage<M>) {
        let decoded = Frame::decode_with_header(message.header());
        let (frame, header) = (decoded.map(|both| both.0), decoded.map_or(&[][..], |both| both.1));
        let Some(sender) = message.sender_id() else { return };
        let Some(&link) = self.by_endpoint.get(&sender) else {
            if matches!(frame, Ok(Frame::Hello { .. }) | Err(_)) {
                self.unclaimed.retain(|_, (since, _)| since.elapsed() < self.connect_timeout);
                self.unclaimed.insert(sender, (Instant::now(), frame));
            }
            return;
        };
        let (sequence, number) = match frame {
            Ok(Frame::Data { sequence }) => (sequence, None),
            Ok(Frame::Numbered { sequence, number }) => (sequence, Some(number)),
            _ => return self.handle_frame(link, frame, message.data().unwrap_or_default()),
        };
        let metadata = Metadata { sequence, number, header: header.to_vec(), len: message.len() };
        match message.data() {
            Some(data) => self.push_input(link, metadata.with_data(link, data.to_vec()), None),
            None => self.announce(link, metadata, Origin::Peer(message)),
        }
    }

    pub(super) fn handle_frame(
        &mut self,
        link: Link,
        frame: Result<Frame, Malformed>,
        body: &[u8],
    ) {
        match frame {
            Ok(frame) => {
                if frame.offers_numbered(body) {
                    self.push_input(link, Input::TakesNumbered(link), None);
                }
                self.push_input(link, Input::Frame(link, frame), None);
            }
            Err(what) => {
                self.fail(
                    link,
                    Cause::Garbled,
                    Error::new(ErrorKind::InvalidData, what.to_string()),
                );
            }
        }
    }
}
