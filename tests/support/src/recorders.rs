//! A `metrics` recorder and a `tracing` subscriber that keep what they are given.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Recorder, SharedString, Unit};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Subscriber};

/// Each series, under a name such as `ucx_bytes_total worker=a kind=puts`.
#[derive(Debug, Default)]
pub struct Metrics(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Metrics {
    /// Runs `report` with this as the recorder.
    pub fn record(&self, report: impl FnOnce()) {
        metrics::with_local_recorder(self, report);
    }

    /// A counter's value.
    pub fn counter(&self, series: &str) -> u64 {
        self.0.lock().unwrap()[series].load(Ordering::Relaxed)
    }

    /// A gauge's value.
    pub fn gauge(&self, series: &str) -> f64 {
        f64::from_bits(self.counter(series))
    }

    /// Asserts that `manual` names each metric, without `prefix`.
    pub fn assert_documented(&self, manual: &str, prefix: &str) {
        for series in self.0.lock().unwrap().keys() {
            let name = series.split(' ').next().unwrap().strip_prefix(prefix).unwrap();
            assert!(manual.contains(&format!("`{name}`")), "{series} is not in the manual");
        }
    }

    fn series(&self, key: &Key) -> Arc<AtomicU64> {
        let labels = key.labels().map(|label| format!(" {}={}", label.key(), label.value()));
        let name = format!("{}{}", key.name(), String::from_iter(labels));
        self.0.lock().unwrap().entry(name).or_default().clone()
    }
}

impl Recorder for Metrics {
    fn register_counter(&self, key: &Key, _: &metrics::Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &metrics::Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, _: &Key, _: &metrics::Metadata<'_>) -> Histogram {
        Histogram::noop()
    }

    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
}

/// A line for each span: its name, level and fields, and the events that name it as their parent.
#[derive(Clone)]
pub struct Spans {
    target: &'static str,
    /// With the number of handles to each span.
    lines: Arc<Mutex<Vec<(String, usize)>>>,
    in_each_callback: Arc<dyn Fn() + Send + Sync>,
}

impl Spans {
    /// Becomes the process's subscriber, for the modules under `target`. Use it in [`isolated`](crate::isolated).
    pub fn install(
        target: &'static str,
        in_each_callback: impl Fn() + Send + Sync + 'static,
    ) -> Spans {
        let spans =
            Spans { target, lines: Arc::default(), in_each_callback: Arc::new(in_each_callback) };
        tracing::subscriber::set_global_default(spans.clone()).unwrap();
        spans
    }

    /// The lines of the spans with this name, each with whether it is still open.
    pub fn named(&self, name: &str) -> Vec<(String, bool)> {
        let lines = self.lines.lock().unwrap();
        let named = lines.iter().filter(|(line, _)| line.split(' ').next() == Some(name));
        named.map(|(line, handles)| (line.clone(), *handles > 0)).collect()
    }

    /// The line of the last span with this name.
    pub fn last(&self, name: &str) -> String {
        self.named(name).pop().expect(name).0
    }

    fn edit<T>(&self, span: &Id, edit: impl FnOnce(&mut (String, usize)) -> T) -> T {
        (self.in_each_callback)();
        edit(&mut self.lines.lock().unwrap()[span.into_u64() as usize - 1])
    }

    fn append(&self, span: &Id, record: impl FnOnce(&mut dyn Visit)) {
        self.edit(span, |(line, _)| {
            record(&mut |field: &Field, value: &dyn Debug| {
                write!(line, " {field}={value:?}").unwrap()
            });
        });
    }
}

impl Debug for Spans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.fmt(f)
    }
}

impl Subscriber for Spans {
    fn enabled(&self, metadata: &tracing::Metadata<'_>) -> bool {
        metadata.target().starts_with(self.target)
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        let (metadata, mut lines) = (attributes.metadata(), self.lines.lock().unwrap());
        let parent = attributes.parent().map(|parent| format!(" in={}", parent.into_u64()));
        lines.push((
            format!("{} {}{}", metadata.name(), metadata.level(), parent.unwrap_or_default()),
            1,
        ));
        let span = Id::from_u64(lines.len() as u64);
        drop(lines);
        self.append(&span, |visitor| attributes.record(visitor));
        span
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.append(span, |visitor| values.record(visitor));
    }

    fn event(&self, event: &Event<'_>) {
        match event.parent() {
            Some(span) => self.append(span, |visitor| event.record(visitor)),
            None => (self.in_each_callback)(),
        }
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.edit(span, |(_, handles)| *handles += 1);
        span.clone()
    }

    fn try_close(&self, span: Id) -> bool {
        self.edit(&span, |(_, handles)| {
            *handles -= 1;
            *handles == 0
        })
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
