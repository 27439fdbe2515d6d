use std::time::Duration;

use ucx::{Address, AmEnvelope, Descriptor, ErrorKind, Protocol};
use ucx_test_support::{Link, NETWORK, OVER_RDMA, Peer, Setup, deadline, loopback, role};

use crate::{LARGE, MOMENT, assert_error, pairs};

const NOTICE: Duration = Duration::from_secs(if OVER_RDMA { 10 } else { 5 });

#[test]
fn a_killed_peer_fails_all_that_is_pending_within_five_seconds() {
    pairs(
        Setup::all(),
        |side| {
            let (endpoint, remote) = (side.endpoint(), side.attach());
            let (send, receive) =
                (endpoint.tag_send(1, vec![5; LARGE]), endpoint.tag_recv(2, vec![0; 8]));
            side.worker.sleep(MOMENT).wait();
            side.peer().kill();

            let error = endpoint.closed().wait_timeout(NOTICE).unwrap();
            assert_eq!(error.kind(), ErrorKind::PeerLost, "{error}");
            let failed = send.wait_timeout(NOTICE).unwrap().unwrap_err();
            assert_eq!(failed.kind(), ErrorKind::PeerLost);
            assert!(failed.into_buffer() == vec![5; LARGE]);

            // The first error sticks.
            let first = [&*error.to_string()];
            assert_error(receive.wait_timeout(NOTICE).unwrap(), ErrorKind::PeerLost, &first);
            assert_error(endpoint.tag_send(1, "x").wait(), ErrorKind::PeerLost, &first);
            assert_error(remote.put(0, "x").wait(), ErrorKind::PeerLost, &first);
            assert_error(endpoint.flush().wait(), ErrorKind::PeerLost, &first);
            assert_error(endpoint.close().wait(), ErrorKind::PeerLost, &first);
        },
        |side| {
            let _region = side.expose(&[0; 8]);
            side.hear();
        },
    );
}

#[test]
fn a_peer_killed_before_any_traffic_is_noticed_too() {
    pairs(
        Setup::all(),
        |side| {
            side.peer().kill();
            assert_eq!(
                side.endpoint().closed().wait_timeout(NOTICE).unwrap().kind(),
                ErrorKind::PeerLost
            );
        },
        |side| drop(side.hear()),
    );
}

#[test]
fn a_worker_flush_reports_writes_to_a_lost_peer_once() {
    pairs(
        Setup::all().into_iter().filter(|setup| setup.link == Link::Socket).collect(),
        |side| {
            side.attach().put(0, "unflushed").wait().unwrap();
            side.peer().kill();
            side.endpoint().closed().wait_timeout(NOTICE).unwrap();
            assert_error(side.worker.flush().wait(), ErrorKind::PeerLost, &[]);
            side.worker.flush().wait().unwrap();
        },
        |side| {
            let _region = side.expose(&[0; 16]);
            side.hear();
        },
    );
}

#[test]
fn without_failure_detection_only_a_socket_connection_notices_a_loss() {
    pairs(
        Setup::all_undetected()
            .into_iter()
            .filter(|setup| setup.link == Link::Socket || setup.transport == "shm")
            .collect(),
        |side| {
            let endpoint = side.endpoint();
            side.peer().kill();
            if side.setup.link == Link::Socket {
                assert_eq!(
                    endpoint.closed().wait_timeout(NOTICE).unwrap().kind(),
                    ErrorKind::PeerLost
                );
                assert_error(endpoint.tag_send(1, "x").wait(), ErrorKind::PeerLost, &[]);
            } else {
                endpoint.closed().wait_timeout(Duration::from_secs(3)).expect_err("nothing tells");
                endpoint.tag_send(1, "into the void").wait().unwrap();
            }
        },
        |side| drop(side.hear()),
    );
}

#[test]
fn the_address_and_descriptor_of_a_dead_process_are_errors() {
    let _deadline = deadline(60);
    if let Some((transport, mut test)) = role() {
        let context = loopback().transports(&transport).build().unwrap();
        let (worker, region) = (context.worker().unwrap(), context.expose(8).unwrap());
        test.send(&worker.address().unwrap().to_bytes());
        test.send(&region.descriptor().to_bytes());
        test.recv();
        return;
    }
    for transport in ["shm", NETWORK] {
        let worker = loopback().transports(transport).build().unwrap().worker().unwrap();
        let mut peer = Peer::spawn(transport);
        let address = Address::from_bytes(&peer.channel.recv()).unwrap();
        let descriptor = Descriptor::from_bytes(&peer.channel.recv()).unwrap();
        let early = worker.connect_worker(&address).unwrap();
        peer.kill();
        for endpoint in [Ok(early), worker.connect_worker(&address)] {
            let read = || {
                Ok::<_, ucx::Error>(
                    endpoint?
                        .attach(&descriptor)?
                        .get(0, 8, vec![0; 8])
                        .wait_timeout(NOTICE)
                        .unwrap()?,
                )
            };
            let error = read().unwrap_err();
            assert!(!error.to_string().contains("raw address"), "{error}");
        }
    }
}

#[test]
fn a_peer_killed_before_it_answers_the_handshake_is_noticed() {
    pairs(
        Setup::all(),
        |side| {
            side.peer().stop();
            let send = side
                .endpoint()
                .tag_send(1, vec![0; LARGE])
                .wait_timeout(MOMENT)
                .unwrap_err()
                .into_request();
            side.peer().kill();
            assert_error(send.wait_timeout(NOTICE).unwrap(), ErrorKind::PeerLost, &[]);
        },
        |side| drop(side.hear()),
    );
}

#[test]
fn data_that_waits_at_a_lost_sender_is_lost_and_not_cancelled() {
    pairs(
        Setup::all().into_iter().filter(|setup| setup.link == Link::Socket).collect(),
        |side| {
            let inbox = side.worker.am_inbox(1).unwrap();
            side.sync();
            let active = inbox.recv().wait().unwrap();
            assert!(side.worker.tag_peek(1).unwrap().is_some());
            side.peer().kill();
            side.endpoint().closed().wait_timeout(NOTICE).unwrap();
            let tagged = side.worker.tag_recv(1, vec![0; LARGE]);
            assert_error(tagged.wait_timeout(NOTICE).unwrap(), ErrorKind::PeerLost, &["sender"]);
            let active = active.recv_vec().wait_timeout(NOTICE).unwrap();
            assert_error(active, ErrorKind::PeerLost, &["sender"]);
        },
        |side| {
            side.sync();
            let _tagged = side.endpoint().tag_send(1, vec![0; LARGE]);
            let _active = side.endpoint().am_send(1, vec![0; LARGE]);
            side.hear();
        },
    );
}

#[test]
fn a_target_outlives_a_peer_that_dies_with_rma_under_way() {
    pairs(
        Setup::both_modes().into_iter().filter(|setup| setup.transport == NETWORK).collect(),
        |side| {
            // UCX would reuse these requests for its answers, and take their length for a datatype.
            let (inbox, endpoint) = (side.worker.am_inbox(1).unwrap(), side.endpoint());
            let _region = side.expose(&[0; 1 << 20]);
            let parts = || vec![vec![0; 50_000]; 3];
            let sends = [(); 32].map(|()| endpoint.tag_send_vectored(1, parts()));
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
            let messages = [(); 8].map(|()| inbox.recv().wait().unwrap());
            messages.map(|it| it.recv_vec()).into_iter().for_each(|it| drop(it.wait().unwrap()));
            side.sync();
            // The requests wait in the socket, so each answer goes to a peer that is gone.
            side.tell(b"no more progress");
            side.channel().recv();
            side.peer().kill();
            side.worker.sleep(MOMENT).wait();
            if side.setup.link == Link::Socket {
                let error = side.endpoint().closed().wait_timeout(NOTICE).unwrap();
                assert_eq!(error.kind(), ErrorKind::PeerLost);
            }
        },
        |side| {
            let remote = side.attach();
            remote.get(0, 8, vec![0; 8]).wait().unwrap();
            (0..32).for_each(|_| drop(side.worker.tag_recv_vec(1).wait().unwrap()));
            let envelope = AmEnvelope::new(1).protocol(Protocol::Rendezvous);
            (0..8).for_each(|_| drop(side.endpoint().am_send(envelope, vec![0; 82])));
            side.sync();
            side.hear();
            let _puts = [(); 4].map(|()| remote.put(0, "data"));
            let _gets = [(); 4].map(|()| remote.get(0, 1 << 20, vec![0; 1 << 20]));
            side.tell(b"posted");
            side.channel().recv();
        },
    );
}
