//! Pending requests of every kind, and all that a program can do with one.

use std::mem;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use ucx::{Cancellation, Operation, Request, Worker};

use crate::program::Program;
use crate::temper::{Flag, Temper, discard};
use crate::world::Kind;

/// What decides whether an operation must end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Due {
    Always,
    /// It was posted on this end.
    OnEnd(usize),
    /// It takes in a message that this side has begun to receive.
    Arriving(usize),
    /// It waits at this side for something that may never come, until it is cancelled.
    Waiting(usize),
    WorkerFlush,
    Perhaps,
}

/// What giving an operation up costs, besides its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stake {
    Nothing,
    /// A tagged message to this side.
    Message(usize),
    /// The right to read this end's stream, if it is forgotten.
    Reader(usize),
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Poll,
    PollWithTimeout,
    Cancel,
    Ask,
    Wait,
    BlockOn,
}

/// A request, and the check of its result.
trait Checked<M: Kind> {
    /// Runs the check if the request ends, and otherwise hands it back.
    fn try_end(
        self: Box<Self>,
        program: &mut Program<M>,
        way: Way,
        waker: &Waker,
        worker: &Worker<M>,
    ) -> Option<Box<dyn Checked<M>>>;
}

impl<M: Kind, O: Operation<M> + 'static, F> Checked<M> for (Request<O, M>, F)
where
    F: FnOnce(&mut Program<M>, O::Output) + 'static,
{
    fn try_end(
        self: Box<Self>,
        program: &mut Program<M>,
        way: Way,
        waker: &Waker,
        worker: &Worker<M>,
    ) -> Option<Box<dyn Checked<M>>> {
        let ((mut request, check), cx) = (*self, &mut Context::from_waker(waker));
        let ended = match way {
            Way::Poll => match Pin::new(&mut request).poll(cx) {
                Poll::Ready(output) => {
                    assert!(futures::future::FusedFuture::is_terminated(&request));
                    Ok(output)
                }
                Poll::Pending => Err(request),
            },
            Way::PollWithTimeout => match Pin::new(&mut request.timeout(Duration::ZERO)).poll(cx) {
                Poll::Ready(ended) => ended.map_err(|late| late.into_request()),
                Poll::Pending => panic!("a timeout of zero has not passed"),
            },
            Way::Cancel => match request.cancel() {
                Cancellation::Ended(output) => Ok(output),
                Cancellation::InFlight(request) => Err(request),
            },
            Way::Ask => match request.is_finished() {
                true => Ok(request.wait()),
                false => Err(request),
            },
            Way::Wait => request.wait_timeout(Duration::ZERO).map_err(|late| late.into_request()),
            Way::BlockOn => worker.block_on_timeout(&mut request, Duration::ZERO).or(Err(request)),
        };
        match ended {
            Ok(output) => {
                program.is_cancelling = matches!(way, Way::Cancel);
                check(program, output);
                None
            }
            Err(request) => Some(Box::new((request, check))),
        }
    }
}

/// What the model knows of an operation.
#[derive(Clone, Debug)]
pub struct Record {
    #[allow(dead_code, reason = "for failure messages")]
    name: &'static str,
    pub due: Due,
    pub stake: Stake,
    pub buffers: Range<usize>,
}

pub struct Pending<M: Kind> {
    pub record: Record,
    request: Box<dyn Checked<M>>,
    /// The waker of the last poll, unless another call has taken its place.
    flag: Option<Arc<Flag>>,
}

impl<M: Kind> Program<M> {
    /// Takes in a request that owns the buffers made since the last one.
    pub fn track<O: Operation<M> + 'static>(
        &mut self,
        name: &'static str,
        due: Due,
        request: Request<O, M>,
        check: impl FnOnce(&mut Program<M>, O::Output) + 'static,
    ) -> &mut Record {
        let count = self.world.ledger.count();
        let buffers = mem::replace(&mut self.first_unowned_buffer, count)..count;
        let record = Record { name, due, stake: Stake::Nothing, buffers };
        self.trace(format_args!("posted {record:?}"));
        self.world.operations += 1;
        self.pending.push(Pending { record, request: Box::new((request, check)), flag: None });
        &mut self.pending.last_mut().unwrap().record
    }

    /// Does anything to any pending operation.
    pub fn disturb_operation(&mut self) {
        if self.pending.is_empty() {
            return;
        }
        // The newest is the likeliest to be in flight.
        let newest = self.pending.len() - 1;
        let index = if self.rng.bool() { newest } else { self.rng.usize(..=newest) };
        let operation = self.pending.remove(index);
        let way = match self.rng.u8(..13) {
            0..4 => return self.give_up(operation),
            4..7 => Way::Poll,
            7..9 => Way::Cancel,
            9 => Way::PollWithTimeout,
            10 => Way::Ask,
            11 => Way::Wait,
            _ => Way::BlockOn,
        };
        self.try_end(operation, way);
    }

    fn give_up(&mut self, Pending { mut record, request, .. }: Pending<M>) {
        self.trace(format_args!("giving up {record:?}"));
        let is_forgotten = self.drop_or_forget(request);
        match record.stake {
            Stake::Nothing => {}
            Stake::Message(side) => self.mail.excuse_loss(side),
            Stake::Reader(end) => self.ends[end].stream.lose_reader(is_forgotten),
        }
        if !is_forgotten {
            if let Due::Waiting(side) = record.due {
                record.due = Due::Arriving(side);
            }
            self.abandoned.push(record);
        }
    }

    /// Returns whether it forgot.
    pub fn drop_or_forget<T>(&mut self, value: T) -> bool {
        let forgets = self.world.may_forget && self.rng.u8(..3) == 0;
        self.trace(format_args!("forgetting: {forgets}"));
        if forgets {
            mem::forget(value)
        } else {
            discard(value)
        }
        forgets
    }

    fn try_end(&mut self, Pending { mut record, request, .. }: Pending<M>, way: Way) {
        self.trace(format_args!("{way:?} {record:?}"));
        let flag = Flag::new(Temper::random(&mut self.rng));
        let worker = self.world.sides[self.rng.usize(..2)].worker.clone();
        let Some(request) = request.try_end(self, way, &flag.clone().into(), &worker) else {
            self.trace(format_args!("ended"));
            let kept = record.buffers.clone().find(|&id| !self.world.ledger.is_released(id));
            return assert_eq!(kept, None, "{record:?} has ended, but kept a buffer");
        };
        if let (Way::Cancel, Due::Waiting(side)) = (way, record.due) {
            record.due = Due::Arriving(side);
        }
        let flag = matches!(way, Way::Poll).then_some(flag);
        self.pending.push(Pending { record, request, flag });
    }

    /// Polls as an executor does, so that a lost wake-up is a hang.
    pub fn poll_woken(&mut self) {
        for operation in mem::take(&mut self.pending) {
            if operation.flag.as_ref().is_none_or(|flag| flag.is_raised()) {
                self.try_end(operation, Way::Poll);
            } else {
                self.pending.push(operation);
            }
        }
    }

    pub fn cancel_all(&mut self) {
        for operation in mem::take(&mut self.pending) {
            self.try_end(operation, Way::Cancel);
        }
    }
}
