//! A tokio runtime drives a busy shared worker, and the progress thread takes over when it does not.

use std::sync::mpsc;
use std::time::Instant;
use std::{process, thread};

use tokio::runtime::{Builder, Runtime};
use ucx::{Endpoint, Shared, Worker};
use ucx_test_support::{IDLE_SHARE, cpu_share, deadline, isolated, loopback};

use crate::{MOMENT, SOON};

/// A worker that is never idle for long enough to end its runtime's task, and a peer's endpoint to it.
fn restless_worker() -> (Worker<Shared>, Endpoint<Shared>) {
    let context = loopback().build().unwrap();
    let worker = context.worker_builder().spin(10 * SOON).build_shared().unwrap();
    let peer = context.shared_worker().unwrap().connect_worker(&worker.address().unwrap()).unwrap();
    (worker, peer)
}

/// Leaves the caller's runtime with a task that drives `worker`.
async fn start_driving(worker: Worker<Shared>) {
    let mut receive = worker.tag_recv(2, vec![0; 8]);
    for _ in 0..4 {
        assert!(futures::poll!(&mut receive).is_pending());
        tokio::task::yield_now().await;
    }
}

/// A synchronous send ends only if somebody drives the worker, and this calls nothing that would.
fn assert_is_served(worker: &Worker<Shared>, peer: &Endpoint<Shared>) {
    let _receive = worker.tag_recv(1, vec![0; 8]);
    peer.tag_send_sync(1, "anyone?").wait_timeout(SOON).unwrap().unwrap();
}

#[test]
fn a_worker_is_served_after_its_runtime_has_stopped_or_gone() {
    let _deadline = deadline(120);
    let (worker, peer) = restless_worker();
    let runtime = Builder::new_current_thread().build().unwrap();
    runtime.block_on(start_driving(worker.clone()));
    assert_is_served(&worker, &peer);
    futures::executor::block_on(worker.sleep(MOMENT));

    // The task that the first runtime never runs again does not keep a second from having one.
    let second = Builder::new_current_thread().build().unwrap();
    assert!(second.block_on(async { futures::poll!(worker.sleep(SOON)) }).is_pending());
    assert!(second.metrics().num_alive_tasks() > 0);
    drop((runtime, second));
    assert_is_served(&worker, &peer);
}

#[test]
fn a_worker_is_served_while_every_thread_of_its_runtime_is_blocked() {
    let _deadline = deadline(120);
    let (worker, peer) = restless_worker();
    let runtime = Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let ((has_blocked, blocked), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let driving = start_driving(worker.clone());
    runtime.spawn(async move {
        driving.await;
        (has_blocked.send(()), released.recv())
    });
    blocked.recv().unwrap();
    assert_is_served(&worker, &peer);
    drop(release);
}

fn wait_until_it_has_no_tasks(runtime: &Runtime) {
    let start = Instant::now();
    while runtime.metrics().num_alive_tasks() > 0 {
        assert!(start.elapsed() < SOON, "the task that drives the worker has not ended");
        thread::sleep(MOMENT / 10);
    }
}

#[test]
fn the_runtimes_task_ends_when_no_future_is_polled_any_more() {
    let _deadline = deadline(120);
    let (worker, _peer) = restless_worker();
    let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
    runtime.block_on(start_driving(worker.clone()));
    wait_until_it_has_no_tasks(&runtime);
}

#[test]
fn a_runtime_sleeps_once_the_traffic_is_over() {
    let _deadline = deadline(120);
    isolated(&[], || {
        let context = loopback().build().unwrap();
        let [left, right] = [(); 2].map(|()| context.shared_worker().unwrap());
        let runtime = Builder::new_multi_thread().worker_threads(2).build().unwrap();
        let bounce = |own: &Worker<Shared>, other: &Worker<Shared>, tag| {
            let peer = own.connect_worker(&other.address().unwrap()).unwrap();
            runtime.spawn(async move {
                for round in 0..500u32 {
                    peer.tag_send(tag, round.to_le_bytes().to_vec()).await.unwrap();
                    let answer = peer.worker().tag_recv_vec(tag).await.unwrap();
                    assert_eq!(answer.buffer, round.to_le_bytes());
                }
                peer
            })
        };
        let tasks = Vec::from_iter(
            (0..4).flat_map(|tag| [bounce(&left, &right, tag), bounce(&right, &left, tag)]),
        );
        let _endpoints =
            Vec::from_iter(tasks.into_iter().map(|task| runtime.block_on(task).unwrap()));
        wait_until_it_has_no_tasks(&runtime);

        let share = cpu_share(process::id(), || runtime.block_on(left.sleep(20 * MOMENT)));
        assert!(share < IDLE_SHARE, "an idle process used {share} of a core");
    });
}
