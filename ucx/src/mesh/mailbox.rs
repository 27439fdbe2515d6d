//! All that a node's handles and its driver share. No user code runs under its lock.

use std::collections::HashMap;
use std::mem;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use super::ledger::Ledger;
use super::loan::Completer;
use super::message::{Unread, cost};
use super::queue::{Queue, Reply, closed, lock};
use super::send::Outgoing;
use super::{Event, MeshBuilder, MeshStats, PeerStats};
use crate::{Endpoint, Result, Threading};

const MOST_EVENTS: usize = 1024;

/// A user's call, for the driver. The number is the peer's id.
pub enum Command<M: Threading> {
    SetAddresses(u64, Vec<SocketAddr>),
    Send(u64, Outgoing),
    Endpoint(u64, Reply<Endpoint<M>>),
    Disconnect(u64),
    Close,
}

pub struct Mailbox<M: Threading> {
    pub messages: Queue<Result<Unread>>,
    pub events: Arc<Queue<Result<Event>>>,
    state: Mutex<State<M>>,
    /// Whether the latest call to receive was `Mesh::incoming`.
    is_holding: AtomicBool,
    window: u64,
    send_limit: u64,
}

struct State<M: Threading> {
    commands: Vec<Command<M>>,
    /// The driver, while it sleeps.
    driver: Option<Waker>,
    /// For each peer, the cost of the messages read since the driver last looked.
    read: HashMap<u64, u64>,
    ledger: Ledger,
    dials: u64,
    life: Life,
}

enum Life {
    Open,
    Closing(Vec<Reply<()>>),
    Closed(Result<()>),
}

/// The handles' side.
impl<M: Threading> Mailbox<M> {
    pub fn new(settings: &MeshBuilder) -> Self {
        let state = State {
            commands: Vec::new(),
            driver: None,
            read: HashMap::new(),
            ledger: Ledger::default(),
            dials: 0,
            life: Life::Open,
        };
        Mailbox {
            messages: Queue::default(),
            events: Arc::default(),
            state: Mutex::new(state),
            is_holding: AtomicBool::new(false),
            window: settings.window,
            send_limit: settings.send_limit,
        }
    }

    /// After a close the command is dropped, which fails its [`Reply`] as closed.
    pub fn post(&self, command: Command<M>) {
        let mut state = lock(&self.state);
        if matches!(state.life, Life::Open) {
            state.commands.push(command);
            wake_driver(state);
        }
    }

    /// Numbers a send, and passes it on unless it has failed its checks or the limit. With `room`,
    /// the limit never fails it: `room` is answered once the send is within the limit.
    pub fn post_message(
        &self,
        peer: u64,
        mut message: Outgoing,
        checked: Result<()>,
        room: Option<Reply<()>>,
    ) {
        let mut state = lock(&self.state);
        let is_open = matches!(state.life, Life::Open);
        // A send that is refused uses up a number too, which shows the reader the gap.
        message.number = state.ledger.next_number(peer);
        let account = state.ledger.account(peer);
        let result = checked.and_then(|()| match room {
            _ if !is_open => Err(closed()),
            None => account.check_room(peer, message.bytes, self.send_limit),
            Some(_) => Ok(()),
        });
        if let Err(refusal) = result {
            account.note_failed_send(&refusal);
            drop(state);
            return message.source.completer.complete(Err(refusal));
        }
        account.begin_send(message.number, message.bytes, room);
        let admitted = account.admit(self.send_limit);
        state.commands.push(Command::Send(peer, message));
        wake_driver(state);
        admitted.into_iter().for_each(|room| room.give(Ok(())));
    }

    pub fn post_close(&self, reply: Reply<()>) {
        let mut state = lock(&self.state);
        match &mut state.life {
            Life::Open => {
                state.life = Life::Closing(vec![reply]);
                state.commands.push(Command::Close);
                wake_driver(state);
            }
            Life::Closing(replies) => replies.push(reply),
            Life::Closed(result) => {
                let result = result.clone();
                drop(state);
                reply.give(result);
            }
        }
    }

    /// Takes the first message that is wanted, as `Queue::take_first` does, and frees its room.
    pub fn read(
        &self,
        is_wanted: fn(&Unread) -> bool,
        waiter_id: &mut u64,
        waker: Option<&Waker>,
    ) -> Option<Result<Unread>> {
        let is_wanted = |unread: &Result<Unread>| unread.as_ref().is_ok_and(is_wanted);
        let taken = self.messages.take_first(is_wanted, waiter_id, waker)?;
        // An offer takes no room: its data has not arrived.
        if let Ok(unread @ Unread { offer: None, .. }) = &taken {
            let mut state = lock(&self.state);
            let read = state.read.entry(unread.message.sender).or_default();
            *read += cost(unread.bytes());
            // Credit is granted a quarter of the window at a time, so less need not wake the driver.
            if *read >= self.window / 4 {
                wake_driver(state);
            }
        }
        Some(taken)
    }

    /// Says whether large messages should wait for their reader's buffers.
    pub fn set_holding(&self, is_holding: bool) {
        if self.is_holding.swap(is_holding, SeqCst) && !is_holding {
            self.wake_driver();
        }
    }

    pub fn wake_driver(&self) {
        wake_driver(lock(&self.state));
    }

    /// This includes the node's own id once it has sent to itself.
    pub fn connected_peers(&self) -> Vec<u64> {
        let ledger = &mut lock(&self.state).ledger;
        let connected = ledger.accounts().filter(|(_, account)| account.counters.is_connected);
        connected.map(|(peer, _)| peer).collect()
    }

    pub fn stats(&self, id: u64) -> MeshStats {
        let mut state = lock(&self.state);
        let mut peers =
            Vec::from_iter(state.ledger.accounts().map(|(id, account)| account.stats(id)));
        let dials = state.dials;
        drop(state);
        self.messages.for_each(|unread| {
            if let Ok(unread) = unread
                && let Ok(index) =
                    peers.binary_search_by_key(&unread.message.sender, |peer| peer.id)
            {
                let peer = &mut peers[index];
                peer.unread_messages += 1;
                peer.unread_bytes += unread.bytes() as u64;
                peer.window_used += cost(unread.bytes());
                peer.oldest_unread.get_or_insert_with(|| unread.since.elapsed());
            }
        });
        MeshStats { id, window: self.window, send_limit: self.send_limit, dials, peers }
    }

    pub fn dials(&self) -> u64 {
        lock(&self.state).dials
    }
}

/// The driver's side.
impl<M: Threading> Mailbox<M> {
    /// Takes the commands and the costs read, and has `driver` woken by the next.
    pub fn collect(&self, driver: &Waker) -> (Vec<Command<M>>, HashMap<u64, u64>) {
        let mut state = lock(&self.state);
        state.driver.get_or_insert_with(|| driver.clone());
        (mem::take(&mut state.commands), mem::take(&mut state.read))
    }

    /// Ends a send that `post_message` let in.
    pub fn finish(&self, peer: u64, number: u64, completer: Completer, result: Result<()>) {
        let mut state = lock(&self.state);
        let account = state.ledger.account(peer);
        let own_room = account.end_send(number, &result);
        let admitted = account.admit(self.send_limit);
        drop(state);
        completer.complete(result);
        own_room.into_iter().chain(admitted).for_each(|room| room.give(Ok(())));
    }

    pub fn is_holding(&self) -> bool {
        self.is_holding.load(SeqCst)
    }

    pub fn with_ledger(&self, change: impl FnOnce(&mut Ledger)) {
        change(&mut lock(&self.state).ledger);
    }

    pub fn count(&self, peer: u64, change: impl FnOnce(&mut PeerStats)) {
        self.with_ledger(|ledger| change(&mut ledger.account(peer).counters));
    }

    pub fn note_dial(&self) {
        lock(&self.state).dials += 1;
    }

    pub fn report(&self, event: Event) {
        tracing::debug!(?event, "mesh event");
        self.events.change(|events| {
            events.push_back(Ok(event));
            let earlier = match events.front() {
                Some(Ok(Event::Missed { count })) => Some(*count),
                _ => None,
            };
            if events.len() - usize::from(earlier.is_some()) > MOST_EVENTS {
                events.drain(..usize::from(earlier.is_some()));
                events[0] = Ok(Event::Missed { count: earlier.unwrap_or(0) + 1 });
            }
        });
    }

    /// Answers all present and future calls, because the driver has ended.
    pub fn shut(&self, result: Result<()>) {
        let mut state = lock(&self.state);
        let life = mem::replace(&mut state.life, Life::Closed(result.clone()));
        let commands = mem::take(&mut state.commands);
        let accounts = state.ledger.accounts();
        let rooms = Vec::from_iter(accounts.flat_map(|(_, account)| account.shut(&closed())));
        drop(state);
        drop((commands, rooms));
        self.messages.close();
        self.events.close();
        if let Life::Closing(replies) = life {
            replies.into_iter().for_each(|reply| reply.give(result.clone()));
        }
    }
}

fn wake_driver<M: Threading>(mut state: MutexGuard<'_, State<M>>) {
    let driver = state.driver.take();
    drop(state);
    driver.into_iter().for_each(Waker::wake);
}
