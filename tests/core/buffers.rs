//! Typed vectors, foreign owners of bytes, and boxed buffers.

use std::sync::Arc;

use ucx::{AmEnvelope, Buffer, BufferMut, ErrorKind, Local, Owned, OwnedMut, Protocol, Typed};
use ucx_test_support::{loopback, self_connected};

use crate::SOON;

/// Sends `source` into `sink`, and gives both back.
fn carry<S: Buffer, R: BufferMut>(source: S, sink: R) -> (S, R) {
    let (worker, peer) = self_connected::<Local>(loopback());
    let (receive, send) = (worker.tag_recv(1, sink), peer.tag_send(1, source));
    let sink = receive.wait_timeout(SOON).unwrap().unwrap().buffer;
    (send.wait_timeout(SOON).unwrap().unwrap(), sink)
}

#[test]
fn typed_vectors_travel_in_their_own_memory() {
    for count in [0, 3, 300_000] {
        let (values, room) =
            (Vec::from_iter((0..count).map(f64::from)), Vec::<f64>::with_capacity(400_000));
        let (expected, addresses) = (values.clone(), (values.as_ptr(), room.as_ptr()));
        let (source, sink) = carry(Typed::new(values), Typed::new(room));
        let (source, sink) = (source.into_vec().unwrap(), sink.into_vec().unwrap());
        assert_eq!((source.as_ptr(), sink.as_ptr()), addresses);
        assert_eq!(sink, expected);
    }
}

#[test]
fn a_message_that_ends_within_a_value_is_an_error_and_keeps_its_bytes() {
    let (_, sink) = carry(vec![1, 1, 1, 1, 2, 2], Typed::<u32>::with_capacity(2));
    assert_eq!(*sink, [0x0101_0101]);
    let error = sink.into_vec().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("6 bytes") && error.to_string().contains("u32"), "{error}");

    let (sink, copy) = carry(error.into_buffer(), Vec::with_capacity(8));
    assert_eq!((sink.as_ref(), &*copy), (&[1, 1, 1, 1, 2, 2][..], sink.as_ref()));
    let (_, sink) = carry(vec![0; 8], sink);
    assert_eq!(sink.into_vec().unwrap(), [0, 0]);
}

#[test]
fn a_vector_of_untyped_zeros_is_still_bytes() {
    assert_eq!(carry(vec![0; 4], Vec::with_capacity(16)).1.len(), 4);
}

#[test]
fn mappings_are_sent_and_filled_in_place() {
    let [mut source, sink] = [(); 2].map(|()| memmap2::MmapMut::map_anon(1 << 20).unwrap());
    source.fill(7);
    let addresses = (source.as_ptr(), sink.as_ptr());
    let (source, sink) = carry(Owned::new(source.make_read_only().unwrap()), OwnedMut::new(sink));
    assert_eq!((source.contents().cast(), sink.contents().cast()), addresses);
    assert!(sink.into_inner().iter().all(|&byte| byte == 7));
}

#[test]
fn an_owner_with_inline_values_survives_being_moved() {
    let source = Owned::view((0u8, [5u16; 3]), |pair| &pair.1[..]);
    let (_, sink) = carry(source, OwnedMut::view([9u16; 4], |values| &mut values[..]));
    assert_eq!(sink.into_inner(), [5, 5, 5, 9]);
}

#[test]
fn an_owner_is_dropped_once_even_if_its_view_panics() {
    let bytes: Arc<[u8]> = Arc::new([1, 2]);
    let kept = Owned::new(bytes.clone()).into_inner();
    drop(Owned::new(bytes.clone()));
    std::panic::catch_unwind(|| Owned::view(bytes.clone(), |bytes| &bytes[..3])).unwrap_err();
    assert_eq!(Arc::strong_count(&kept), 2);
}

#[test]
fn columns_of_different_types_make_one_active_message() {
    let (worker, peer) = self_connected::<Local>(loopback());
    let inbox = worker.am_inbox(1).unwrap();
    for protocol in [Protocol::Eager, Protocol::Rendezvous] {
        for rows in [0, 5, 100_000u32] {
            let (keys, prices) =
                (Vec::from_iter(0..rows), Vec::from_iter((0..rows).map(f64::from)));
            let columns: Vec<Box<dyn Buffer>> =
                vec![Box::new(Typed::new(keys.clone())), Box::new(Typed::new(prices.clone()))];
            let send = peer.am_send_vectored(AmEnvelope::new(1).protocol(protocol), columns);

            let rooms: Vec<Box<dyn BufferMut>> = vec![
                Box::new(Typed::<u32>::with_capacity(keys.len())),
                Box::new(Typed::<f64>::with_capacity(prices.len() + 9)),
                Box::new(vec![1]),
            ];
            let message = inbox.recv().wait_timeout(SOON).unwrap().unwrap();
            let filled = message.recv_vectored(rooms).wait_timeout(SOON).unwrap().unwrap();
            let [first, second, unused] = filled.try_into().unwrap();
            let first = first.downcast::<Typed<f32>>().unwrap_err();
            assert_eq!(*first.downcast::<Typed<u32>>().unwrap(), keys);
            assert_eq!(*second.downcast::<Typed<f64>>().unwrap(), prices);
            assert_eq!(unused.downcast::<Vec<u8>>().unwrap(), [0u8; 0]);
            send.wait_timeout(SOON).unwrap().unwrap();
        }
    }
}

#[test]
fn too_little_space_for_a_vectored_receive_is_an_error() {
    let (worker, peer) = self_connected::<Local>(loopback());
    let inbox = worker.am_inbox(1).unwrap();
    let _send = peer.am_send(1, "seven b");
    let message = inbox.recv().wait_timeout(SOON).unwrap().unwrap();
    let error = message.recv_vectored(vec![Box::new([0; 3]); 2]).wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Truncated);
}
