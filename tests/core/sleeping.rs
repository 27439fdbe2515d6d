//! A worker that sleeps is woken by each message, whatever its transport.

use std::time::{Duration, Instant};
use std::{process, thread};

use ucx::{Context, ErrorMode, Features, Worker};
use ucx_test_support::{NETWORK, SLOWDOWN, c_library, cpu_share, deadline, isolated, loopback};

/// A round trip that takes this long has waited for a timer, not for its message.
const STALL: Duration = Duration::from_millis(1000 * SLOWDOWN);

/// Bounces a message between two threads whose workers sleep as soon as they are idle.
fn bounce(context: &Context, rounds: usize) {
    let sleeper = || context.worker_builder().spin(Duration::ZERO).build().unwrap();
    let play = |worker: Worker, peer: ucx::Address, is_first: bool| {
        let (inbox, peer) = (worker.am_inbox(1).unwrap(), worker.connect_worker(&peer).unwrap());
        for round in 0..rounds {
            let start = Instant::now();
            if is_first {
                drop(peer.am_send(1, "ping"));
            }
            // This is the only timer, so a lost wake-up lasts until it is due.
            inbox.recv().wait_timeout(2 * STALL).unwrap().unwrap();
            assert!(round == 0 || start.elapsed() < STALL, "round {round} has stalled");
            if !is_first {
                peer.am_send(1, "pong").wait().unwrap();
            }
        }
        peer.flush().wait_timeout(STALL).ok();
    };
    let (tell, hear) = std::sync::mpsc::channel();
    let worker = sleeper();
    let address = worker.address().unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let worker = sleeper();
            tell.send(worker.address().unwrap()).unwrap();
            play(worker, address, false);
        });
        play(worker, hear.recv().unwrap(), true);
    });
}

#[test]
fn ten_thousand_round_trips_between_sleeping_workers_never_stall() {
    let _deadline = deadline(120);
    // Keepalives would wake the workers, and so hide a loss.
    bounce(&loopback().transports(NETWORK).error_mode(ErrorMode::None).build().unwrap(), 10_000);
}

#[test]
#[cfg_attr(ucx_vendored, ignore = "a preloaded library cannot change a static UCX")]
#[cfg_attr(all(over_rdma, not(ucx_vendored)), ignore = "it takes TCP's events away")]
fn a_transport_without_events_is_used_and_polled() {
    let _deadline = deadline(120);
    let library = c_library("tests/c/no_events.c");
    isolated(&[("LD_PRELOAD", library.to_str().unwrap())], || {
        // With tags UCX would leave the transport out, and without them sleep through it.
        for features in [Features::default(), Features::RMA] {
            let context = loopback().transports("tcp").features(features).build().unwrap();
            bounce(&context, 200);

            let (server, client) = (context.shared_worker().unwrap(), context.worker().unwrap());
            let (inbox, address) = (server.am_inbox(1).unwrap(), server.address().unwrap());
            let endpoint = client.connect_worker(&address).unwrap();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let exchange = async {
                endpoint.am_send(1, vec![7; 1 << 20]).await?;
                Ok::<_, ucx::Error>(())
            };
            let receiver =
                server.spawn(async move { _ = inbox.recv().await.unwrap().recv_vec().await });
            runtime.unwrap().block_on(client.run_until(exchange)).unwrap().unwrap();
            drop(receiver);

            let share = cpu_share(process::id(), || thread::sleep(STALL));
            assert!(share < 0.25, "a polling worker takes {share} of a core");
        }
    });
}
