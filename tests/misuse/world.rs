//! A context and two workers, which a row of programs shares and the last one drops.

use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use fastrand::Rng;
use ucx::op::Transfer;
use ucx::{Address, ErrorMode, Features, Listener, Local, Region, Request, Shared, Task, Worker};
use ucx_test_support::{
    ANY_PORT, Build, NETWORK, OVER_RDMA, SHM_AND_NETWORK, SLOWDOWN, loopback, setting,
};

use crate::buffer::{LARGEST, Ledger, Tracked, contents};
use crate::program::Program;
use crate::temper::{discard, set_reentry};

/// How long anything that must happen may take.
pub static PATIENCE: LazyLock<Duration> =
    LazyLock::new(|| Duration::from_secs(setting("MISUSE_PATIENCE", 30 * SLOWDOWN)));

/// What differs between local and shared workers.
pub trait Kind: Build {
    /// Whether a worker makes progress while the program blocks on the other.
    const RUNS_BY_ITSELF: bool;

    fn finish_in_task(worker: &Worker<Self>, send: Request<Transfer<Tracked>, Self>) -> Task<Self>;
}

macro_rules! kind {
    ($kind:ty, $runs_by_itself:literal) => {
        impl Kind for $kind {
            const RUNS_BY_ITSELF: bool = $runs_by_itself;

            fn finish_in_task(
                worker: &Worker<Self>,
                send: Request<Transfer<Tracked>, Self>,
            ) -> Task<Self> {
                worker.spawn(async { drop(send.await) })
            }
        }
    };
}

kind!(Local, false);
kind!(Shared, true);

pub struct Side<M: Kind> {
    pub worker: Worker<M>,
    pub address: Address,
    pub listener: Listener<M>,
    /// It starts with a pattern for gets. Each write has a place of its own after that, so one that
    /// lands late disturbs no other.
    pub region: Region,
    pub region_used: usize,
}

pub struct World<M: Kind> {
    pub sides: [Side<M>; 2],
    pub ledger: Ledger,
    pub detects_failure: bool,
    /// A forgotten handle keeps its worker, and so the world's end checks less.
    pub may_forget: bool,
    /// Whether an earlier program may have left an endpoint that fails or stalls a worker's flush.
    pub has_wreckage: bool,
    pub has_linked_by_address: bool,
    pub is_traced: bool,
    pub operations: u64,
}

impl<M: Kind> World<M> {
    /// Drives both workers, and lets other threads run if that found no work.
    pub fn turn(&self) {
        if !(self.sides[0].worker.progress() | self.sides[1].worker.progress()) {
            thread::sleep(Duration::from_micros(20));
        }
    }
}

/// Runs one world's programs, and returns how many operations they posted.
pub fn run<M: Kind>(seed: u64, programs: u64) -> u64 {
    let mut rng = Rng::with_seed(seed);
    let transports = [NETWORK, SHM_AND_NETWORK][seed as usize / 2 % 2];
    let detects_failure = seed / 4 % 4 != 3;
    let mut builder = loopback()
        .transports(transports)
        .features(Features::default() | Features::ATOMIC)
        .error_mode(if detects_failure { ErrorMode::Peer } else { ErrorMode::None });
    if rng.bool() {
        builder = builder.set("RNDV_THRESH", "4k");
    }
    let context = builder.build().unwrap();
    let sides = [(); 2].map(|()| {
        let (worker, region) = (M::worker(&context), context.expose(16 << 20).unwrap());
        region.write(0, contents(0, LARGEST)).unwrap();
        let (address, listener) = (worker.address().unwrap(), worker.listen(ANY_PORT).unwrap());
        Side { worker, address, listener, region, region_used: LARGEST }
    });
    drop(context);
    let workers = sides.each_ref().map(|side| side.worker.clone());
    set_reentry(Some(Box::new(move || workers.iter().for_each(|worker| _ = worker.progress()))));

    let (ledger, may_forget) = (Ledger::default(), rng.u8(..4) == 0);
    let mut world = World {
        sides,
        ledger: ledger.clone(),
        detects_failure,
        may_forget,
        has_wreckage: false,
        has_linked_by_address: false,
        is_traced: env::var_os("MISUSE_TRACE").is_some(),
        operations: 0,
    };
    for number in 1..programs {
        world = Program::run(world, number, rng.fork()).wind_down();
    }

    let last = Program::run(world, programs, rng.fork());
    let operations = last.world.operations;
    set_reentry(None);
    let mut objects = last.into_objects();
    rng.shuffle(&mut objects);
    objects.into_iter().for_each(discard);
    // Without failure detection, a buffer that is still pending is leaked by design. So is a worker
    // whose aborted send shares pages with another operation in RDMA's registration cache.
    let start = Instant::now();
    for id in (0..ledger.count()).filter(|_| detects_failure && !may_forget && !OVER_RDMA) {
        while !ledger.is_released(id) {
            assert!(start.elapsed() < *PATIENCE, "buffer {id} has outlived its worker");
            thread::sleep(Duration::from_millis(1));
        }
    }
    ledger.audit();
    operations
}
