//! Writes into the memory of a peer process, with put and flush.

use std::io::{self, Read, Write};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use ucx::{Address, Descriptor, Endpoint, Version, Worker};

use crate::common::{Devices, Result, peer_command};

const PATIENCE: Duration = Duration::from_secs(120);

const ADDRESS: u64 = 0;
const DESCRIPTOR: u64 = 1;
const WRITTEN: u64 = 2;
const VERDICT: u64 = 3;

pub fn initiator(devices: &Devices, size: usize) -> Result {
    let worker = devices.builder_within_host().build()?.worker()?;
    let mut command = peer_command()?;
    let mut child = command.arg("target").stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
    let result = invite(&worker, &mut child).and_then(|peer| write_and_check(peer, size));
    if result.is_err() {
        child.kill()?;
    }
    child.wait()?;
    result
}

/// Gives the peer our address through the pipe. It answers with its own, through UCX.
fn invite(worker: &Worker, peer: &mut Child) -> Result<Endpoint> {
    peer.stdin.take().ok_or("no pipe")?.write_all(&worker.address()?.to_bytes())?;
    let mut answer = worker.tag_recv_vec(ADDRESS);
    // There is no endpoint yet that would tell of the peer's end.
    let address = loop {
        match answer.wait_timeout(Duration::from_millis(100)) {
            Ok(received) => break received?,
            Err(timed_out) => answer = timed_out.into_request(),
        }
        if let Some(status) = peer.try_wait()? {
            return Err(format!("the peer process ended with {status}").into());
        }
    };
    Ok(worker.connect_worker(&Address::from_bytes(&address.buffer)?)?)
}

fn write_and_check(peer: Endpoint, size: usize) -> Result {
    let descriptor =
        peer.tag_recv(DESCRIPTOR, Vec::with_capacity(4096)).wait_timeout(PATIENCE)??;
    let remote = peer.attach(&Descriptor::from_bytes(&descriptor.buffer)?)?;
    let timed_put = |data: Vec<u8>| -> Result<f64> {
        let start = Instant::now();
        let _data = remote.put(0, data).wait_timeout(PATIENCE)??;
        peer.flush().wait_timeout(PATIENCE)??;
        Ok(start.elapsed().as_secs_f64())
    };
    // The kernel provides each page of a new region only when it is first written, which takes far
    // longer than the put. A program pays that once.
    let first_seconds = timed_put(vec![0xFF; size])?;
    let seconds = timed_put(pattern(size))?;

    let transport = peer.transports()?.remove(0);
    let kind = if transport.is_shared_memory() { " (shared memory)" } else { "" };
    println!("UCX {}", Version::loaded());
    println!("transport: {transport}{kind}");
    println!("first put, which waits for the kernel to provide the pages: {first_seconds:.3} s");
    println!("put {} MiB in {seconds:.3} s: {:.2} GB/s", size >> 20, size as f64 / seconds / 1e9);

    peer.tag_send(WRITTEN, "").wait()?;
    let verdict = peer.tag_recv(VERDICT, Vec::with_capacity(1)).wait_timeout(PATIENCE)??;
    if verdict.buffer != [1] {
        return Err("the peer found wrong bytes".into());
    }
    println!("verified");
    Ok(peer.close().wait()?)
}

pub fn target(devices: &Devices, size: usize) -> Result {
    let (worker, mut address) = (devices.builder_within_host().build()?.worker()?, Vec::new());
    io::stdin().read_to_end(&mut address)?;
    let peer = worker.connect_worker(&Address::from_bytes(&address)?)?;
    peer.tag_send(ADDRESS, worker.address()?.to_bytes()).wait()?;

    let region = worker.context().expose(size)?;
    peer.tag_send(DESCRIPTOR, region.descriptor().to_bytes()).wait()?;
    // Waiting drives the worker, which is what serves the put over TCP.
    peer.tag_recv(WRITTEN, Vec::new()).wait()?;
    let is_right = region.read_vec(0, size)? == pattern(size);
    peer.tag_send(VERDICT, vec![is_right.into()]).wait()?;
    Ok(peer.close().wait()?)
}

/// Bytes whose period is a large prime, so that a misplaced block shows.
fn pattern(size: usize) -> Vec<u8> {
    const PERIOD: u32 = 1_000_003;
    let period = Vec::from_iter((0..PERIOD).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8));
    let mut bytes = period.repeat(size.div_ceil(period.len()));
    bytes.truncate(size);
    bytes
}
