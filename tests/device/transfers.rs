//! GPU buffers in every kind of operation.

use ucx::{Block, BufferMut, Context, ErrorKind, Threading};
use ucx_device::{Gpu, GpuBuffer};
use ucx_test_support::pattern;

use crate::rig::{LEN, Line, Link, NO_IPC, Rig, SHM, TCP, Target, WAYS, on_gpu, on_simulator};
use crate::{SOON, fails};

/// Nothing, each protocol's range, and more than one of UCX's staging fragments.
const SIZES: [usize; 5] = [0, 8, 5000, 300_000, (4 << 20) + 1];

/// Memory that an operation can use, and that a test can fill and read.
trait Memory: BufferMut + Sized {
    fn with(gpu: &Gpu, bytes: &[u8]) -> Self;
    fn bytes(&self) -> Vec<u8>;
}

impl Memory for Vec<u8> {
    fn with(_: &Gpu, bytes: &[u8]) -> Self {
        bytes.to_vec()
    }

    fn bytes(&self) -> Vec<u8> {
        self.clone()
    }
}

impl Memory for GpuBuffer {
    fn with(gpu: &Gpu, bytes: &[u8]) -> Self {
        gpu.upload(bytes).unwrap()
    }

    fn bytes(&self) -> Vec<u8> {
        self.to_vec().unwrap()
    }
}

fn from_cudarc(gpu: &Gpu, bytes: &[u8]) -> GpuBuffer {
    gpu.stream().clone_htod(bytes).unwrap().into()
}

/// Sends each size in each way to the target's `memory`, and receives it back.
fn echo<M: Threading, B: Memory>(
    rig: &Rig<M>,
    target: &mut Target,
    make: fn(&Gpu, &[u8]) -> B,
    memory: &str,
) {
    let (endpoint, inbox) = (target.connect(&rig.worker, Link::Connect), rig.worker.am_inbox(1));
    let inbox = inbox.unwrap();
    for (seed, way) in (1..).zip(WAYS) {
        let line = Line { endpoint: &endpoint, inbox: &inbox, way };
        for len in SIZES {
            println!("{way}, {len} bytes, {memory}");
            target.tell(&format!("echo {way} {memory} {len}"));
            line.send(make(&rig.gpu, &pattern(seed, len)));
            assert!(line.recv(make(&rig.gpu, &vec![0; len])).bytes() == pattern(seed, len));
        }
    }
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn tags_active_messages_and_streams_carry_gpu_memory() {
    on_gpu(|| {
        for transports in [SHM, TCP, NO_IPC] {
            let (rig, mut target) = (Rig::new(transports), Target::spawn(transports));
            echo(&rig, &mut target, GpuBuffer::with, "gpu");
            echo(&rig, &mut target, GpuBuffer::with, "host");
            echo(&rig, &mut target, from_cudarc, "gpu");
        }
    });
}

/// The test's thread has a current CUDA context, so UCX asks the driver to pin each pool that it makes.
#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn everything_moves_though_the_driver_refuses_to_pin() {
    on_simulator(|| {
        cuda_sim::deny_pinning();
        cuda_sim::deny_pinned_allocations();
        for transports in [NO_IPC, SHM] {
            let (rig, mut target) = (Rig::new(transports), Target::spawn(transports));
            echo(&rig, &mut target, Vec::with, "host");
            echo(&rig, &mut target, GpuBuffer::with, "host");
            put_and_get(&rig, &mut target, GpuBuffer::with);
        }
        assert_eq!(cuda_sim::pins(), 0);
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_host_region_is_pinned_or_else_stays_pageable() {
    on_simulator(|| {
        let rig = Rig::new(NO_IPC);
        let before = cuda_sim::pins();
        let pinned = rig.context.expose(LEN).unwrap();
        assert_eq!(cuda_sim::pins(), before + 1);
        cuda_sim::deny_pinning();
        drop(rig.context.expose(LEN).unwrap());
        assert_eq!(cuda_sim::pins(), before + 1);
        // UCX's registration cache can keep a pin for as long as the context lives.
        drop((pinned, rig));
        assert_eq!(cuda_sim::pins(), 0);
    });
}

ucx_test_support::is_needed! {
    pageable_buffers: "transfers::everything_moves_though_the_driver_refuses_to_pin",
}

/// Its progress thread has no current CUDA context.
#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_shared_worker_carries_gpu_memory() {
    on_gpu(|| {
        let rig = Rig::with(|builder| builder.transports(SHM), Context::shared_worker);
        let mut target = Target::spawn(SHM);
        echo(&rig, &mut target, GpuBuffer::with, "gpu");
        echo(&rig, &mut target, Vec::with, "gpu");
        put_and_get(&rig, &mut target, GpuBuffer::with);
    });
}

fn put_and_get<M: Threading, B: Memory>(
    rig: &Rig<M>,
    target: &mut Target,
    make: fn(&Gpu, &[u8]) -> B,
) {
    let endpoint = target.connect(&rig.worker, Link::Address);
    for descriptor in [&target.gpu_memory, &target.host_memory, &target.pool_memory] {
        let remote = endpoint.attach(descriptor).unwrap();
        for len in [0, 8, 5000, LEN - 3] {
            println!("{len} bytes, {descriptor:?}");
            let data = pattern(fastrand::u64(..), len);
            remote.put(3, make(&rig.gpu, &data)).wait().unwrap();
            endpoint.flush().wait().unwrap();
            let got = remote.get(3, len, make(&rig.gpu, &vec![0; len])).wait().unwrap();
            assert!(got.bytes() == data);
            assert!(remote.get(3, len, vec![0; len]).wait().unwrap() == data);
        }
        let blocks =
            [Block { local: 0, remote: 64, len: 4 }, Block { local: 4, remote: 8, len: 4 }];
        remote.put_batch(&blocks, make(&rig.gpu, b"lastnext")).wait().unwrap();
        endpoint.flush().wait().unwrap();
        let got = remote.get_batch(&blocks, make(&rig.gpu, &[0; 8])).wait().unwrap();
        assert_eq!(got.bytes(), b"lastnext");
    }
    assert_eq!(&target.contents()[8..12], b"next");
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn puts_and_gets_go_between_any_two_kinds_of_memory() {
    on_gpu(|| {
        for transports in [SHM, TCP, NO_IPC] {
            let (rig, mut target) = (Rig::new(transports), Target::spawn(transports));
            put_and_get(&rig, &mut target, GpuBuffer::with);
            put_and_get(&rig, &mut target, from_cudarc);
            put_and_get(&rig, &mut target, Vec::with);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn vectored_messages_carry_gpu_memory_and_a_short_buffer_is_an_error() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let endpoint = target.connect(&rig.worker, Link::Connect);
        for len in [100, 200_000] {
            target.tell(&format!("echo tag gpu {}", 2 * len));
            let parts = [1, 2].map(|seed| rig.gpu.upload(&pattern(seed, len)).unwrap());
            endpoint.tag_send_vectored(1, parts.into()).wait().unwrap();
            let parts = [(); 2].map(|()| rig.gpu.alloc::<u8>(len).unwrap());
            let parts = rig.worker.tag_recv_vectored(1, parts.into()).wait().unwrap().buffer;
            assert!(parts[0].bytes() == pattern(1, len) && parts[1].bytes() == pattern(2, len));

            target.tell(&format!("echo tag gpu {len}"));
            endpoint.tag_send(1, rig.source.slice(..len).unwrap()).wait().unwrap();
            let short = rig.worker.tag_recv(1, rig.gpu.alloc::<u8>(len - 1).unwrap());
            fails(short.wait(), ErrorKind::Truncated, &[]);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn active_messages_of_any_size_fill_gpu_buffers() {
    on_gpu(|| {
        let rig = Rig::new(SHM);
        let endpoint = rig.worker.connect_worker(&rig.worker.address().unwrap()).unwrap();
        let inbox = rig.worker.am_inbox(9).unwrap();
        let room = |len| GpuBuffer::with(&rig.gpu, &vec![0; len]);
        for len in [0, 10, LEN] {
            let data = pattern(1, len);
            let _sends = [(); 2].map(|()| endpoint.am_send(9, data.clone()));
            let whole = inbox.recv().wait().unwrap().recv(room(LEN)).wait().unwrap();
            assert!(whole.bytes()[..len] == data);
            let parts = inbox.recv().wait().unwrap().recv_vectored(vec![room(4), room(LEN)]);
            let joined = Vec::from_iter(parts.wait().unwrap().iter().flat_map(Memory::bytes));
            assert!(joined[..len] == data);
        }
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn stream_bytes_reach_a_gpu_buffer_after_the_peer_has_closed() {
    on_gpu(|| {
        let (rig, mut target) = (Rig::new(SHM), Target::spawn(SHM));
        let endpoint = target.connect(&rig.worker, Link::Connect);
        target.tell("echo stream gpu 5");
        target.tell("close");
        endpoint.stream_send("hello").wait().unwrap();
        endpoint.closed().wait_timeout(SOON).unwrap();
        let (len, buffer) = endpoint.stream_recv(rig.gpu.alloc::<u8>(6).unwrap()).wait().unwrap();
        assert_eq!((len, &buffer.bytes()[..]), (5, &b"hello\0"[..]));
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn work_queued_for_a_buffer_finishes_before_ucx_uses_it() {
    on_simulator(|| {
        let rig = Rig::new("shm,cuda_copy");
        let endpoint = rig.worker.connect_worker(&rig.worker.address().unwrap()).unwrap();
        let context = rig.gpu.stream().context();
        let [own, other] = [(); 2].map(|()| context.new_stream().unwrap());
        let gpu = Gpu::from(own.clone());
        let received = || rig.worker.tag_recv(1, vec![0; 8]).wait().unwrap().buffer;

        for stream in [&own, &other] {
            let mut buffer = gpu.upload(b"too soon").unwrap();
            let held = cuda_sim::hold();
            stream.memcpy_htod(b"finished", &mut buffer.as_view_mut()).unwrap();
            assert_eq!(held.copies(), 1);
            let send = endpoint.tag_send(1, buffer);
            held.release();
            assert_eq!(received(), b"finished");
            send.wait().unwrap();
        }

        let mut region = gpu.expose(&rig.context, 8).unwrap();
        let held = cuda_sim::hold();
        own.memcpy_htod(b"a region", &mut region).unwrap();
        let send = endpoint.tag_send(1, region.slice(..).unwrap());
        held.release();
        assert_eq!(received(), b"a region");
        send.wait().unwrap();

        // A receive must not overwrite what another stream has yet to read.
        let (buffer, mut copy) = (gpu.upload(b"original").unwrap(), gpu.alloc::<u8>(8).unwrap());
        let held = cuda_sim::hold();
        other.memcpy_dtod(&*buffer, &mut copy.as_view_mut()).unwrap();
        let receive = rig.worker.tag_recv(1, buffer);
        endpoint.tag_send(1, "replaced").wait().unwrap();
        held.release();
        assert_eq!(receive.wait().unwrap().buffer.bytes(), b"replaced");
        assert_eq!(copy.bytes(), b"original");
    });
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20), ucx_1_22), ignore = "UCX 1.20 and 1.21 show it")]
fn ucx_alone_crashes_on_a_large_eager_message_to_a_gpu() {
    let test = "transfers::tags_active_messages_and_streams_carry_gpu_memory";
    ucx_test_support::assert_fails_without("eager_to_gpu", test);
}
