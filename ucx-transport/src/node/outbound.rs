//! Connections on which this node sends: one for each UCT endpoint.

use std::collections::VecDeque;
use std::mem;

use ucx_sys::*;

use super::{Node, TryLater};
use crate::guard::{Guarded, attempt};
use crate::note::{Kind, Signal};
use crate::ring::{Local, Payload, Peer, Sender};
use crate::ring_format::{CREDIT_SEGMENT_LEN, ID_COUNT, RING_SEGMENT_LEN};
use crate::{Address, Fabric, LinkError};

type Request = *mut uct_pending_req_t;

enum State<F: Fabric> {
    /// Waiting for the peer to make a ring.
    Connecting(Local<F>),
    Open(Sender<F>),
    /// Failed, and the next progress call says so. Until then it looks merely busy.
    Failing(ucs_status_t),
    Failed(ucs_status_t),
}

struct Outbound<F: Fabric> {
    /// A serial number in the high 32 bits, and the index in the table in the low ones. So a late
    /// signal for an earlier user of the index finds nothing.
    connection: u64,
    state: State<F>,
    peer: Address,
    endpoint: uct_ep_h,
    pending: VecDeque<Request>,
    /// A pending request is running, and goes ahead of the queue.
    dispatching: bool,
    listed: bool,
}

impl<F: Fabric> Outbound<F> {
    /// The sender, if it is the caller's turn. Nothing overtakes the pending queue.
    #[inline(always)]
    fn turn(&mut self) -> Result<&mut Sender<F>, ucs_status_t> {
        match &mut self.state {
            State::Open(sender) if self.pending.is_empty() || self.dispatching => Ok(sender),
            State::Failed(status) => Err(*status),
            _ => Err(UCS_ERR_NO_RESOURCE),
        }
    }

    fn is_live(&self) -> bool {
        matches!(self.state, State::Connecting(_) | State::Open(_))
    }

    fn is_waiting(&self) -> bool {
        matches!(self.state, State::Failing(_)) || (self.is_live() && !self.pending.is_empty())
    }

    fn is_stalled(&self) -> bool {
        matches!(&self.state, State::Open(sender) if sender.is_stalled())
    }
}

pub struct Outbounds<F: Fabric> {
    table: Vec<Option<Outbound<F>>>,
    vacant: Vec<u32>,
    serial: u64,
    /// Those with pending requests or a failure to report, so that progress can skip the rest.
    waiting: Vec<u64>,
}

impl<F: Fabric> Outbounds<F> {
    pub fn new() -> Self {
        Outbounds { table: Vec::new(), vacant: Vec::new(), serial: 0, waiting: Vec::new() }
    }

    #[inline(always)]
    fn get(&mut self, connection: u64) -> Option<&mut Outbound<F>> {
        let outbound = self.table.get_mut(connection as u32 as usize)?.as_mut()?;
        (outbound.connection == connection).then_some(outbound)
    }

    fn live(&self) -> impl Iterator<Item = &Outbound<F>> {
        self.table.iter().flatten().filter(|outbound| outbound.is_live())
    }

    pub fn peers(&self) -> impl Iterator<Item = Address> {
        self.live().map(|outbound| outbound.peer)
    }

    pub fn connections_with(&self, wanted: impl Fn(&Address) -> bool) -> Vec<u64> {
        self.live().filter(|each| wanted(&each.peer)).map(|each| each.connection).collect()
    }

    fn mark_waiting(&mut self, connection: u64) {
        if self.get(connection).is_some_and(|outbound| !mem::replace(&mut outbound.listed, true)) {
            self.waiting.push(connection);
        }
    }
}

/// A call that a waiting connection needs.
pub enum Step {
    /// Run the request, then call [`Node::end_dispatch`].
    Dispatch(Request),
    ReportFailure(uct_ep_h, ucs_status_t),
}

impl<F: Fabric> Node<F> {
    /// Starts to connect. Sends find no room until the peer has made progress.
    pub fn connect(&mut self, peer: Address, endpoint: uct_ep_h) -> Result<u64, ucs_status_t> {
        if self.has_doorbell_failed || !self.can_reach(&peer) || !self.is_alive(&peer) {
            return Err(UCS_ERR_UNREACHABLE);
        }
        let credits = Local::create(&mut self.fabric, CREDIT_SEGMENT_LEN).map_err(|cause| {
            Self::log(UCS_LOG_LEVEL_ERROR, format_args!("cannot make a segment: {cause}"));
            UCS_ERR_IO_ERROR
        })?;
        let all = &mut self.outbound;
        let index = all.vacant.pop().unwrap_or_else(|| {
            all.table.push(None);
            all.table.len() as u32 - 1
        });
        all.serial += 1;
        let connection = all.serial << 32 | u64::from(index);
        let open = Signal { kind: Kind::Open, peer, connection, segment: credits.id };
        all.table[index as usize] = Some(Outbound {
            connection,
            state: State::Connecting(credits),
            peer,
            endpoint,
            pending: VecDeque::new(),
            dispatching: false,
            listed: false,
        });
        self.signal(open);
        Ok(connection)
    }

    pub(super) fn on_accept(&mut self, signal: Signal) -> Result<(), TryLater> {
        let Signal { peer, connection, segment, .. } = signal;
        let Some(outbound) = self.outbound.get(connection).filter(|it| it.peer == peer) else {
            // Our `Close` may have overtaken the `Open`, and then it freed nothing.
            self.signal(Signal::new(Kind::Close, peer, connection));
            return Ok(());
        };
        if !matches!(outbound.state, State::Connecting(_)) {
            return Ok(());
        }
        match attempt(|| self.fabric.get().open_window(&peer, segment, RING_SEGMENT_LEN)) {
            Ok(window) => {
                let window = Guarded::new(window);
                outbound.state = match mem::replace(&mut outbound.state, State::Failed(UCS_OK)) {
                    State::Connecting(credits) => State::Open(Sender::new(credits, window)),
                    other => other,
                };
            }
            Err(LinkError::Retry) => return Err(TryLater),
            Err(fatal) => _ = self.settle_outbound(connection, peer, Err(fatal)),
        }
        Ok(())
    }

    pub(super) fn on_reset(&mut self, signal: Signal) {
        if self.is_connected_to(signal.connection, &signal.peer) {
            self.fail(signal.connection, UCS_ERR_CONNECTION_RESET);
        }
    }

    pub fn is_connected_to(&mut self, connection: u64, peer: &Address) -> bool {
        self.outbound.get(connection).is_some_and(|outbound| outbound.peer == *peer)
    }

    #[cold]
    pub(super) fn fail(&mut self, connection: u64, status: ucs_status_t) {
        if let Some(outbound) = self.outbound.get(connection).filter(|it| it.is_live()) {
            outbound.state = State::Failing(status);
            let close = Signal::new(Kind::Close, outbound.peer, connection);
            self.outbound.mark_waiting(connection);
            self.signal_later(close);
        }
    }

    /// Gives the connection up without reporting a failure.
    pub fn cancel(&mut self, connection: u64) {
        let Some(outbound) = self.outbound.get(connection) else { return };
        let close = Signal::new(Kind::Close, outbound.peer, connection);
        let was_live = outbound.is_live();
        // The segment goes first, so that the peer cannot accept after it has seen the `Close`.
        outbound.state = State::Failed(UCS_ERR_CANCELED);
        if was_live {
            self.signal(close);
        }
    }

    pub fn disconnect(&mut self, connection: u64) {
        self.cancel(connection);
        self.outbound.table[connection as u32 as usize] = None;
        self.outbound.vacant.push(connection as u32);
    }

    /// Fails the connection if its peer has gone.
    pub fn check(&mut self, connection: u64) {
        let peer = self.outbound.get(connection).map(|outbound| outbound.peer);
        if peer.is_some_and(|peer| !self.is_alive(&peer)) {
            self.fail(connection, UCS_ERR_CONNECTION_RESET);
        }
    }

    /// `Ok` if [`send`](Self::send) would take a message.
    #[inline(always)]
    pub fn room(&mut self, connection: u64) -> Result<(), ucs_status_t> {
        let outbound = self.outbound.get(connection).ok_or(UCS_ERR_NOT_CONNECTED)?;
        if outbound.turn()?.has_room() { Ok(()) } else { Err(UCS_ERR_NO_RESOURCE) }
    }

    #[inline(always)]
    pub fn send(
        &mut self,
        connection: u64,
        id: u8,
        payload: Payload<'_>,
    ) -> Result<(), ucs_status_t> {
        let outbound = self.outbound.get(connection).ok_or(UCS_ERR_NOT_CONNECTED)?;
        let sender = outbound.turn()?;
        if usize::from(id) >= ID_COUNT {
            return Err(UCS_ERR_INVALID_PARAM);
        }
        if !sender.has_room() {
            return Err(UCS_ERR_NO_RESOURCE);
        }
        match sender.send(id, payload) {
            Ok(Peer::Awake) => Ok(()),
            outcome => {
                let peer = outbound.peer;
                self.settle_outbound(connection, peer, outcome)
            }
        }
    }

    #[inline(never)]
    fn settle_outbound(
        &mut self,
        connection: u64,
        peer: Address,
        outcome: Result<Peer, LinkError>,
    ) -> Result<(), ucs_status_t> {
        self.settle(peer, outcome).inspect_err(|&status| self.fail(connection, status))
    }

    /// A send has landed when it returns, unless it stalled. So a flush is either done or cannot
    /// start, and never keeps a completion.
    pub fn flush(&mut self, connection: u64) -> Result<(), ucs_status_t> {
        let outbound = self.outbound.get(connection).ok_or(UCS_ERR_NOT_CONNECTED)?;
        if matches!(outbound.state, State::Connecting(_)) && outbound.pending.is_empty() {
            return Ok(());
        }
        if outbound.turn()?.is_stalled() { Err(UCS_ERR_NO_RESOURCE) } else { Ok(()) }
    }

    pub fn is_flushed(&self) -> bool {
        let may_be_busy = self.needs_retry || self.has_waiting();
        !may_be_busy
            || !self.outbound.table.iter().flatten().any(|it| it.is_stalled() || it.is_waiting())
    }

    /// Queues a request. Returns false if the caller should try its operation again instead.
    pub fn add_pending(&mut self, connection: u64, request: Request) -> bool {
        if self.room(connection) != Err(UCS_ERR_NO_RESOURCE) {
            return false;
        }
        let Some(outbound) = self.outbound.get(connection) else { return false };
        outbound.pending.push_back(request);
        self.outbound.mark_waiting(connection);
        true
    }

    pub fn take_pending(&mut self, connection: u64) -> VecDeque<Request> {
        self.outbound.get(connection).map(|it| mem::take(&mut it.pending)).unwrap_or_default()
    }

    #[inline(always)]
    pub fn has_waiting(&self) -> bool {
        !self.outbound.waiting.is_empty()
    }

    /// The waiting connections keep their indices until [`forget_served`](Self::forget_served).
    pub fn waiting(&self, index: usize) -> Option<u64> {
        self.outbound.waiting.get(index).copied()
    }

    pub fn next_step(&mut self, connection: u64) -> Option<Step> {
        let outbound = self.outbound.get(connection)?;
        match &mut outbound.state {
            State::Open(sender) => {
                let request = sender.has_room().then(|| outbound.pending.pop_front())??;
                outbound.dispatching = true;
                Some(Step::Dispatch(request))
            }
            &mut State::Failing(status) => {
                // What the peer sent before it was lost comes first.
                let (peer, endpoint) = (outbound.peer, outbound.endpoint);
                if self.has_undelivered(&peer) {
                    return None;
                }
                self.outbound.get(connection)?.state = State::Failed(status);
                Some(Step::ReportFailure(endpoint, status))
            }
            State::Connecting(_) | State::Failed(_) => None,
        }
    }

    /// Ends a [`Step::Dispatch`]. An unfinished request goes back to the head of the queue.
    pub fn end_dispatch(&mut self, connection: u64, unfinished: Option<Request>) {
        if let Some(outbound) = self.outbound.get(connection) {
            outbound.dispatching = false;
            if let Some(request) = unfinished {
                outbound.pending.push_front(request);
            }
        }
    }

    pub fn forget_served(&mut self) {
        let mut waiting = mem::take(&mut self.outbound.waiting);
        waiting.retain(|&connection| {
            self.outbound.get(connection).is_some_and(|outbound| {
                outbound.listed = outbound.is_waiting();
                outbound.listed
            })
        });
        self.outbound.waiting = waiting;
    }

    pub(super) fn retry_outbound(&mut self) -> u32 {
        let mut recovered = 0;
        for index in 0..self.outbound.table.len() {
            if let Some(Outbound { state: State::Open(sender), connection, peer, .. }) =
                &mut self.outbound.table[index]
                && sender.is_stalled()
            {
                let (connection, peer, outcome) = (*connection, *peer, sender.resume());
                recovered += u32::from(outcome.is_ok());
                _ = self.settle_outbound(connection, peer, outcome);
            }
        }
        recovered
    }

    /// Asks every receiver with a full ring to ring the doorbell when it has room. Returns false if
    /// there is work already.
    pub(super) fn arm_outbound(&mut self) -> bool {
        for index in 0..self.outbound.table.len() {
            let Some(outbound) = &mut self.outbound.table[index] else { continue };
            let (connection, peer) = (outbound.connection, outbound.peer);
            match &mut outbound.state {
                State::Open(sender) => match sender.wake_on_room() {
                    Ok(true) if !outbound.pending.is_empty() => return false,
                    Ok(_) => {}
                    Err(error) => {
                        if self.settle_outbound(connection, peer, Err(error)).is_err() {
                            return false;
                        }
                    }
                },
                State::Failing(_) => return false,
                State::Connecting(_) | State::Failed(_) => {}
            }
        }
        true
    }
}
