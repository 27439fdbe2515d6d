//! Tells how long ago something began, without reading the clock when it begins.
//!
//! A look at the clock would cost a fifth of a small message. So whatever begins takes the next
//! number instead. When the worker has a moment, it notes the time at which the numbers had come so
//! far. An age therefore counts from the worker's next look, which for a worker that nobody drives
//! can be much later.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

/// Numbers that are given out within this time share one mark.
const RESOLUTION: Duration = Duration::from_millis(10);

/// Old marks are merged as long as that changes no age by more than this fraction.
const PRECISION: u32 = 32;

/// The moment at which something began. Later ones compare as greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Began(u64);

#[derive(Default)]
pub(crate) struct Timeline {
    last: Cell<Began>,
    /// Each says that all up to this number had begun by that time. Oldest first.
    marks: RefCell<Vec<(Began, Instant)>>,
}

impl Timeline {
    #[inline(always)]
    pub(crate) fn begin(&self) -> Began {
        self.last.set(Began(self.last.get().0 + 1));
        self.last.get()
    }

    /// Notes the time, if anything has begun since the last call.
    #[inline]
    pub(super) fn mark(&self) {
        if self.marks.borrow().last().map(|mark| mark.0).unwrap_or_default() != self.last.get() {
            self.mark_at(Instant::now());
        }
    }

    fn mark_at(&self, now: Instant) {
        let mut marks = self.marks.borrow_mut();
        if let Some(newest) = marks.last_mut().filter(|mark| now - mark.1 < RESOLUTION) {
            return newest.0 = self.last.get();
        }
        if marks.len() == marks.capacity() {
            *marks = thinned(&marks, now);
        }
        marks.push((self.last.get(), now));
    }

    pub(crate) fn age(&self, began: Began) -> Duration {
        self.mark();
        self.time_of(began).elapsed()
    }

    fn time_of(&self, began: Began) -> Instant {
        let marks = self.marks.borrow();
        marks[marks.partition_point(|mark| mark.0 < began)].1
    }
}

/// The marks that matter, with room for as many again. Their number grows only with the logarithm
/// of the worker's age.
fn thinned(marks: &[(Began, Instant)], now: Instant) -> Vec<(Began, Instant)> {
    let mut kept: Vec<(Began, Instant)> = Vec::new();
    for (index, &mark) in marks.iter().enumerate() {
        // The numbers of a mark that goes would get the time of the next one.
        let can_go = kept
            .last()
            .zip(marks.get(index + 1))
            .is_some_and(|(before, next)| next.1 - before.1 <= (now - next.1) / PRECISION);
        if !can_go {
            kept.push(mark);
        }
    }
    kept.reserve_exact(kept.len().max(1024));
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hours_of_traffic_leave_few_marks_and_good_ages() {
        let (timeline, start) = (Timeline::default(), Instant::now());
        let time = |step: u32| start + RESOLUTION * step;
        let steps = 1_000_000;
        let begun = Vec::from_iter((0..steps).map(|step| {
            let began = timeline.begin();
            timeline.mark_at(time(step));
            began
        }));
        assert!(timeline.marks.borrow().len() < 2000);
        for step in (0..steps).step_by(997) {
            let error = timeline.time_of(begun[step as usize]) - time(step);
            assert!(error <= (time(steps) - time(step)) / PRECISION, "step {step}: {error:?}");
        }
    }
}
