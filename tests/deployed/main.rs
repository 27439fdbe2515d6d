//! The settings in which the crate is deployed: containers, other users, firewalls, subprocesses and
//! ports that anyone can reach. `workarounds` runs some of these again with a repair turned off.

mod common;
mod containers;
mod memory;
mod released;
mod silence;
mod strangers;
mod subprocesses;
mod workarounds;

ucx_test_support::is_needed! {
    shm_reach: "containers::two_containers_of_a_pod_connect_though_both_are_pid_1",
    inherited_sockets: "subprocesses::a_forked_child_keeps_no_connection_open",
    unnoticed_death: "subprocesses::a_peer_that_is_not_reaped_is_lost",
    stray_clients: "strangers::stray_bytes_at_any_port_cost_nothing_lasting",
    silent_hosts: "silence::a_host_that_falls_silent_in_mid_transfer_is_lost",
    blocking_connect: "silence::a_client_whose_host_drops_new_connections_holds_nobody_up",
    stale_keys: "memory::a_key_or_address_of_memory_that_is_gone_reaches_no_other_file",
}
