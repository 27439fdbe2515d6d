//! Transfers as an inference engine makes them: the same scattered blocks of each of 32 separately
//! allocated layers, with a new request each time. `nixl_engine.py` mirrors this.

#[path = "../../../examples/kv_cache/memory.rs"]
mod memory;

use std::env;

use ucx_agent::{Agent, AgentConfig, MemType, StridedDescList, StridedDescriptor, XferOp};
use ucx_device::Gpu;

use self::memory::Memory;
use super::agent::has_arrived;
use super::{Harness, Result, Task, counting};

const LAYERS: usize = 32;

/// How many blocks of `size` bytes make a transfer: 32 MiB to 128 MiB.
pub fn block_count(size: usize) -> usize {
    ((128 << 20) / size).min(8192)
}

/// Where a side's layers are.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// Host memory that the program owns.
    Heap,
    /// Host pools of the agent's. NIXL has none, and takes its heap.
    Pool,
    /// GPU memory that the program owns.
    Gpu,
}

impl Place {
    /// The variables that name the initiator's place and the target's.
    pub const VARIABLES: [&str; 2] = ["VERSUS_INITIATOR_PLACE", "VERSUS_TARGET_PLACE"];

    pub fn name(self) -> &'static str {
        match self {
            Place::Heap => "heap",
            Place::Pool => "pool",
            Place::Gpu => "gpu",
        }
    }

    fn of_side(side: usize) -> Result<Place> {
        let name = env::var(Place::VARIABLES[side])?;
        let found = [Place::Heap, Place::Pool, Place::Gpu].into_iter().find(|it| it.name() == name);
        Ok(found.ok_or("an unknown place")?)
    }

    fn layer(self, agent: &Agent, gpu: Option<&Gpu>, len: usize) -> Result<Memory> {
        match self {
            Place::Pool => Memory::pool(agent, None, len),
            // SAFETY: this process stays until it is killed, and the layers with it.
            Place::Heap | Place::Gpu => unsafe { Memory::owned(agent, gpu, len) },
        }
    }

    /// Every block of the layers at `addresses`.
    fn blocks(self, addresses: &[usize], len: usize, count: usize) -> StridedDescList {
        let layer = |&addr| StridedDescriptor { addr, len, dev_id: 0, stride: len, count };
        let mem_type = if self == Place::Gpu { MemType::Vram } else { MemType::Dram };
        StridedDescList::from_descs(mem_type, addresses.iter().map(layer))
    }
}

pub fn serve(task: &Task) -> Result {
    let op = if task.operation == "engine_read" { XferOp::Read } else { XferOp::Write };
    let (size, is_source) = (task.size, task.is_initiator == (op == XferOp::Write));
    let places = [Place::of_side(0)?, Place::of_side(1)?];
    let own_place = places[usize::from(!task.is_initiator)];
    let gpu = (own_place == Place::Gpu).then(|| Gpu::new(0)).transpose()?;
    let config = AgentConfig::default().force_ucx(env::var_os("VERSUS_FORCE_UCX").is_some());
    let agent =
        Agent::new_configured(if task.is_initiator { "initiator" } else { "target" }, &config)?;

    // A transfer takes half of each layer's blocks, of which no two are neighbours.
    let (layer_count, picked) = match env::var_os("VERSUS_ONE_BLOCK") {
        Some(_) => (1, 1),
        None => (LAYERS, block_count(size) / LAYERS),
    };
    let slots = 2 * picked;
    let [here, there] =
        [2731, 1237].map(|step| Vec::from_iter((0..picked).map(|index| index * step % slots)));
    let contents = if is_source { counting(slots * size) } else { vec![1; slots * size] };
    let mut layers = Vec::new();
    for _ in 0..layer_count {
        let layer = own_place.layer(&agent, gpu.as_ref(), contents.len())?;
        layer.write(0, &contents)?;
        layers.push(layer);
    }

    let addresses = Vec::from_iter(layers.iter().map(|layer| layer.handle.addr()));
    let listed = Vec::from_iter(addresses.iter().flat_map(|addr| addr.to_le_bytes()));
    let (mut harness, hello) = Harness::exchange(&[&listed[..], &agent.get_local_md()].concat());
    let (listed, metadata) = hello.split_at(listed.len());
    agent.load_remote_md(metadata)?;
    if task.is_initiator {
        let theirs =
            Vec::from_iter(listed.as_chunks().0.iter().map(|&it| usize::from_le_bytes(it)));
        let ours = agent.prepare_xfer_dlist("", &places[0].blocks(&addresses, size, slots))?;
        let theirs = agent.prepare_xfer_dlist("target", &places[1].blocks(&theirs, size, slots))?;
        let [here, there] = [&here, &there].map(|picks| {
            let in_layer = |layer| picks.iter().map(move |pick| layer * slots + pick);
            Vec::from_iter((0..layer_count).flat_map(in_layer))
        });
        let transfer = || {
            agent.post_xfer_req(&agent.make_xfer_req(op, &ours, &here, &theirs, &there)?)?.wait()
        };
        super::agent::initiate(&agent, &mut harness, transfer)?;
    } else {
        super::agent::follow(&agent, &mut harness)?;
    }
    let (to, from) = if task.is_initiator { (here, there) } else { (there, here) };
    let mut is_right = true;
    for layer in layers.iter().filter(|_| !is_source) {
        is_right &= has_arrived(&layer.to_vec()?, &to, &from, size);
    }
    harness.finish(is_right)
}
