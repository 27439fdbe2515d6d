//! A large message whose data is still with its sender, shared by its reader and the driver.
//!
//! The reader names a buffer, and the driver has UCX fill it. If the reader takes too long, the
//! driver fetches the data into memory of its own, and whichever of the two comes last copies it.

use std::mem;
use std::sync::{Arc, Mutex};

use super::copy::scatter;
use super::loan::Sink;
use super::queue::lock;
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub struct Offer(Mutex<State>);

#[derive(Default)]
enum State {
    /// Neither side has acted.
    #[default]
    Open,
    /// The reader has named its buffers.
    Claimed(Sink),
    /// The driver has the data, or has failed to get it.
    Fetched(Result<Vec<u8>>),
    /// The reader's buffers were taken to be filled, or the reader has declined.
    Over,
}

/// The driver's side of an offer. Dropping it tells the reader that the data will never come.
pub struct Promise(Arc<Offer>);

pub fn never_arrived() -> Error {
    let message = "the connection ended before this message's data had arrived: its send has \
                   failed, and the sender's next message follows a gap";
    Error::new(ErrorKind::PeerLost, message)
}

/// The reader's side.
impl Offer {
    pub fn claim(&self, sink: Sink) {
        let mut state = lock(&self.0);
        match mem::replace(&mut *state, State::Over) {
            State::Fetched(data) => {
                drop(state);
                fill(sink, data);
            }
            _ => *state = State::Claimed(sink),
        }
    }

    pub fn decline(&self) {
        let _data = mem::replace(&mut *lock(&self.0), State::Over);
    }
}

impl Promise {
    pub fn new() -> (Promise, Arc<Offer>) {
        let offer = Arc::<Offer>::default();
        (Promise(offer.clone()), offer)
    }

    pub fn is_for(&self, offer: &Arc<Offer>) -> bool {
        Arc::ptr_eq(&self.0, offer)
    }

    pub fn is_declined(&self) -> bool {
        matches!(*lock(&self.0.0), State::Over)
    }

    /// The reader's buffers, if it has named them.
    pub fn take_claim(&self) -> Option<Sink> {
        let mut state = lock(&self.0.0);
        match mem::replace(&mut *state, State::Over) {
            State::Claimed(sink) => return Some(sink),
            other => *state = other,
        }
        None
    }

    /// Hands over what the driver has fetched. Only the first call counts.
    pub fn fulfil(&self, data: Result<Vec<u8>>) {
        let mut state = lock(&self.0.0);
        match mem::replace(&mut *state, State::Over) {
            State::Open => *state = State::Fetched(data),
            State::Claimed(sink) => {
                drop(state);
                fill(sink, data);
            }
            other => *state = other,
        }
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.fulfil(Err(never_arrived()));
    }
}

fn fill(Sink { mut parts, completer }: Sink, data: Result<Vec<u8>>) {
    completer.complete(data.and_then(|data| scatter(&data, &mut parts)));
}
