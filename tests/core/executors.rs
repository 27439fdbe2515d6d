use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::executor::{LocalPool, block_on};
use futures::task::LocalSpawnExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::LocalSet;
use ucx::{Cancellation, ErrorKind, Local, Shared};
use ucx_test_support::{
    ANY_PORT, IDLE_SHARE, Link, Setup, Side, cpu_share, deadline, loopback, pattern, self_connected,
};

use crate::{MOMENT, SOON, assert_error, pairs};

fn tokio_runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
fn many_tasks_share_a_worker_with_no_driver() {
    const TASKS: u64 = 50;
    pairs(
        Setup::all(),
        |side| {
            let (mut pool, done) = (LocalPool::new(), Rc::new(Cell::new(0)));
            for tag in 0..TASKS {
                let (endpoint, done) = (side.endpoint(), done.clone());
                let task = async move {
                    let message =
                        endpoint.tag_recv(tag, Vec::with_capacity(1 << 20)).await.unwrap();
                    endpoint.tag_send(tag, message.buffer).await.unwrap();
                    done.set(done.get() + 1);
                };
                pool.spawner().spawn_local(task).unwrap();
            }
            pool.run();
            assert_eq!(done.get(), TASKS);
        },
        |side| {
            for tag in (0..TASKS).rev() {
                // The pause lets the other side fall asleep.
                side.worker.sleep(Duration::from_millis(tag % 3)).wait();
                let sent =
                    side.endpoint().tag_send(tag, pattern(tag, 1 << (tag % 21))).wait().unwrap();
                assert!(side.worker.tag_recv_vec(tag).wait().unwrap().buffer == sent);
            }
        },
    );
}

#[test]
fn a_timeout_needs_no_runtime_and_hands_the_request_back() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback());
    let start = Instant::now();
    let receive =
        block_on(worker.tag_recv(1, vec![0; 4]).timeout(MOMENT)).unwrap_err().into_request();
    assert!(start.elapsed() >= MOMENT);
    block_on(endpoint.tag_send(1, "late").timeout(SOON)).unwrap().unwrap();
    assert_eq!(block_on(receive.timeout(Duration::MAX)).unwrap().unwrap().buffer, b"late");
    assert_error(
        worker.block_on_timeout(std::future::pending::<()>(), MOMENT),
        ErrorKind::TimedOut,
        &[],
    );
}

#[test]
fn a_spawned_task_runs_while_its_worker_waits_for_something_else() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback());
    let (wake, woken) = futures::channel::oneshot::channel();
    let task = worker.spawn(async move {
        let text: &str = woken.await.unwrap();
        endpoint.worker().sleep(MOMENT / 10).await;
        endpoint.tag_send(1, text).await.unwrap();
    });
    std::thread::spawn(move || {
        std::thread::sleep(MOMENT);
        wake.send("from a task")
    });
    assert_eq!(worker.tag_recv_vec(1).wait().unwrap().buffer, b"from a task");
    drop(task);

    let alive = Rc::new(());
    let held = alive.clone();
    drop(worker.spawn(async move { drop(held) }));
    assert_eq!(Rc::strong_count(&alive), 1, "dropping a task drops its future");
}

#[test]
fn a_busy_task_leaves_room_for_tokios_timers_and_other_tasks() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback());
    LocalSet::new().block_on(&tokio_runtime(), async {
        let driver = tokio::task::spawn_local(worker.driver().unwrap());
        assert_error(worker.driver(), ErrorKind::InUse, &[]);
        let waiting = tokio::task::spawn_local(worker.tag_recv(2, vec![0; 4]));
        let busy = tokio::task::spawn_local({
            let endpoint = endpoint.clone();
            async move {
                loop {
                    endpoint.tag_send(1, "spin").await.unwrap();
                    endpoint.worker().tag_recv(1, vec![0; 4]).await.unwrap();
                }
            }
        });
        tokio::time::sleep(MOMENT).await;
        busy.abort();

        // Futures that relied on the driver go on without it.
        driver.abort();
        driver.await.unwrap_err();
        endpoint.tag_send(2, "done").await.unwrap();
        assert_eq!(waiting.await.unwrap().unwrap().buffer, b"done");
    });
}

#[test]
fn an_idle_process_sleeps_when_fresh_connected_and_left() {
    const WAYS: [&str; 4] = ["blocking", "no driver", "tokio driver", "progress thread"];
    let _deadline = deadline(120);
    if let Some((way, mut test)) = ucx_test_support::role() {
        let context = loopback().build().unwrap();
        let (local, shared) = (context.worker().unwrap(), context.shared_worker().unwrap());
        let (listener, shared_listener) =
            (local.listen(ANY_PORT).unwrap(), shared.listen(ANY_PORT).unwrap());
        test.send(
            if way == WAYS[3] { shared_listener.local_addr() } else { listener.local_addr() }
                .to_string()
                .as_bytes(),
        );
        let serve = async {
            let _first = listener.accept().await;
            listener.accept().await
        };
        match &*way {
            "blocking" => drop([listener.accept().wait(), listener.accept().wait()]),
            "no driver" => drop(block_on(serve)),
            "tokio driver" => drop(tokio_runtime().block_on(local.run_until(serve))),
            _ => drop([shared_listener.accept().wait(), shared_listener.accept().wait()]),
        }
        return;
    }
    let mut peers = WAYS.map(ucx_test_support::Peer::spawn);
    let addresses = peers.each_mut().map(|peer| String::from_utf8(peer.channel.recv()).unwrap());
    let assert_idle = |when: &str| {
        std::thread::sleep(2 * MOMENT);
        let shares = std::thread::scope(|scope| {
            peers
                .each_ref()
                .map(|peer| peer.pid())
                .map(|pid| scope.spawn(move || cpu_share(pid, || std::thread::sleep(10 * MOMENT))))
                .map(|share| share.join().unwrap())
        });
        assert!(
            shares.iter().all(|&share| share < IDLE_SHARE),
            "{when}: {WAYS:?} use {shares:?} of a core"
        );
    };
    assert_idle("fresh");
    let worker = loopback().build().unwrap().shared_worker().unwrap();
    let endpoints = addresses.map(|address| worker.connect(address).wait().unwrap());
    assert_idle("connected");
    endpoints.iter().for_each(|endpoint| endpoint.close().wait().unwrap());
    assert_idle("left");
}

/// Ends after a random number of polls, which is finer than any timer, or after a real timeout.
async fn interrupt<F: Future>(random: &mut fastrand::Rng, future: F) -> Option<F::Output> {
    if random.u8(..) < 4 {
        return tokio::time::timeout(Duration::from_micros(random.u64(..1500)), future).await.ok();
    }
    let polls = random.usize(..4);
    let fire = async {
        for _ in 0..polls {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        output = future => Some(output),
        () = fire => None,
    }
}

/// Evaluates `$future` again after each interruption, and counts those.
macro_rules! despite_interruptions {
    ($random:expr, $count:expr, $future:expr) => {
        loop {
            match interrupt($random, $future).await {
                Some(output) => break output,
                None => $count += 1,
            }
        }
    };
}

const INTERRUPTIONS: usize = 10_000;

fn size_of_round(round: u64) -> usize {
    [8, 2000, 8, 300_000][round as usize % 4]
}

#[test]
fn interrupted_futures_lose_nothing() {
    pairs(
        Setup::all().into_iter().filter(|setup| setup.link == Link::Socket).collect(),
        |side| {
            let (worker, endpoint, remote) = (side.worker.clone(), side.endpoint(), side.attach());
            let (inbox, mut stream) = (worker.am_inbox(1).unwrap(), endpoint.stream().unwrap());
            let interruptions = ucx_test_support::repeats(INTERRUPTIONS);
            let (random, mut counts) = (&mut fastrand::Rng::with_seed(1), [0; 5]);
            let rounds = async {
                for round in 0.. {
                    let Some(kind) = counts.iter().position(|&count| count < interruptions) else {
                        break;
                    };
                    let expected = pattern(round, size_of_round(round));
                    let mut ask = endpoint.tag_send(kind as u64, round.to_le_bytes().to_vec());
                    despite_interruptions!(random, counts[kind], &mut ask).unwrap();
                    let bytes = match kind {
                        0 => {
                            let mut receive =
                                worker.tag_recv(9, Vec::with_capacity(expected.len()));
                            despite_interruptions!(random, counts[0], &mut receive).unwrap().buffer
                        }
                        1 => {
                            let mut receive =
                                despite_interruptions!(random, counts[1], inbox.recv())
                                    .unwrap()
                                    .recv_vec();
                            despite_interruptions!(random, counts[1], &mut receive).unwrap()
                        }
                        2 => {
                            let (mut bytes, mut filled) = (vec![0; expected.len()], 0);
                            while filled < bytes.len() {
                                filled += despite_interruptions!(
                                    random,
                                    counts[2],
                                    stream.read(&mut bytes[filled..])
                                )
                                .unwrap();
                            }
                            bytes
                        }
                        3 => {
                            let message =
                                despite_interruptions!(random, counts[3], worker.tag_probe(9))
                                    .unwrap();
                            message.recv(vec![0; expected.len()]).await.unwrap().buffer
                        }
                        _ => loop {
                            // These are dropped in flight. Only their results are lost.
                            interrupt(random, remote.put(0, expected.clone())).await;
                            interrupt(random, remote.get(0, 4096, vec![0; 4096])).await;
                            despite_interruptions!(random, counts[4], endpoint.flush()).unwrap();
                            assert!(
                                remote
                                    .get(0, expected.len(), Vec::with_capacity(expected.len()))
                                    .await
                                    .unwrap()
                                    == expected
                            );
                            let mut receive =
                                worker.tag_recv(9, Vec::with_capacity(expected.len()));
                            if let Some(message) = interrupt(random, &mut receive).await {
                                break message.unwrap().buffer;
                            }
                            counts[4] += 1;
                            match receive.cancel() {
                                Cancellation::Ended(Err(error)) => {
                                    assert_eq!(error.kind(), ErrorKind::Cancelled)
                                }
                                Cancellation::Ended(Ok(message)) => break message.buffer,
                                Cancellation::InFlight(receive) => {
                                    break receive.await.unwrap().buffer;
                                }
                            }
                        },
                    };
                    assert!(bytes == expected, "kind {kind}, round {round}");
                }
            };
            tokio_runtime().block_on(worker.run_until(rounds)).unwrap();
            endpoint.tag_send(5, vec![0; 8]).wait().unwrap();
        },
        |side| {
            let _region = side.expose(&vec![0; 1 << 20]);
            let (endpoint, mut stream) = (side.endpoint(), side.endpoint().stream().unwrap());
            loop {
                let ask =
                    side.worker.tag_recv(ucx::TagFilter::ANY, Box::new([0; 8])).wait().unwrap();
                let round = u64::from_le_bytes(*ask.buffer);
                let bytes = pattern(round, size_of_round(round));
                match ask.tag {
                    1 => drop(endpoint.am_send(1, bytes)),
                    2 => block_on(stream.write_all(&bytes)).unwrap(),
                    5 => break,
                    _ => drop(endpoint.tag_send(9, bytes)),
                }
            }
        },
    );
}

#[test]
fn an_interrupted_accept_loses_no_client() {
    ucx_test_support::pairs(
        Setup::all().into_iter().filter(|setup| setup.link == Link::Socket).collect(),
        |side: &mut Side<Shared>| {
            let listener = side.worker.listen(ANY_PORT).unwrap();
            let interruptions = ucx_test_support::repeats(INTERRUPTIONS);
            let (random, mut count) = (&mut fastrand::Rng::with_seed(2), 0);
            while count < interruptions {
                side.tell(listener.local_addr().to_string().as_bytes());
                let client = tokio_runtime()
                    .block_on(async { despite_interruptions!(random, count, listener.accept()) })
                    .unwrap();
                client.tag_send(1, "accepted").wait().unwrap();
                assert_eq!(client.closed().wait().kind(), ErrorKind::Closed);
            }
            side.tell(b"");
        },
        |side| {
            while let Some(address) =
                String::from_utf8(side.channel().recv()).ok().filter(|address| !address.is_empty())
            {
                let server = side.worker.connect(address).wait().unwrap();
                server.tag_recv(1, vec![0; 8]).wait().unwrap();
                server.close().wait().unwrap();
            }
        },
    );
}

#[test]
fn pending_requests_do_not_spend_a_tokio_tasks_budget() {
    let _deadline = ucx_test_support::deadline(60);
    let (worker, itself) =
        ucx_test_support::self_connected::<ucx::Local>(ucx_test_support::loopback());
    tokio_runtime().block_on(async {
        let mut receives = Vec::from_iter((0..1024).map(|tag| worker.tag_recv(tag, vec![0; 8])));
        for tag in 1020..1024 {
            itself.tag_send(tag, "last").await.unwrap();
            let (message, _, rest) = futures::future::select_all(receives).await;
            assert_eq!(message.unwrap().tag, tag);
            receives = rest;
        }
    });
}

#[test]
fn an_accept_inside_block_on_keeps_its_client() {
    let _deadline = ucx_test_support::deadline(60);
    let context = ucx_test_support::loopback().build().unwrap();
    let listener = context.shared_worker().unwrap().listen(ANY_PORT).unwrap();
    let connecting = context.shared_worker().unwrap().connect(listener.local_addr());
    let accepted = listener.worker().block_on(async { listener.accept().wait() }).unwrap();
    connecting.wait().unwrap().tag_send(1, "kept").wait().unwrap();
    assert_eq!(accepted.tag_recv_vec(1).wait().unwrap().buffer, b"kept");
}
