//! Two agents with memory at either end of each route that involves a GPU, and a model of its bytes.

use std::ops::Range;

use fastrand::Rng;
use serde_json::json;
use ucx_agent::{
    Agent, AgentConfig, Fallback, MemType, RegistrationHandle, XferDescList, XferDescriptor,
    XferOp, XferPath, XferRequest, XferTelemetry,
};
use ucx_device::Gpu;
use ucx_test_support::{Peer, deadline, pattern, role};

use crate::common::*;
use crate::remote::{Remote, obey};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Gpu,
    Pool,
    Heap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    /// Our agent in another process, with default transports.
    Process,
    /// The same, with only the metadata that NIXL would give.
    AsNixl,
    SameProcess,
    OverTcp,
    AsNixlOverTcp,
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub here: Kind,
    pub there: Kind,
    pub target: Target,
    pub path: XferPath,
}

pub const fn route(here: Kind, there: Kind, target: Target, path: XferPath) -> Route {
    Route { here, there, target, path }
}

pub const BETWEEN_GPUS: Route = route(Kind::Gpu, Kind::Gpu, Target::Process, XferPath::Kernel);
pub const TO_A_POOL: Route = route(Kind::Gpu, Kind::Pool, Target::Process, XferPath::Kernel);
pub const TO_A_HEAP: Route = route(Kind::Gpu, Kind::Heap, Target::Process, XferPath::Staged);
pub const IN_ONE_PROCESS: Route =
    route(Kind::Gpu, Kind::Gpu, Target::SameProcess, XferPath::Kernel);
pub const OVER_TCP: Route = route(Kind::Gpu, Kind::Gpu, Target::OverTcp, XferPath::Packed);

/// Every route on which the copy kernel runs.
pub const ROUTES: [Route; 13] = [
    BETWEEN_GPUS,
    route(Kind::Gpu, Kind::Gpu, Target::AsNixl, XferPath::Kernel),
    IN_ONE_PROCESS,
    TO_A_POOL,
    route(Kind::Pool, Kind::Gpu, Target::Process, XferPath::Kernel),
    route(Kind::Pool, Kind::Gpu, Target::SameProcess, XferPath::Kernel),
    TO_A_HEAP,
    route(Kind::Gpu, Kind::Heap, Target::AsNixl, XferPath::Staged),
    route(Kind::Gpu, Kind::Heap, Target::SameProcess, XferPath::Staged),
    route(Kind::Heap, Kind::Gpu, Target::Process, XferPath::Staged),
    OVER_TCP,
    route(Kind::Gpu, Kind::Heap, Target::OverTcp, XferPath::Packed),
    route(Kind::Pool, Kind::Gpu, Target::OverTcp, XferPath::Packed),
];

fn config(setup: Setup) -> AgentConfig {
    let context = match setup {
        Setup::Pools | Setup::Heap => setup.context(),
        Setup::Network | Setup::StockNetwork => setup.context().transports("tcp,cuda_copy"),
    };
    setup.config().context(context).gpu(&Gpu::new(0).unwrap())
}

pub fn gpu_agent(name: &str, setup: Setup) -> Agent {
    Agent::new_configured(name, &config(setup)).unwrap()
}

/// Runs `test`, or in a peer process its agent.
pub fn serve_or(test: impl FnOnce()) {
    let _deadline = deadline(300);
    let Some((role, mut channel)) = role() else { return test() };
    let (setup, name) = Setup::of_role(&role).unwrap();
    obey(&gpu_agent(name, setup), setup, &mut channel);
}

/// Regions take turns between the GPUs, of which the simulated driver has two.
fn gpu_of(region: usize) -> usize {
    if cuda_sim::is_real_gpu() { 0 } else { region % 2 }
}

fn make(agent: &Agent, kind: Kind, region: usize, bytes: Vec<u8>) -> RegistrationHandle {
    match kind {
        Kind::Gpu => gpu_pool(agent, gpu_of(region), bytes),
        Kind::Pool => Setup::Pools.memory(agent, bytes),
        Kind::Heap => Setup::Heap.memory(agent, bytes),
    }
}

pub enum Far {
    Process(Remote),
    Here(Agent, Vec<RegistrationHandle>),
}

impl Far {
    pub fn process(&mut self) -> &mut Remote {
        let Far::Process(remote) = self else { panic!("the target is in this process") };
        remote
    }
}

/// One block: the region and the offset at each end, and its length.
pub type Block = ([(usize, usize); 2], usize);

pub struct Rig {
    pub route: Route,
    pub agent: Agent,
    pub local: Vec<RegistrationHandle>,
    pub far: Far,
    /// Each region's address, and the bytes that it must hold, at each end.
    addresses: [Vec<usize>; 2],
    model: [Vec<Vec<u8>>; 2],
}

impl Rig {
    pub fn new(route: Route, regions: usize, len: usize) -> Rig {
        Rig::with(route, regions, len, |config| config, |_| {})
    }

    /// `adjust` changes the initiator's settings, and `prepare` a target process that has no memory yet.
    pub fn with(
        route: Route,
        regions: usize,
        len: usize,
        adjust: fn(AgentConfig) -> AgentConfig,
        prepare: fn(&mut Remote),
    ) -> Rig {
        println!("{route:?}");
        let is_tcp = matches!(route.target, Target::OverTcp | Target::AsNixlOverTcp);
        let setup = if is_tcp { Setup::Network } else { Setup::Pools };
        let agent = Agent::new_configured("near", &adjust(config(setup))).unwrap();
        let ours = Vec::from_iter((0..regions).map(|region| pattern(region as u64, len)));
        let local = Vec::from_iter(
            (0..regions).map(|region| make(&agent, route.here, region, ours[region].clone())),
        );
        let (far, theirs, mut metadata): (_, Vec<_>, _) = if route.target == Target::SameProcess {
            let far = gpu_agent("far", setup);
            let memory = Vec::from_iter(
                (0..regions).map(|region| make(&far, route.there, region, counting(len))),
            );
            let (addresses, metadata) =
                (memory.iter().map(|it| it.addr()).collect(), far.get_local_md());
            (Far::Here(far, memory), addresses, metadata)
        } else {
            let mut far = Remote { process: Peer::spawn(&format!("{setup:?} far")) };
            prepare(&mut far);
            let verb = match route.there {
                Kind::Gpu => "allocate_gpu",
                Kind::Pool => "register",
                Kind::Heap => "register_heap",
            };
            let allocate =
                |region| far.call(json!([verb, len, gpu_of(region)])).as_u64().unwrap() as usize;
            let (addresses, metadata) = ((0..regions).map(allocate).collect(), far.metadata());
            (Far::Process(far), addresses, metadata)
        };
        if matches!(route.target, Target::AsNixl | Target::AsNixlOverTcp) {
            metadata = as_nixl_sees(&metadata).encode();
        }
        agent.load_remote_md(&metadata).unwrap();
        let addresses = [local.iter().map(|it| it.addr()).collect(), theirs];
        Rig { route, agent, local, far, addresses, model: [ours, vec![counting(len); regions]] }
    }

    /// A request for `blocks`, with a notification. The model takes it for done.
    pub fn request(&mut self, op: XferOp, blocks: &[Block]) -> XferRequest {
        let [ours, theirs] = [(0, self.route.here), (1, self.route.there)].map(|(end, kind)| {
            let desc = |&(places, len): &Block| {
                let (region, offset) = places[end];
                let dev_id = if kind == Kind::Gpu { gpu_of(region) as u64 } else { 0 };
                XferDescriptor { addr: self.addresses[end][region] + offset, len, dev_id }
            };
            let mem_type = if kind == Kind::Gpu { MemType::Vram } else { MemType::Dram };
            XferDescList::from_descs(mem_type, blocks.iter().map(desc))
        });
        let [here, there] = &mut self.model;
        for &([ours, theirs], len) in blocks {
            crate::transfers::apply(
                op,
                &[(ours.1, theirs.1, len)],
                &mut here[ours.0],
                &mut there[theirs.0],
            );
        }
        self.agent.create_xfer_req(op, &ours, &theirs, "far").unwrap().with_notification(b"moved")
    }

    /// Checks for the notification, and that every byte at both ends is the model's.
    #[track_caller]
    pub fn assert_arrived(&mut self) {
        assert!(
            self.local.iter().map(contents).eq(self.model[0].iter().cloned()),
            "the local bytes differ"
        );
        match &mut self.far {
            Far::Process(far) => {
                far.assert_notified("near", b"moved");
                self.addresses[1]
                    .iter()
                    .zip(&self.model[1])
                    .for_each(|(&addr, bytes)| far.assert_holds(addr, bytes));
            }
            Far::Here(far, memory) => {
                assert_eq!(
                    far.notifications().recv().wait_timeout(PATIENCE).unwrap().message(),
                    b"moved"
                );
                assert!(
                    memory.iter().map(contents).eq(self.model[1].iter().cloned()),
                    "the remote bytes differ"
                );
            }
        }
    }

    #[track_caller]
    pub fn assert_not_notified(&mut self) {
        match &mut self.far {
            Far::Process(far) => far.assert_not_notified(),
            Far::Here(far, _) => assert!(far.notifications().recv().wait_timeout(MOMENT).is_err()),
        }
    }

    /// Moves `blocks` on the route's path, and checks both ends.
    #[track_caller]
    pub fn transfer(&mut self, op: XferOp, blocks: &[Block]) -> XferTelemetry {
        let request = self.request(op, blocks);
        let telemetry = run(&self.agent, &request).unwrap();
        assert_eq!(
            telemetry.path(),
            self.route.path,
            "{op:?} fell back: {:?}",
            telemetry.fallback()
        );
        self.assert_arrived();
        telemetry
    }

    /// Reads and writes a few blocks, on a path that must have been taken for this reason.
    #[track_caller]
    pub fn assert_falls_back(&mut self, why: Fallback) {
        for (op, first) in [(XferOp::Read, 0), (XferOp::Write, 100), (XferOp::Read, 200)] {
            assert_eq!(self.transfer(op, &some_blocks(first)).fallback(), Some(why));
        }
    }

    /// Blocks of any length and alignment, in any region and order, none of which overlap.
    pub fn random_blocks(&self, rng: &mut Rng) -> Vec<Block> {
        let (regions, len) = (self.model[0].len(), self.model[0][0].len());
        let slot = [64, 4096, 70_000, len][rng.usize(..4)];
        let mut slots = [0, 1].map(|_| {
            Vec::from_iter((0..regions).flat_map(|region| {
                (0..len / slot).take(100).map(move |index| (region, index * slot))
            }))
        });
        slots.iter_mut().for_each(|slots| rng.shuffle(slots));
        let count = rng.usize(2..=slots[0].len());
        let block = |index: usize| {
            let alignment = [1, 4, 16][rng.usize(..3)];
            let len = rng.usize(1..=slot);
            let places = slots.each_ref().map(|slots| {
                (slots[index].0, slots[index].1 + rng.usize(..=slot - len) / alignment * alignment)
            });
            (places, len)
        };
        (0..count).map(block).collect()
    }
}

/// Enough blocks of the first region for the kernel, within 1 MiB.
pub fn some_blocks(first: usize) -> Vec<Block> {
    evenly(0..16, |index| [(0, first + index * 8192), (0, (15 - index) * 8192)], 4096)
}

pub fn evenly(
    indices: Range<usize>,
    places: impl Fn(usize) -> [(usize, usize); 2],
    len: usize,
) -> Vec<Block> {
    indices.map(|index| (places(index), len)).collect()
}
