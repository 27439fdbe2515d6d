//! Operations allocate nothing in steady state.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ucx::{AmEnvelope, Local, Shared, Threading};
use ucx_test_support::{Setup, Side, pairs};

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const SIZES: [usize; 2] = [8, 256 << 10];
const ROUNDS: usize = 200;

/// Pools grow when timing first asks for more, which can be in any round. That is a few
/// allocations in all, where one per operation would be hundreds.
const POOL_GROWTH: usize = 8;

fn count<M: Threading>(side: &mut Side<M>) {
    let (endpoint, remote, inbox) =
        (side.endpoint(), side.attach(), side.worker.am_inbox(1).unwrap());
    for size in SIZES {
        let (mut out, mut back) = (vec![1; size], vec![0; size]);
        let mut before = 0;
        for round in 0..ROUNDS + 20 {
            if round == 20 {
                before = ALLOCATIONS.get();
            }
            let reply = side.worker.tag_recv(2, back);
            out = endpoint.tag_send(1, out).wait().unwrap();
            back = reply.wait().unwrap().buffer;
            out = endpoint.am_send(AmEnvelope::new(1).header(b"header"), out).wait().unwrap();
            back = inbox.recv().wait().unwrap().recv(back).wait().unwrap();
            out = remote.put(0, out).wait().unwrap();
            drop(remote.put(0, &[1; 64 << 10]));
            endpoint.flush().wait().unwrap();
            back = remote.get(0, size, back).wait().unwrap();
        }
        let allocations = ALLOCATIONS.get() - before;
        assert!(
            allocations <= POOL_GROWTH,
            "{allocations} allocations in {ROUNDS} rounds of {size} bytes"
        );
        assert!(before > 0 && back == out);
    }
    side.sync();
}

fn echo<M: Threading>(side: &mut Side<M>) {
    let inbox = side.worker.am_inbox(1).unwrap();
    let (endpoint, _region) = (side.endpoint(), side.expose(&[0; 256 << 10]));
    for _ in 0..SIZES.len() * (ROUNDS + 20) {
        endpoint.tag_send(2, side.worker.tag_recv_vec(1).wait().unwrap().buffer).wait().unwrap();
        let data = inbox.recv().wait().unwrap().recv_vec().wait().unwrap();
        endpoint.am_send(AmEnvelope::new(1).header(b"header"), data).wait().unwrap();
    }
    side.sync();
}

#[test]
fn on_a_local_worker() {
    pairs::<Local>(Setup::all(), count, echo);
}

#[test]
fn on_a_shared_worker() {
    pairs::<Shared>(Setup::all(), count, echo);
}

/// Work that grew with the number of regions would show as allocations.
#[test]
fn an_agents_traffic_with_itself_costs_the_same_with_many_regions() {
    use ucx_agent::{Agent, AgentConfig, MemType, XferDescList, XferOp};

    let _deadline = ucx_test_support::deadline(120);
    let config = AgentConfig::default().context(ucx_test_support::loopback());
    let agent = Agent::new_configured("alone", &config).unwrap();
    let pool = agent.allocate(1 << 20).unwrap();
    let list = |offset| XferDescList::from_descs(MemType::Dram, [pool.block(offset, 64).unwrap()]);
    let cost = || {
        let before = ALLOCATIONS.get();
        let request = agent.create_xfer_req(XferOp::Write, &list(0), &list(64), "alone").unwrap();
        agent.post_xfer_req(&request).unwrap().wait().unwrap();
        agent.send_notification("alone", b"copied").unwrap();
        ALLOCATIONS.get() - before
    };
    let view = |offset| {
        // SAFETY: the pool outlives each view of it, and the agent has no other peer.
        unsafe { agent.register_memory(MemType::Dram, pool.block(offset, 8).unwrap(), ()) }.unwrap()
    };
    let _views = Vec::from_iter((0..2700).map(|index| view(4096 + 8 * index)));
    assert!(cost() > 2700, "the first call attaches each region");
    assert!(cost() < 100);
    let _one_more = view(2048);
    assert!(cost() < 200, "one more region is one more to attach");
}
