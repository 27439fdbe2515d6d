//! Starts and commands the two processes of a contender.
//!
//! Each is run as `PROGRAM initiator|target OPERATION SIZE`, and exchanges messages on its standard
//! input. It sends how to reach it, gets the other's, and sends the transport in use. For each count
//! that it then gets, it runs that many iterations and sends the seconds or bytes that they took. A
//! count of 0 has it check its data, and answer `verified`.

use std::env;
use std::process::Command;

use ucx_test_support::{Hosts, Peer, without_ucx_settings};

use crate::cases::{Contender, Program};
use crate::tools;

pub struct Pair {
    peers: [Peer; 2],
    transport: String,
    round_seconds: f64,
    _hosts: Option<Hosts>,
}

impl Contender {
    /// Appends this contender's program for `side` to `command`, with only its own UCX settings.
    pub fn append_to(&self, command: &mut Command, side: usize) {
        self.set_variables(command);
        match self.programs[side] {
            Program::Rust => command.arg(env::current_exe().unwrap()),
            Program::C => command.arg(tools::c_baseline()),
            Program::Nixl => tools::append_nixl(command, self),
            Program::Python => tools::append_our_python(command),
        };
        command.args([["initiator", "target"][side], self.operation, &self.size.to_string()]);
    }

    pub fn set_variables(&self, command: &mut Command) {
        without_ucx_settings(command).envs(self.variables.iter().cloned());
    }
}

/// A command that runs its arguments on one core.
pub fn pinned(core: usize) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]);
    command
}

impl Pair {
    pub fn start(contender: &Contender) -> Pair {
        let hosts = contender.is_over_veth.then(|| Hosts::new(1));
        let mut peers = [0, 1].map(|side| {
            let mut command = if contender.is_pinned { pinned(side) } else { Command::new("env") };
            contender.append_to(&mut command, side);
            if let Some(hosts) = &hosts {
                [&hosts.a, &hosts.b][side].enter(&mut command);
            }
            Peer::start(command.stdout(std::io::stderr()))
        });
        let [first, second] = peers.each_mut().map(|peer| peer.channel.recv());
        peers[0].channel.send(&second);
        peers[1].channel.send(&first);
        let [transport, _] = peers.each_mut().map(|peer| peer.channel.recv());
        for (program, peer) in contender.programs.into_iter().zip(&peers) {
            tools::assert_has_its_ucx(program, peer.pid());
        }
        Pair {
            peers,
            transport: String::from_utf8(transport).unwrap(),
            round_seconds: contender.round_seconds,
            _hosts: hosts,
        }
    }

    fn ask(&mut self, count: u64) -> [Vec<u8>; 2] {
        self.peers.iter_mut().rev().for_each(|peer| peer.channel.send(&count.to_le_bytes()));
        self.peers.each_mut().map(|peer| peer.channel.recv())
    }

    /// What `count` iterations took, in seconds or bytes.
    pub fn run(&mut self, count: u64) -> f64 {
        let [amount, _] = self.ask(count);
        f64::from_le_bytes(amount.try_into().unwrap())
    }

    /// Faults the memory in, and finds how many iterations make a round.
    pub fn warm_up(&mut self) -> u64 {
        self.run(2);
        let mut count = 2;
        loop {
            // The faster of two, so that one stall does not make every round short.
            let seconds = self.run(count).min(self.run(count));
            if seconds > self.round_seconds / 4.0 {
                return ((count as f64 * self.round_seconds / seconds) as u64).max(2);
            }
            count *= 4;
        }
    }

    /// Has the data checked, and gives the transport that was used.
    pub fn finish(mut self) -> String {
        assert_eq!(self.ask(0), [b"verified"; 2]);
        self.transport
    }
}
