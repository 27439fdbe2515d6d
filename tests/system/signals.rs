//! Signals behave as in any Rust program.

use std::io::Read;
use std::os::unix::process::ExitStatusExt;

use ucx_test_support::{Peer, deadline, loopback, role};

#[test]
fn sighup_ends_the_process_unless_ucx_was_asked_to_take_it() {
    let _deadline = deadline(60);
    if let Some((_, mut test)) = role() {
        let _worker = loopback().build().unwrap().worker().unwrap();
        test.send(b"ready");
        test.recv();
        return;
    }
    for asked in [false, true] {
        let mut command = Peer::command("sleeper");
        if asked {
            command.env("UCX_DEBUG_SIGNO", "HUP")
        } else {
            command.env_remove("UCX_DEBUG_SIGNO")
        };
        // SAFETY: `signal` is async-signal-safe. An ignored SIGHUP, as under nohup, is inherited.
        unsafe {
            std::os::unix::process::CommandExt::pre_exec(&mut command, || {
                Ok(_ = libc::signal(libc::SIGHUP, libc::SIG_DFL))
            })
        };
        let mut peer = Peer::start(command.stderr(std::process::Stdio::null()));
        peer.channel.recv();
        peer.signal(libc::SIGHUP);
        if asked {
            peer.channel.send(b"go on");
            peer.join();
        } else {
            assert_eq!(peer.wait().signal(), Some(libc::SIGHUP));
        }
    }
}

#[test]
fn a_stack_overflow_gets_rusts_report() {
    fn recurse(depth: u64) -> u64 {
        let frame = std::hint::black_box([depth; 512]);
        if depth == u64::MAX { 0 } else { recurse(depth + 1) + frame[1] }
    }
    let _deadline = deadline(60);
    if role().is_some() {
        let _worker = loopback().build().unwrap().worker().unwrap();
        unreachable!("{}", recurse(0));
    }
    let (mut errors, writer) = std::io::pipe().unwrap();
    let mut peer = Peer::start(Peer::command("overflow").stderr(writer));
    let mut text = String::new();
    errors.read_to_string(&mut text).unwrap();
    assert!(text.contains("has overflowed its stack"), "{text}");
    assert_eq!(peer.wait().signal(), Some(libc::SIGABRT));
}
