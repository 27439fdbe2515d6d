//! The paths on which the CPU copies: their threads, their deadlines and their fallbacks.

use std::fs;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use fastrand::Rng;
use futures::executor::block_on;
use serde_json::json;
use ucx_agent::{Agent, ErrorKind, Fallback, XferOp, XferPath, XferStatus};
use ucx_test_support::{deadline, isolated, pattern};

use crate::common::*;
use crate::remote::{Remote, serve};
use crate::transfers::apply;

/// Stops the thread that drops it between two meetings with the test.
struct Obstacle(Arc<Barrier>);

impl Drop for Obstacle {
    fn drop(&mut self) {
        self.0.wait();
        self.0.wait();
    }
}

#[test]
fn a_post_returns_while_nothing_can_copy_and_a_cancel_then_moves_nothing() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for setup in [Setup::Pools, Setup::Heap] {
        let agent = Agent::new_configured("near", &setup.config().copy_threads(1)).unwrap();
        let (mut far, addr) = Remote::join(&agent, "far", setup, 64 * MIB);
        let local = setup.memory(&agent, vec![0; 64 * MIB]);
        let read = whole(&agent, XferOp::Read, &local, "far", addr).unwrap();
        run(&agent, &read).unwrap();
        local.write(0, &vec![0; 64 * MIB]).unwrap();

        // The one copier is the last to hold a registration, and so runs its owner's destructor. If it
        // is done before the handle is dropped, another thread is stopped instead, and this tries again.
        let meetings = Arc::new(Barrier::new(2));
        loop {
            let blocker = register(&agent, vec![0; 64 * MIB], Obstacle(meetings.clone()));
            drop(agent.post_xfer_req(&whole(&agent, XferOp::Read, &blocker, "far", addr).unwrap()));
            let dropping = std::thread::spawn(move || drop(blocker));
            meetings.wait();
            std::thread::sleep(MOMENT);
            if dropping.is_finished() {
                break;
            }
            meetings.wait();
        }
        let transfer = agent.post_xfer_req(&read.clone().with_notification(b"read")).unwrap();
        far.assert_not_notified();
        assert_eq!(transfer.status().unwrap(), XferStatus::InProgress);
        transfer.cancel();
        meetings.wait();
        block_on(transfer.settled()).unwrap();
        assert_fails(transfer.status(), ErrorKind::Cancelled, "cancelled");
        far.assert_not_notified();
        assert!(contents(&local) == vec![0; 64 * MIB]);
    }
}

#[test]
fn a_deadline_stops_a_large_direct_copy() {
    let _deadline = deadline(120);
    let agent = Setup::Heap.agent("alone");
    let [from, to] = [0, 1].map(|_| register(&agent, vec![0; 512 * MIB], ()));
    from.write(512 * MIB - 1, &[7]).unwrap();
    let request = whole(&agent, XferOp::Write, &from, "alone", to.addr()).unwrap();
    let transfer = agent.post_xfer_req(&request.with_timeout(Duration::from_millis(1))).unwrap();
    let settled = transfer.settled();
    assert_fails(block_on(transfer), ErrorKind::TimedOut, "within 1ms");
    block_on(settled).unwrap();
    assert_eq!(to.read_vec(512 * MIB - 1, 1).unwrap(), [0]);
}

#[test]
fn random_lists_match_the_model_on_any_number_of_threads() {
    const LEN: usize = 8 * MIB;
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    for (setup, path, threads) in [
        (Setup::Heap, HEAP_PATH, 0),
        (Setup::Heap, HEAP_PATH, 5),
        (Setup::Pools, or_rma(XferPath::Direct), 3),
    ] {
        let agent = Agent::new_configured("near", &setup.config().copy_threads(threads)).unwrap();
        let (mut far, addr) = Remote::join(&agent, "far", setup, LEN);
        let (mut here, mut there) = (pattern(1, LEN), counting(LEN));
        let local = setup.memory(&agent, here.clone());
        for seed in 0..16 {
            let rng = &mut Rng::with_seed(seed);
            let slot = [200, 4096, 100_000, LEN / 2][seed as usize % 4];
            let mut slots = Vec::from_iter((0..LEN / slot).take(5000));
            rng.shuffle(&mut slots);
            let pairs = Vec::from_iter(slots.iter().enumerate().map(|(ours, theirs)| {
                let len = rng.usize(1..=slot);
                (
                    ours * slot + rng.usize(..=slot - len),
                    theirs * slot + rng.usize(..=slot - len),
                    len,
                )
            }));
            let ours = blocks(local.addr(), pairs.iter().map(|&(at, _, len)| (at, len)));
            let theirs = blocks(addr, pairs.iter().map(|&(_, at, len)| (at, len)));
            let op = [XferOp::Read, XferOp::Write][rng.usize(..2)];
            let transfer = agent
                .post_xfer_req(&agent.create_xfer_req(op, &ours, &theirs, "far").unwrap())
                .unwrap();
            // A caller that blocks helps to copy, and one that awaits does not.
            let telemetry = if rng.bool() { transfer.wait() } else { block_on(transfer) }.unwrap();
            assert_eq!(telemetry.path(), path);
            let fallback = match path {
                XferPath::Direct => None,
                XferPath::Cma => Some(Fallback::NotAPool),
                _ => Some(Fallback::NoLocalTransport),
            };
            assert_eq!(telemetry.fallback(), fallback);
            apply(op, &pairs, &mut here, &mut there);
            assert!(contents(&local) == here, "{setup:?}, seed {seed}");
            far.assert_holds(addr, &there);
        }
    }
}

/// The states of this process's copier threads.
fn copiers() -> Vec<char> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let stats = tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("stat")).ok());
    stats.filter_map(|stat| stat.split_once("(agent-copy) ")?.1.chars().next()).collect()
}

#[test]
fn copiers_start_with_the_first_large_copy_sleep_and_end_with_the_agent() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let agent = Agent::new_configured("alone", &Setup::Pools.config().copy_threads(3)).unwrap();
        for (len, threads) in [(4096, 0), (8 * MIB, 3)] {
            let [from, to] = [0, 1].map(|_| agent.allocate(len).unwrap());
            run(&agent, &whole(&agent, XferOp::Write, &from, "alone", to.addr()).unwrap()).unwrap();
            eventually("their sleep", || copiers() == vec!['S'; threads]);
        }
        drop(agent);
        eventually("their end", || copiers().is_empty());
    });
}

#[test]
#[cfg_attr(not(ucx_1_14), ignore = "UCX 1.13 uses no CMA where it detects a peer's failure")]
#[cfg_attr(over_rdma, ignore = "it is about the paths within a host")]
fn cma_tells_memory_that_is_gone_from_a_process_that_is() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    let agent = Setup::Heap.agent("near");
    let (mut far, addr) = Remote::join(&agent, "far", Setup::Heap, 64 * MIB);
    let local = agent.allocate(64 * MIB).unwrap();
    let read = whole(&agent, XferOp::Read, &local, "far", addr).unwrap().with_notification(b"read");
    assert_eq!(run(&agent, &read).unwrap().path(), XferPath::Cma);
    far.assert_notified("near", b"read");
    // The allocator unmaps so large a vector.
    far.call(json!(["deregister", addr]));
    assert_fails(run(&agent, &read), ErrorKind::Deregistered, "not mapped");
    far.assert_not_notified();
    far.process.kill();
    assert_fails(run(&agent, &read), ErrorKind::PeerLost, "\"far\"");
}

/// Makes those system calls fail with `EPERM` in all of this process, as a container's profile can.
#[allow(unsafe_code)]
pub fn forbid(calls: &[libc::c_long]) {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        filter.push(step(libc::BPF_JMP | libc::BPF_JEQ, call as u32, 1));
        filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0));
    }
    filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program outlives the call, which copies it.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
        assert_eq!(libc::syscall(libc::SYS_seccomp, mode, flags, &program), 0);
    }
}

/// Moves 2 MiB each way between two new agents, of which the first has `force_ucx` set or not.
fn assert_takes(
    setup: Setup,
    force_ucx: bool,
    once_loaded: impl FnOnce(),
    expected: (XferPath, Fallback),
) {
    let near = Agent::new_configured("near", &setup.config().force_ucx(force_ucx)).unwrap();
    let far = setup.agent("far");
    let [local, remote] = [&near, &far].map(|agent| setup.memory(agent, vec![0; 2 * MIB]));
    near.load_remote_md(&setup.metadata(&far)).unwrap();
    once_loaded();
    for (op, source) in [(XferOp::Read, &remote), (XferOp::Write, &local)] {
        source.write(0, &pattern(op as u64, 2 * MIB)).unwrap();
        let telemetry =
            run(&near, &whole(&near, op, &local, "far", remote.addr()).unwrap()).unwrap();
        assert_eq!((telemetry.path(), telemetry.fallback()), (expected.0, Some(expected.1)));
        assert!(
            contents(&local) == pattern(op as u64, 2 * MIB)
                && contents(&remote) == contents(&local)
        );
    }
}

#[test]
#[cfg_attr(not(ucx_1_14), ignore = "UCX 1.13 uses no CMA where it detects a peer's failure")]
#[cfg_attr(over_rdma, ignore = "it is about the paths within a host")]
fn forbidden_system_calls_lead_to_another_path() {
    isolated(&[], || {
        let _deadline = deadline(60);
        let forbid_copies = || forbid(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev]);
        assert_takes(Setup::Heap, false, forbid_copies, (XferPath::Packed, Fallback::CmaDenied));
    });
}

#[test]
#[cfg_attr(not(ucx_1_14), ignore = "UCX 1.13 uses no CMA where it detects a peer's failure")]
#[cfg_attr(over_rdma, ignore = "it is about the paths within a host")]
fn a_process_that_cannot_be_watched_is_left_to_ucx() {
    isolated(&[], || {
        let _deadline = deadline(60);
        forbid(&[libc::SYS_pidfd_open]);
        assert_takes(Setup::Heap, false, || {}, (XferPath::Rma, Fallback::CmaDenied));
    });
}

#[test]
#[cfg_attr(over_rdma, ignore = "it is about the paths within a host")]
fn telemetry_says_why_and_a_setting_forces_ucxs_path() {
    let _deadline = deadline(60);
    assert_takes(Setup::Network, false, || {}, (XferPath::Packed, Fallback::NoLocalTransport));
    assert_takes(Setup::StockNetwork, false, || {}, (XferPath::Rma, Fallback::PeerCannotPack));
    for setup in Setup::ALL {
        assert_takes(setup, true, || {}, (XferPath::Rma, Fallback::Forced));
    }
}

#[test]
fn a_copy_onto_its_own_source_is_refused_at_every_size() {
    let _deadline = deadline(120);
    for setup in [Setup::Pools, Setup::Heap, Setup::Network] {
        let agent = setup.agent("alone");
        let memory = setup.memory(&agent, counting(33 * MIB));
        let request = |op, from: &[_], to: &[_]| {
            agent.create_xfer_req(
                op,
                &blocks(memory.addr(), from.to_vec()),
                &blocks(memory.addr(), to.to_vec()),
                "alone",
            )
        };
        for (op, len) in [(XferOp::Write, 2), (XferOp::Read, 4096), (XferOp::Write, 32 * MIB)] {
            assert_fails(
                request(op, &[(0, len)], &[(1, len)]),
                ErrorKind::InvalidInput,
                "reads and writes",
            );
        }
        // One block's destination is another's source.
        let chained = request(XferOp::Write, &[(0, 8), (107, 8)], &[(100, 8), (200, 8)]);
        assert_fails(chained, ErrorKind::InvalidInput, "reads and writes");
        run(&agent, &request(XferOp::Write, &[(0, 8), (16, 8)], &[(8, 8), (24, 8)]).unwrap())
            .unwrap();
        assert_eq!(
            memory.read_vec(0, 32).unwrap(),
            [0..8, 0..8, 16..24, 16..24].map(Vec::from_iter).concat()
        );
    }
}

#[test]
#[cfg_attr(not(ucx_1_14), ignore = "UCX 1.13 uses no CMA where it detects a peer's failure")]
fn a_first_transfer_with_a_stopped_peer_settles_once_it_is_cancelled() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    let (agent, mut far) = (Setup::Heap.agent("near"), Remote::spawn("far", Setup::Heap));
    let (addr, metadata) = (far.register(MIB), far.metadata());
    far.process.stop();
    agent.load_remote_md(&metadata).unwrap();
    let local = agent.allocate(MIB).unwrap();
    let transfer =
        agent.post_xfer_req(&whole(&agent, XferOp::Read, &local, "far", addr).unwrap()).unwrap();
    assert_fails(transfer.settled().wait_timeout(MOMENT), ErrorKind::TimedOut, "settle");
    transfer.cancel();
    transfer.settled().wait_timeout(PATIENCE).unwrap();
}

struct Panics;

impl Drop for Panics {
    fn drop(&mut self) {
        panic!("an owner's destructor panics");
    }
}

#[test]
fn a_transfer_ends_though_the_owner_of_its_memory_panics() {
    if serve() {
        return;
    }
    let _deadline = deadline(120);
    let (agent, mut far) = (Setup::Heap.agent("near"), Remote::spawn("far", Setup::Heap));
    let (addr, metadata) = (far.register(MIB), far.metadata());
    // The transfer waits for the stopped peer, and so is the last to hold the memory.
    far.process.stop();
    agent.load_remote_md(&metadata).unwrap();
    let local = register(&agent, vec![0; MIB], Panics);
    let transfer =
        agent.post_xfer_req(&whole(&agent, XferOp::Read, &local, "far", addr).unwrap()).unwrap();
    drop(local);
    far.process.resume();
    transfer.wait_timeout(PATIENCE).unwrap();
}
