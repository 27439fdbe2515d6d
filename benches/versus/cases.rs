//! What is compared with what, and the targets.

use crate::peers::agent::{BLOCKS, POOL_BYTES};
use crate::peers::engine::Place;
use crate::{engine_cases, service_cases};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

/// Short enough that the machine changes little between one contender's round and the other's.
const ROUND_SECONDS: f64 = 0.02;

/// Who plays one side of a pair.
#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Rust,
    C,
    Nixl,
    /// The program for NIXL, on our Python package.
    Python,
}

/// A pair of processes, and what they do.
#[derive(Clone)]
pub struct Contender {
    /// The initiator and the target.
    pub programs: [Program; 2],
    pub operation: &'static str,
    /// Bytes in a message or block, or a number of items.
    pub size: usize,
    pub variables: Vec<(String, String)>,
    /// Whether the two are on hosts of their own, joined by a link with a 1,500-byte MTU.
    pub is_over_veth: bool,
    /// Whether each process has one core, as opposed to both sharing all.
    pub is_pinned: bool,
    /// How long one turn of a warm pair should take.
    pub round_seconds: f64,
}

#[derive(Clone, Copy)]
pub enum Unit {
    Microseconds,
    /// Half of each round trip.
    MicrosecondsOneWay,
    ThousandsPerSecond,
    MillionsPerSecond,
    /// Each iteration moves this many bytes.
    GigabytesPerSecond(usize),
    Bytes,
    Instructions,
}

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    /// Ours less the baseline.
    AddsAtMost(f64),
    /// Our own figure, whatever the baseline's.
    Reaches(f64),
    None,
}

#[derive(Clone, Copy)]
pub enum Method {
    /// Warm pairs take turns.
    Interleaved,
    /// Warm pairs take turns of this many iterations, and report a percentile of their times.
    Percentile(u64),
    /// Each sample is a new pair's first run, divided by its number of items.
    FirstRun,
    Instructions,
}

pub struct Case {
    pub name: String,
    pub ours: Contender,
    pub baseline: Contender,
    pub baseline_name: &'static str,
    /// Another way to run the baseline. The one that comes closer to our bandwidth counts.
    pub second_baseline: Option<(&'static str, Contender)>,
    pub unit: Unit,
    pub target: Target,
    pub method: Method,
    /// The test of `ucx_perftest` that does the same.
    pub perftest: Option<&'static str>,
}

impl Unit {
    /// Converts what one iteration or item took.
    pub fn of(self, amount: f64) -> f64 {
        match self {
            Unit::Microseconds => amount * 1e6,
            Unit::MicrosecondsOneWay => amount * 1e6 / 2.0,
            Unit::ThousandsPerSecond => 1e-3 / amount,
            Unit::MillionsPerSecond => 1e-6 / amount,
            Unit::GigabytesPerSecond(bytes) => bytes as f64 / amount / 1e9,
            Unit::Bytes | Unit::Instructions => amount,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Unit::Microseconds | Unit::MicrosecondsOneWay => "µs",
            Unit::ThousandsPerSecond => "k/s",
            Unit::MillionsPerSecond => "M/s",
            Unit::GigabytesPerSecond(_) => "GB/s",
            Unit::Bytes => "B",
            Unit::Instructions => "instr",
        }
    }
}

impl Contender {
    fn new(program: Program, operation: &'static str, size: usize) -> Contender {
        let (programs, variables) = ([program; 2], Vec::new());
        Contender {
            programs,
            operation,
            size,
            variables,
            is_over_veth: false,
            is_pinned: true,
            round_seconds: ROUND_SECONDS,
        }
    }

    pub fn needs_gpu(&self) -> bool {
        let is_place = |name: &str| Place::VARIABLES.contains(&name);
        self.variables.iter().any(|(name, value)| is_place(name) && value == Place::Gpu.name())
    }

    pub fn with(mut self, name: &str, value: &str) -> Contender {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn over(self, transports: &str) -> Contender {
        self.with("UCX_TLS", transports)
    }

    fn detecting_failures(self) -> Contender {
        self.with("VERSUS_PEER_MODE", "y")
    }

    /// The same in C, with the settings that this crate chooses by default.
    fn in_c(&self) -> Contender {
        let context = ucx::Context::builder().net_devices("lo").build().unwrap();
        let mut c = Contender { programs: [Program::C; 2], ..self.clone() }.detecting_failures();
        for name in [
            "MM_ERROR_HANDLING",
            "KEEPALIVE_INTERVAL",
            "KEEPALIVE_NUM_EPS",
            "PROTO_INDIRECT_ID",
            "PROTOS",
            "RCACHE_ENABLE",
            "TCP_TX_SEG_SIZE",
        ] {
            if let Some(value) = context.setting(name) {
                c = c.with(&format!("UCX_{name}"), value);
            }
        }
        c.with("UCX_WARN_UNUSED_ENV_VARS", "n")
    }
}

impl Case {
    pub fn new(
        name: impl Into<String>,
        ours: Contender,
        (baseline_name, baseline): (&'static str, Contender),
        unit: Unit,
        target: Target,
    ) -> Case {
        let (name, method, second_baseline) = (name.into(), Method::Interleaved, None);
        Case {
            name,
            ours,
            baseline,
            baseline_name,
            second_baseline,
            unit,
            target,
            method,
            perftest: None,
        }
    }

    fn level_with_c(name: impl Into<String>, ours: Contender, unit: Unit, target: Target) -> Case {
        let baseline = ("C", ours.in_c());
        Case::new(name, ours, baseline, unit, target)
    }

    fn beside(self, perftest: &'static str) -> Case {
        Case { perftest: Some(perftest), ..self }
    }

    pub fn by(self, method: Method) -> Case {
        Case { method, ..self }
    }
}

pub fn rust(operation: &'static str, size: usize) -> Contender {
    Contender::new(Program::Rust, operation, size)
}

fn c(operation: &'static str, size: usize) -> Contender {
    Contender::new(Program::C, operation, size)
}

pub fn all() -> Vec<Case> {
    [
        small_messages,
        large_messages,
        service_cases::http,
        defaults,
        agents,
        engine_cases::on_the_host,
        engine_cases::from_python,
        engine_cases::on_a_gpu,
        growth,
    ]
    .iter()
    .flat_map(|list| list())
    .collect()
}

fn small_messages() -> Vec<Case> {
    use Target::{AddsAtMost, AtLeast, AtMost};
    let shm = |operation| rust(operation, 8).over("shm");
    let (latency, rate) = (Unit::MicrosecondsOneWay, Unit::MillionsPerSecond);
    let counted = |name, operation, most| {
        Case::level_with_c(name, shm(operation), Unit::Instructions, AddsAtMost(most))
            .by(Method::Instructions)
    };
    let (window, posix) = (rust("tag_lat", 8).over("window"), rust("tag_lat", 8).over("posix"));
    let mut cases = vec![
        Case::level_with_c("tag latency 8 B shm", shm("tag_lat"), latency, AtMost(1.05))
            .beside("tag_lat"),
        Case::level_with_c("am latency 8 B shm", shm("am_lat"), latency, AtMost(1.05))
            .beside("ucp_am_lat"),
        Case::level_with_c("tag rate 8 B shm", shm("tag_rate"), rate, AtLeast(0.95))
            .beside("tag_bw"),
        Case::level_with_c("put rate 8 B shm", shm("put_rate"), rate, AtLeast(0.95))
            .beside("ucp_put_bw"),
        counted("instructions, immediate send", "counted_send", 40.0),
        counted("instructions, pending receive", "counted_receive", 150.0),
        Case::new(
            "tokio latency 8 B shm",
            shm("tokio_lat"),
            ("C", shm("tag_lat").in_c()),
            latency,
            AtMost(1.25),
        ),
        Case::new(
            "tokio latency 8 B shm, shared",
            shm("shared_lat"),
            ("C", shm("tag_lat").in_c()),
            latency,
            Target::None,
        ),
        Case::new(
            "shared handle rate 8 B shm",
            shm("shared_rate"),
            ("local handle", shm("tag_rate")),
            rate,
            AtLeast(0.8),
        ),
    ];
    if cfg!(ucx_1_22) {
        cases.push(Case::new("window latency 8 B", window, ("posix", posix), latency, AtMost(1.5)));
    }
    cases
}

fn large_messages() -> Vec<Case> {
    let mut cases = Vec::new();
    for transport in ["shm", "tcp"] {
        for (operation, perftest) in [("tag", "tag_bw"), ("put", "ucp_put_bw"), ("get", "ucp_get")]
        {
            for size in [MIB, 64 * MIB] {
                let name = format!("{operation} {} MiB {transport}", size / MIB);
                let (ours, unit) =
                    (rust(operation, size).over(transport), Unit::GigabytesPerSecond(size));
                cases.push(
                    Case::level_with_c(name, ours, unit, Target::AtLeast(0.98)).beside(perftest),
                );
            }
        }
    }
    cases
}

fn defaults() -> Vec<Case> {
    let stock = ("C, defaults", c("tag_lat", 8).detecting_failures());
    let (ours, stock_tcp) = (rust("tag", MIB).over("tcp"), c("tag", MIB).over("tcp"));
    let over_veth = |contender: &Contender| Contender { is_over_veth: true, ..contender.clone() };
    let bandwidth = Unit::GigabytesPerSecond(MIB);
    let connections = rust("connections_memory", 100).over("tcp");
    let small_segments = ("8 KiB segments", connections.clone().with("UCX_TCP_TX_SEG_SIZE", "8k"));
    let against_cma = |size| {
        let name = format!("defaults, tag {} MiB same host", size / MIB);
        let cma = ("C, defaults", c("tag", size));
        Case::new(name, rust("tag", size), cma, Unit::GigabytesPerSecond(size), Target::None)
    };
    vec![
        Case::new(
            "defaults, latency 8 B same host",
            rust("tag_lat", 8),
            stock,
            Unit::MicrosecondsOneWay,
            Target::AtMost(0.1),
        ),
        Case::new(
            "defaults, tag 1 MiB over tcp",
            ours.clone(),
            ("C, defaults", stock_tcp.clone()),
            bandwidth,
            Target::AtLeast(2.0),
        ),
        Case::new(
            "defaults, tag 1 MiB over veth",
            over_veth(&ours),
            ("C, defaults", over_veth(&stock_tcp)),
            bandwidth,
            Target::None,
        ),
        Case::new(
            "defaults, memory per tcp connection",
            connections,
            small_segments,
            Unit::Bytes,
            Target::None,
        )
        .by(Method::FirstRun),
        against_cma(MIB),
        against_cma(64 * MIB),
    ]
}

fn agents() -> Vec<Case> {
    let mut cases = Vec::new();
    for (size, least) in [(4 * KIB, 3.0), (64 * KIB, 1.5)] {
        for (verb, operation) in [("read", "agent_read"), ("write", "agent_write")] {
            let (ours, nixl) =
                (rust(operation, size), Contender::new(Program::Nixl, operation, size));
            let to_nixl = Contender { programs: [Program::Rust, Program::Nixl], ..ours.clone() };
            let comparisons = [
                ("same host", ours.clone(), ("NIXL", nixl.clone()), least),
                ("to memcpy", ours.clone(), ("memcpy", rust("memcpy", size)), 0.85),
                ("over tcp", ours.over("tcp"), ("NIXL", nixl.clone().over("tcp")), 2.0),
                ("NIXL target", to_nixl, ("NIXL", nixl), 1.0),
            ];
            cases.extend(comparisons.map(|(how, ours, baseline, least)| {
                let name = format!("agent {verb} {} KiB, {how}", size / KIB);
                Case::new(
                    name,
                    ours,
                    baseline,
                    Unit::GigabytesPerSecond(BLOCKS * size),
                    Target::AtLeast(least),
                )
            }));
        }
    }
    for (verb, operation) in [("read", "agent_read"), ("write", "agent_write")] {
        let every_block = (POOL_BYTES / (4 * KIB)).to_string();
        let [ours, nixl] = [Program::Rust, Program::Nixl].map(|program| {
            Contender::new(program, operation, 4 * KIB).with("VERSUS_BLOCKS", &every_block)
        });
        let (name, unit) =
            (format!("agent {verb} 4 KiB, beyond the cache"), Unit::GigabytesPerSecond(POOL_BYTES));
        cases.push(Case::new(name, ours, ("NIXL", nixl), unit, Target::None));
    }
    let (ours, nixl) = (rust("agent_notify", 8), Contender::new(Program::Nixl, "agent_notify", 8));
    cases.push(Case::new(
        "agent notification round trip",
        ours,
        ("NIXL", nixl),
        Unit::Microseconds,
        Target::AtMost(0.25),
    ));
    cases
}

fn growth() -> Vec<Case> {
    let kinds = [
        ("descriptors", ["descriptors_time", "descriptors_memory"], 16_000),
        ("endpoints", ["endpoints_time", "endpoints_memory"], 100),
        ("pending receives", ["receives_time", "receives_memory"], 10_000),
    ];
    let mut cases = Vec::new();
    for (items, [time, memory], count) in kinds {
        for (cost, operation, unit) in
            [("time", time, Unit::Microseconds), ("memory", memory, Unit::Bytes)]
        {
            let name = format!("growth, {cost} each of {} {items}", 10 * count);
            let tenth = ("a tenth as many", rust(operation, count));
            cases.push(
                Case::new(name, rust(operation, 10 * count), tenth, unit, Target::AtMost(1.5))
                    .by(Method::FirstRun),
            );
        }
    }
    cases
}
