//! The `ucx` crate's UCP API, from safe code.

#![forbid(unsafe_code)]

mod active_messages;
mod atomics;
mod buffers;
mod closing;
mod configuration;
mod connections;
mod drop_order;
mod envelopes;
mod examples;
mod executors;
mod failures;
mod observing;
mod rdma;
mod requests;
mod rma;
mod runtimes;
mod sleeping;
mod streams;
mod tags;
mod threads;

use std::time::Duration;

use ucx_test_support::{SLOWDOWN, scaled};

// This puts `window` into `Setup::all`.
#[cfg(ucx_1_22)]
ucx_transport::register_before_main!(ucx_transport::window::WindowFabric);

ucx_test_support::is_needed! {
    broken_sends: "failures::a_target_outlives_a_peer_that_dies_with_rma_under_way",
    atomic_abort: "atomics::a_worker_can_be_dropped_with_atomics_that_wait_for_a_handshake",
    unequal_segments: "configuration::sizes_that_both_ends_must_share_work_or_are_named",
    eventless_transports: "sleeping::a_transport_without_events_is_used_and_polled",
    unread_client: "connections::a_client_that_speaks_after_its_listener_is_gone_is_rejected",
}

// `repeated_events` and `missing_lanes` cure races, so a test can pass without them. They are met by
// `dials_that_fail_leave_nothing_behind` and `either_end_may_vanish_at_any_step_of_the_handshake`.
ucx_test_support::is_needed! {
    rdma_needs, unless any(ucx_vendored, not(over_rdma)), "RDMA on conda-forge's UCX shows it";
    slow_rdma_keepalive: "rdma::a_killed_peer_whose_process_cannot_be_seen_is_lost_within_ten_seconds",
    unpinned_messages: "rdma::a_buffer_above_the_limit_on_locked_memory_is_copied_or_gets_the_limit_named",
    overtaken_handshake: "atomics::an_atomic_may_overtake_the_handshake",
    late_arming: "sleeping::ten_thousand_round_trips_between_sleeping_workers_never_stall",
    local_flush: "rdma::a_flush_and_a_fence_read_back_over_every_rail",
    read_only_memory: "rdma::constants_of_every_size_can_be_sent_in_every_way",
    unpinned_buffers: "rdma::too_little_locked_memory_for_ucxs_own_buffers_is_an_error",
}

#[test]
#[cfg_attr(ucx_1_14, ignore = "UCX 1.13 shows them")]
fn old_ucx_needs_its_workarounds() {
    use ucx_test_support::assert_fails_without;
    assert_fails_without("miscompiled_atomics", "atomics::every_atomic_works_on_both_widths");
    assert_fails_without(
        "owed_answer",
        "connections::either_end_can_go_at_any_step_of_a_handshake",
    );
    assert_fails_without(
        "unset_handlers",
        "active_messages::a_message_that_has_no_inbox_is_dropped",
    );
}

/// Has `malloc` fill new and freed memory, so that a stray read shows.
const DIRTY_HEAP: (&str, &str) = ("MALLOC_PERTURB_", "165");

/// From nothing, through each protocol's range, to 64 MiB.
const SIZES: [usize; 9] =
    [0, 1, 8, 1000, 8 << 10, 70_000, 1 << 20, scaled((8 << 20) + 1), scaled(64 << 20)];

/// Large enough to go by rendezvous on every transport.
const LARGE: usize = scaled(8 << 20);

/// Long enough for anything that is going to happen.
const SOON: Duration = Duration::from_secs(30 * SLOWDOWN);

/// Long enough to show that something is not happening.
const MOMENT: Duration = Duration::from_millis(100 * SLOWDOWN);

/// A side with a local worker, which saves naming its type in each closure.
fn pairs(
    setups: Vec<ucx_test_support::Setup>,
    test: impl Fn(&mut ucx_test_support::Side),
    peer: impl Fn(&mut ucx_test_support::Side),
) {
    ucx_test_support::pairs(setups, test, peer);
}

#[track_caller]
fn assert_error<T: std::fmt::Debug>(
    result: Result<T, impl Into<ucx::Error>>,
    kind: ucx::ErrorKind,
    mentions: &[&str],
) {
    let error = result.map_err(Into::into).expect_err("an error");
    assert_eq!(error.kind(), kind, "{error}");
    for text in mentions {
        assert!(error.to_string().contains(text), "{error:?} does not mention {text:?}");
    }
}
