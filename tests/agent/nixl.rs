//! Against an unmodified NIXL, driven by `nixl_peer.py`.

use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::{Value, json};
use ucx_agent::wire::Metadata;
use ucx_agent::{
    Agent, ErrorKind, MemType, RegDescList, RegistrationHandle, Via, XferDescList, XferOp, XferPath,
};
use ucx_test_support::{IS_EMULATED, OVER_RDMA, Peer, deadline, example, pattern, role};

use crate::common::*;
use crate::example::{assert_verifies, start_server};
use crate::exchange::Etcd;
use crate::fixtures::fixture;
use crate::metadata::listed;
use crate::remote::{Remote, hex, unhex};
use crate::transfers::{apply, scattered};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// As [`HEAP_PATH`], with a peer that cannot pack blocks.
const SAME_HOST_PATH: XferPath = or_rma(if cfg!(ucx_1_14) { XferPath::Cma } else { XferPath::Rma });

/// Runs `test` in a new network namespace that has only loopback, since NIXL's listener binds
/// every interface. RDMA's devices would not be in there.
pub fn in_namespace(transports: Option<&str>, test: impl FnOnce()) {
    let _deadline = deadline(180);
    if OVER_RDMA {
        return test();
    }
    let namespace = fs::read_link("/proc/self/ns/net").unwrap().display().to_string();
    let Some((outer_namespace, mut parent)) = role() else {
        let inner = Peer::command(&namespace);
        let mut command = Command::new(format!("{ROOT}/scripts/isolate"));
        command.arg(inner.get_program()).args(inner.get_args()).stdout(Stdio::null());
        command.envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())));
        command.env("UCX_MEM_EVENTS", "n");
        let mut peer = Peer::start(command.envs(transports.map(|value| ("UCX_TLS", value))));
        peer.join();
        return assert_eq!(peer.channel.recv(), b"ran");
    };
    assert_ne!(namespace, outer_namespace, "NIXL's tests need a network namespace of their own");
    if cfg!(not(ucx_1_22)) {
        // UCX before 1.22 and NIXL's newer one cannot reach each other at 127.0.0.1 in a
        // namespace, so the loopback device gets another first address.
        let script = "ip address flush dev lo
            ip address add 10.0.0.1/32 dev lo scope host
            ip address add 127.0.0.1/8 dev lo
            ip route replace default dev lo";
        assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success());
    }
    test();
    parent.send(b"ran");
}

fn wheels() -> String {
    env::var("TEST_NIXL_DIR").expect("scripts/test installs NIXL and sets this")
}

pub fn python(variables: &[(&str, &str)]) -> Remote {
    python_under(&["env"], variables)
}

fn python_under(launcher: &[&str], variables: &[(&str, &str)]) -> Remote {
    let mut command = Command::new(launcher[0]);
    command.args(&launcher[1..]).arg("python3");
    command.arg(format!("{ROOT}/tests/agent/nixl_peer.py")).env("PYTHONPATH", wheels());
    // Without a GPU, NIXL crashes at exit if these modules are loaded.
    command.env("UCX_MODULES", "^ib,cuda").env("NIXL_LOG_LEVEL", "WARN").env_remove("UCX_DIR");
    if OVER_RDMA {
        // The wheel's own libibverbs comes without drivers. A vendored UCX uses the system's.
        let verbs = match ucx_sys::VENDORED {
            true => "libibverbs.so.1".to_owned(),
            false => format!("{}/libibverbs.so.1", ucx_sys::LIB_DIR.unwrap()),
        };
        command.env("UCX_MODULES", "^cuda").env("LD_PRELOAD", verbs);
        // NIXL lacks the workaround `repeated_events`.
        command.envs(IS_EMULATED.then_some(("UCX_IB_ASYNC_EVENTS", "n")));
    }
    Remote {
        process: Peer::start(command.envs(variables.iter().copied()).stdout(std::io::stderr())),
    }
}

/// NIXL with its CUDA modules, which need CUDA's runtime library.
pub fn python_with_gpu() -> Remote {
    let runtime = format!("{}/nvidia/cuda_runtime/lib/libcudart.so.12", wheels());
    python(&[("UCX_MODULES", "^ib"), ("LD_PRELOAD", &runtime)])
}

/// Makes a new agent named `nixl`, and gives its listener's port if it has one.
pub fn start(nixl: &mut Remote, listen: bool) -> u16 {
    nixl.call(json!(["start", "nixl", false, listen])).as_u64().unwrap() as u16
}

fn tuples(list: &XferDescList) -> Value {
    list.iter().map(|desc| json!([desc.addr, desc.len, desc.dev_id])).collect()
}

fn nixl_transfers(
    nixl: &mut Remote,
    op: XferOp,
    its: &XferDescList,
    ours: &XferDescList,
    name: &str,
) {
    let op = if op == XferOp::Read { "READ" } else { "WRITE" };
    let pickle = hex(&ours.serialize_for_python("nixl_cu12").unwrap());
    nixl.call(json!(["transfer", op, tuples(its), pickle, name, hex(b"by nixl")]));
}

fn assert_notified(agent: &Agent, message: &[u8]) {
    let notification = agent.notifications().recv().wait_timeout(PATIENCE).unwrap();
    assert_eq!(notification.sender(), "nixl");
    assert!(notification.message() == message);
}

/// The two agents' memory, and what each must hold.
struct Both<'a> {
    agent: &'a Agent,
    local: RegistrationHandle,
    nixl: &'a mut Remote,
    addr: usize,
    there: Vec<u8>,
    seed: u64,
    path: XferPath,
}

impl<'a> Both<'a> {
    fn new(agent: &'a Agent, setup: Setup, nixl: &'a mut Remote) -> Both<'a> {
        let (local, addr) = (setup.memory(agent, vec![0; 3 * MIB]), nixl.register(3 * MIB));
        let path = if env::var("UCX_TLS").is_err() { SAME_HOST_PATH } else { XferPath::Rma };
        Both { agent, local, nixl, addr, there: counting(3 * MIB), seed: 0, path }
    }

    /// Moves scattered blocks each way with notifications, and sends some more of those.
    fn exercise(&mut self, we_initiate: bool) {
        let (agent, pairs) = (self.agent, scattered());
        let ours = blocks(self.local.addr(), pairs.iter().map(|&(at, _, len)| (at, len)));
        // NIXL describes its blocks as applications do, in a pickle.
        let theirs = blocks(self.addr, pairs.iter().map(|&(_, at, len)| (at, len)));
        let pickle = unhex(&self.nixl.call(json!(["pickle", tuples(&theirs)])));
        let theirs = XferDescList::deserialize(&pickle).unwrap();
        for (op, reverse) in [(XferOp::Read, XferOp::Write), (XferOp::Write, XferOp::Read)] {
            self.seed += 1;
            let mut here = pattern(self.seed, 3 * MIB);
            self.local.write(0, &here).unwrap();
            if we_initiate {
                let request = agent.create_xfer_req(op, &ours, &theirs, "nixl").unwrap();
                let telemetry = run(agent, &request.with_notification(b"by us")).unwrap();
                assert_eq!(telemetry.path(), self.path);
                self.nixl.assert_notified(agent.name(), b"by us");
            } else {
                nixl_transfers(self.nixl, reverse, &theirs, &ours, agent.name());
                assert_notified(agent, b"by nixl");
            }
            apply(op, &pairs, &mut here, &mut self.there);
            assert!(contents(&self.local) == here);
            self.nixl.assert_holds(self.addr, &self.there);
        }
        for message in [Vec::new(), b"a|b\0\xff".to_vec(), pattern(9, 150_000)] {
            if we_initiate {
                agent.send_notification("nixl", &message).unwrap();
                self.nixl.assert_notified(agent.name(), &message);
            } else {
                self.nixl.call(json!(["notify", agent.name(), hex(&message)]));
                assert_notified(agent, &message);
            }
        }
    }

    fn wait_until_nixl_knows_us(&mut self, known: bool) {
        let all = blocks(self.local.addr(), known.then_some((0, self.local.len())));
        self.nixl.call(json!(["wait_known", self.agent.name(), tuples(&all), known]));
    }

    fn we_know_nixl(&self) -> bool {
        self.agent.check_remote_metadata("nixl", Some(&blocks(self.addr, [(0, 3 * MIB)])))
    }
}

/// Each side initiates, after one side connected first or both at once.
fn both_ways_in_every_order() {
    let mut nixl = python(&[]);
    for setup in [Setup::Pools, Setup::Heap] {
        for order in [&[&[true][..], &[false]][..], &[&[false], &[true]], &[&[true, false]]] {
            start(&mut nixl, false);
            let agent = setup.agent("rust");
            let mut both = Both::new(&agent, setup, &mut nixl);
            for &connecting in order {
                for &we_connect in connecting {
                    if we_connect {
                        assert_eq!(agent.load_remote_md(&both.nixl.metadata()).unwrap(), "nixl");
                    } else {
                        both.nixl.load(&agent.get_local_md());
                    }
                }
                connecting.iter().for_each(|&we_initiate| both.exercise(we_initiate));
            }
        }
    }
}

#[test]
fn with_default_transports() {
    in_namespace(None, both_ways_in_every_order);
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about TCP")]
fn over_tcp() {
    in_namespace(Some("tcp"), both_ways_in_every_order);
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about shared memory")]
fn without_cma() {
    in_namespace(Some("^cma"), both_ways_in_every_order);
}

/// Each side initiates with the other's pool or heap, and then NIXL is killed.
fn work_with(mut nixl: Remote, path: XferPath) {
    start(&mut nixl, false);
    let agent = Setup::Pools.agent("rust");
    let mut both = Both { path, ..Both::new(&agent, Setup::Pools, &mut nixl) };
    agent.load_remote_md(&both.nixl.metadata()).unwrap();
    both.nixl.load(&agent.get_local_md());
    [true, false].into_iter().for_each(|we_initiate| both.exercise(we_initiate));
    nixl.process.kill();
    assert_eq!(next_loss(&agent), "nixl");
}

#[test]
fn in_another_container_of_the_pod() {
    let launcher = ["unshare", "--pid", "--mount-proc", "--kill-child"];
    in_namespace(None, || work_with(python_under(&launcher, &[]), XferPath::Rma));
}

#[test]
#[cfg_attr(host_lacks = "users", ignore = "only root can become another user")]
fn as_another_user() {
    in_namespace(None, || {
        let mut nixl = python(&[]);
        start(&mut nixl, false);
        nixl.call(json!(["become_another_user"]));
        work_with(nixl, SAME_HOST_PATH);
    });
}

#[test]
fn metadata_of_a_nixl_in_unified_mode_gets_the_setting_named() {
    in_namespace(None, || {
        let mut nixl = python(&[("UCX_UNIFIED_MODE", "y")]);
        start(&mut nixl, false);
        let loaded = Setup::Pools.agent("rust").load_remote_md(&nixl.metadata());
        assert_fails(loaded, ErrorKind::InvalidData, "UCX_UNIFIED_MODE");
    });
}

#[test]
fn metadata_updates_restarts_and_pickles() {
    in_namespace(None, || {
        let (mut nixl, agent) = (python(&[]), Setup::Pools.agent("rust"));
        for name in ["xfer_dlist.pickle", "reg_dlist.pickle"] {
            let original = fixture(name);
            let ours = match XferDescList::deserialize(&original) {
                Ok(list) => list.serialize_for_python("nixl_cu12"),
                _ => RegDescList::deserialize(&original).unwrap().serialize_for_python("nixl_cu12"),
            };
            start(&mut nixl, false);
            assert_eq!(unhex(&nixl.call(json!(["repickle", hex(&ours.unwrap())]))), original);
        }

        // NIXL's default, its progress thread, with partial metadata each way.
        nixl.call(json!(["start", "nixl", true, false]));
        nixl.load(&agent.get_local_md());
        agent.load_remote_md(&nixl.metadata()).unwrap();
        let mut stale = None;
        // The second pool takes the first one's address, and NIXL refuses a changed key.
        for _ in 0..2 {
            let mut both = Both::new(&agent, Setup::Pools, &mut nixl);
            both.nixl.load(&agent.get_local_partial_md(&listed(&both.local), false).unwrap());
            both.nixl.load(&agent.get_local_md());
            let partial = unhex(&both.nixl.call(json!(["partial_metadata", both.addr, false])));
            assert_eq!(Metadata::decode(&partial).unwrap().connections, []);
            agent.load_remote_md(&partial).unwrap();
            both.exercise(true);
            both.exercise(false);
            stale = Some(agent.prepare_xfer_dlist("nixl", &blocks(both.addr, [(0, 8)])).unwrap());
        }
        let regions = agent.remote_regions("nixl", MemType::Dram).unwrap();
        nixl.call(json!(["deregister", regions[0].addr]));
        agent.reload_remote_md(&nixl.metadata()).unwrap();
        assert_eq!(agent.remote_regions("nixl", MemType::Dram).unwrap()[..], regions[1..]);

        nixl.process.kill();
        assert_eq!(next_loss(&agent), "nixl");
        let mut nixl = python(&[]);
        start(&mut nixl, false);
        let mut both = Both::new(&agent, Setup::Pools, &mut nixl);
        agent.load_remote_md(&both.nixl.metadata()).unwrap();
        both.exercise(true);
        let ours = agent.prepare_xfer_dlist("", &blocks(both.local.addr(), [(0, 8)])).unwrap();
        let request = agent.make_xfer_req(XferOp::Read, &ours, &[0], &stale.unwrap(), &[0]);
        assert_fails(request, ErrorKind::StalePeer, "\"nixl\"");
    });
}

#[test]
fn metadata_by_socket() {
    in_namespace(None, || {
        let mut nixl = python(&[]);
        let via = Via::Socket(([127, 0, 0, 1], start(&mut nixl, true)).into());
        {
            let agent = Setup::Pools.agent("client");
            let mut both = Both::new(&agent, Setup::Pools, &mut nixl);
            agent.fetch_remote_md("nixl", via).unwrap();
            agent.send_local_md(via).unwrap();
            both.wait_until_nixl_knows_us(true);
            both.exercise(true);
            both.exercise(false);
            agent.invalidate_local_md(via).unwrap();
            both.wait_until_nixl_knows_us(false);
        }

        let agent = Setup::Pools.agent("listener");
        let mut both = Both::new(&agent, Setup::Pools, &mut nixl);
        let port = agent.listen("127.0.0.1:0").unwrap().port();
        both.nixl.call(json!(["call", "fetch_remote_metadata", "listener", "127.0.0.1", port]));
        both.nixl.call(json!(["call", "send_local_metadata", "127.0.0.1", port]));
        both.wait_until_nixl_knows_us(true);
        eventually("the load", || both.we_know_nixl());
        both.exercise(false);
        both.exercise(true);
        both.nixl.call(json!(["call", "invalidate_local_metadata", "127.0.0.1", port]));
        eventually("the invalidation", || !both.we_know_nixl());
    });
}

#[test]
fn metadata_through_etcd() {
    in_namespace(None, || {
        let etcd = Etcd::start();
        let (mut nixl, agent) = (python(&[("NIXL_ETCD_ENDPOINTS", &etcd.url)]), etcd.agent("rust"));
        start(&mut nixl, false);
        let mut both = Both::new(&agent, Setup::Pools, &mut nixl);
        agent.send_local_md(Via::Etcd).unwrap();
        both.nixl.call(json!(["call", "fetch_remote_metadata", "rust"]));
        both.nixl.call(json!(["call", "send_local_metadata"]));
        agent.fetch_remote_md("nixl", Via::Etcd).unwrap();
        both.wait_until_nixl_knows_us(true);
        both.exercise(true);
        both.exercise(false);

        let mut both = Both::new(&agent, Setup::Heap, &mut nixl);
        agent.send_local_partial_md(&listed(&both.local), false, Via::EtcdLabel("more")).unwrap();
        both.nixl.call(json!(["call", "fetch_remote_metadata", "rust", "", 0, "more"]));
        both.nixl.call(json!(["publish_partial", both.addr, "more"]));
        agent.fetch_remote_md("nixl", Via::EtcdLabel("more")).unwrap();
        both.wait_until_nixl_knows_us(true);
        both.exercise(false);
        both.exercise(true);

        agent.invalidate_local_md(Via::Etcd).unwrap();
        both.wait_until_nixl_knows_us(false);
        both.nixl.call(json!(["call", "invalidate_local_metadata"]));
        eventually("the invalidation", || !both.we_know_nixl());
    });
}

#[test]
fn nixl_uses_the_example_server() {
    in_namespace(None, || {
        let (mut nixl, (_server, listener)) = (python(&[]), start_server(MIB));
        start(&mut nixl, true);
        let addr = nixl.register(1000);
        let port = listener.port();
        nixl.call(json!(["call", "fetch_remote_metadata", "server", "127.0.0.1", port]));
        nixl.call(json!(["wait_known", "server", [], true]));
        // NIXL has no call that lists a peer's regions.
        let scout = Setup::Pools.agent("scout");
        scout.fetch_remote_md("server", Via::Socket(listener)).unwrap();
        let region = scout.remote_regions("server", MemType::Dram).unwrap()[0].addr;

        nixl.call(json!(["call", "send_local_metadata", "127.0.0.1", port]));
        let (its, servers) = (blocks(addr, [(0, 1000)]), blocks(region, [(7, 1000)]));
        nixl_transfers(&mut nixl, XferOp::Read, &its, &servers, "server");
        nixl.assert_holds(addr, &counting(1007)[7..]);
        nixl.assert_notified("server", b"by nixl");
    });
}

#[test]
fn the_example_reads_from_nixl() {
    in_namespace(None, || {
        let mut nixl = python(&[]);
        let listener = format!("127.0.0.1:{}", start(&mut nixl, true));
        nixl.register(128 * MIB);
        nixl.begin(json!(["echo_a_notification"]));
        let mut command = example("kv_cache");
        assert_verifies(
            command.args(["read", "--name", "nixl", "--from", &listener]),
            SAME_HOST_PATH,
        );
        nixl.finish();
    });
}
