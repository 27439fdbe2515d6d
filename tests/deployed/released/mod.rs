//! A process of the first release and one of today, each as the other's client.

mod examples;

use std::env;
use std::process::Command;

use ucx_test_support::{Host, Hosts, Peer, deadline, role};

use crate::common::*;

/// Starts the program in the network of `host`. All that it starts share one IPC namespace.
fn start(hosts: &Hosts, host: &Host, is_released: bool) -> Peer {
    let network = format!("--net=/proc/{}/ns/net", host.pid());
    let mut command = Peer::command_under(&["nsenter", &network], "new");
    if is_released {
        let programs = env::var("TEST_RELEASED_PEERS").expect("scripts/test sets this");
        command = Command::new("nsenter");
        command.args([network, programs + "/core_peer"]);
        command.env("LD_LIBRARY_PATH", env::var("UCX_DIR").unwrap() + "/lib");
    }
    let mut peer = Peer::start(hosts.a.enter(&mut command));
    peer.channel.send(host.address(0).to_string().as_bytes());
    peer
}

#[test]
#[cfg_attr(
    any(ucx_vendored, not(ucx_1_22), ucx_loaded_1_23),
    ignore = "the release is built on the 1.22 wheel alone"
)]
fn the_release_and_today_connect_both_ways_in_one_network_or_two() {
    let _deadline = deadline(120);
    if let Some((_, mut test)) = role() {
        return serve_and_call(&mut test);
    }
    let hosts = Hosts::new(1);
    for far in [&hosts.a, &hosts.b] {
        let (mut new, mut released) = (start(&hosts, &hosts.a, false), start(&hosts, far, true));
        let of_released = [0; 3].map(|_| released.channel.recv());
        pass_on(3, &mut new.channel, &mut released.channel);
        assert_eq!(released.channel.recv(), b"done");
        of_released.iter().for_each(|message| new.channel.send(message));
        assert_eq!(new.channel.recv(), b"done");
    }
}
