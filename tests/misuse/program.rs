//! One program: random steps, and then a wind-down in which all that is due must happen.

use std::any::Any;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use fastrand::Rng;
use ucx::{Error, ErrorKind};

use crate::buffer::{LARGEST, Tracked};
use crate::connections::{Casual, End, State};
use crate::counters::Tally;
use crate::messages::Mail;
use crate::operation::{Due, Pending, Record};
use crate::temper::{Temper, discard};
use crate::world::{Kind, PATIENCE, World};

pub struct Program<M: Kind> {
    pub world: World<M>,
    pub number: u64,
    pub rng: Rng,
    /// End `e` belongs to side `e % 2`, and is connected to end `e ^ 1`.
    pub ends: Vec<End<M>>,
    pub mail: Mail<M>,
    pub tally: Tally,
    pub casual: Vec<Casual<M>>,
    pub pending: Vec<Pending<M>>,
    /// Dropped operations, whose buffers the workers must release.
    pub abandoned: Vec<Record>,
    /// Whatever else the program has yet to drop.
    pub objects: Vec<Box<dyn Any>>,
    pub first_unowned_buffer: usize,
    /// Whether the result that is being checked came from `cancel`.
    pub is_cancelling: bool,
}

/// One step, on an end whose handle the program still has.
type Step<M> = fn(&mut Program<M>, usize);

impl<M: Kind> Program<M> {
    const STEPS: [(u32, Step<M>); 17] = [
        (12, Self::send_tagged),
        (12, Self::receive_tagged),
        (7, Self::send_active),
        (6, Self::receive_active),
        (6, |program, _| program.decide_on_message(false)),
        (5, Self::write_stream),
        (5, Self::read_stream),
        (6, Self::put),
        (6, Self::get),
        (3, Self::atomic),
        (4, Self::flush),
        (1, Self::use_dropped_region),
        (2, Self::wait_idly),
        (2, |program, _| program.drop_object()),
        (25, |program, _| program.disturb_operation()),
        (12, |program, _| _ = program.world.sides[program.rng.usize(..2)].worker.progress()),
        (4, |program, _| program.poll_woken()),
    ];

    pub fn run(world: World<M>, number: u64, rng: Rng) -> Self {
        let mut program = Program {
            mail: Mail::new(&world, number),
            tally: Tally::new(&world),
            first_unowned_buffer: world.ledger.count(),
            world,
            number,
            rng,
            ends: Vec::new(),
            casual: Vec::new(),
            pending: Vec::new(),
            abandoned: Vec::new(),
            objects: Vec::new(),
            is_cancelling: false,
        };
        (0..1 + program.rng.u8(..5) / 4).for_each(|_| program.link());

        // A program that leaves some kinds of step out goes deeper into the others.
        let mut steps = Self::STEPS.to_vec();
        steps.extend([(6, Self::finish_end as Step<M>), (1, Self::drop_inbox)]);
        steps.retain(|_| program.rng.u8(..4) > 0);
        if steps.is_empty() || program.rng.u8(..6) == 0 {
            steps.push((30, Self::use_listeners));
        }
        let total: u32 = steps.iter().map(|(weight, _)| weight).sum();
        for _ in 0..program.rng.u8(5..60) {
            let mut lot = program.rng.u32(..total);
            let drawn = steps
                .iter()
                .find(|(weight, _)| lot.checked_sub(*weight).map(|rest| lot = rest).is_none());
            let end = program.rng.usize(..program.ends.len());
            match program.ends[end].endpoint {
                Some(_) => drawn.unwrap().1(&mut program, end),
                None => program.disturb_operation(),
            }
        }
        program
    }

    pub fn wind_down(mut self) -> World<M> {
        self.serve();
        self.check_counters();
        let mut order = Vec::from_iter(0..self.ends.len());
        self.rng.shuffle(&mut order);
        for &end in &order {
            if self.ends[end].endpoint.is_some() {
                self.flush_end(end);
                self.serve();
                self.finish_end(end);
                self.serve();
            }
        }
        order.into_iter().for_each(|end| self.abort(end));
        self.cancel_all();
        self.serve();

        self.world.has_wreckage |= self.ends.iter().any(|end| end.has_unconfirmed_rma);
        let mut objects = self.take_objects();
        self.rng.shuffle(&mut objects);
        objects.into_iter().for_each(discard);
        self.world
    }

    fn take_objects(&mut self) -> Vec<Box<dyn Any>> {
        let mut objects = mem::take(&mut self.objects);
        objects.extend(self.pending.drain(..).map(boxed));
        objects.extend(self.ends.drain(..).map(boxed));
        objects.extend(self.casual.drain(..).map(boxed));
        objects.extend(self.mail.take_objects());
        objects
    }

    /// All that the program and its world hold, in the midst of whatever it was doing.
    pub fn into_objects(mut self) -> Vec<Box<dyn Any>> {
        let mut objects = self.take_objects();
        for side in self.world.sides {
            objects.extend([boxed(side.worker), boxed(side.listener), boxed(side.region)]);
        }
        objects
    }

    /// Receives all that comes, until nothing is overdue.
    fn serve(&mut self) {
        self.trace(format_args!("serving"));
        let start = Instant::now();
        loop {
            self.take_mail();
            self.drain_streams();
            self.poll_woken();
            let Some(overdue) = self.overdue() else { return };
            let states = || Vec::from_iter(self.ends.iter().map(End::to_string));
            assert!(start.elapsed() < *PATIENCE, "{overdue}, with the ends {:?}", states());
            self.world.turn();
        }
    }

    fn overdue(&self) -> Option<String> {
        let mut pending = self.pending.iter().map(|operation| &operation.record);
        if let Some(record) = pending.find(|record| self.must_end(record.due)) {
            return Some(format!("{record:?} has not ended"));
        }
        let holds_buffer =
            |record: &Record| record.buffers.clone().any(|id| !self.world.ledger.is_released(id));
        let mut abandoned = self.abandoned.iter();
        if let Some(record) = abandoned.find(|it| self.must_end(it.due) && holds_buffer(it)) {
            return Some(format!("the dropped {record:?} has not released its buffers"));
        }
        self.missing_mail().or_else(|| self.missing_stream_bytes())
    }

    fn must_end(&self, due: Due) -> bool {
        match due {
            Due::Always => true,
            Due::OnEnd(end) => {
                self.is_sound(end)
                    || self.world.detects_failure && self.ends[end].state == State::Aborted
            }
            Due::Arriving(side) => self.are_senders_sound(side),
            Due::WorkerFlush => self.is_all_sound(),
            Due::Waiting(_) | Due::Perhaps => false,
        }
    }

    /// Whether all that was posted on `end` must succeed.
    pub fn is_sound(&self, end: usize) -> bool {
        !self.ends[end].is_stalled
            && matches!(self.ends[end].state, State::Open | State::Closed | State::Dropped)
            && self.ends[end ^ 1].state == State::Open
            && !self.is_displaced(end)
    }

    pub fn are_senders_sound(&self, side: usize) -> bool {
        (side ^ 1..self.ends.len()).step_by(2).all(|end| self.is_sound(end))
    }

    pub fn is_all_sound(&self) -> bool {
        !self.world.has_wreckage && self.are_senders_sound(0) && self.are_senders_sound(1)
    }

    /// The check for the result of an operation that is posted on `end` now.
    pub fn verdict(&self, end: usize) -> impl FnOnce(&Self, Option<&Error>) + use<M> {
        let is_refused = self.ends[end].state != State::Open;
        move |program, error| match error {
            None => assert!(!is_refused, "end {end} took an operation after it had ended"),
            Some(error) => assert!(is_refused || !program.is_sound(end), "end {end}: {error:?}"),
        }
    }

    pub fn was_cancelled(&self, error: &Error) -> bool {
        self.is_cancelling && error.kind() == ErrorKind::Cancelled
    }

    /// A size from one of the ranges in which UCX changes its protocol.
    pub fn size(&mut self) -> usize {
        match self.rng.u8(..32) {
            0 => 0,
            1..14 => self.rng.usize(1..100),
            14..22 => self.rng.usize(100..5000),
            22..29 => self.rng.usize(5000..20_000),
            29..31 => self.rng.usize(20_000..100_000),
            _ => self.rng.usize(100_000..=LARGEST),
        }
    }

    pub fn filled(&mut self, bytes: &[u8]) -> Tracked {
        self.world.ledger.buffer(bytes.to_vec(), Temper::random(&mut self.rng))
    }

    pub fn filled_parts(&mut self, bytes: &[u8]) -> Vec<Tracked> {
        let (first, rest) = bytes.split_at(self.rng.usize(..=bytes.len()));
        let (second, third) = rest.split_at(self.rng.usize(..=rest.len()));
        [first, second, third].map(|part| self.filled(part)).into()
    }

    pub fn space(&mut self, capacity: usize) -> Tracked {
        self.world.ledger.buffer(Vec::with_capacity(capacity), Temper::random(&mut self.rng))
    }

    fn wait_idly(&mut self, end: usize) {
        let worker = self.world.sides[end % 2].worker.clone();
        let nap = Duration::from_micros(self.rng.u64(..100));
        match self.rng.u8(..3) {
            0 => self.track("sleep", Due::Always, worker.sleep(nap), |_, ()| {}),
            1 => self.track("next_event", Due::Perhaps, worker.next_event(), |_, ()| {}),
            _ => self.watch_end(end),
        };
    }

    fn drop_object(&mut self) {
        if !self.objects.is_empty() {
            let object = self.objects.swap_remove(self.rng.usize(..self.objects.len()));
            self.drop_or_forget(object);
        }
    }

    pub fn trace(&self, what: fmt::Arguments) {
        if self.world.is_traced {
            eprintln!("program {}: {what}", self.number);
        }
    }
}

pub fn boxed(object: impl Any) -> Box<dyn Any> {
    Box::new(object)
}
