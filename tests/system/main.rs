//! Tests of the `ucx` crate that need `unsafe` calls or the operating system.

mod aborts;
mod allocations;
mod c_peer;
mod exhaustion;
mod exit;
mod fork;
mod half_written;
mod loading;
mod self_connection;
mod signals;

ucx_test_support::is_needed! {
    tables_at_exit: "exit::a_process_can_exit_while_its_workers_are_busy",
    failed_connects: "exhaustion::failed_connects_to_a_dead_worker_use_no_descriptors_up",
    failed_accepts: "exhaustion::with_no_descriptor_free_keepalives_go_on_and_a_caller_waits",
    keepalive_descriptor: "exhaustion::with_no_descriptor_free_keepalives_go_on_and_a_caller_waits",
    #[cfg(not(host_lacks = "ipc_limits"))]
    shm_on_the_heap: "exhaustion::without_shared_memory",
    #[cfg(not(host_lacks = "plain_devices"))]
    registration_cache: "aborts::an_aborted_send_ends_while_its_buffer_is_on_its_way_to_another_peer",
    tag_fragments: "half_written::a_receive_ends_if_its_sender_dies_between_two_fragments",
    dead_senders_slot: "half_written::a_sender_that_dies_in_a_shared_queue_does_not_block_the_others",
}
