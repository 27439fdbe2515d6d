use std::sync::Arc;
use std::thread;
use std::time::Duration;

use static_assertions::assert_not_impl_any;
use ucx::{Descriptor, Endpoint, ErrorKind, Shared, TagFilter};
use ucx_test_support::{
    ANY_PORT, IS_EMULATED, Link, NETWORK, Setup, Side, deadline, loopback, pattern,
};

use crate::SOON;

fn pairs(setups: Vec<Setup>, test: impl Fn(&mut Side<Shared>), peer: impl Fn(&mut Side<Shared>)) {
    ucx_test_support::pairs(setups, test, peer);
}

fn by_socket() -> Vec<Setup> {
    Setup::all().into_iter().filter(|setup| setup.link == Link::Socket).collect()
}

#[test]
fn handles_are_send_sync_and_clone() {
    fn shareable<T: Send + Sync + Clone>() {}
    fn sendable<T: Send + Sync>() {}
    shareable::<(ucx::Context, ucx::Region, ucx::Address, Descriptor, ucx::Error)>();
    shareable::<(
        ucx::Worker<Shared>,
        Endpoint<Shared>,
        ucx::Listener<Shared>,
        ucx::RemoteRegion<Shared>,
        ucx::Inbox<Shared>,
    )>();
    sendable::<(
        ucx::Stream<Shared>,
        ucx::AmMessage<Shared>,
        ucx::TagMessage<Shared>,
        ucx::Mapping<Shared>,
        ucx::Task<Shared>,
    )>();
}

assert_not_impl_any!(ucx::Worker: Send, Sync);
assert_not_impl_any!(ucx::Endpoint: Send, Sync);
assert_not_impl_any!(ucx::Listener: Send, Sync);
assert_not_impl_any!(ucx::RemoteRegion: Send, Sync);
assert_not_impl_any!(ucx::Request<ucx::op::TagRecv<Vec<u8>>>: Send, Sync);
assert_not_impl_any!(ucx::uct::Worker: Send, Sync);
assert_not_impl_any!(ucx::raw::Access<'static, Shared>: Sync);

#[test]
fn spawned_tasks_connect_listen_send_receive_put_get_and_flush() {
    let _deadline = deadline(60);
    let context = loopback().build().unwrap();
    let (server, client) = (context.shared_worker().unwrap(), context.shared_worker().unwrap());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let listener = tokio::spawn(async move { server.listen(ANY_PORT) }).await.unwrap().unwrap();
        let address = listener.local_addr();
        let serving = tokio::spawn(async move {
            let (peer, region) = (listener.accept().await?, context.expose(1 << 20)?);
            peer.tag_send(1, region.descriptor().to_bytes()).await?;
            assert_eq!(peer.closed().await.kind(), ErrorKind::Closed);
            region.read_vec(0, 1 << 20)
        });
        let writing = tokio::spawn(async move {
            let peer = client.connect(address).await?;
            let remote =
                peer.attach(&Descriptor::from_bytes(&client.tag_recv_vec(1).await?.buffer)?)?;
            remote.put(0, pattern(1, 1 << 20)).await?;
            peer.flush().await?;
            let read = remote.get(0, 1 << 20, Vec::with_capacity(1 << 20)).await?;
            peer.close().await.map(|()| read)
        });
        assert!(writing.await.unwrap().unwrap() == pattern(1, 1 << 20));
        assert!(serving.await.unwrap().unwrap() == pattern(1, 1 << 20));
    });
}

#[test]
fn eight_threads_deliver_a_million_messages_once_each_and_in_order() {
    const THREADS: u64 = 8;
    const EACH: u64 = if IS_EMULATED { 5000 } else { 125_000 };
    pairs(
        Setup::all().into_iter().filter(|setup| setup.link == Link::Socket).take(1).collect(),
        |side| {
            let (mut next, mut number) = ([0; THREADS as usize], [0; 8]);
            for _ in 0..THREADS * EACH {
                let thread = side.worker.tag_recv_blocking(TagFilter::ANY, &mut number).unwrap().tag
                    as usize;
                assert_eq!(u64::from_le_bytes(number), next[thread]);
                next[thread] += 1;
            }
            side.sync();
            assert!(
                next == [EACH; THREADS as usize]
                    && side.worker.tag_peek(TagFilter::ANY).unwrap().is_none()
            );
        },
        |side| {
            let endpoint = side.endpoint();
            thread::scope(|scope| {
                for thread in 0..THREADS {
                    let endpoint = &endpoint;
                    scope.spawn(move || {
                        (0..EACH).for_each(|number| {
                            endpoint.tag_send_blocking(thread, &number.to_le_bytes()).unwrap()
                        })
                    });
                }
            });
            side.sync();
        },
    );
}

/// With no keepalive and no spinning, only posting can wake the progress thread, and the poster
/// never drives the worker itself.
#[test]
fn posting_from_another_thread_always_wakes_the_worker() {
    let exchanges = ucx_test_support::repeats(100_000) as u64;
    let size = |round: u64| if round.is_multiple_of(101) { 300_000 } else { 1 << (round % 14) };
    let _deadline = deadline(170);
    let worker = |transport: &str| {
        let context =
            loopback().transports(transport).set("KEEPALIVE_INTERVAL", "inf").build().unwrap();
        context.worker_builder().spin(Duration::ZERO).build_shared().unwrap()
    };
    let connect = |worker: &ucx::Worker<Shared>, channel: &mut ucx_test_support::Channel| {
        channel.send(&worker.address().unwrap().to_bytes());
        worker.connect_worker(&ucx::Address::from_bytes(&channel.recv()).unwrap()).unwrap()
    };
    if let Some((transport, mut test)) = ucx_test_support::role() {
        let endpoint = connect(&worker(&transport), &mut test);
        for _ in 0..exchanges / 2 {
            drop(endpoint.tag_send(1, endpoint.worker().tag_recv_vec(1).wait().unwrap().buffer));
        }
        test.recv();
        return;
    }
    let (data, mut random) = (Arc::<[u8]>::from(pattern(1, 300_000)), fastrand::Rng::with_seed(3));
    for transport in ["shm", NETWORK] {
        let mut peer = ucx_test_support::Peer::spawn(transport);
        let endpoint = connect(&worker(transport), &mut peer.channel);
        for round in 0..exchanges / 2 {
            if random.u8(..) < 4 {
                thread::sleep(Duration::from_micros(random.u64(..300)));
            }
            let mut reply = endpoint.worker().tag_recv(1, Vec::with_capacity(size(round)));
            drop(endpoint.tag_send(1, ucx::Slice::new(data.clone(), ..size(round)).unwrap()));
            let start = std::time::Instant::now();
            while !reply.is_finished() {
                assert!(start.elapsed() < SOON, "stalled in round {round} over {transport}");
                thread::sleep(Duration::from_micros(1));
            }
            assert!(reply.wait().unwrap().buffer == data[..size(round)]);
        }
        peer.channel.send(b"done");
        peer.join();
    }
}

#[test]
fn racing_a_post_against_close_ends_each_operation_once() {
    let races = ucx_test_support::repeats(10_000);
    pairs(
        by_socket(),
        |side| {
            let address = ucx::Address::from_bytes(&side.hear()).unwrap();
            let (buffer, mut random) =
                (Arc::<[u8]>::from(pattern(1, 20_000)), fastrand::Rng::with_seed(4));
            let (to_closer, endpoints) =
                std::sync::mpsc::sync_channel::<(Endpoint<Shared>, bool)>(0);
            let closer = thread::spawn(move || {
                for (endpoint, aborts) in endpoints {
                    if aborts { endpoint.abort() } else { endpoint.close().wait().unwrap() }
                }
            });
            let (mut succeeded, mut refused) = (0, 0);
            for _ in 0..races / 2 {
                let endpoint = side.worker.connect_worker(&address).unwrap();
                to_closer.send((endpoint.clone(), random.u8(..) < 200)).unwrap();
                (0..random.usize(..3)).for_each(|_| thread::yield_now());
                for send in [8, 20_000]
                    .map(|len| endpoint.am_send(1, ucx::Slice::new(buffer.clone(), ..len).unwrap()))
                {
                    match send.wait_timeout(SOON).unwrap() {
                        Ok(_) => succeeded += 1,
                        Err(error) if error.kind() == ErrorKind::Closed => refused += 1,
                        Err(error) => panic!("{error:?}"),
                    }
                }
                assert_eq!(Arc::strong_count(&buffer), 1);
            }
            drop(to_closer);
            closer.join().unwrap();
            assert!(
                succeeded + refused == races && succeeded > 0 && refused > 0,
                "{succeeded} succeeded, {refused} were refused"
            );
        },
        |side| {
            let inbox = side.worker.am_inbox(1).unwrap();
            thread::spawn(move || while inbox.recv().wait().is_ok() {});
            side.tell(&side.worker.address().unwrap().to_bytes());
        },
    );
}

#[test]
fn a_destructor_may_block_on_the_worker_and_block_on_may_wake_its_tasks() {
    struct Blocks(ucx::Worker<Shared>, std::sync::mpsc::Sender<()>);

    impl Drop for Blocks {
        fn drop(&mut self) {
            self.0.sleep(Duration::from_millis(20)).wait();
            self.1.send(()).unwrap();
        }
    }
    let _deadline = deadline(60);
    let worker =
        loopback().set("KEEPALIVE_INTERVAL", "inf").build().unwrap().shared_worker().unwrap();
    let ((done, dropped), (wake, woken)) =
        (std::sync::mpsc::channel(), futures::channel::oneshot::channel());
    let blocks = Blocks(worker.clone(), done);
    let _task = worker.spawn(async move {
        woken.await.unwrap();
        drop(blocks);
    });
    thread::sleep(crate::MOMENT);
    worker.block_on(async { wake.send(()) }).unwrap();
    dropped.recv_timeout(SOON).unwrap();
}

#[test]
fn a_spawned_task_can_send_a_literal() {
    let _deadline = deadline(60);
    let context = loopback().build().unwrap();
    let worker = context.worker_builder().client_id(1).build_shared().unwrap();
    let mesh = ucx::mesh::Mesh::listen(&worker, ANY_PORT).unwrap();
    let peer = worker.connect_worker(&worker.address().unwrap()).unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread().build().unwrap();
    let task = runtime.spawn(async move {
        peer.tag_send(1, "a").await?;
        peer.tag_send(1, b"b").timeout(Duration::from_secs(30)).await??;
        peer.tag_send_vectored(1, vec!["c", "d"]).await?;
        peer.tag_send(1, ucx::Slice::new("def", 1..)?).await?;
        assert!(mesh.send(2, "to nobody").timeout(Duration::from_secs(30)).await?.is_err());
        Ok::<(), ucx::Error>(())
    });
    runtime.block_on(task).unwrap().unwrap();
    for text in ["a", "b", "cd", "ef"] {
        assert_eq!(worker.tag_recv_vec(1).wait().unwrap().buffer, text.as_bytes());
    }
}
