//! A mesh's messages from and into GPU memory.

use std::time::Duration;

use ucx::mesh::{Incoming, Mesh};
use ucx::{Buffer, BufferMut, Context, ErrorKind, MemoryType, Shared};
use ucx_device::{Gpu, GpuBuffer};
use ucx_test_support::pattern;

use crate::rig::{LEN, SHM, TCP, on_gpu};
use crate::{SOON, fails};

/// Runs `test` with a message of GPU memory that waits for its reader: a small one, a large one that
/// is still with its sender, and a large one that the reader's node has fetched.
fn with_each_arrival(test: impl Fn(&Gpu, Incoming<Shared>, &[u8])) {
    let gpu = Gpu::new(0).unwrap();
    for transports in [SHM, TCP] {
        let builder = gpu.context_builder().unwrap().net_devices("lo");
        let context = builder.transports(transports).build().unwrap();
        for (len, hold_time) in [(8, SOON), (LEN, SOON), (LEN, Duration::from_millis(1))] {
            let [sender, reader] = [1, 2].map(|id| node(&context, id, hold_time));
            sender.add_peer(2, reader.local_addr()).unwrap();
            let (bytes, incoming) = (pattern(3, len), reader.incoming());
            let send = sender.send(2, gpu.upload(&bytes).unwrap());
            let incoming = incoming.wait().unwrap();
            if hold_time < SOON {
                while !send.is_finished() {
                    std::thread::sleep(hold_time);
                }
            }
            test(&gpu, incoming, &bytes);
            send.wait().unwrap();
        }
    }
}

fn node(context: &Context, id: u64, hold_time: Duration) -> Mesh<Shared> {
    let worker = context.worker_builder().client_id(id).build_shared().unwrap();
    let builder = Mesh::builder().hold_time(hold_time).send_timeout(2 * SOON);
    builder.listen(&worker, "127.0.0.1:0").unwrap()
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_message_goes_from_gpu_memory_into_gpu_memory() {
    on_gpu(|| {
        with_each_arrival(|gpu, mut incoming, bytes| {
            let buffer = gpu.upload(&vec![0u8; bytes.len()]).unwrap();
            assert!(incoming.recv(buffer).wait().unwrap().to_vec().unwrap() == bytes);
        })
    });
}

/// GPU memory whose `write_from_host` is the default, which fails.
#[derive(Debug)]
struct Unwritable(GpuBuffer);

// SAFETY: it passes on the memory of the buffer that it owns.
#[allow(unsafe_code)]
unsafe impl Buffer for Unwritable {
    fn contents(&self) -> *const [u8] {
        self.0.contents()
    }

    fn memory_type(&self) -> MemoryType {
        self.0.memory_type()
    }
}

// SAFETY: it passes on the space of the buffer that it owns, all of which is initialised.
#[allow(unsafe_code)]
unsafe impl BufferMut for Unwritable {
    fn space(&mut self) -> *mut [u8] {
        self.0.space()
    }
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn a_buffer_that_the_host_cannot_write_is_refused_and_the_message_stays() {
    on_gpu(|| {
        with_each_arrival(|gpu, mut incoming, bytes| {
            let buffer = Unwritable(gpu.upload(&vec![0u8; bytes.len()]).unwrap());
            fails(incoming.recv(buffer).wait(), ErrorKind::Unsupported, &["write_from_host"]);
            assert!(incoming.recv(vec![0; bytes.len()]).wait().unwrap() == bytes);
        })
    });
}
