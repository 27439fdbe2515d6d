//! Visits every state that two machines and the network between them can reach.
//!
//! The network delays anything, keeps the frames of one connection in order except that messages
//! overtake, and lets an abort discard what was in flight. Each step is checked as it is taken.
//! A send may time out, and each gap that leaves must show at the reader.
//! Then every state must be able to reach an end, and every end must have one connection.

use std::collections::{BTreeSet, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, Hash, Hasher};

use super::{Action, Cause, Continuity, Frame, Input, Link, Machine, Reason, Ticket};

#[derive(Clone, Copy, Debug)]
struct Scenario {
    /// How many messages each node sends. A restarted node sends one.
    sends: [u8; 2],
    /// How many messages a node lets wait unread.
    window: u64,
    /// The node that is killed and started again, once, at any moment.
    restart: Option<usize>,
    /// Whether the survivor is told when the connection that it has chosen dies.
    notices: bool,
    /// How many dials and graces may run out although the peer is alive.
    timeouts: u8,
    /// How many sends may run out of time.
    expiries: u8,
    /// Whether node 2 is of the first release, and node 1's second message has a header.
    released: bool,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
enum End {
    /// The dialler before the answer, or the listener before it sees the request.
    Pending,
    Held,
    Open,
    /// What this end has said still arrives.
    Left,
    Aborted,
    Killed,
}

impl End {
    fn is_over(self) -> bool {
        matches!(self, End::Left | End::Aborted | End::Killed)
    }
}

/// Arrays are indexed by node.
#[derive(Clone, Debug, Hash)]
struct Connection {
    link: Link,
    dialler: usize,
    ends: [End; 2],
    accepted: bool,
    grace: bool,
    inbound: [Vec<(Frame, Ticket)>; 2],
}

#[derive(Clone, Debug, Hash)]
struct Node {
    machine: Machine<Ticket>,
    incarnation: u64,
    alive: bool,
    resting: bool,
    connected: Option<(Link, u64)>,
    unsent: u8,
    next_ticket: Ticket,
    /// A bit for each unfinished ticket.
    unfinished: u64,
    /// A bit for each ticket that was unfinished when an earlier one failed. None may be posted.
    doomed: u64,
    unread: u64,
    continuity: Continuity,
    last_read: Option<Ticket>,
}

#[derive(Clone, Debug, Hash)]
struct World {
    nodes: [Node; 2],
    connections: Vec<Connection>,
    /// For each sender, a bit for each ticket that was delivered.
    delivered: [u64; 2],
    restart: Option<usize>,
    timeouts: u8,
    expiries: u8,
    /// Whether something has happened that may make a send fail.
    disturbed: bool,
}

#[derive(Clone, Copy, Debug)]
enum Move {
    Send,
    Expire(Ticket),
    Consume,
    Rested,
    Kill,
    Start,
    Request(Link),
    Answer(Link),
    Hear(Link, usize),
    Fail(Link),
    Overdue(Link),
    GraceOver(Link),
}

impl Node {
    fn new(index: usize, incarnation: u64, unsent: u8, window: u64) -> Node {
        let id = index as u64 + 1;
        Node {
            machine: Machine::new(id, incarnation, 3 - id, window),
            incarnation,
            alive: true,
            resting: false,
            connected: None,
            unsent,
            next_ticket: incarnation * 8,
            unfinished: 0,
            doomed: 0,
            unread: 0,
            continuity: Continuity::default(),
            last_read: None,
        }
    }

    fn has_chosen(&self, link: Link) -> bool {
        self.machine.links.chosen().is_some_and(|chosen| chosen.link == link)
    }
}

impl World {
    fn moves(&self, me: usize, scenario: &Scenario) -> Vec<Move> {
        let node = &self.nodes[me];
        let mut moves = Vec::new();
        let mut allow = |allowed: bool, step| moves.extend(allowed.then_some(step));
        allow(!node.alive, Move::Start);
        allow(self.restart == Some(me), Move::Kill);
        allow(node.alive && node.unsent > 0, Move::Send);
        // All sends have one timeout, so the first that waits, or the first in flight, runs out first.
        let first_waiting = node.machine.waiting.front().map(|waiting| waiting.ticket);
        for ticket in (0..16).filter(|ticket| node.unfinished & 1 << ticket != 0) {
            let is_first = Some(ticket) == first_waiting
                || u64::from(node.unfinished.trailing_zeros()) == ticket;
            allow(self.expiries > 0 && is_first, Move::Expire(ticket));
        }
        allow(node.unread > 0, Move::Consume);
        allow(node.resting, Move::Rested);
        for connection in &self.connections {
            let (link, inbound) = (connection.link, &connection.inbound[me]);
            let (ours, theirs) = (connection.ends[me], connection.ends[1 - me]);
            if ours.is_over() {
                continue;
            }
            let is_dialler = connection.dialler == me;
            if ours == End::Pending && !is_dialler {
                allow(true, Move::Request(link));
                continue;
            }
            allow(ours == End::Pending && connection.accepted, Move::Answer(link));
            for (index, (frame, _)) in inbound.iter().enumerate() {
                allow(index == 0 || matches!(frame, Frame::Data { .. }), Move::Hear(link, index));
            }
            let fails = match theirs {
                End::Left => inbound.is_empty(),
                End::Killed => scenario.notices || !node.has_chosen(link),
                other => other == End::Aborted,
            };
            allow(fails && ours != End::Held, Move::Fail(link));
            allow(self.timeouts > 0 && !node.has_chosen(link), Move::Overdue(link));
            let may_run_out = self.timeouts > 0 || self.has_chosen_the_dead(me);
            allow(connection.grace && !is_dialler && may_run_out, Move::GraceOver(link));
        }
        moves
    }

    fn has_chosen_the_dead(&self, me: usize) -> bool {
        let is_dead = |connection: &&Connection| connection.ends[1 - me] == End::Killed;
        self.connections.iter().filter(is_dead).any(|dead| self.nodes[me].has_chosen(dead.link))
    }

    fn connection(&mut self, link: Link) -> &mut Connection {
        self.connections.iter_mut().find(|connection| connection.link == link).unwrap()
    }

    fn play(&mut self, me: usize, step: Move, scenario: &Scenario, seen: &mut BTreeSet<&str>) {
        let node = &mut self.nodes[me];
        let input = match step {
            Move::Send => {
                node.unsent -= 1;
                let ticket = node.next_ticket;
                node.unfinished |= 1 << ticket;
                node.next_ticket += 1;
                let has_header = scenario.released && me == 0 && ticket == 1;
                self.disturbed |= has_header;
                Input::Send { ticket, cost: 1, has_header }
            }
            Move::Expire(ticket) => {
                self.expiries -= 1;
                self.disturbed = true;
                Input::Expired(ticket)
            }
            Move::Consume => {
                node.unread -= 1;
                Input::Consumed(1)
            }
            Move::Rested => {
                node.resting = false;
                Input::Rested
            }
            Move::Kill => {
                *node = Node { alive: false, ..Node::new(me, 1, 1, scenario.window) };
                (self.restart, self.disturbed) = (None, true);
                for connection in &mut self.connections {
                    connection.ends[me] = End::Killed;
                }
                return self.tidy();
            }
            Move::Start => return node.alive = true,
            Move::Request(link) => {
                self.connection(link).ends[me] = End::Held;
                Input::Request(link)
            }
            Move::Answer(link) => {
                self.connection(link).ends[me] = End::Open;
                Input::Answered(link)
            }
            Move::Hear(link, index) => match self.connection(link).inbound[me].remove(index) {
                (Frame::Data { sequence }, message) => {
                    Input::Data { link, sequence, cost: 1, message }
                }
                // In these scenarios either both nodes offer it, or one neither offers nor hears.
                (frame, _) if frame.offers_numbered(frame.body()) && !scenario.released => {
                    self.nodes[me].machine.step(Input::TakesNumbered(link), &mut Vec::new());
                    Input::Frame(link, frame)
                }
                (frame, _) => Input::Frame(link, frame),
            },
            Move::Fail(link) => Input::Failed(link, Cause::Transport),
            Move::Overdue(link) => {
                self.timeouts -= 1;
                Input::Overdue(link)
            }
            Move::GraceOver(link) => {
                if !self.has_chosen_the_dead(me) {
                    self.timeouts -= 1;
                    self.disturbed |= self.nodes[me].machine.links.chosen().is_some();
                }
                self.connection(link).grace = false;
                Input::GraceOver(link)
            }
        };
        let mut actions = Vec::new();
        self.nodes[me].machine.step(input, &mut actions);
        self.nodes[me].machine.acknowledge(&mut actions);
        if self.nodes[me].machine.should_dial() {
            let link = self.dial(me);
            self.nodes[me].machine.step(Input::Dialling(link), &mut actions);
        }
        for action in actions {
            self.act(me, action, scenario, seen);
        }
        assert!(self.nodes[me].unread <= scenario.window, "the window was overrun");
        self.tidy();
    }

    /// Takes the lowest number that nothing refers to, which keeps the states finite.
    fn dial(&mut self, me: usize) -> Link {
        let is_used = |link: Link| {
            let is_probe = |sent: &(Frame, _)| matches!(sent.0, Frame::Ping { nonce } | Frame::Pong { nonce } if nonce == link);
            let mut connections = self.connections.iter();
            connections.any(|c| c.link == link || c.inbound.iter().flatten().any(is_probe))
        };
        let link = (1 + me as Link..).step_by(2).find(|&link| !is_used(link)).unwrap();
        let mut ends = [End::Pending; 2];
        if !self.nodes[1 - me].alive {
            ends[1 - me] = End::Aborted;
        }
        let inbound = Default::default();
        let new = Connection { link, dialler: me, ends, accepted: false, grace: false, inbound };
        self.connections.push(new);
        self.connections.sort_by_key(|connection| connection.link);
        link
    }

    fn say(&mut self, me: usize, link: Link, frame: Frame, ticket: Ticket) {
        let connection = self.connection(link);
        assert_eq!(connection.ends[me], End::Open, "said {frame:?} on a link that is not open");
        connection.inbound[1 - me].push((frame, ticket));
    }

    fn act(
        &mut self,
        me: usize,
        action: Action<Ticket>,
        scenario: &Scenario,
        seen: &mut BTreeSet<&str>,
    ) {
        let node = &mut self.nodes[me];
        match action {
            Action::Accept(link) | Action::Reject(link) => {
                let accepted = matches!(action, Action::Accept(_));
                let connection = self.connection(link);
                assert_eq!(connection.ends[me], End::Held, "a request was decided twice");
                connection.ends[me] = if accepted { End::Open } else { End::Aborted };
                (connection.accepted, connection.grace) = (accepted, false);
                seen.insert(if accepted { "accept" } else { "reject" });
            }
            Action::Say(link, frame) => self.say(me, link, frame, 0),
            Action::Abort(link) => self.connection(link).ends[me] = End::Aborted,
            Action::Leave(link, reason) => {
                assert_eq!(reason, Reason::AlreadyConnected);
                self.say(me, link, Frame::Bye(reason), 0);
                self.connection(link).ends[me] = End::Left;
            }
            Action::Grace(link) => self.connection(link).grace = true,
            Action::Rest(cause) => {
                node.resting = true;
                seen.extend((cause == Cause::Replaced).then_some("replace"));
            }
            Action::Post { link, sequence, ticket, is_numbered } => {
                assert_eq!(is_numbered, !scenario.released);
                assert!(node.doomed & 1 << ticket == 0, "a message overtook one that failed");
                assert_eq!(node.connected.map(|connected| connected.0), Some(link));
                self.say(me, link, Frame::Data { sequence }, ticket);
            }
            Action::Finish(ticket, result) => {
                assert!(node.unfinished & 1 << ticket != 0, "a send ended twice");
                node.unfinished &= !(1 << ticket);
                node.doomed &= node.unfinished;
                match result {
                    Ok(()) => assert!(self.delivered[me] & 1 << ticket != 0, "a message was lost"),
                    Err(cause) => {
                        assert!(self.disturbed, "a send failed with {cause:?}");
                        assert!(node.incarnation == 0, "a restarted node's send failed");
                        node.doomed |= node.unfinished >> ticket << ticket;
                        seen.extend((cause == Cause::NoHeaders).then_some("refused header"));
                    }
                }
            }
            Action::Deliver { incarnation, message } => {
                node.unread += 1;
                let earlier = &mut self.delivered[1 - me];
                assert_eq!(incarnation, message / 8, "a message has the wrong incarnation");
                assert!(1 << message > *earlier, "a message was repeated or reordered");
                assert!(self.disturbed || 1 << message == *earlier + 1, "a message was skipped");
                *earlier |= 1 << message;
                if !scenario.released {
                    let is_next = match node.last_read.replace(message) {
                        Some(last) => message == last + 1,
                        None => message % 8 == 0,
                    };
                    let is_gap = node.continuity.advance(incarnation, Some(message % 8));
                    assert_eq!(is_gap, !is_next, "a gap was hidden or made up");
                    seen.extend(is_gap.then_some("gap"));
                }
            }
            Action::Connected { link, incarnation } => {
                assert_eq!(node.connected.replace((link, incarnation)), None);
            }
            Action::Lost { cause, .. } => {
                assert!(node.connected.take().is_some(), "a loss with no connection");
                assert!(self.disturbed, "a connection was lost to {cause:?}");
            }
            Action::TurnedAway(_, reason) => panic!("a caller was blamed for {reason:?}"),
        }
    }

    /// Forgets what can no longer matter, so that equal states look equal.
    fn tidy(&mut self) {
        self.connections.retain(|connection| !connection.ends.iter().all(|end| end.is_over()));
        for connection in &mut self.connections {
            for (end, inbound) in connection.ends.iter().zip(&mut connection.inbound) {
                if end.is_over() {
                    inbound.clear();
                }
            }
        }
    }

    fn check_end(&self, scenario: &Scenario, seen: &mut BTreeSet<&str>) {
        assert!(self.nodes.iter().all(|node| node.unfinished == 0), "a send never ended");
        if scenario.timeouts + scenario.expiries > 0
            && self.disturbed
            && self.connections.is_empty()
        {
            // A live peer was taken for dead, and nobody has had reason to dial since.
            return assert!(self.nodes.iter().all(|node| node.connected.is_none()));
        }
        let [connection] = &self.connections[..] else { panic!("not exactly one connection") };
        assert_eq!(connection.ends, [End::Open; 2]);
        for (me, node) in self.nodes.iter().enumerate() {
            assert_eq!(node.connected, Some((connection.link, self.nodes[1 - me].incarnation)));
            assert!(self.disturbed || self.delivered[me] + 1 == 1 << scenario.sends[me]);
        }
        seen.insert(
            ["the lower id's dial stays", "the higher id's dial stays"][connection.dialler],
        );
    }

    fn fingerprint(&self) -> u64 {
        Mixing::default().hash_one(self)
    }
}

/// The standard hasher would take most of the time of an unoptimised build.
#[derive(Default)]
struct Mixer(u64);
type Mixing = BuildHasherDefault<Mixer>;

impl Hasher for Mixer {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.write_u64(u64::from_le_bytes(word));
        }
    }

    /// Each step is one-to-one, and spreads every bit over the whole word.
    fn write_u64(&mut self, word: u64) {
        let mut mixed = (self.0 ^ word).wrapping_add(0x9E37_79B9_7F4A_7C15);
        mixed = (mixed ^ mixed >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        self.0 = mixed ^ mixed >> 31;
    }

    fn write_u8(&mut self, number: u8) {
        self.write_u64(number as u64);
    }

    fn write_u32(&mut self, number: u32) {
        self.write_u64(number as u64);
    }

    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }
}

/// The moves that led to the state being checked. They are printed if a check fails.
struct Trail(Vec<(usize, Move)>);

impl Drop for Trail {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.iter().for_each(|(node, step)| eprintln!("node {}: {step:?}", node + 1));
        }
    }
}

/// Explores a scenario, and checks that each of the `expected` things happens somewhere in it.
fn explore(scenario: Scenario, expected: &[&str]) {
    let start = World {
        nodes: [0, 1].map(|me| Node::new(me, 0, scenario.sends[me], scenario.window)),
        connections: Vec::new(),
        delivered: [0; 2],
        restart: scenario.restart,
        timeouts: scenario.timeouts,
        expiries: scenario.expiries,
        disturbed: false,
    };
    let mut numbers = HashMap::<_, _, Mixing>::from_iter([(start.fingerprint(), 0)]);
    let mut predecessors = vec![Vec::new()];
    let (mut ends, mut seen) = (Vec::new(), BTreeSet::new());
    let mut unvisited = vec![(start, 0, Vec::new())];
    while let Some((world, number, trail)) = unvisited.pop() {
        let mut trail = Trail(trail);
        let moves = [0, 1].map(|me| world.moves(me, &scenario));
        if moves.iter().all(Vec::is_empty) {
            world.check_end(&scenario, &mut seen);
            ends.push(number);
        }
        for (me, moves) in moves.into_iter().enumerate() {
            for step in moves {
                trail.0.push((me, step));
                let mut next = world.clone();
                next.play(me, step, &scenario, &mut seen);
                let next_number = *numbers.entry(next.fingerprint()).or_insert_with(|| {
                    unvisited.push((next, predecessors.len(), trail.0.clone()));
                    predecessors.push(Vec::new());
                    predecessors.len() - 1
                });
                predecessors[next_number].push(number);
                trail.0.pop();
            }
        }
    }
    println!("{} states, {} ends: {scenario:?}", numbers.len(), ends.len());
    let mut can_end = vec![false; numbers.len()];
    while let Some(number) = ends.pop() {
        if !std::mem::replace(&mut can_end[number], true) {
            ends.extend(&predecessors[number]);
        }
    }
    assert!(can_end.iter().all(|&can| can), "some states go round for ever");
    for expected in
        expected.iter().chain(&["the lower id's dial stays", "the higher id's dial stays"])
    {
        assert!(seen.contains(expected), "never seen: {expected}");
    }
}

const CALM: Scenario = Scenario {
    sends: [3, 3],
    window: 2,
    restart: None,
    notices: true,
    timeouts: 0,
    expiries: 0,
    released: false,
};

#[test]
fn one_connection_remains_and_messages_arrive_once_in_order() {
    explore(CALM, &["accept", "reject"]);
}

#[test]
fn dials_that_time_out_lose_no_message() {
    explore(Scenario { sends: [1, 1], timeouts: 2, ..CALM }, &["reject"]);
}

#[test]
fn a_send_that_times_out_is_overtaken_by_none_and_its_gap_shows() {
    explore(Scenario { sends: [3, 1], window: 1, expiries: 1, ..CALM }, &["gap"]);
}

#[test]
fn a_released_node_is_sent_no_header() {
    explore(Scenario { sends: [3, 1], released: true, ..CALM }, &["refused header"]);
}

#[test]
fn either_node_may_restart_at_any_moment() {
    for (restart, sends) in [(Some(0), [1, 2]), (Some(1), [2, 1])] {
        explore(Scenario { sends, restart, ..CALM }, &["reject", "replace", "gap"]);
    }
}

#[test]
fn a_restart_replaces_a_connection_whose_loss_is_never_noticed() {
    for restart in [Some(0), Some(1)] {
        explore(Scenario { sends: [1, 1], restart, notices: false, ..CALM }, &["replace"]);
    }
}
