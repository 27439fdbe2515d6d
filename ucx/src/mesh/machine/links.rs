//! Choosing the one connection of a pair.
//!
//! The dialler says `Hello` once it is accepted, and the listener chooses the link with `Welcome`.
//! Three rules keep the two ends from choosing differently:
//!
//! 1. While the node with the lower id dials, it holds the other's requests. It rejects them once
//!    its own dial is welcomed, and accepts them if that fails.
//! 2. A node that welcomes a caller drops its own dial.
//! 3. A chosen link gives way to a caller only if it fails to answer a `Ping`. A client id alone
//!    cannot tell a late dial from a restart, nor a restart from a second node with the same id.

use super::{Action, Cause, Input, Link};
use crate::mesh::frame::{Frame, Reason};

/// The link that a node has chosen, and the incarnation at its far end.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Chosen {
    pub link: Link,
    pub incarnation: u64,
}

#[derive(Clone, Copy, Debug, Hash)]
struct Dial {
    link: Link,
    said_hello: bool,
}

/// How far a link that the peer dialled has come.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum Stage {
    /// Neither accepted nor rejected.
    Held,
    /// Its `Hello` is due.
    Accepted,
    /// This incarnation said `Hello`.
    Greeted(u64),
    /// The chosen link was pinged on this incarnation's behalf.
    Challenging(u64),
    /// Another incarnation answered that. If this one answers too, both are alive.
    Suspect,
}

/// All the links between this node and one peer.
#[derive(Clone, Debug, Hash)]
pub struct Links {
    id: u64,
    incarnation: u64,
    peer: u64,
    chosen: Option<Chosen>,
    dial: Option<Dial>,
    callers: Vec<(Link, Stage)>,
    resting: bool,
}

// A method that returns a `Cause` does so when the chosen link has ended, or our dial.
impl Links {
    pub fn new(id: u64, incarnation: u64, peer: u64) -> Links {
        Links { id, incarnation, peer, chosen: None, dial: None, callers: vec![], resting: false }
    }

    pub fn chosen(&self) -> Option<Chosen> {
        self.chosen
    }

    pub fn is_idle(&self) -> bool {
        self.chosen.is_none() && self.dial.is_none() && self.callers.is_empty() && !self.resting
    }

    /// Takes in the inputs that concern only the setting up of links.
    pub fn step<R>(&mut self, input: Input<R>, out: &mut Vec<Action<R>>) -> Option<Cause> {
        match input {
            Input::Dialling(link) => self.dial = Some(Dial { link, said_hello: false }),
            Input::Looped(link) => {
                self.chosen = Some(Chosen { link, incarnation: self.incarnation });
            }
            Input::Answered(link) if self.is_dial(link) => {
                self.dial = Some(Dial { link, said_hello: true });
                let hello = Frame::Hello { to: self.peer, incarnation: self.incarnation };
                out.push(Action::Say(link, hello));
            }
            Input::Request(link) => {
                self.callers.push((link, Stage::Held));
                if self.holds_requests() {
                    out.push(Action::Grace(link));
                }
            }
            Input::Overdue(link) if !self.is_chosen(link) => {
                return self.end(link, Cause::Overdue, out);
            }
            Input::Abandon(link) if self.is_dial(link) => {
                self.dial = None;
                out.push(Action::Abort(link));
            }
            Input::GraceOver(link) => return self.stop_waiting(link, out),
            Input::Rested => self.resting = false,
            _ => {}
        }
        None
    }

    /// Takes in a frame that is no part of the flow of messages.
    pub fn hear<R>(&mut self, link: Link, frame: Frame, out: &mut Vec<Action<R>>) -> Option<Cause> {
        match (frame, self.stage(link)) {
            (Frame::Hello { to, .. }, Some(Stage::Accepted)) if to != self.id => {
                self.turn_away(link, Reason::WrongNode { id: self.id }, out);
            }
            (Frame::Hello { incarnation, .. }, Some(Stage::Accepted)) => {
                self.advance(link, Stage::Greeted(incarnation));
            }
            (Frame::Welcome { incarnation }, None) if self.is_dial(link) => {
                self.dial = None;
                self.chosen = Some(Chosen { link, incarnation });
                let held = self.callers.extract_if(.., |caller| caller.1 == Stage::Held);
                out.extend(held.map(|(link, _)| Action::Reject(link)));
            }
            (Frame::Ping { nonce }, _) if self.is_dial(link) || self.is_chosen(link) => {
                out.push(Action::Say(link, Frame::Pong { nonce }));
            }
            (Frame::Pong { nonce }, None) if self.is_chosen(link) => self.defend(nonce, out),
            (Frame::Pong { .. }, Some(Stage::Suspect)) => {
                self.turn_away(link, Reason::DuplicateId, out);
            }
            (Frame::Bye(reason), _) => return self.end(link, Cause::Bye(reason), out),
            _ => return self.end(link, Cause::Garbled, out),
        }
        None
    }

    /// Ends a link of any kind. One that has already ended is ignored.
    pub fn end<R>(&mut self, link: Link, cause: Cause, out: &mut Vec<Action<R>>) -> Option<Cause> {
        let close = match cause {
            Cause::Garbled => Action::Leave(link, Reason::Garbled),
            Cause::Disconnected if self.is_chosen(link) => Action::Leave(link, Reason::Leaving),
            _ => Action::Abort(link),
        };
        if let Some(stage) = self.stage(link) {
            self.callers.retain(|caller| caller.0 != link);
            if cause == Cause::Garbled {
                out.push(Action::TurnedAway(link, Reason::Garbled));
            }
            out.push(if stage == Stage::Held { Action::Reject(link) } else { close });
            return None;
        }
        if !self.is_chosen(link) && !self.is_dial(link) {
            return None;
        }
        // There is never both a chosen link and a dial.
        (self.chosen, self.dial, self.resting) = (None, None, true);
        out.extend([close, Action::Rest(cause)]);
        for (_, stage) in &mut self.callers {
            if let Stage::Challenging(incarnation) = *stage {
                *stage = Stage::Greeted(incarnation);
            }
        }
        Some(cause)
    }

    /// Ends every link.
    pub fn disconnect<R>(&mut self, out: &mut Vec<Action<R>>) -> Option<Cause> {
        let ours = self.chosen.map(|chosen| chosen.link).or(self.dial.map(|dial| dial.link));
        for link in self.callers.iter().map(|caller| caller.0).chain(ours).collect::<Vec<_>>() {
            self.end(link, Cause::Disconnected, out);
        }
        Some(Cause::Disconnected)
    }

    /// Moves on each caller that no rule holds back.
    pub fn settle<R>(&mut self, out: &mut Vec<Action<R>>) {
        if self.chosen.is_none()
            && let Some(index) = self.callers.iter().position(|c| matches!(c.1, Stage::Greeted(_)))
            && let (link, Stage::Greeted(incarnation)) = self.callers.remove(index)
        {
            self.chosen = Some(Chosen { link, incarnation });
            out.push(Action::Say(link, Frame::Welcome { incarnation: self.incarnation }));
            out.extend(self.dial.take().map(|dial| Action::Abort(dial.link)));
        }
        let holds_requests = self.holds_requests();
        for (link, stage) in &mut self.callers {
            match (*stage, self.chosen) {
                (Stage::Held, _) if !holds_requests => {
                    *stage = Stage::Accepted;
                    out.push(Action::Accept(*link));
                }
                (Stage::Greeted(incarnation), Some(chosen)) => {
                    *stage = Stage::Challenging(incarnation);
                    out.push(Action::Say(chosen.link, Frame::Ping { nonce: *link }));
                    out.push(Action::Grace(*link));
                }
                _ => {}
            }
        }
    }

    /// The chosen link has answered the `Ping` sent on behalf of `caller`.
    fn defend<R>(&mut self, caller: Link, out: &mut Vec<Action<R>>) {
        let Some(Stage::Challenging(incarnation)) = self.stage(caller) else { return };
        if self.chosen.is_some_and(|chosen| chosen.incarnation == incarnation) {
            self.callers.retain(|other| other.0 != caller);
            out.push(Action::Leave(caller, Reason::AlreadyConnected));
        } else {
            // Its `Hello` may have been sent by a node that has since restarted.
            self.advance(caller, Stage::Suspect);
            out.push(Action::Say(caller, Frame::Ping { nonce: 0 }));
        }
    }

    /// Gives up on what `caller` has been kept waiting for.
    fn stop_waiting<R>(&mut self, caller: Link, out: &mut Vec<Action<R>>) -> Option<Cause> {
        match (self.stage(caller)?, self.chosen, self.dial) {
            // Nothing has answered us, so we may be dialling an address that the peer has left.
            (Stage::Held, _, Some(Dial { link, said_hello: false })) => {
                self.step(Input::Abandon(link), out)
            }
            (Stage::Challenging(incarnation), Some(chosen), _) => {
                if incarnation != chosen.incarnation {
                    // Read only if the old node was merely slow.
                    out.push(Action::Say(chosen.link, Frame::Bye(Reason::DuplicateId)));
                }
                self.end(chosen.link, Cause::Replaced, out)
            }
            _ => None,
        }
    }

    fn turn_away<R>(&mut self, link: Link, reason: Reason, out: &mut Vec<Action<R>>) {
        self.callers.retain(|caller| caller.0 != link);
        out.extend([Action::TurnedAway(link, reason), Action::Leave(link, reason)]);
    }

    fn holds_requests(&self) -> bool {
        self.id < self.peer && self.dial.is_some()
    }

    fn is_chosen(&self, link: Link) -> bool {
        self.chosen.is_some_and(|chosen| chosen.link == link)
    }

    fn is_dial(&self, link: Link) -> bool {
        self.dial.is_some_and(|dial| dial.link == link)
    }

    fn stage(&self, link: Link) -> Option<Stage> {
        self.callers.iter().find(|caller| caller.0 == link).map(|caller| caller.1)
    }

    fn advance(&mut self, link: Link, stage: Stage) {
        self.callers.iter_mut().filter(|caller| caller.0 == link).for_each(|c| c.1 = stage);
    }
}
