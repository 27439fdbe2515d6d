use std::thread;

use futures::StreamExt;
use futures::executor::block_on;
use ucx::{AmEnvelope, ErrorKind, Local, Protocol, Shared};
use ucx_test_support::{
    IS_EMULATED, NETWORK, Setup, Side, Usage, deadline, isolated, loopback, pattern, self_connected,
};

use crate::{DIRTY_HEAP, LARGE, MOMENT, SIZES, SOON, assert_error, pairs};

const PROTOCOLS: [Protocol; 3] = [Protocol::Auto, Protocol::Eager, Protocol::Rendezvous];

#[test]
fn every_size_and_protocol_arrives_whether_read_or_dropped() {
    pairs(
        Setup::both_modes(),
        |side| {
            let mut inbox = side.worker.am_inbox(5).unwrap();
            side.sync();
            for (size, protocol) in
                SIZES.into_iter().flat_map(|size| PROTOCOLS.map(|protocol| (size, protocol)))
            {
                let message = block_on(inbox.next()).unwrap().unwrap();
                assert_eq!(
                    (message.header(), message.len()),
                    (&pattern(1, size.min(300))[..], size)
                );
                match protocol {
                    Protocol::Eager => assert!(message.data().unwrap() == pattern(2, size)),
                    Protocol::Rendezvous if size > 0 => assert!(message.data().is_none()),
                    _ => {}
                }
                assert!(message.recv_vec().wait().unwrap() == pattern(2, size));
                if size <= LARGE + 1 {
                    drop(inbox.recv().wait().unwrap());
                }
                side.sync();
            }
            assert!(inbox.try_recv().unwrap().is_none());
        },
        |side| {
            side.sync();
            for (size, protocol) in
                SIZES.into_iter().flat_map(|size| PROTOCOLS.map(|protocol| (size, protocol)))
            {
                let header = pattern(1, size.min(300));
                let envelope = AmEnvelope::new(5).header(&header).protocol(protocol);
                let data = side.endpoint().am_send(envelope, pattern(2, size)).wait().unwrap();
                if size <= LARGE + 1 {
                    side.endpoint().am_send_blocking(envelope, &data).unwrap();
                }
                side.sync();
            }
        },
    );
}

#[test]
fn a_reply_goes_back_through_the_sender() {
    pairs(
        Setup::all(),
        |side| {
            let inbox = side.worker.am_inbox(1).unwrap();
            side.sync();
            assert!(inbox.recv().wait().unwrap().sender().is_none());
            for _ in 0..2 {
                let call = inbox.recv().wait().unwrap();
                let sender = call.sender().unwrap();
                assert!(sender == side.endpoint() && call.sender_id() == Some(sender.id()));
                let data = call.recv_vec().wait().unwrap();
                sender
                    .am_send_vectored(AmEnvelope::new(2).header(b"twice"), vec![data.clone(), data])
                    .wait()
                    .unwrap();
            }
        },
        |side| {
            let inbox = side.worker.am_inbox(2).unwrap();
            side.sync();
            side.endpoint().am_send(1, "anonymous").wait().unwrap();
            for size in [10, LARGE] {
                side.endpoint()
                    .am_send(AmEnvelope::new(1).reply(true), pattern(1, size))
                    .wait()
                    .unwrap();
                let answer = inbox.recv().wait().unwrap();
                assert_eq!(answer.header(), b"twice");
                assert!(answer.recv_vec().wait().unwrap() == pattern(1, size).repeat(2));
            }
        },
    );
}

#[test]
fn mistakes_are_errors() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback().transports(NETWORK));
    let inbox = worker.am_inbox(9).unwrap();
    assert_error(worker.am_inbox(9), ErrorKind::InUse, &["9"]);
    assert_error(worker.am_inbox(u16::MAX), ErrorKind::InvalidInput, &["reserved"]);
    assert_error(endpoint.am_send(u16::MAX, "").wait(), ErrorKind::InvalidInput, &["reserved"]);

    let header = pattern(1, worker.max_am_header() + 1);
    assert_error(
        endpoint.am_send(AmEnvelope::new(9).header(&header), "").wait(),
        ErrorKind::InvalidInput,
        &["header"],
    );
    for protocol in PROTOCOLS {
        let send = endpoint
            .am_send(AmEnvelope::new(9).header(&header[1..]).protocol(protocol), vec![0; 100_000]);
        let message = inbox.recv().wait().unwrap();
        assert_eq!(message.header(), &header[1..]);
        assert_error(message.recv(vec![0; 10]).wait(), ErrorKind::Truncated, &["100000 bytes"]);
        send.wait().unwrap();
    }
}

#[test]
fn a_message_that_has_no_inbox_is_dropped() {
    isolated(&[DIRTY_HEAP], send_without_an_inbox);
}

fn send_without_an_inbox() {
    let _deadline = deadline(60);
    let (worker, endpoint) = self_connected::<Local>(loopback().transports(NETWORK));
    let _inbox = worker.am_inbox(9).unwrap();
    // One id below the open one never had an inbox, and one has lost it.
    drop(worker.am_inbox(4).unwrap());
    for id in [3, 4] {
        endpoint.am_send(id, "eager").wait().unwrap();
        endpoint
            .am_send(AmEnvelope::new(id).protocol(Protocol::Rendezvous), "rendezvous")
            .wait()
            .unwrap_err();
    }
    assert!(worker.am_inbox(4).unwrap().try_recv().unwrap().is_none());
}

#[test]
fn a_reader_that_never_reads_has_bounded_memory_and_is_told_what_it_lost() {
    const COUNT: u64 = if IS_EMULATED { 16_000 } else { 40_000 };
    const SIZE: usize = 4000;
    pairs(
        Setup::all(),
        |side| {
            side.sync();
            let pid = side.peer().pid();
            let before = Usage::of(pid).resident_bytes;
            for number in 0..COUNT {
                side.endpoint()
                    .am_send(
                        AmEnvelope::new(1).header(&number.to_le_bytes()).protocol(Protocol::Eager),
                        &[0; SIZE],
                    )
                    .wait()
                    .unwrap();
            }
            let rendezvous = AmEnvelope::new(1).protocol(Protocol::Rendezvous);
            assert_error(
                side.endpoint().am_send(rendezvous, "no room").wait(),
                ErrorKind::Exhausted,
                &[],
            );
            let growth = Usage::of(pid).resident_bytes.saturating_sub(before);
            assert!(growth < 40 << 20, "{growth} bytes more, of {} sent", COUNT as usize * SIZE);
            side.sync();
        },
        |side| {
            let inbox = side.worker.am_inbox(1).unwrap();
            inbox.set_limit(16 << 20);
            side.sync();
            side.sync();
            let mut kept = 0u64;
            let overflow = loop {
                match inbox.try_recv() {
                    Ok(message) => assert_eq!(message.unwrap().header(), kept.to_le_bytes()),
                    Err(error) => break error,
                }
                kept += 1;
            };
            assert_error(
                Err::<(), _>(overflow),
                ErrorKind::Overflow,
                &[&format!("{} active messages", COUNT + 1 - kept)],
            );
        },
    );
}

#[test]
fn a_slow_reader_slows_the_sender_and_loses_nothing() {
    const COUNT: u64 = 30_000;
    ucx_test_support::pairs(
        Setup::all(),
        |side: &mut Side<Shared>| {
            let inbox = side.worker.am_inbox(1).unwrap();
            side.sync();
            for number in 0..COUNT {
                if number % 10_000 == 0 {
                    thread::sleep(2 * MOMENT);
                }
                assert_eq!(
                    inbox.recv().wait_timeout(SOON).unwrap().unwrap().data().unwrap(),
                    number.to_le_bytes()
                );
            }
        },
        |side| {
            side.sync();
            let endpoint = side.endpoint();
            (0..COUNT).for_each(|number| drop(endpoint.am_send(1, number.to_le_bytes().to_vec())));
        },
    );
}
