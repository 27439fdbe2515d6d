//! A test's own GPU and worker, and target processes that do as it says.

use std::time::Duration;

use ucx::{
    Address, BufferMut, Context, ContextBuilder, Descriptor, Endpoint, Local, RemoteRegion,
    Threading, Worker,
};
use ucx_device::{Counter, Gpu, GpuBuffer, GpuRegion, ListBuilder};
use ucx_test_support::{Channel, Peer, deadline, pattern, role};

use crate::SOON;

/// The size of each side's GPU region. The target has a counter after it.
pub const LEN: usize = 1 << 20;

/// Values of `UCX_TLS`: messages over shared memory or TCP, and GPU memory without cuda_ipc.
pub const SHM: &str = "shm,tcp,self,cuda";
pub const TCP: &str = "tcp,cuda";
pub const NO_IPC: &str = "tcp,cuda_copy";

/// Runs `test` on the simulated GPU, or on the real one if the switch is set.
pub fn on_gpu(test: impl FnOnce()) {
    cuda_sim::with_gpu(|| test_or_target(test));
}

/// Runs `test` on the simulated GPU.
pub fn on_simulator(test: impl FnOnce()) {
    cuda_sim::with_simulator(|| test_or_target(test));
}

fn test_or_target(test: impl FnOnce()) {
    let _deadline = deadline(120);
    match role() {
        Some((transports, channel)) => serve(&transports, channel),
        None => test(),
    }
}

/// The test's side.
pub struct Rig<M: Threading = Local> {
    pub gpu: Gpu,
    pub context: Context,
    pub worker: Worker<M>,
    /// It holds `pattern(1, LEN)`.
    pub source: GpuRegion,
}

impl Rig {
    pub fn new(transports: &str) -> Rig {
        Rig::with(|builder| builder.transports(transports), Context::worker)
    }
}

impl<M: Threading> Rig<M> {
    pub fn with(
        adjust: impl FnOnce(ContextBuilder) -> ContextBuilder,
        worker: fn(&Context) -> ucx::Result<Worker<M>>,
    ) -> Self {
        let gpu = Gpu::new(0).unwrap();
        let builder = gpu.context_builder().unwrap().net_devices("lo");
        let context = adjust(builder.keepalive(Duration::from_millis(200))).build().unwrap();
        let source = gpu.expose(&context, LEN).unwrap();
        source.write(0, &pattern(1, LEN)).unwrap();
        Rig { worker: worker(&context).unwrap(), gpu, context, source }
    }

    /// A list from all of the source to the start of `remote`.
    pub fn list(&self, remote: &RemoteRegion<M>) -> ListBuilder<M> {
        self.gpu.list(&self.worker).local(&self.source, 0, LEN).remote(remote, 0, LEN)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Address,
    Connect,
    Accept,
}

pub const LINKS: [Link; 3] = [Link::Address, Link::Connect, Link::Accept];

/// A process that exposes memory, and drives its worker while it is not frozen.
pub struct Target {
    pub process: Peer,
    pub address: Address,
    pub port: String,
    /// `LEN` bytes of GPU memory, and a counter.
    pub gpu_memory: Descriptor,
    pub host_memory: Descriptor,
    /// A slice from cudarc's pool.
    pub pool_memory: Descriptor,
}

impl Target {
    pub fn spawn(transports: &str) -> Target {
        let mut process = Peer::spawn(transports);
        let address = Address::from_bytes(&process.channel.recv()).unwrap();
        let port = String::from_utf8(process.channel.recv()).unwrap();
        let [gpu_memory, host_memory, pool_memory] =
            [(); 3].map(|()| Descriptor::from_bytes(&process.channel.recv()).unwrap());
        Target { process, address, port, gpu_memory, host_memory, pool_memory }
    }

    pub fn connect<M: Threading>(&mut self, worker: &Worker<M>, link: Link) -> Endpoint<M> {
        match link {
            Link::Address => worker.connect_worker(&self.address),
            Link::Connect => {
                self.tell("accept");
                worker.connect(&self.port).wait()
            }
            Link::Accept => {
                let listener = worker.listen("127.0.0.1:0").unwrap();
                self.tell(&format!("connect {}", listener.local_addr()));
                listener.accept().wait()
            }
        }
        .unwrap()
    }

    /// Connects, and attaches the GPU memory.
    pub fn attach<M: Threading>(&mut self, worker: &Worker<M>, link: Link) -> RemoteRegion<M> {
        self.connect(worker, link).attach(&self.gpu_memory).unwrap()
    }

    /// Sends one of the commands of [`serve`].
    pub fn tell(&mut self, command: &str) {
        self.process.channel.send(command.as_bytes());
    }

    pub fn ask(&mut self, command: &str) -> Vec<u8> {
        self.tell(command);
        self.process.channel.recv()
    }

    /// Once this returns, the target makes no progress until it is told to thaw.
    pub fn freeze(&mut self) {
        self.ask("freeze");
    }

    /// The `LEN` bytes of its GPU memory.
    pub fn contents(&mut self) -> Vec<u8> {
        self.ask("read")
    }
}

fn serve(transports: &str, mut test: Channel) {
    let Rig { gpu, context, worker, .. } = Rig::new(transports);
    let listener = worker.listen("127.0.0.1:0").unwrap();
    let region = gpu.expose(&context, LEN + Counter::SIZE).unwrap();
    let counter = gpu.counter(&worker, &region, LEN).unwrap();
    let host = context.expose(LEN).unwrap();
    let slice = GpuBuffer::from(gpu.stream().alloc_zeros::<u8>(LEN).unwrap());
    #[allow(unsafe_code, reason = "exposing one of cudarc's slices is unsafe")]
    // SAFETY: the region lives until the process is killed.
    let pooled = unsafe { slice.expose(&context) }.unwrap();
    test.send(&worker.address().unwrap().to_bytes());
    test.send(listener.local_addr().to_string().as_bytes());
    for descriptor in [region.descriptor(), host.descriptor(), pooled.descriptor()] {
        test.send(&descriptor.to_bytes());
    }

    let (mut is_frozen, mut endpoints) = (false, Vec::new());
    let inbox = worker.am_inbox(1).unwrap();
    loop {
        while !is_frozen && !test.is_readable() {
            worker.sleep(Duration::from_millis(2)).wait();
        }
        let command = String::from_utf8(test.recv()).unwrap();
        match command.split(' ').collect::<Vec<_>>()[..] {
            ["accept"] => endpoints.push(listener.accept().wait().unwrap()),
            ["connect", address] => endpoints.push(worker.connect(address).wait().unwrap()),
            ["freeze"] => {
                is_frozen = true;
                test.send(b"frozen");
            }
            ["thaw"] => is_frozen = false,
            ["read"] => test.send(&region.read_vec(0, LEN).unwrap()),
            ["count"] => test.send(&counter.wait_timeout(1, SOON).unwrap().to_le_bytes()),
            ["close"] => endpoints.pop().unwrap().close().wait().unwrap(),
            // Blocks, with the main worker idle, until the worker at an address takes a message.
            ["wait-for"] => {
                let other = Address::from_bytes(&test.recv()).unwrap();
                test.send(b"waiting");
                let endpoint = context.worker().unwrap().connect_worker(&other).unwrap();
                endpoint.tag_send_sync(1, "go").wait().unwrap();
            }
            ["echo", way, memory, len] => {
                let (endpoint, len) = (endpoints.last().unwrap(), len.parse().unwrap());
                let line = Line { endpoint, inbox: &inbox, way };
                match memory {
                    "host" => drop(line.send(line.recv(vec![0; len]))),
                    _ => drop(line.send(line.recv(gpu.alloc::<u8>(len).unwrap()))),
                }
            }
            _ => panic!("unknown command {command:?}"),
        }
    }
}

pub const WAYS: [&str; 4] = ["tag", "eager", "rendezvous", "stream"];

/// One of the [`WAYS`] to exchange buffers.
pub struct Line<'a, M: Threading> {
    pub endpoint: &'a Endpoint<M>,
    pub inbox: &'a ucx::Inbox<M>,
    pub way: &'a str,
}

impl<M: Threading> Line<'_, M> {
    pub fn send<B: BufferMut>(&self, buffer: B) -> B {
        let am = |protocol| ucx::AmEnvelope::new(1).protocol(protocol);
        let request = match self.way {
            "tag" => self.endpoint.tag_send(1, buffer),
            "eager" => self.endpoint.am_send(am(ucx::Protocol::Eager), buffer),
            "rendezvous" => self.endpoint.am_send(am(ucx::Protocol::Rendezvous), buffer),
            _ => self.endpoint.stream_send(buffer),
        };
        request.wait().unwrap()
    }

    /// Fills all of `buffer`.
    pub fn recv<B: BufferMut>(&self, mut buffer: B) -> B {
        let len = buffer.contents().len();
        match self.way {
            "tag" => {
                let message = self.endpoint.worker().tag_recv(1, buffer).wait().unwrap();
                assert_eq!(message.len, len);
                message.buffer
            }
            "stream" => {
                let mut filled = 0;
                while filled < len {
                    let rest = ucx::Slice::new(buffer, filled..).unwrap();
                    let (count, rest) = self.endpoint.stream_recv(rest).wait().unwrap();
                    assert_ne!(count, 0);
                    (filled, buffer) = (filled + count, rest.into_inner());
                }
                buffer
            }
            _ => self.inbox.recv().wait().unwrap().recv(buffer).wait().unwrap(),
        }
    }
}
