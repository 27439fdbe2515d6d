//! This is not among the tests of `core`, whose plug-in transport turns UCX's registration cache on.

use std::sync::Arc;
use std::time::Duration;

use ucx::ErrorKind;
use ucx_test_support::{deadline, isolated, loopback};

#[test]
#[cfg_attr(
    any(not(ucx_1_22), host_lacks = "plain_devices"),
    ignore = "older UCX, an RDMA card and a GPU need the registration cache"
)]
fn an_aborted_send_ends_while_its_buffer_is_on_its_way_to_another_peer() {
    let _deadline = deadline(60);
    let context = loopback().transports("tcp").build().unwrap();
    let [sender, first, second] = [(); 3].map(|()| context.shared_worker().unwrap());
    let peers = [&first, &second].map(|it| sender.connect_worker(&it.address().unwrap()).unwrap());
    let buffer: Arc<[u8]> = vec![7; 8 << 20].into();
    let [aborted, _pending] = peers.each_ref().map(|peer| peer.tag_send(1, buffer.clone()));
    let _unread = [&first, &second].map(|peer| peer.tag_probe(1).wait().unwrap());

    peers[0].abort();
    let result = aborted.wait_timeout(Duration::from_secs(20)).expect("the send ends");
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
#[cfg_attr(not(ucx_1_20), ignore = "older UCX does not cache registrations for TCP")]
fn with_the_cache_a_worker_that_ucx_still_needs_is_leaked_with_its_buffer() {
    let _deadline = deadline(60);
    // The two sends must share one registration. Any `fork` empties UCX's cache, and other tests
    // fork to start their peers.
    isolated(&[], || {
        let context = loopback().transports("tcp").set("RCACHE_ENABLE", "y").build().unwrap();
        let [leaving, staying, receiver] = [(); 3].map(|()| context.shared_worker().unwrap());
        let address = receiver.address().unwrap();
        let [aborted, kept] = [&leaving, &staying].map(|it| it.connect_worker(&address).unwrap());
        let buffer: Arc<[u8]> = vec![7; 8 << 20].into();
        drop(aborted.tag_send(1, buffer.clone()));
        let pending = kept.tag_send(2, buffer.clone());
        let [_unread, message] = [1, 2].map(|tag| receiver.tag_probe(tag).wait().unwrap());

        aborted.abort();
        drop((aborted, leaving));
        assert!(message.recv(vec![0; 8 << 20]).wait().unwrap().buffer == *buffer);
        drop(pending.wait().unwrap());
        assert_eq!(Arc::strong_count(&buffer), 2);
    });
}
