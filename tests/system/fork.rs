//! A forked child does not harm its parent.

use std::time::Duration;

use ucx::{ErrorKind, Local, Shared, Threading};
use ucx_test_support::{Setup, Side, loopback, pairs, pattern};

/// The peer forks, since it is the process that runs nothing else.
fn fork_then_go_on<M: Threading>(side: &mut Side<M>) {
    let (region, remote, endpoint) = (side.expose(b"kept"), side.attach(), side.take_endpoint());
    let (listener, inbox) = (side.worker.listen("127.0.0.1:0"), side.worker.am_inbox(1).unwrap());
    let receive = side.worker.tag_recv(1, vec![0; 1 << 20]);
    let second_context = side.setup.builder().build().unwrap();
    let second = (
        second_context.shared_worker().unwrap(),
        second_context.expose(8).unwrap(),
        second_context,
    );

    // SAFETY: the child only drops values and exits, and glibc's allocator is fork-safe.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop((endpoint, region, remote, listener, inbox, receive, second));
        let refuses = loopback().build().is_err_and(|error| error.kind() == ErrorKind::Unsupported);
        // SAFETY: as in a child that returns from `main`, this runs UCX's destructors.
        unsafe { libc::exit(if refuses { 0 } else { 1 }) };
    }
    let mut status = -1;
    // SAFETY: it writes only `status`.
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));

    side.sync();
    assert!(receive.wait().unwrap().buffer == pattern(1, 1 << 20));
    assert_eq!(region.read_vec(0, 4).unwrap(), b"kept");
    assert_eq!(remote.get(0, 4, vec![0; 4]).wait().unwrap(), b"ours");
    let own = second.0.connect_worker(&second.0.address().unwrap()).unwrap();
    own.tag_send_blocking(1, b"").unwrap();
    second.0.tag_recv_vec(1).wait_timeout(Duration::from_secs(30)).unwrap().unwrap();
    side.sync();
}

fn talk<M: Threading>(side: &mut Side<M>) {
    let remote = side.attach();
    let _region = side.expose(b"ours");
    side.sync();
    side.endpoint().tag_send(1, pattern(1, 1 << 20)).wait().unwrap();
    assert_eq!(remote.get(0, 4, vec![0; 4]).wait().unwrap(), b"kept");
    side.sync();
}

#[test]
fn with_a_local_worker() {
    pairs::<Local>(Setup::all(), talk, fork_then_go_on);
}

#[test]
fn with_a_shared_worker() {
    pairs::<Shared>(Setup::all(), talk, fork_then_go_on);
}
