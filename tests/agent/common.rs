//! Agents in each of the settings that select a path, and checks that many tests make.

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use ucx::{Context, ContextBuilder};
use ucx_agent::wire::{Metadata, UCX_BACKEND};
use ucx_agent::{
    Agent, AgentConfig, ErrorKind, Event, MemType, RegistrationHandle, XferDescList,
    XferDescriptor, XferOp, XferPath, XferRequest, XferTelemetry,
};
use ucx_test_support::{DEVICE, NETWORK, OVER_RDMA, SLOWDOWN};

pub const MIB: usize = 1 << 20;
/// How long a test waits for what must happen.
pub const PATIENCE: Duration = Duration::from_secs(20 * SLOWDOWN);
/// How long a test waits for what must not happen.
pub const MOMENT: Duration = Duration::from_millis(150 * SLOWDOWN);
/// How [`Setup::Heap`] moves its blocks. UCX 1.13 uses no CMA where it detects a peer's failure.
pub const HEAP_PATH: XferPath =
    or_rma(if cfg!(ucx_1_14) { XferPath::Cma } else { XferPath::Packed });

/// `path`, except in a run over RDMA, where every setup has only verbs and so takes UCX's own path.
pub const fn or_rma(path: XferPath) -> XferPath {
    if OVER_RDMA { XferPath::Rma } else { path }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Setup {
    /// Default transports, and pools that the agents allocate.
    Pools,
    /// Default transports, and heap memory that is registered.
    Heap,
    /// TCP alone, or RDMA alone.
    Network,
    /// The same, and metadata without our extension, so that each takes the other for NIXL.
    StockNetwork,
}

impl Setup {
    pub const ALL: [Setup; 4] = [Setup::Pools, Setup::Heap, Setup::Network, Setup::StockNetwork];

    /// The setup and the agent's name in a peer process's role.
    pub fn of_role(role: &str) -> Option<(Setup, &str)> {
        let (setup, name) = role.split_once(' ')?;
        Some((Setup::ALL.into_iter().find(|known| format!("{known:?}") == setup)?, name))
    }

    pub fn context(self) -> ContextBuilder {
        let loopback = Context::builder().net_devices(DEVICE);
        match self {
            Setup::Pools | Setup::Heap => loopback,
            Setup::Network | Setup::StockNetwork => loopback.transports(NETWORK),
        }
    }

    pub fn config(self) -> AgentConfig {
        AgentConfig::default().context(self.context()).timeout(PATIENCE)
    }

    pub fn agent(self, name: &str) -> Agent {
        Agent::new_configured(name, &self.config()).unwrap()
    }

    /// Memory of this setup's kind that holds `bytes`.
    pub fn memory(self, agent: &Agent, bytes: Vec<u8>) -> RegistrationHandle {
        if self == Setup::Heap {
            return register(agent, bytes, ());
        }
        let pool = agent.allocate(bytes.len()).unwrap();
        pool.write(0, &bytes).unwrap();
        pool
    }

    pub fn metadata(self, agent: &Agent) -> Vec<u8> {
        let blob = agent.get_local_md();
        if self == Setup::StockNetwork { as_nixl_sees(&blob).encode() } else { blob }
    }
}

/// Registers a vector. `witness` is dropped with it.
#[allow(unsafe_code)]
pub fn register(
    agent: &Agent,
    mut bytes: Vec<u8>,
    witness: impl Send + Sync + 'static,
) -> RegistrationHandle {
    let range = XferDescriptor { addr: bytes.as_mut_ptr() as usize, len: bytes.len(), dev_id: 0 };
    // SAFETY: the owner holds the bytes, and no test writes to a peer's memory once it is dropped.
    unsafe { agent.register_memory(MemType::Dram, range, (bytes, witness)) }.unwrap()
}

/// A pool on GPU number `ordinal` that holds `bytes`.
pub fn gpu_pool(agent: &Agent, ordinal: usize, bytes: Vec<u8>) -> RegistrationHandle {
    let pool = agent.allocate_gpu(&ucx_device::Gpu::new(ordinal).unwrap(), bytes.len()).unwrap();
    pool.write(0, &bytes).unwrap();
    pool
}

/// Metadata without the parts that NIXL skips.
pub fn as_nixl_sees(blob: &[u8]) -> Metadata {
    let mut metadata = Metadata::decode(blob).unwrap();
    metadata.connections.retain(|connection| connection.backend == UCX_BACKEND);
    metadata.sections.retain(|section| section.backend == UCX_BACKEND);
    metadata
}

/// Publishes and drops what `register` gives, over and over. A range that comes back, as one must,
/// has the key that it had.
pub fn assert_keys_last(agent: &Agent, register: impl Fn() -> RegistrationHandle) {
    let mut keys = HashMap::new();
    for _ in 0..10 {
        let _memory = register();
        let region = as_nixl_sees(&agent.get_local_md()).sections.remove(0).regions.remove(0);
        assert_eq!(*keys.entry(region.range()).or_insert(region.metadata.clone()), region.metadata);
    }
    assert!(keys.len() < 10, "no range came back, so no key was compared");
}

/// Bytes whose value is their offset modulo 251, as the peer processes' memory starts out.
pub fn counting(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

pub fn contents(memory: &RegistrationHandle) -> Vec<u8> {
    memory.read_vec(0, memory.len()).unwrap()
}

/// Host blocks, each an offset from `base` and a length.
pub fn blocks(base: usize, blocks: impl IntoIterator<Item = (usize, usize)>) -> XferDescList {
    let desc = |(offset, len)| XferDescriptor { addr: base + offset, len, dev_id: 0 };
    XferDescList::from_descs(MemType::Dram, blocks.into_iter().map(desc))
}

/// A request between all of `local` and as many bytes at `addr` in agent `peer`.
pub fn whole(
    agent: &Agent,
    op: XferOp,
    local: &RegistrationHandle,
    peer: &str,
    addr: usize,
) -> ucx_agent::Result<XferRequest> {
    let all = [(0, local.len())];
    agent.create_xfer_req(op, &blocks(local.addr(), all), &blocks(addr, all), peer)
}

pub fn run(agent: &Agent, request: &XferRequest) -> ucx_agent::Result<XferTelemetry> {
    agent.post_xfer_req(request)?.wait_timeout(PATIENCE)
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: ucx_agent::Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{words:?} is missing from: {error}");
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "{what} did not happen");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Skips events up to the first that `pick` takes.
#[track_caller]
pub fn event<T>(agent: &Agent, mut pick: impl FnMut(Event) -> Option<T>) -> T {
    loop {
        if let Some(picked) = pick(agent.events().recv().wait_timeout(PATIENCE).unwrap()) {
            return picked;
        }
    }
}

/// The name of the next peer reported lost.
#[track_caller]
pub fn next_loss(agent: &Agent) -> String {
    event(agent, |event| if let Event::PeerLost { peer, .. } = event { Some(peer) } else { None })
}

/// The next error that had no caller to go to.
#[track_caller]
pub fn next_error(agent: &Agent) -> ucx_agent::Result<()> {
    Err(event(agent, |event| if let Event::Error(error) = event { Some(error) } else { None }))
}
