use std::io::{self, IoSlice, Read, Write};

use futures::executor::block_on;
use futures::{AsyncReadExt, AsyncWriteExt, FutureExt};
use ucx::ErrorKind;
use ucx_test_support::{ANY_PORT, NETWORK, SHM_AND_NETWORK, Setup, deadline, loopback, pattern};

use crate::{MOMENT, SIZES, assert_error, pairs};

#[test]
fn every_size_is_echoed_and_finishing_reads_as_end_of_file() {
    pairs(
        Setup::both_modes(),
        |side| {
            let stream = side.endpoint().stream().unwrap();
            assert_error(side.endpoint().stream(), ErrorKind::InUse, &[]);
            let (mut reader, mut writer) = AsyncReadExt::split(stream);
            for size in SIZES {
                let (sent, mut echoed) = (pattern(size as u64, size), vec![0; size]);
                block_on(async {
                    futures::try_join!(writer.write_all(&sent), reader.read_exact(&mut echoed))
                })
                .unwrap();
                assert!(sent == echoed);
            }
            block_on(writer.close()).unwrap();
            assert_eq!(
                block_on(writer.write(b"late")).unwrap_err().kind(),
                io::ErrorKind::BrokenPipe
            );
            let mut rest = String::new();
            block_on(reader.read_to_string(&mut rest)).unwrap();
            assert_eq!(rest, "the other direction goes on");
        },
        |side| {
            let (mut stream, mut chunk) = (side.endpoint().stream().unwrap(), vec![0; 1 << 20]);
            while let count @ 1.. = Read::read(&mut stream, &mut chunk).unwrap() {
                Write::write_all(&mut stream, &chunk[..count]).unwrap();
            }
            Write::write_all(&mut stream, b"the other direction goes on").unwrap();
            stream.finish().unwrap();
        },
    );
}

/// The server pauses after each number of steps in turn. One of these is after UCX's handshake and
/// before its hello, so that the client does not know yet whether it understands an end of file.
#[test]
#[cfg_attr(over_rdma, ignore = "a handshake takes too many steps there")]
fn finishing_reads_as_end_of_file_when_the_server_was_slow_to_connect() {
    let _deadline = deadline(120);
    let context = loopback().transports(NETWORK).build().unwrap();
    for steps in 1.. {
        let [server, client] = [(); 2].map(|()| context.worker().unwrap());
        let listener = server.listen(ANY_PORT).unwrap();
        let (mut accept, mut connect) = (listener.accept(), client.connect(listener.local_addr()));
        let mut taken = 0;
        while taken < steps && !accept.is_finished() {
            client.sleep(MOMENT / 10).wait();
            taken += usize::from(server.progress());
        }
        client.sleep(3 * MOMENT).wait();
        if !connect.is_finished() {
            continue;
        }
        let mut writer = connect.wait().unwrap().stream().unwrap();
        let mut finishing = Box::pin(writer.close());
        let mut is_finished = (&mut finishing).now_or_never().is_some();
        while !accept.is_finished() {
            _ = (client.progress(), server.progress());
        }
        let mut reader = accept.wait().unwrap().stream().unwrap();
        while AsyncReadExt::read(&mut reader, &mut [0]).now_or_never().map(Result::unwrap)
            != Some(0)
        {
            is_finished = is_finished || (&mut finishing).now_or_never().is_some();
            _ = (client.progress(), server.progress());
        }
        break;
    }
}

#[test]
fn bytes_written_before_a_graceful_close_can_be_read_after_the_peer_has_gone() {
    pairs(
        Setup::both_modes(),
        |side| {
            while !side.peer().has_exited() {
                side.worker.sleep(MOMENT / 10).wait();
            }
            side.peer().join();
            let mut bytes = Vec::new();
            Read::read_to_end(&mut side.endpoint().stream().unwrap(), &mut bytes).unwrap();
            assert!(bytes == pattern(1, 3 << 20));
            assert_eq!(side.worker.stats().traffic.stream_receives.bytes, 3 << 20);
        },
        |side| {
            Write::write_all(&mut side.endpoint().stream().unwrap(), &pattern(1, 3 << 20)).unwrap();
            side.endpoint().close().wait().unwrap();
            side.exit();
        },
    );
}

#[test]
fn a_killed_writer_reads_as_an_error() {
    pairs(
        Setup::all(),
        |side| {
            let (mut stream, mut bytes) = (side.endpoint().stream().unwrap(), [0; 4]);
            Read::read_exact(&mut stream, &mut bytes).unwrap();
            side.peer().kill();
            assert_eq!(
                Read::read(&mut stream, &mut bytes).unwrap_err().kind(),
                io::ErrorKind::ConnectionReset
            );
        },
        |side| {
            Write::write_all(&mut side.endpoint().stream().unwrap(), b"half").unwrap();
            side.hear();
        },
    );
}

#[test]
fn a_writer_waits_for_a_reader_that_does_not_read() {
    pairs(
        Setup::all(),
        |side| {
            let (mut stream, bytes, mut written) =
                (side.endpoint().stream().unwrap(), pattern(1, 32 << 20), 0);
            stream.set_timeout(Some(3 * MOMENT));
            let stall = loop {
                match Write::write(&mut stream, &bytes[written..]) {
                    Ok(count) => written += count,
                    Err(error) => break error,
                }
                assert!(written <= 6 << 20);
            };
            assert_eq!(stall.kind(), io::ErrorKind::TimedOut);
            side.sync();
            stream.set_timeout(None);
            Write::write_all(&mut stream, &bytes[written..]).unwrap();
            stream.finish().unwrap();
        },
        |side| {
            let (mut stream, mut bytes) = (side.endpoint().stream().unwrap(), Vec::new());
            side.sync();
            Read::read_to_end(&mut stream, &mut bytes).unwrap();
            assert!(bytes == pattern(1, 32 << 20));
        },
    );
}

#[test]
fn owned_buffers_carry_every_size() {
    pairs(
        Setup::all(),
        |side| {
            let endpoint = side.endpoint();
            assert_eq!(endpoint.stream_recv(Vec::new()).wait().unwrap().0, 0);
            for size in SIZES {
                let mut bytes = Vec::new();
                while bytes.len() < size + 3 {
                    bytes.extend(
                        endpoint
                            .stream_recv(Vec::with_capacity((size + 3 - bytes.len()).min(1 << 20)))
                            .wait()
                            .unwrap()
                            .1,
                    );
                }
                assert!(bytes[..size] == pattern(1, size) && bytes[size..] == *b"end");
            }
            side.sync();
            side.sync();
            assert_eq!(endpoint.stream_recv(vec![0; 9]).wait().unwrap(), (4, b"last".to_vec()));
            assert_eq!(endpoint.stream_recv(vec![0; 9]).wait().unwrap().0, 0);
        },
        |side| {
            let endpoint = side.endpoint();
            for size in SIZES {
                endpoint.stream_send(pattern(1, size)).wait().unwrap();
                endpoint.stream_send_vectored(vec!["e", "", "nd"]).wait().unwrap();
            }
            side.sync();
            endpoint.stream_send("last").wait().unwrap();
            endpoint.close().wait().unwrap();
            side.sync();
        },
    );
}

#[test]
fn a_pending_receive_sees_the_end_of_the_stream() {
    pairs(
        Setup::all(),
        |side| {
            let receive = side.endpoint().stream_recv(vec![0; 8]);
            assert_error(side.endpoint().stream_recv(vec![0; 8]).wait(), ErrorKind::InUse, &[]);
            side.sync();
            assert_eq!(receive.wait().unwrap().0, 0);
        },
        |side| {
            side.sync();
            side.endpoint().stream().unwrap().finish().unwrap();
        },
    );
}

#[test]
fn either_side_can_end_its_stream_the_moment_it_is_connected() {
    let _deadline = ucx_test_support::deadline(120);
    let finish_then_read = |endpoint: ucx::Result<ucx::Endpoint>| {
        let mut stream = endpoint.unwrap().stream().unwrap();
        stream.finish().unwrap();
        assert_eq!(Read::read(&mut stream, &mut [0]).unwrap(), 0);
        stream.endpoint().close().wait().unwrap();
    };
    for (transports, id) in
        [(NETWORK, None), (NETWORK, Some(7)), (SHM_AND_NETWORK, None), (SHM_AND_NETWORK, Some(7))]
    {
        let context = ucx_test_support::loopback().transports(transports).build().unwrap();
        let listener = context.worker().unwrap().listen(ANY_PORT).unwrap();
        let (address, builder) = (listener.local_addr(), context.worker_builder());
        let client = std::thread::spawn(move || {
            let worker =
                id.into_iter().fold(builder, ucx::WorkerBuilder::client_id).build().unwrap();
            (0..10).for_each(|_| finish_then_read(worker.connect(address).wait()));
        });
        (0..10).for_each(|_| finish_then_read(listener.accept().wait()));
        client.join().unwrap();
    }
}

#[test]
fn flushed_bytes_arrive_though_the_stream_and_its_worker_are_dropped() {
    let _deadline = ucx_test_support::deadline(120);
    for transports in [NETWORK, SHM_AND_NETWORK] {
        let context = ucx_test_support::loopback().transports(transports).build().unwrap();
        let listener = context.shared_worker().unwrap().listen(ANY_PORT).unwrap();
        for len in [5, 100_000].repeat(6) {
            let bytes = ucx_test_support::pattern(1, len);
            let mut reader = std::thread::scope(|scope| {
                scope.spawn(|| {
                    let server = context.worker().unwrap().connect(listener.local_addr()).wait();
                    let mut stream = server.unwrap().stream().unwrap();
                    std::io::Write::write_all(&mut stream, &bytes).unwrap();
                    std::io::Write::flush(&mut stream).unwrap();
                });
                listener.accept().wait().unwrap()
            })
            .stream()
            .unwrap();
            let mut arrived = Vec::new();
            std::io::Read::read_to_end(&mut reader, &mut arrived).unwrap();
            assert!(arrived == bytes);
        }
    }
}

/// The reader starts late, so that most writes return before UCX has taken their bytes, and the
/// receiver runs out of fragments that it may hold.
#[test]
fn vectored_writes_keep_no_hold_on_the_callers_bytes() {
    const LEN: usize = 4 << 20;
    pairs(
        Setup::all(),
        |side| {
            let (mut stream, all) = (side.endpoint().stream().unwrap(), pattern(1, LEN));
            let (mut random, mut done) = (fastrand::Rng::with_seed(1), 0);
            assert_eq!(Write::write_vectored(&mut stream, &[IoSlice::new(&[])]).unwrap(), 0);
            side.tell(b"writing");
            while done < LEN {
                let most = (LEN - done).min(1 << random.u32(0..20));
                let mut bytes = all[done..][..most].to_vec();
                let mut cuts = [0, random.usize(..=most), random.usize(..=most), most];
                cuts.sort();
                let slices =
                    Vec::from_iter(cuts.windows(2).map(|cut| IoSlice::new(&bytes[cut[0]..cut[1]])));
                let count = Write::write_vectored(&mut stream, &slices).unwrap();
                assert_eq!(count, most.min(256 << 10));
                bytes.fill(0);
                done += count;
            }
            stream.finish().unwrap();
        },
        |side| {
            let mut stream = side.endpoint().stream().unwrap();
            side.channel().recv();
            std::thread::sleep(MOMENT);
            side.worker.sleep(MOMENT).wait();
            let (mut random, mut all) = (fastrand::Rng::with_seed(2), Vec::new());
            let mut room = vec![0; 1 << 18];
            while let count @ 1.. =
                Read::read(&mut stream, &mut room[..1 << random.u32(0..=18)]).unwrap()
            {
                all.extend_from_slice(&room[..count]);
            }
            assert!(all == pattern(1, LEN));
        },
    );
}
