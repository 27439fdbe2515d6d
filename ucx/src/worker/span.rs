//! `tracing` spans for what happens while the worker is locked.
//!
//! A subscriber is user code, which may call this crate. So each use of a span is put off until
//! the worker is unlocked, as wakers are.

use std::sync::{Arc, OnceLock};

use tracing::level_filters::LevelFilter;
use tracing::{Level, Span};

use super::core::Core;

/// End it with [`close`](Self::close), since dropping the last clone calls the subscriber.
#[derive(Clone)]
pub(crate) struct DeferredSpan(Arc<OnceLock<Span>>);

impl DeferredSpan {
    /// Whether any subscriber may want spans of `level`. This calls none.
    #[inline]
    pub(crate) fn is_wanted(level: Level) -> bool {
        level <= LevelFilter::current()
    }

    pub(crate) fn open(core: &Core, make: impl FnOnce() -> Span + Send + 'static) -> Self {
        let span = DeferredSpan(Arc::default());
        let shared = span.0.clone();
        run_later(core, move || _ = shared.set(make()));
        span
    }

    /// The span, or none if another thread has yet to make it. Call it with the worker unlocked.
    pub(crate) fn get(&self) -> Span {
        self.0.get().cloned().unwrap_or_else(Span::none)
    }

    pub(crate) fn record(&self, core: &Core, event: impl FnOnce(&Span) + Send + 'static) {
        self.clone().close(core, event);
    }

    pub(crate) fn close(self, core: &Core, event: impl FnOnce(&Span) + Send + 'static) {
        run_later(core, move || event(&self.get()));
    }
}

fn run_later(core: &Core, call: impl FnOnce() + Send + 'static) {
    struct CallOnDrop<F: FnOnce()>(Option<F>);

    impl<F: FnOnce()> Drop for CallOnDrop<F> {
        fn drop(&mut self) {
            if let Some(call) = self.0.take() {
                call();
            }
        }
    }
    core.drop_later(CallOnDrop(Some(call)));
}
