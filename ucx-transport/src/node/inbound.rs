//! Connections on which this node receives.

use ucx_sys::UCS_LOG_LEVEL_DEBUG;

use super::{Node, TryLater};
use crate::guard::{Guarded, attempt};
use crate::note::{Kind, Signal};
use crate::ring::{Local, Message, Peer, Receiver};
use crate::ring_format::{CREDIT_SEGMENT_LEN, RING_SEGMENT_LEN};
use crate::{Address, Fabric, LinkError};

pub struct Inbound<F: Fabric> {
    receiver: Receiver<F>,
    pub peer: Address,
    connection: u64,
    /// The connection has ended. What has arrived is still delivered.
    ended: bool,
}

impl<F: Fabric> Inbound<F> {
    fn has_message(&self) -> bool {
        matches!(self.receiver.peek(), Ok(Some(_)))
    }
}

impl<F: Fabric> Node<F> {
    /// Rings keep their indices until the progress call ends.
    #[inline(always)]
    pub fn ring_count(&self) -> usize {
        self.inbound.len()
    }

    #[inline(always)]
    pub fn peek(&mut self, ring: usize) -> Option<Message> {
        self.inbound[ring].receiver.peek().unwrap_or_else(|cause| {
            self.settle_inbound(ring, Err(cause.into()));
            None
        })
    }

    #[inline(always)]
    pub fn consume(&mut self, ring: usize, message: Message) {
        let receiver = &mut self.inbound[ring].receiver;
        receiver.consume(message);
        if receiver.owes_credits() {
            self.return_credits(ring);
        }
    }

    /// Returns whether they were written.
    #[inline(never)]
    fn return_credits(&mut self, ring: usize) -> bool {
        let inbound = &mut self.inbound[ring];
        if inbound.ended {
            return false;
        }
        let outcome = inbound.receiver.return_credits();
        let written = outcome.is_ok();
        self.settle_inbound(ring, outcome);
        written
    }

    #[inline(never)]
    fn settle_inbound(&mut self, ring: usize, outcome: Result<Peer, LinkError>) {
        if !self.inbound[ring].ended && self.settle(self.inbound[ring].peer, outcome).is_err() {
            self.reset(ring);
        }
    }

    /// Ends a connection from this side.
    pub(super) fn reset(&mut self, ring: usize) {
        let inbound = &mut self.inbound[ring];
        if !inbound.ended {
            inbound.ended = true;
            let signal = Signal::new(Kind::Reset, inbound.peer, inbound.connection);
            self.draining = true;
            self.signal_later(signal);
        }
    }

    #[inline(never)]
    pub(super) fn free_drained_rings(&mut self) {
        self.inbound.retain(|ring| !ring.ended || ring.has_message());
        self.draining = self.inbound.iter().any(|ring| ring.ended);
    }

    /// Whether a ring from `peer` has ended and still holds a message.
    pub(super) fn has_undelivered(&self, peer: &Address) -> bool {
        self.inbound.iter().any(|ring| ring.peer == *peer && ring.ended && ring.has_message())
    }

    fn find_ring(&mut self, signal: Signal) -> Option<&mut Inbound<F>> {
        let wanted = (signal.connection, signal.peer);
        self.inbound.iter_mut().find(|ring| (ring.connection, ring.peer) == wanted)
    }

    pub(super) fn on_open(&mut self, signal: Signal) -> Result<(), TryLater> {
        if self.find_ring(signal).is_some() {
            return Ok(());
        }
        let Signal { peer, connection, segment, .. } = signal;
        let refusal = Signal::new(Kind::Reset, peer, connection);
        let window = attempt(|| self.fabric.get().open_window(&peer, segment, CREDIT_SEGMENT_LEN));
        let window = match window {
            Ok(window) => Guarded::new(window),
            Err(LinkError::Retry) => return Err(TryLater),
            Err(LinkError::Fatal(cause)) => {
                // Usually the sender has closed the connection already.
                Self::log(UCS_LOG_LEVEL_DEBUG, format_args!("cannot open a window: {cause}"));
                self.signal(refusal);
                return Ok(());
            }
        };
        match Local::create(&mut self.fabric, RING_SEGMENT_LEN) {
            Ok(ring) => {
                let accept = Signal { kind: Kind::Accept, segment: ring.id, ..signal };
                let receiver = Receiver::new(ring, window);
                self.inbound.push(Inbound { receiver, peer, connection, ended: false });
                self.signal(accept);
            }
            Err(cause) => {
                self.diagnose(&peer, &cause);
                self.signal(refusal);
            }
        }
        Ok(())
    }

    pub(super) fn on_close(&mut self, signal: Signal) {
        if let Some(ring) = self.find_ring(signal) {
            ring.ended = true;
            self.draining = true;
        }
    }

    pub(super) fn retry_inbound(&mut self) -> u32 {
        (0..self.inbound.len())
            .filter(|&ring| self.inbound[ring].receiver.owes_credits() && self.return_credits(ring))
            .count() as u32
    }

    /// Asks every sender to ring the doorbell with its next message. Returns false if there is work
    /// already.
    pub(super) fn arm_inbound(&mut self) -> bool {
        for ring in 0..self.inbound.len() {
            if self.draining {
                return false;
            }
            let outcome = self.inbound[ring].receiver.wake_on_message();
            self.settle_inbound(ring, outcome.map(|()| Peer::Awake));
            if self.peek(ring).is_some() {
                return false;
            }
        }
        !self.draining
    }
}
