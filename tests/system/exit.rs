use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{ptr, thread};

use ucx_test_support::{ANY_PORT, NETWORK, Peer, deadline, loopback, quick_start, role};

static CONNECTIONS: AtomicUsize = AtomicUsize::new(0);

fn await_more_connections() {
    let target = CONNECTIONS.load(SeqCst) + 10;
    while CONNECTIONS.load(SeqCst) < target {
        thread::sleep(Duration::from_millis(1));
    }
}

#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = await_more_connections_after_all_destructors;

/// A handler that one destructor adds runs when all have ended, UCX's among them.
extern "C" fn await_more_connections_after_all_destructors() {
    extern "C" fn handler(_: c_int, _: *mut c_void) {
        await_more_connections();
    }
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    if CONNECTIONS.load(SeqCst) > 0 {
        // SAFETY: this is glibc's signature, and the handler ignores its argument.
        unsafe { on_exit(handler, ptr::null_mut()) };
    }
}

#[test]
fn a_process_can_exit_while_its_workers_are_busy() {
    let _deadline = deadline(20);
    if role().is_none() {
        // The variable has glibc overwrite what is freed.
        let mut command = Peer::command("busy");
        return Peer::start(quick_start(&mut command).env("MALLOC_PERTURB_", "165")).join();
    }
    let context = loopback().transports(NETWORK).build().unwrap();
    let listener = context.shared_worker().unwrap().listen(ANY_PORT).unwrap();
    let client = context.shared_worker().unwrap();
    thread::spawn(move || {
        loop {
            let connecting = client.connect(listener.local_addr());
            let _ends = (listener.accept().wait().unwrap(), connecting.wait().unwrap());
            CONNECTIONS.fetch_add(1, SeqCst);
        }
    });
    await_more_connections();
    std::process::exit(0);
}
