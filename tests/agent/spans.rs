//! What a `tracing` subscriber sees of an agent.

use std::fmt::{Debug, Write};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};
use ucx_agent::{Agent, ErrorKind, XferOp};
use ucx_test_support::{deadline, isolated};

use crate::common::*;
use crate::stats::assert_shows;

/// Keeps a line for each span: its name, its fields, and the events that name it as their parent.
#[derive(Clone)]
struct Recording {
    spans: Arc<Mutex<Vec<String>>>,
    /// Printed in every callback, which would deadlock if that took a lock that the caller holds.
    agent: Agent,
}

impl Recording {
    fn append(&self, span: &Id, record: impl FnOnce(&mut dyn Visit)) {
        let line = &mut self.spans.lock().unwrap()[span.into_u64() as usize - 1];
        record(&mut |field: &Field, value: &dyn Debug| write!(line, " {field}={value:?}").unwrap());
    }

    fn print_agent(&self) {
        assert_shows(format!("{:?}", self.agent), &["near"]);
    }

    fn last(&self, name: &str) -> String {
        self.spans.lock().unwrap().iter().rfind(|line| line.starts_with(name)).unwrap().clone()
    }
}

impl Subscriber for Recording {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("ucx_agent")
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        self.print_agent();
        let mut spans = self.spans.lock().unwrap();
        spans.push(format!("{} {}", attributes.metadata().name(), attributes.metadata().level()));
        let span = Id::from_u64(spans.len() as u64);
        drop(spans);
        self.append(&span, |visitor| attributes.record(visitor));
        span
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.print_agent();
        self.append(span, |visitor| values.record(visitor));
    }

    fn event(&self, event: &Event<'_>) {
        self.print_agent();
        if let Some(span) = event.parent() {
            self.append(span, |visitor| event.record(visitor));
        }
    }

    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn spans_tell_of_peers_and_transfers_and_a_subscriber_may_print_the_agent() {
    // The subscriber is global, since a transfer ends on the agent's threads.
    isolated(&[], || {
        let _deadline = deadline(60);
        let near = Agent::new_configured("near", &Setup::Network.config().force_ucx(true)).unwrap();
        let far = Setup::Network.agent("far");
        let recording = Recording { spans: Arc::default(), agent: near.clone() };
        tracing::subscriber::set_global_default(recording.clone()).unwrap();
        let [local, remote] = [&near, &far].map(|agent| agent.allocate(4096).unwrap());
        near.load_remote_md(&far.get_local_md()).unwrap();
        near.make_connection("far").unwrap();
        for name in ["load_peer", "connect_peer", "make_connection"] {
            assert_shows(recording.last(name), &["DEBUG", "agent=\"near\"", "peer=\"far\""]);
        }

        let [ours, theirs] = [&local, &remote].map(|it| blocks(it.addr(), [(0, 10), (100, 20)]));
        let request = near.create_xfer_req(XferOp::Write, &ours, &theirs, "far").unwrap();
        run(&near, &request).unwrap();
        let fields = "DEBUG agent=\"near\" peer=\"far\" op=Write bytes=30 blocks=2 path=Rma";
        let events = ["falling back", "fallback=Forced", "transfer finished"];
        assert_shows(recording.last("transfer"), &[fields]);
        assert_shows(recording.last("transfer"), &events);

        let late = near.post_xfer_req(&request.with_timeout(Duration::ZERO)).unwrap();
        assert_fails(late.wait(), ErrorKind::TimedOut, "within");
        late.settled().wait_timeout(PATIENCE).unwrap();
        assert_shows(recording.last("transfer"), &["transfer failed", "did not end within"]);
    });
}
