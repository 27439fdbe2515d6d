//! One direction of a connection: a ring in the receiver's memory, and credits in the sender's.
//!
//! Each side reads only its own segment and writes only the other's. Every word that is written
//! holds a running count, so writing it again after a link error changes nothing.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use crate::guard::{Guarded, attempt, guard};
use crate::ring_format::{BULK_LEN, CREDITS, LINE, MAX_PAYLOAD, Position, SLOTS, WAKE_AT, WORD};
use crate::{Fabric, LinkError, Segment, Window};

/// A segment whose size and alignment have been checked.
pub struct Local<F: Fabric> {
    pub id: u64,
    base: NonNull<u8>,
    len: usize,
    _segment: Guarded<F::Segment>,
}

impl<F: Fabric> Local<F> {
    pub fn create(fabric: &mut Guarded<F>, len: usize) -> io::Result<Self> {
        guard(|| {
            let mut segment = Guarded::new(fabric.get().create_segment(len)?);
            let (id, memory) = (segment.get().id(), segment.get().memory());
            if memory.len() < len || memory.addr().get() % LINE != 0 {
                return Err(io::Error::other(format!(
                    "a segment must have {len} bytes aligned to {LINE}, but has {} at {:p}",
                    memory.len(),
                    memory.cast::<u8>()
                )));
            }
            Ok(Local { id, base: memory.cast(), len, _segment: segment })
        })
    }

    #[inline(always)]
    pub fn bytes(&self, offset: usize, len: usize) -> NonNull<[u8]> {
        assert!(offset + len <= self.len);
        // SAFETY: the range is inside the segment, by the check above.
        NonNull::slice_from_raw_parts(unsafe { self.base.add(offset) }, len)
    }

    #[inline(always)]
    pub fn word(&self, offset: usize) -> u64 {
        let word = self.bytes(offset & !(WORD - 1), WORD).cast::<AtomicU64>();
        // SAFETY: it is aligned, and `Segment` promises that it is initialised and readable.
        let word = unsafe { word.as_ref() }.load(Ordering::Relaxed);
        // A relaxed load and a fence, unlike an acquiring load, are allowed on read-only memory.
        fence(Ordering::Acquire);
        word
    }
}

/// Whether the peer sleeps, waiting for what has just been written.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Peer {
    Awake,
    Asleep,
}

/// What the two sides have in common: a count to publish, and a count to wait for.
struct Link<F: Fabric> {
    window: Guarded<F::Window>,
    local: Local<F>,
    asked: u64,
}

impl<F: Fabric> Link<F> {
    #[inline(always)]
    fn write_word(&mut self, offset: usize, word: u64) -> Result<(), LinkError> {
        let window = &mut self.window;
        attempt(
            #[inline(always)]
            move || {
                window.get().write_word(offset, word);
                window.get().flush()
            },
        )?;
        // Each side writes, fences and then reads, so at least one sees the other's write: either
        // the sleeper sees the news, or the publisher sees the sleeper.
        fence(Ordering::SeqCst);
        Ok(())
    }

    /// Writes the word that takes our count from `old` to `new`.
    #[inline(always)]
    fn publish(&mut self, offset: usize, word: u64, old: u64, new: u64) -> Result<Peer, LinkError> {
        self.write_word(offset, word)?;
        let wake_at = self.local.word(WAKE_AT);
        Ok(if old < wake_at && wake_at <= new { Peer::Asleep } else { Peer::Awake })
    }

    /// Asks for the doorbell when the peer's count reaches `count`. Look again afterwards.
    fn wake_at(&mut self, count: u64) -> Result<(), LinkError> {
        if self.asked != count {
            self.write_word(WAKE_AT, count)?;
            self.asked = count;
        }
        Ok(())
    }
}

/// What to send. UCX passes a short message's first word separately, and keeping it so saves a
/// copy.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub first: Option<u64>,
    pub rest: &'a [u8],
}

impl Payload<'_> {
    #[inline(always)]
    fn len(self) -> usize {
        self.first.map_or(0, |_| WORD) + self.rest.len()
    }
}

/// A message that a link error has held up.
struct Stalled {
    id: u8,
    first: Option<u64>,
    rest: Vec<u8>,
    /// Once the payload has landed, the receiver may be reading it, so it is not written again.
    landed: bool,
}

pub struct Sender<F: Fabric> {
    link: Link<F>,
    next: Position,
    credits: u64,
    /// For each slot in flight, the bulk position before its message.
    bulk_before: Box<[u64; SLOTS as usize]>,
    stalled: Option<Stalled>,
}

impl<F: Fabric> Sender<F> {
    pub fn new(local: Local<F>, window: Guarded<F::Window>) -> Self {
        Sender {
            link: Link { window, local, asked: 0 },
            next: Position::default(),
            credits: 0,
            bulk_before: Box::new([0; SLOTS as usize]),
            stalled: None,
        }
    }

    /// Whether a message has been taken but has not landed.
    #[inline(always)]
    pub fn is_stalled(&self) -> bool {
        self.stalled.is_some()
    }

    /// Whether a message of any length can be sent.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        !self.is_stalled()
            && (self.credits_suffice() || {
                self.credits = self.link.local.word(CREDITS).min(self.next.messages);
                self.credits_suffice()
            })
    }

    #[inline(always)]
    fn credits_suffice(&self) -> bool {
        let in_flight = self.next.messages - self.credits;
        let bulk_in_flight = self.next.bulk - self.bulk_before[(self.credits % SLOTS) as usize];
        in_flight == 0 || (in_flight < SLOTS && bulk_in_flight <= BULK_LEN - MAX_PAYLOAD as u64)
    }

    /// Sends a message, given room. After `Retry` it is kept for [`resume`](Self::resume).
    #[inline(always)]
    pub fn send(&mut self, id: u8, payload: Payload<'_>) -> Result<Peer, LinkError> {
        let mut landed = false;
        let outcome = self.write(id, payload, &mut landed);
        if let Err(LinkError::Retry) = outcome {
            let Payload { first, rest } = payload;
            self.stalled = Some(Stalled { id, first, rest: rest.to_vec(), landed });
        }
        outcome
    }

    /// Goes on with the stalled message, if there is one.
    pub fn resume(&mut self) -> Result<Peer, LinkError> {
        let Some(mut stalled) = self.stalled.take() else { return Ok(Peer::Awake) };
        let payload = Payload { first: stalled.first, rest: &stalled.rest };
        let outcome = self.write(stalled.id, payload, &mut stalled.landed);
        if let Err(LinkError::Retry) = outcome {
            self.stalled = Some(stalled);
        }
        outcome
    }

    #[inline(always)]
    fn write(
        &mut self,
        id: u8,
        payload: Payload<'_>,
        landed: &mut bool,
    ) -> Result<Peer, LinkError> {
        let (here, window) = (self.next, &mut self.link.window);
        let (offset, next) = here.place(payload.len());
        if !*landed {
            attempt(
                #[inline(always)]
                move || {
                    let window = window.get();
                    if let Some(first) = payload.first {
                        window.write(offset, &first.to_ne_bytes());
                    }
                    window.write(offset + payload.len() - payload.rest.len(), payload.rest);
                    window.flush()
                },
            )?;
            *landed = true;
        }
        let header = here.header(id, payload.len());
        let peer = self.link.publish(here.header_offset(), header, here.messages, next.messages)?;
        self.bulk_before[here.slot_index()] = here.bulk;
        self.next = next;
        Ok(peer)
    }

    /// Asks for the doorbell when there is room. Returns whether there is some already.
    pub fn wake_on_room(&mut self) -> Result<bool, LinkError> {
        while !self.has_room() {
            if self.is_stalled() || self.link.asked == self.credits + 1 {
                return Ok(false);
            }
            self.link.wake_at(self.credits + 1)?;
        }
        Ok(true)
    }
}

/// A message in a ring. It stays there until [`Receiver::consume`].
#[derive(Clone, Copy)]
pub struct Message {
    pub id: u8,
    pub payload: NonNull<[u8]>,
}

pub struct Receiver<F: Fabric> {
    link: Link<F>,
    next: Position,
    credited: Position,
}

impl<F: Fabric> Receiver<F> {
    pub fn new(local: Local<F>, window: Guarded<F::Window>) -> Self {
        let start = Position::default();
        Receiver { link: Link { window, local, asked: 0 }, next: start, credited: start }
    }

    /// The next message, if it has arrived.
    #[inline(always)]
    pub fn peek(&self) -> io::Result<Option<Message>> {
        let header = self.link.local.word(self.next.header_offset());
        let Some((id, len)) = self.next.read(header)? else { return Ok(None) };
        Ok(Some(Message { id, payload: self.link.local.bytes(self.next.place(len).0, len) }))
    }

    #[inline(always)]
    pub fn consume(&mut self, message: Message) {
        self.next = self.next.place(message.payload.len()).1;
    }

    /// Whether a quarter of the ring is free without the sender knowing. A sender waits only when
    /// far more than that is in flight, so smaller amounts can stay unreported for ever.
    #[inline(always)]
    pub fn owes_credits(&self) -> bool {
        self.next.messages - self.credited.messages >= SLOTS / 4
            || self.next.bulk - self.credited.bulk >= BULK_LEN / 4
    }

    pub fn return_credits(&mut self) -> Result<Peer, LinkError> {
        let count = self.next.messages;
        let peer = self.link.publish(CREDITS, count, self.credited.messages, count)?;
        self.credited = self.next;
        Ok(peer)
    }

    /// Asks for the doorbell with the next message. Look at the ring afterwards.
    pub fn wake_on_message(&mut self) -> Result<(), LinkError> {
        self.link.wake_at(self.next.messages + 1)
    }
}
