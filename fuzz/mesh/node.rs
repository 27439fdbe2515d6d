//! Stands in for the mesh's driver, and checks what its machine asks for.

use std::collections::{BTreeSet, VecDeque};

use crate::mesh::frame::Frame;
use crate::mesh::machine::{Action, Cause, Continuity, Input, Link, Machine, Ticket};

const WINDOW: u64 = 4;

type Received = (Link, u64, Option<u64>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Held,
    Connecting,
    Open,
}

#[derive(Clone, Copy)]
struct Wire {
    stage: Stage,
    /// The machine has let go of it. News of it may still be queued.
    is_forgotten: bool,
}

pub struct Node {
    /// A received message is its link, its sequence number and its number among all sends.
    machine: Machine<Received>,
    continuity: Continuity,
    /// The incarnation and the number of the last message that was delivered.
    last_delivered: Option<(u64, Option<u64>)>,
    /// The links on which the peer has offered to take `Numbered` frames.
    offered: BTreeSet<Link>,
    with_header: BTreeSet<Ticket>,
    /// Link `n` is at index `n - 1`.
    wires: Vec<Wire>,
    /// The link on which the next frame arrives.
    current: Link,
    connection: Option<Connection>,
    last_ticket: Ticket,
    last_posted: Ticket,
    unfinished: BTreeSet<Ticket>,
    unread: u64,
}

struct Connection {
    link: Link,
    incarnation: u64,
    delivered: u64,
    posted: u64,
    unacknowledged: VecDeque<Ticket>,
}

impl Node {
    pub fn new(id: u64, peer: u64) -> Node {
        Node {
            machine: Machine::new(id, 7, peer, WINDOW),
            continuity: Continuity::default(),
            last_delivered: None,
            offered: BTreeSet::new(),
            with_header: BTreeSet::new(),
            wires: Vec::new(),
            current: 0,
            connection: None,
            last_ticket: 0,
            last_posted: 0,
            unfinished: BTreeSet::new(),
            unread: 0,
        }
    }

    /// The peer says anything at all. `None` is bytes that are no frame.
    pub fn hear(&mut self, frame: Option<Frame>) {
        let link = self.current;
        if self.stage(link) == Some(Stage::Open) {
            self.step(match frame {
                Some(Frame::Data { sequence }) => {
                    Input::Data { link, sequence, cost: 1, message: (link, sequence, None) }
                }
                Some(Frame::Numbered { sequence, number }) => {
                    Input::Data { link, sequence, cost: 1, message: (link, sequence, Some(number)) }
                }
                Some(frame) => Input::Frame(link, frame),
                None => Input::Failed(link, Cause::Garbled),
            });
        }
    }

    /// The low half of `event` says what happens. The high half counts back to its link or ticket.
    pub fn undergo(&mut self, event: u8) {
        let back = u64::from(event >> 4);
        let link = (self.wires.len() as u64).saturating_sub(back);
        let input = match event & 0x0f {
            0 => return self.current = link,
            2 => Input::Request(self.add(Stage::Held)),
            3 if self.stage(link) == Some(Stage::Connecting) => {
                self.wire(link).stage = Stage::Open;
                self.current = link;
                Input::Answered(link)
            }
            4 => {
                self.last_ticket += 1;
                self.unfinished.insert(self.last_ticket);
                let has_header = back >= 8;
                self.with_header.extend(has_header.then_some(self.last_ticket));
                Input::Send { ticket: self.last_ticket, cost: 1 + back % 8, has_header }
            }
            5 => Input::Wanted(back % 2 == 0),
            6 if self.unread > 0 => {
                self.unread -= 1;
                Input::Consumed(1)
            }
            7 => Input::Expired(self.last_ticket.saturating_sub(back)),
            8 => Input::Disconnect,
            9 => Input::Failed(link, Cause::Transport),
            10 => Input::Overdue(link),
            11 => Input::Abandon(link),
            12 => Input::GraceOver(link),
            13 => Input::Rested,
            14 => Input::Tick,
            15 => {
                self.offered.insert(link);
                Input::TakesNumbered(link)
            }
            _ => return,
        };
        self.step(input);
    }

    /// Whatever came before, leaving ends every send and every link, and leaves no state.
    pub fn finish(mut self) {
        let unread = Input::Consumed(self.unread);
        for input in [Input::Wanted(false), Input::Disconnect, Input::Rested, unread] {
            self.step(input);
        }
        assert!(self.unfinished.is_empty() && self.connection.is_none());
        assert!(self.wires.iter().all(|wire| wire.is_forgotten));
        assert!(self.machine.is_blank());
    }

    fn step(&mut self, input: Input<Received>) {
        let mut actions = Vec::new();
        self.machine.step(input, &mut actions);
        self.machine.acknowledge(&mut actions);
        actions.into_iter().for_each(|action| self.act(action));
        if self.machine.should_dial() {
            let link = self.add(Stage::Connecting);
            self.step(Input::Dialling(link));
        }
    }

    fn act(&mut self, action: Action<Received>) {
        match action {
            Action::Accept(link) => self.live(link, Stage::Held).stage = Stage::Connecting,
            Action::Reject(link) => self.live(link, Stage::Held).is_forgotten = true,
            Action::Say(link, frame) => {
                self.live(link, Stage::Open);
                assert_eq!(Frame::decode(&frame.encode()), Ok(frame));
            }
            Action::Abort(link) | Action::Leave(link, _) => {
                assert!(!std::mem::replace(&mut self.wire(link).is_forgotten, true));
            }
            Action::Post { link, sequence, ticket, is_numbered } => {
                assert!(!is_numbered || self.offered.contains(&link));
                assert!(is_numbered || !self.with_header.contains(&ticket));
                self.live(link, Stage::Open);
                let connection = self.connection.as_mut().unwrap();
                assert_eq!((link, sequence), (connection.link, connection.posted));
                assert!(ticket > self.last_posted && self.unfinished.contains(&ticket));
                connection.posted += 1;
                connection.unacknowledged.push_back(ticket);
                self.last_posted = ticket;
            }
            Action::Finish(ticket, outcome) => {
                assert!(self.unfinished.remove(&ticket));
                if outcome.is_ok() {
                    let connection = self.connection.as_mut().unwrap();
                    assert_eq!(connection.unacknowledged.pop_front(), Some(ticket));
                }
            }
            Action::Deliver { incarnation, message: (link, sequence, number) } => {
                let connection = self.connection.as_mut().unwrap();
                assert_eq!(incarnation, connection.incarnation);
                assert_eq!((link, sequence), (connection.link, connection.delivered));
                let last = self.last_delivered.replace((incarnation, number));
                if !self.continuity.advance(incarnation, number)
                    && let (Some((earlier, Some(last))), Some(number)) = (last, number)
                {
                    assert_eq!((incarnation, number), (earlier, last.wrapping_add(1)));
                }
                connection.delivered += 1;
                self.unread += 1;
            }
            Action::Connected { link, incarnation } => {
                self.live(link, Stage::Open);
                let unacknowledged = VecDeque::new();
                let new = Connection { link, incarnation, delivered: 0, posted: 0, unacknowledged };
                assert!(self.connection.replace(new).is_none());
            }
            Action::Lost { incarnation, .. } => {
                assert_eq!(self.connection.take().unwrap().incarnation, incarnation);
            }
            Action::Grace(_) | Action::Rest(_) | Action::TurnedAway(..) => {}
        }
    }

    fn add(&mut self, stage: Stage) -> Link {
        self.wires.push(Wire { stage, is_forgotten: false });
        self.wires.len() as Link
    }

    fn stage(&self, link: Link) -> Option<Stage> {
        Some(self.wires.get((link as usize).checked_sub(1)?)?.stage)
    }

    fn wire(&mut self, link: Link) -> &mut Wire {
        &mut self.wires[link as usize - 1]
    }

    #[track_caller]
    fn live(&mut self, link: Link, stage: Stage) -> &mut Wire {
        let wire = self.wire(link);
        assert_eq!((wire.stage, wire.is_forgotten), (stage, false), "link {link}");
        wire
    }
}
