//! A peer's death is noticed whatever it had started, and its own calls are left alone.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io, thread};

use ucx_test_support::{Peer, deadline, isolated, loopback, role};

use crate::common::*;

const LIMIT: Duration = Duration::from_secs(5);

/// The server starts a child that lasts until the test's end of their channel closes.
fn a_killed_server_is_lost(transports: &str, start_child: fn() -> u32, check: fn(u32)) {
    let _deadline = deadline(60);
    let context = loopback().transports(transports).build().unwrap();
    if let Some((_, mut test)) = role() {
        Server::start(&context, "127.0.0.1").announce(&mut test);
        test.recv();
        test.send(&start_child().to_le_bytes());
        loop {
            thread::park();
        }
    }
    let mut server = Peer::spawn("server");
    let place = hear_of_server(&mut server.channel);
    let client = Client::connect(&context, &place);
    server.channel.send(b"start a child");
    check(u32::from_le_bytes(server.channel.recv().try_into().unwrap()));
    // It is not reaped either.
    server.signal(libc::SIGKILL);
    client.assert_lost_within(LIMIT);
    // A process that dies closes its sockets one by one.
    eventually("a free port", || TcpListener::bind(place.0).is_ok());
}

#[test]
#[allow(clippy::zombie_processes, reason = "its parent is killed")]
fn a_subprocess_gets_none_of_ucxs_descriptors() {
    let start = || Command::new("cat").stdout(Stdio::null()).spawn().unwrap().id();
    a_killed_server_is_lost("tcp,shm", start, |pid| {
        // It may have what this test was started with.
        let is_news = |fd: fs::DirEntry| {
            let own = Path::new("/proc/self/fd").join(fd.file_name());
            let target = fs::read_link(fd.path()).unwrap_or_default();
            fd.file_name().to_str().unwrap().parse::<u32>().unwrap() > 2
                && Some(target) != fs::read_link(own).ok()
        };
        let has_others = || fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten().any(is_news);
        eventually("a child with no other descriptors", || !has_others());
    });
}

#[test]
fn a_forked_child_keeps_no_connection_open() {
    // SAFETY: the child makes only system calls.
    let fork = || unsafe {
        let pid = libc::fork();
        if pid == 0 {
            libc::read(0, [0u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
        pid as u32
    };
    a_killed_server_is_lost("tcp", fork, |_| {});
}

#[test]
fn a_peer_that_is_not_reaped_is_lost() {
    a_killed_server_is_lost("tcp,shm", || 0, |_| {});
}

#[test]
fn the_programs_own_calls_are_unchanged() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let context = loopback().build().unwrap();
        let server = Server::start(&context, "127.0.0.1");
        let own = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = own.local_addr().unwrap();
        // This thread has the name of UCX's, and blocks in the call that is guarded there.
        // SAFETY: the listener is open, and no address is asked for.
        let accept = move || unsafe {
            libc::accept(own.as_raw_fd(), std::ptr::null_mut(), std::ptr::null_mut())
        };
        let accepting = thread::Builder::new().name("async".into()).spawn(accept).unwrap();
        thread::sleep(Duration::from_millis(100));
        Client::connect(
            &context,
            &(server.listener.local_addr(), server.worker.address().unwrap()),
        );

        let mut socket = TcpStream::connect(address).unwrap();
        // SAFETY: no memory is involved.
        assert_eq!(unsafe { libc::fcntl(accepting.join().unwrap(), libc::F_GETFD) }, 0);
        socket.shutdown(Shutdown::Both).unwrap();
        // These are what UCX greets a peer with.
        for bytes in [&[32, 4, 0, 0, 0, 1, 0, 0, 0][..], &0xCAFE_BABE_1234_5678u64.to_ne_bytes()] {
            assert_eq!(
                socket.write(bytes).map_err(|it: io::Error| it.kind()),
                Err(ErrorKind::BrokenPipe)
            );
        }
        assert_eq!(socket.read(&mut []).unwrap(), 0);
    });
}
