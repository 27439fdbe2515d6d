//! The other side of the test in `mod.rs`. `scripts/test` builds it against the first release.

use std::time::{Duration, Instant};
use std::{env, thread};

use ucx_agent::{Agent, AgentConfig, MemType, Via, XferDescList, XferDescriptor, XferOp, ucx};

const PATIENCE: Duration = Duration::from_secs(20);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, listener, memory] = <[String; 3]>::try_from(Vec::from_iter(env::args()))
        .map_err(|_| "usage: LISTENER Heap|Pools")?;
    let config = AgentConfig::default().context(ucx::Context::builder().net_devices("lo"));
    let agent = Agent::new_configured("released", &config)?;
    agent.fetch_remote_md("new", Via::Socket(listener.parse()?))?;
    let theirs = agent.remote_regions("new", MemType::Dram)?[0].range();
    let ours = if memory == "Heap" {
        let mut bytes = vec![0u8; theirs.len];
        let range = XferDescriptor { addr: bytes.as_mut_ptr() as usize, ..theirs };
        // SAFETY: the owner holds the bytes until the process ends.
        unsafe { agent.register_memory(MemType::Dram, range, bytes) }?
    } else {
        agent.allocate(theirs.len)?
    };
    let [local, remote] =
        [ours.desc(), theirs].map(|one| XferDescList::from_descs(MemType::Dram, [one]));
    agent.post_xfer_req(&agent.create_xfer_req(XferOp::Read, &local, &remote, "new")?)?.wait()?;
    ours.write(0, &Vec::from_iter(ours.read_vec(0, ours.len())?.into_iter().rev()))?;
    let listening = agent.listen("127.0.0.1:0")?.to_string();
    let write = agent.create_xfer_req(XferOp::Write, &local, &remote, "new")?;
    agent.post_xfer_req(&write.with_notification(listening.as_bytes()))?.wait()?;

    let written = agent.notifications().recv().wait_timeout(PATIENCE)?.into_message();
    assert!(ours.read_vec(0, ours.len())? == written.repeat(ours.len()));
    let start = Instant::now();
    while agent.remote_regions("new", MemType::Dram)?.len() < 2 {
        assert!(start.elapsed() < PATIENCE, "the partial metadata was not loaded");
        thread::sleep(Duration::from_millis(2));
    }
    // The release can crash in `exit` if one of its threads still uses UCX, as the one that has just
    // loaded the metadata may.
    _exit(0)
}

// SAFETY: this is the signature in libc, and ending the process touches no memory.
unsafe extern "C" {
    safe fn _exit(status: i32) -> !;
}
