//! Making and ending connections.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::time::{Duration, Instant};

use ucx::op::Closed;
use ucx::{ConnectionRequest, Endpoint, ErrorKind, Listener, RemoteRegion, Request};
use ucx_test_support::ANY_PORT;

use crate::operation::{Due, Record};
use crate::program::Program;
use crate::rma::Write;
use crate::streams::StreamEnd;
use crate::world::{Kind, PATIENCE};

/// What the program has done to an end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Open,
    Closed,
    /// It closes once its requests are gone too.
    Dropped,
    /// Closed with a deadline that may pass.
    Hurried,
    Aborted,
}

/// One end of a connection that the model follows.
pub struct End<M: Kind> {
    pub endpoint: Option<Endpoint<M>>,
    pub state: State,
    is_socket: bool,
    /// Set if UCX may have given it the socket of an earlier endpoint, which takes it down too.
    inherited_fate: Option<Fate<M>>,
    /// Whether the receiver has forgotten one of its messages, so that the send may never end.
    pub is_stalled: bool,
    pub stream: StreamEnd<M>,
    pub remote: Option<RemoteRegion<M>>,
    pub has_unconfirmed_rma: bool,
    pub writes: Vec<Write>,
}

/// Learns how an endpoint ends, without keeping it open.
struct Fate<M: Kind> {
    closed: RefCell<Option<Request<Closed, M>>>,
    is_lost: Cell<bool>,
}

impl<M: Kind> End<M> {
    /// Whether it has been lost in the way that `connect_worker` warns of.
    pub fn is_displaced(&self) -> bool {
        self.inherited_fate.as_ref().is_some_and(|fate| {
            if let Some(closed) = fate.closed.borrow_mut().take_if(|it| it.is_finished()) {
                fate.is_lost.set(closed.wait().kind() == ErrorKind::PeerLost);
            }
            fate.is_lost.get()
        })
    }
}

impl<M: Kind> fmt::Display for End<M> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let link = if self.is_socket { "socket" } else { "address" };
        write!(f, "{:?} by {link}: {:?}", self.state, self.endpoint)
    }
}

/// The parts of connections that are made and broken at random, and carry nothing that is checked.
pub enum Casual<M: Kind> {
    Listener(Listener<M>),
    Request(ConnectionRequest<M>),
    Endpoint(Endpoint<M>),
}

impl<M: Kind> Program<M> {
    /// Adds a pair of ends.
    pub fn link(&mut self) {
        let (sides, is_socket) = (&self.world.sides, self.rng.bool());
        self.trace(format_args!("linking by socket: {is_socket}"));
        let endpoints = if is_socket {
            let server = self.rng.usize(..2);
            let listener = &sides[server].listener;
            let mut connect = sides[server ^ 1].worker.connect(listener.local_addr());
            let (mut accept, start) = (listener.accept(), Instant::now());
            while !(accept.is_finished() & connect.is_finished()) {
                if start.elapsed() >= *PATIENCE {
                    panic!("{:?} and {:?} do not meet", accept.cancel(), connect.cancel());
                }
                self.world.turn();
            }
            let mut endpoints = [accept.wait(), connect.wait()];
            endpoints.rotate_left(server);
            endpoints
        } else {
            [0, 1].map(|side| sides[side].worker.connect_worker(&sides[side ^ 1].address))
        };
        let may_inherit = !is_socket && self.world.has_linked_by_address;
        self.world.has_linked_by_address |= !is_socket;
        self.ends.extend(endpoints.map(Result::unwrap).map(|endpoint| {
            End {
                inherited_fate: may_inherit.then(|| Fate {
                    closed: Some(endpoint.closed()).into(),
                    is_lost: false.into(),
                }),
                endpoint: Some(endpoint),
                state: State::Open,
                is_socket,
                is_stalled: false,
                stream: StreamEnd::default(),
                remote: None,
                has_unconfirmed_rma: false,
                writes: Vec::new(),
            }
        }));
    }

    pub fn endpoint(&self, end: usize) -> Endpoint<M> {
        self.ends[end].endpoint.clone().expect("steps go to ends that have a handle")
    }

    /// Closes, aborts or drops an end.
    pub fn finish_end(&mut self, end: usize) {
        let (endpoint, was_open) = (self.endpoint(end), self.ends[end].state == State::Open);
        match self.rng.u8(..6) {
            0 | 1 => self.abort(end),
            2 | 3 => {
                if was_open {
                    self.ends[end].state = State::Closed;
                }
                let writes = self.ends[end].writes.len();
                self.track("close", Due::OnEnd(end), endpoint.close(), move |program, result| {
                    match result {
                        Ok(()) if program.is_sound(end) => {
                            program.check_writes(end, writes);
                            program.ends[end].has_unconfirmed_rma = false;
                        }
                        // A close reports a rendezvous send that found no inbox.
                        Err(error)
                            if error.kind() == ErrorKind::InvalidInput
                                && !program.mail.has_inbox((end ^ 1) % 2) => {}
                        result => assert!(!program.is_sound(end), "end {end}: {result:?}"),
                    }
                });
            }
            4 => {
                if self.ends[end].state != State::Aborted {
                    self.ends[end].state = State::Hurried;
                }
                let close = endpoint.close_timeout(Duration::from_micros(self.rng.u64(..200)));
                self.track("hurried close", Due::Always, close, |_, _| {});
            }
            _ => {
                self.trace(format_args!("dropping end {end}"));
                let it = &mut self.ends[end];
                it.state = if was_open { State::Dropped } else { it.state };
                let handles = (it.endpoint.take(), it.remote.take(), it.stream.take_handle());
                self.drop_or_forget(handles);
            }
        }
    }

    pub fn abort(&mut self, end: usize) {
        if let Some(endpoint) = &self.ends[end].endpoint {
            self.trace(format_args!("aborting end {end}"));
            endpoint.abort();
            assert!(endpoint.error().is_some());
            self.ends[end].state = State::Aborted;
        }
    }

    /// Whether either end of the connection is no longer open.
    pub fn has_ended(&self, end: usize) -> bool {
        [end, end ^ 1].iter().any(|&end| self.ends[end].state != State::Open)
            || self.is_displaced(end)
    }

    pub fn is_displaced(&self, end: usize) -> bool {
        self.ends[end].is_displaced() || self.ends[end ^ 1].is_displaced()
    }

    pub fn watch_end(&mut self, end: usize) -> &mut Record {
        let closed = self.endpoint(end).closed();
        self.track("closed", Due::Waiting(end % 2), closed, move |program, error| {
            assert!(program.was_cancelled(&error) || program.has_ended(end), "{error:?}");
            let is_open = program.ends[end].state == State::Open;
            if is_open && program.is_sound(end ^ 1) && !program.is_cancelling {
                assert_eq!(error.kind(), ErrorKind::Closed, "a graceful close reads as {error}");
            }
        })
    }

    pub fn use_listeners(&mut self, end: usize) {
        let worker = self.world.sides[end % 2].worker.clone();
        if self.casual.is_empty() {
            return self.casual.push(Casual::Listener(worker.listen(ANY_PORT).unwrap()));
        }
        let keep = |program: &mut Self, endpoint: ucx::Result<Endpoint<M>>| {
            program.casual.extend(endpoint.ok().map(Casual::Endpoint));
        };
        let (waiting, choice) = (Due::Waiting(end % 2), self.rng.u8(..12));
        let casual = self.casual.swap_remove(self.rng.usize(..self.casual.len()));
        self.trace(format_args!("casual step {choice}"));
        match (&casual, choice) {
            (_, 0) => {
                self.drop_or_forget(casual);
                return;
            }
            (Casual::Listener(listener), 1..5) => {
                self.track("connect", waiting, worker.connect(listener.local_addr()), keep);
            }
            (Casual::Listener(listener), 5..7) => {
                self.track("accept", waiting, listener.accept(), keep);
            }
            (Casual::Listener(listener), 7..9) => {
                self.track("next_request", waiting, listener.next_request(), |program, request| {
                    program.casual.extend(request.ok().map(Casual::Request));
                });
            }
            (Casual::Listener(_), _) => {
                (0..3).for_each(|_| self.world.turn());
                self.poll_woken();
            }
            (Casual::Request(_), _) => {
                let Casual::Request(request) = casual else { unreachable!() };
                return match choice {
                    1..4 => request.reject(),
                    _ => _ = self.track("accept request", waiting, request.accept(), keep),
                };
            }
            (Casual::Endpoint(endpoint), 1..4) => endpoint.abort(),
            (Casual::Endpoint(endpoint), 4..7) => {
                self.track("casual close", Due::Perhaps, endpoint.close(), |_, _| {});
            }
            (Casual::Endpoint(endpoint), _) => {
                let side = usize::from(*endpoint.worker() == self.world.sides[1].worker);
                let before = endpoint.stats().traffic.tag_sends.bytes;
                let send = endpoint.tag_send(0, self.filled(b"for no receive"));
                // The model does not follow these endpoints, so it cannot know whether one refuses.
                if endpoint.stats().traffic.tag_sends.bytes > before {
                    self.tally.add(side, "tag_sends", b"for no receive".len());
                }
                self.track("casual send", Due::Perhaps, send, |_, sent| {
                    crate::temper::discard(sent)
                });
            }
        }
        self.casual.push(casual);
    }
}
