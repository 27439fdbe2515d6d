//! The cases with an inference engine's memory and requests.

use crate::cases::{Case, Contender, KIB, MIB, Program, Target, Unit, rust};
use crate::peers::engine::{Place, block_count};

const OPERATIONS: [(&str, &str); 2] = [("read", "engine_read"), ("write", "engine_write")];

fn ours(operation: &'static str, size: usize, places: [Place; 2]) -> Contender {
    let mut contender = Contender { is_pinned: false, ..rust(operation, size) };
    for (variable, place) in Place::VARIABLES.into_iter().zip(places) {
        contender = contender.with(variable, place.name());
    }
    // Huge pages make these copies faster, and only numpy would ask for them.
    contender.with("NUMPY_MADVISE_HUGEPAGE", "0")
}

fn bandwidth(size: usize) -> Unit {
    Unit::GigabytesPerSecond(block_count(size) * size)
}

/// Beside NIXL with and without the threads that vLLM gives it.
fn against_nixl(name: String, ours: Contender, target: Target) -> Case {
    let mut nixl = Contender { programs: [Program::Nixl; 2], ..ours.clone() };
    if ours.needs_gpu() {
        // Where UCX sees no NVLink, it would read GPU memory through TCP.
        nixl = nixl.with("UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on");
    }
    let second_baseline = Some(("NIXL, 4 threads", nixl.clone().with("VERSUS_NIXL_THREADS", "4")));
    let unit = bandwidth(ours.size);
    Case { second_baseline, ..Case::new(name, ours, ("NIXL", nixl), unit, target) }
}

pub fn on_the_host() -> Vec<Case> {
    let mut cases = Vec::new();
    for (size, least) in [(4 * KIB, 3.0), (16 * KIB, 2.0), (64 * KIB, 1.5)] {
        for (verb, operation) in OPERATIONS {
            for (whose, target) in [("our", Program::Rust), ("NIXL", Program::Nixl)] {
                let name = format!("owned {verb} {} KiB, {whose} target", size / KIB);
                let programs = [Program::Rust, target];
                let ours = Contender { programs, ..ours(operation, size, [Place::Heap; 2]) };
                cases.push(against_nixl(name, ours, Target::AtLeast(least)));
            }
        }
    }
    cases
}

/// One Python program on our package, with the threads that vLLM asks for.
pub fn from_python() -> Vec<Case> {
    let python = |rust: &Contender| {
        Contender { programs: [Program::Python; 2], ..rust.clone() }
            .with("VERSUS_NIXL_THREADS", "4")
    };
    let mut cases = Vec::new();
    for size in [4 * KIB, 64 * KIB] {
        for (verb, operation) in OPERATIONS {
            let rust = ours(operation, size, [Place::Heap; 2]);
            let name = format!("python {verb} {} KiB", size / KIB);
            let (ours, target) = (python(&rust), Target::AtLeast(0.9));
            cases.push(Case::new(name, ours, ("our Rust agent", rust), bandwidth(size), target));
        }
    }
    for (name, part) in [("prepare 800000", "prepare"), ("make and post 8192", "post")] {
        let ours =
            python(&ours("engine_read", 4 * KIB, [Place::Heap; 2])).with("VERSUS_TIMED", part);
        let nixl = ("NIXL, 4 threads", Contender { programs: [Program::Nixl; 2], ..ours.clone() });
        cases.push(Case::new(
            format!("python {name}"),
            ours,
            nixl,
            Unit::Microseconds,
            Target::AtMost(1.0),
        ));
    }
    cases
}

pub fn on_a_gpu() -> Vec<Case> {
    const BLOCK: usize = 16 * KIB;
    let mut cases = Vec::new();
    for (verb, operation) in OPERATIONS {
        let between_gpus = |size| ours(operation, size, [Place::Gpu; 2]);
        for (size, least) in [(4 * KIB, 25.0), (16 * KIB, 25.0), (64 * KIB, 25.0), (MIB, 2.0)] {
            let name = format!("gpu {verb} {} KiB", size / KIB);
            cases.push(against_nixl(name, between_gpus(size), Target::AtLeast(least)));
        }
        let one_block = between_gpus(4 * KIB).with("VERSUS_ONE_BLOCK", "y");
        let over_tcp = |contender: Contender| contender.over("tcp,cuda_copy");
        cases.extend([
            Case::new(
                format!("gpu {verb} one block of 4 KiB"),
                one_block.clone(),
                ("UCX's path", one_block.with("VERSUS_FORCE_UCX", "y")),
                Unit::Microseconds,
                Target::AtMost(1.05),
            ),
            against_nixl(
                format!("gpu {verb} 16 KiB, a peer's host pool"),
                ours(operation, BLOCK, [Place::Gpu, Place::Pool]),
                Target::Reaches(30.0),
            ),
            Case::new(
                format!("gpu {verb} 16 KiB, over tcp"),
                over_tcp(between_gpus(BLOCK)),
                ("host memory", over_tcp(ours(operation, BLOCK, [Place::Heap; 2]))),
                bandwidth(BLOCK),
                Target::AtLeast(0.7),
            ),
        ]);
    }
    cases
}

/// Why the cases with GPU memory cannot run here, if they cannot.
pub fn lack_of_gpu() -> Option<ucx::Error> {
    let check = || {
        let context = ucx_device::Gpu::new(0)?.context_builder()?.net_devices("lo").build()?;
        context.require_memory_type(ucx::MemoryType::Cuda)
    };
    check().err()
}
