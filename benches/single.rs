//! What things cost within one process.

#![forbid(unsafe_code)]

use criterion::Criterion;
use ucx::{Address, Context, Threading, Worker};
use ucx_agent::{Agent, AgentConfig, MemType, XferDescList, XferOp};

fn messages<M: Threading>(criterion: &mut Criterion, name: &str, worker: &Worker<M>) {
    let peer = worker.connect_worker(&worker.address().unwrap()).unwrap();
    let region = worker.context().expose(8).unwrap();
    let (remote, inbox) = (peer.attach(&region.descriptor()).unwrap(), worker.am_inbox(1).unwrap());
    let mut word = [0; 8];
    let mut group = criterion.benchmark_group(name);
    group.bench_function("tag send and receive", |bencher| {
        bencher.iter(|| {
            peer.tag_send_blocking(1, &word).unwrap();
            worker.tag_recv_blocking(1, &mut word).unwrap()
        })
    });
    group.bench_function("active message and receive", |bencher| {
        bencher.iter(|| {
            peer.am_send_blocking(1, &word).unwrap();
            inbox.recv().wait().unwrap()
        })
    });
    group.bench_function("put and flush", |bencher| {
        bencher.iter(|| {
            remote.put_blocking(0, &word).unwrap();
            peer.flush().wait().unwrap()
        })
    });
    group.bench_function("post and drop a receive", |bencher| {
        bencher.iter(|| worker.tag_recv(2, Vec::new()))
    });
    group.bench_function("idle progress", |bencher| bencher.iter(|| worker.progress()));
}

fn set_up(criterion: &mut Criterion, context: &Context) {
    let address = context.worker().unwrap().address().unwrap().to_bytes();
    criterion.bench_function("parse an address", |bencher| {
        bencher.iter(|| Address::from_bytes(&address).unwrap())
    });
    criterion.bench_function("expose and drop 1 MiB", |bencher| {
        bencher.iter(|| context.expose(1 << 20).unwrap())
    });
}

fn planning(criterion: &mut Criterion) {
    const BLOCKS: usize = 16_000;
    let config = AgentConfig::default().context(Context::builder().net_devices("lo"));
    let agent = Agent::new_configured("alone", &config).unwrap();
    let pool = agent.allocate(2 * BLOCKS * 64).unwrap();
    let [even, odd] = [0, 1].map(|first| {
        let blocks = (0..BLOCKS).map(|index| pool.block((first + 2 * index) * 64, 64).unwrap());
        XferDescList::from_descs(MemType::Dram, blocks)
    });
    criterion.bench_function("make a request of 16,000 blocks", |bencher| {
        bencher.iter(|| agent.create_xfer_req(XferOp::Read, &even, &odd, "alone").unwrap())
    });
}

fn main() {
    let criterion = &mut Criterion::default().configure_from_args();
    let context = Context::builder().net_devices("lo").transports("shm").build().unwrap();
    messages(criterion, "local", &context.worker().unwrap());
    messages(criterion, "shared", &context.shared_worker().unwrap());
    set_up(criterion, &context);
    planning(criterion);
    criterion.final_summary();
}
