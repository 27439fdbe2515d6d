//! Ids, addresses and settings that are wrong.

use ucx::mesh::{Event, Mesh};
use ucx::{AmEnvelope, ErrorKind, ErrorMode};
use ucx_test_support::{DEVICE, deadline};

use crate::*;

#[track_caller]
fn expect_rejected(mesh: &Mesh<Shared>, kind: ErrorKind, words: &str) {
    match next_event(mesh) {
        Event::Rejected { error, .. } => assert_error(&error, kind, words),
        other => panic!("expected a rejection, got {other:?}"),
    }
}

#[test]
fn a_node_needs_a_client_id_failure_detection_and_sane_settings() {
    let _deadline = deadline(60);
    let context = Context::builder().net_devices(DEVICE);
    let anonymous = context.build().unwrap().worker().unwrap();
    assert_error(&Mesh::listen(&anonymous, ANY_PORT).unwrap_err(), ErrorKind::Config, "client_id(");

    let blind = context.error_mode(ErrorMode::None).build().unwrap();
    let blind = blind.worker_builder().client_id(1).build().unwrap();
    assert_error(
        &Mesh::listen(&blind, ANY_PORT).unwrap_err(),
        ErrorKind::Config,
        "ErrorMode::Peer",
    );

    let worker = worker(1).build().unwrap();
    for (settings, words) in [
        (Mesh::builder().window(0), "window"),
        (Mesh::builder().silence_timeout(Duration::ZERO), "silence_timeout"),
        (Mesh::builder().backoff(millis(2), millis(1)), "backoff"),
    ] {
        assert_error(&settings.listen(&worker, ANY_PORT).unwrap_err(), ErrorKind::Config, words);
    }
    let _first = Mesh::listen(&worker, ANY_PORT).unwrap();
    assert_error(&Mesh::listen(&worker, ANY_PORT).unwrap_err(), ErrorKind::InUse, "am_id");
}

#[test]
fn the_defaults_are_as_documented() {
    let documented = Mesh::builder()
        .window(4 << 20)
        .send_limit(256 << 20)
        .send_timeout(millis(30_000))
        .hold_time(millis(100))
        .connect_timeout(millis(10_000))
        .silence_timeout(millis(10_000))
        .backoff(millis(20), millis(2000))
        .am_id(65534)
        .same_rails_everywhere(false);
    assert_eq!(Mesh::builder(), documented);
}

#[test]
fn settings_may_be_as_large_as_their_types() {
    let _deadline = deadline(60);
    let never = Duration::MAX;
    let settings = Mesh::builder().window(usize::MAX).send_limit(usize::MAX).backoff(never, never);
    let (one, two) =
        pair(&settings.send_timeout(never).connect_timeout(never).silence_timeout(never));
    one.send(2, "hello").wait_timeout(never).unwrap().unwrap();
    drop(two);
    expect_connected(&one, 2);
    expect_lost(&one, 2);
    one.close().wait().unwrap();
}

#[test]
fn a_caller_without_a_client_id_is_rejected_and_reported() {
    let _deadline = deadline(60);
    let mesh = shared_node(1, &Mesh::builder());
    let anonymous = mesh.worker().context().worker().unwrap();
    assert_eq!(
        anonymous.connect(mesh.local_addr()).wait().unwrap_err().kind(),
        ErrorKind::Rejected
    );
    expect_rejected(&mesh, ErrorKind::Config, "no client id");
}

#[test]
fn a_second_live_node_with_one_id_is_refused_and_the_first_goes_on() {
    let _deadline = deadline(60);
    // The first must get to answer on a busy machine.
    let (one, two) = pair(&Mesh::builder().connect_timeout(PATIENCE * 10));
    two.send(1, "first").wait().unwrap();
    expect_connected(&one, 2);

    let twin = shared_node(2, &Mesh::builder());
    twin.add_peer(1, one.local_addr()).unwrap();
    let refused = twin.send(1, "impostor").wait().unwrap_err();
    assert_error(refused.error(), ErrorKind::InUse, "another live node with the id 2");
    assert_eq!(refused.into_buffer(), "impostor");
    assert_eq!(twin.endpoint(1).wait().unwrap_err().kind(), ErrorKind::InUse);
    (0..2).for_each(|_| expect_rejected(&one, ErrorKind::InUse, "another live node has its id 2"));

    two.send(1, "second").wait().unwrap();
    for text in ["first", "second"] {
        let message = one.try_recv().unwrap();
        assert_eq!((message.data(), message.incarnation()), (text.as_bytes(), two.incarnation()));
    }
    assert!(one.try_next_event().is_none());
}

#[test]
fn dialling_a_node_with_ones_own_id_is_an_error_at_both() {
    let _deadline = deadline(60);
    let (one, twin) = (shared_node(1, &Mesh::builder()), shared_node(1, &Mesh::builder()));
    one.add_peer(2, twin.local_addr()).unwrap();
    assert_error(one.send(2, "hi").wait().unwrap_err().error(), ErrorKind::InUse, "own id 1");
    expect_rejected(&twin, ErrorKind::InUse, "its id 1");
}

#[test]
fn an_address_that_leads_to_another_node_delivers_nothing() {
    let _deadline = deadline(60);
    let (one, three) = (shared_node(1, &Mesh::builder()), shared_node(3, &Mesh::builder()));
    one.add_peer(2, three.local_addr()).unwrap();
    assert_error(
        one.send(2, "hi").wait().unwrap_err().error(),
        ErrorKind::Config,
        "leads to node 3",
    );
    expect_rejected(&three, ErrorKind::Config, "node 1 has this address");
    assert!(three.try_recv().is_none());
}

#[test]
fn a_peer_needs_an_address_unless_it_has_dialled() {
    let _deadline = deadline(60);
    let (one, two) = (shared_node(1, &Mesh::builder()), shared_node(2, &Mesh::builder()));
    assert_error(one.send(2, "hi").wait().unwrap_err().error(), ErrorKind::Unreachable, "add_peer");
    assert_error(&one.endpoint(1).wait().unwrap_err(), ErrorKind::InvalidInput, "itself");
    assert_error(one.send(0, "hi").wait().unwrap_err().error(), ErrorKind::Unreachable, "id 0");
    assert_error(&one.add_peer(0, ANY_PORT).unwrap_err(), ErrorKind::InvalidInput, "id 0");
    assert_error(&one.add_peer(2, "no port").unwrap_err(), ErrorKind::InvalidInput, "HOST:PORT");

    two.add_peer(1, one.local_addr()).unwrap();
    two.send(1, "question").wait().unwrap();
    one.send(one.recv().wait().unwrap().sender(), "answer").wait().unwrap();
    assert_eq!(two.recv().wait().unwrap().data(), b"answer");

    two.remove_peer(1);
    assert_eq!(two.endpoint(1).wait().unwrap_err().kind(), ErrorKind::Unreachable);
    eventually(|| one.connected_peers().is_empty());
}

#[test]
fn a_caller_that_speaks_another_format_is_told_and_reported() {
    let _deadline = deadline(60);
    let mesh = shared_node(1, &Mesh::builder().am_id(7));
    let stranger = worker(2).build().unwrap();
    let inbox = stranger.am_inbox(7).unwrap();
    let data_before_hello = [&[1, 5][..], &[0; 16]].concat();
    for (header, words) in
        [(&[2; 18][..], "format 2 instead of 1"), (&[1, 1, 1], "not a mesh frame")]
    {
        let endpoint = stranger.connect(mesh.local_addr()).wait().unwrap();
        for header in [header, &data_before_hello] {
            drop(endpoint.am_send(AmEnvelope::new(7).header(header).reply(true), "body"));
        }
        assert_eq!(inbox.recv().wait().unwrap().header()[..3], [1, 7, 4]);
        expect_rejected(&mesh, ErrorKind::InvalidData, words);
        endpoint.closed().wait();
    }
    assert!(mesh.try_recv().is_none());
}
