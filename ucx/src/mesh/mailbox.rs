//! All that a node's handles and its driver share. No user code runs under its lock.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use super::event::cost;
use super::outgoing::Outgoing;
use super::queue::{Queue, Reply, closed, lock};
use super::{Event, MeshBuilder, Message};
use crate::{Endpoint, Error, ErrorKind, Result, Threading};

const MOST_EVENTS: usize = 1024;

/// A user's call, for the driver. The number is the peer's id.
pub enum Command<M: Threading> {
    Locate(u64, Vec<SocketAddr>),
    Send(u64, Outgoing),
    Endpoint(u64, Reply<Endpoint<M>>),
    Disconnect(u64),
    Close,
}

pub struct Mailbox<M: Threading> {
    pub messages: Arc<Queue<Result<Message>>>,
    pub events: Arc<Queue<Result<Event>>>,
    state: Mutex<State<M>>,
    window: u64,
    send_limit: u64,
}

struct State<M: Threading> {
    commands: Vec<Command<M>>,
    /// The driver, while it sleeps.
    driver: Option<Waker>,
    /// For each peer, the cost of the messages read since the driver last looked.
    read: HashMap<u64, u64>,
    /// For each peer, the cost of its unfinished sends.
    unfinished: HashMap<u64, u64>,
    connected: BTreeSet<u64>,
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
            unfinished: HashMap::new(),
            connected: BTreeSet::new(),
            dials: 0,
            life: Life::Open,
        };
        Mailbox {
            messages: Arc::default(),
            events: Arc::default(),
            state: Mutex::new(state),
            window: settings.window,
            send_limit: settings.send_limit,
        }
    }

    /// After a close the command is dropped, which answers it.
    pub fn post(&self, command: Command<M>) {
        let mut state = lock(&self.state);
        if matches!(state.life, Life::Open) {
            state.commands.push(command);
            wake_driver(state);
        }
    }

    pub fn post_message(&self, peer: u64, message: Outgoing) {
        let mut state = lock(&self.state);
        let unfinished = state.unfinished.get(&peer).copied().unwrap_or(0);
        let refusal = if !matches!(state.life, Life::Open) {
            closed()
        } else if unfinished > 0 && unfinished + message.cost() > self.send_limit {
            let why = format!(
                "unfinished sends to node {peer} count for {unfinished} bytes, and the limit is {}: \
                 wait for one of them, or raise MeshBuilder::send_limit",
                self.send_limit
            );
            Error::new(ErrorKind::Exhausted, why)
        } else {
            state.unfinished.insert(peer, unfinished + message.cost());
            state.commands.push(Command::Send(peer, message));
            return wake_driver(state);
        };
        drop(state);
        message.finish(Err(refusal));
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

    /// Less than a quarter of the window is no news to the sender, so it can wait.
    pub fn note_read(&self, message: &Message) {
        let mut state = lock(&self.state);
        let read = state.read.entry(message.sender).or_default();
        *read += cost(message.data.len());
        if *read >= self.window / 4 {
            wake_driver(state);
        }
    }

    pub fn connected_peers(&self) -> Vec<u64> {
        lock(&self.state).connected.iter().copied().collect()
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
    pub fn finish(&self, peer: u64, message: Outgoing, result: Result<()>) {
        let mut state = lock(&self.state);
        let left = state.unfinished.remove(&peer).unwrap_or(0) - message.cost();
        if left > 0 {
            state.unfinished.insert(peer, left);
        }
        drop(state);
        message.finish(result);
    }

    pub fn note_dial(&self) {
        lock(&self.state).dials += 1;
    }

    pub fn report(&self, event: Event) {
        match event {
            Event::Connected { peer, .. } => _ = lock(&self.state).connected.insert(peer),
            Event::Lost { peer, .. } => _ = lock(&self.state).connected.remove(&peer),
            _ => {}
        }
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
        state.connected.clear();
        drop(state);
        drop(commands);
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
