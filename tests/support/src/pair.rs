//! Runs a test between two connected processes, once per transport and kind of connection.

use std::time::Duration;

use ucx::{
    Address, Context, ContextBuilder, Descriptor, Endpoint, ErrorMode, Features, Local, Region,
    RemoteRegion, Shared, Threading, Worker,
};

use crate::{
    ANY_PORT, Channel, DEVICE, NETWORK, OVER_RDMA, Peer, SHM_AND_NETWORK, deadline, quick_start,
    role,
};

/// A context builder that is restricted to the tests' [`DEVICE`].
pub fn loopback() -> ContextBuilder {
    Context::builder().net_devices(DEVICE)
}

/// A worker's endpoint to itself, for tests that need no second process.
pub fn self_connected<M: Build>(builder: ContextBuilder) -> (Worker<M>, Endpoint<M>) {
    let worker = M::worker(&builder.build().unwrap());
    let endpoint = worker.connect_worker(&worker.address().unwrap()).unwrap();
    (worker, endpoint)
}

/// Makes either kind of worker.
pub trait Build: Threading {
    /// A worker of this kind.
    fn worker(context: &Context) -> Worker<Self>;
}

impl Build for Local {
    fn worker(context: &Context) -> Worker {
        context.worker().unwrap()
    }
}

impl Build for Shared {
    fn worker(context: &Context) -> Worker<Shared> {
        context.shared_worker().unwrap()
    }
}

/// How two workers are connected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    /// The test listens, and its peer connects.
    Socket,
    /// Each connects to the other's worker address.
    Address,
}

/// One way to connect two processes.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The transport that must carry messages.
    pub transport: &'static str,
    /// The kind of connection.
    pub link: Link,
    /// Both sides' error mode.
    pub error_mode: ErrorMode,
    /// Both sides' features.
    pub features: Features,
}

impl Setup {
    /// Every transport with every kind of connection, with the crate's defaults. A run over
    /// RDMA leaves the other transports to the other runs.
    pub fn all() -> Vec<Setup> {
        let setup = |transport, link| Setup {
            transport,
            link,
            error_mode: ErrorMode::Peer,
            features: Features::default(),
        };
        let both_links = |name| [Link::Socket, Link::Address].map(|link| setup(name, link));
        if OVER_RDMA {
            return both_links(NETWORK).into();
        }
        let mut all = [both_links("shm"), both_links(NETWORK)].concat();
        if ucx::Transport::available().unwrap().iter().any(|transport| transport.name() == "window")
        {
            all.push(setup("window", Link::Address));
        }
        all
    }

    /// [`all`](Self::all), without failure detection.
    pub fn all_undetected() -> Vec<Setup> {
        Setup::all()
            .into_iter()
            .map(|setup| Setup { error_mode: ErrorMode::None, ..setup })
            .collect()
    }

    /// [`all`](Self::all), in both error modes.
    pub fn both_modes() -> Vec<Setup> {
        [Setup::all(), Setup::all_undetected()].concat()
    }

    /// A builder for either side's context.
    pub fn builder(&self) -> ContextBuilder {
        // A socket connection needs a network to set it up.
        let transports = if (self.transport, self.link) == ("shm", Link::Socket) {
            SHM_AND_NETWORK
        } else {
            self.transport
        };
        loopback().transports(transports).error_mode(self.error_mode).features(self.features)
    }
}

/// One process's end of a connection.
#[derive(Debug)]
pub struct Side<M: Threading = Local> {
    /// How the two are connected.
    pub setup: Setup,
    /// This side's worker.
    pub worker: Worker<M>,
    endpoint: Option<Endpoint<M>>,
    other: Other,
}

#[derive(Debug)]
enum Other {
    Peer(Peer),
    Test(Channel),
}

impl<M: Build> Side<M> {
    fn connect(setup: Setup, other: Other) -> Self {
        let worker = M::worker(&setup.builder().build().unwrap());
        let mut side = Side { setup, worker: worker.clone(), endpoint: None, other };
        let endpoint = match (setup.link, &side.other) {
            (Link::Address, _) => {
                side.tell(&worker.address().unwrap().to_bytes());
                worker.connect_worker(&Address::from_bytes(&side.hear()).unwrap())
            }
            (Link::Socket, Other::Peer(_)) => {
                let listener = worker.listen(ANY_PORT).unwrap();
                side.tell(listener.local_addr().to_string().as_bytes());
                listener.accept().wait()
            }
            (Link::Socket, Other::Test(_)) => {
                worker.connect(String::from_utf8(side.hear()).unwrap()).wait()
            }
        };
        side.endpoint = Some(endpoint.unwrap());
        side.sync();
        side.endpoint().require_transport(setup.transport).unwrap();
        // Otherwise one side could end the connection before the other has made that check.
        side.sync();
        side
    }
}

impl<M: Threading> Side<M> {
    /// A handle to this side's endpoint.
    pub fn endpoint(&self) -> Endpoint<M> {
        self.endpoint.clone().expect("the endpoint was taken")
    }

    /// The endpoint's only handle, so that dropping it counts.
    pub fn take_endpoint(&mut self) -> Endpoint<M> {
        self.endpoint.take().expect("the endpoint was taken")
    }

    /// The other process. Only the test's own side has it.
    pub fn peer(&mut self) -> &mut Peer {
        match &mut self.other {
            Other::Peer(peer) => peer,
            Other::Test(_) => panic!("a peer cannot control the test"),
        }
    }

    /// The side channel, for waiting without driving the worker.
    pub fn channel(&mut self) -> &mut Channel {
        match &mut self.other {
            Other::Peer(peer) => &mut peer.channel,
            Other::Test(channel) => channel,
        }
    }

    /// Sends bytes over the side channel.
    pub fn tell(&mut self, message: &[u8]) {
        self.channel().send(message);
    }

    /// Drives the worker until the other side tells something.
    pub fn hear(&mut self) -> Vec<u8> {
        while !self.channel().is_readable() {
            self.worker.sleep(Duration::from_millis(1)).wait();
        }
        self.channel().recv()
    }

    /// Drives the worker until both sides have come here.
    pub fn sync(&mut self) {
        self.tell(b"sync");
        assert_eq!(self.hear(), b"sync");
    }

    /// Exposes a region for the other side's [`attach`](Self::attach).
    pub fn expose(&mut self, contents: &[u8]) -> Region {
        let region = self.worker.context().expose(contents.len()).unwrap();
        region.write(0, contents).unwrap();
        self.tell(&region.descriptor().to_bytes());
        region
    }

    /// Attaches the region that the other side exposes.
    pub fn attach(&mut self) -> RemoteRegion<M> {
        let descriptor = Descriptor::from_bytes(&self.hear()).unwrap();
        self.endpoint().attach(&descriptor).unwrap()
    }

    /// Ends a peer's process at once, with success and no clean-up.
    pub fn exit(&self) -> ! {
        // SAFETY: ending the process touches no memory.
        unsafe { libc::_exit(0) }
    }
}

/// For each setup, runs `test` here and `peer` in a new process, connected to each other. Each
/// drives its worker until both have finished, unless the peer's process has ended.
pub fn pairs<M: Build>(
    setups: Vec<Setup>,
    test: impl Fn(&mut Side<M>),
    peer: impl Fn(&mut Side<M>),
) {
    let _deadline = deadline(180);
    if let Some((role, channel)) = role() {
        let setup = setups
            .into_iter()
            .find(|setup| format!("{setup:?}") == role)
            .expect("one call of `pairs` per test");
        let mut side = Side::connect(setup, Other::Test(channel));
        peer(&mut side);
        return side.sync();
    }
    assert!(!setups.is_empty());
    for setup in setups {
        println!("{setup:?}");
        let peer = Peer::start(quick_start(&mut Peer::command(&format!("{setup:?}"))));
        let mut side = Side::connect(setup, Other::Peer(peer));
        test(&mut side);
        if !side.peer().has_exited() {
            side.sync();
            side.peer().join();
        }
    }
}
