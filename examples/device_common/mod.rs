//! What the device examples share: a peer process, and a side channel to it.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitCode};
use std::time::Duration;
use std::{env, error};

use ucx::{Address, Context, Descriptor, Region, RemoteRegion, Threading, Worker};
use ucx_device::Gpu;

pub type Result<T = ()> = std::result::Result<T, Box<dyn error::Error>>;

/// How many bytes the examples move.
pub const LEN: usize = 1 << 20;
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn data() -> Vec<u8> {
    (0..LEN).map(|index| (index % 251) as u8).collect()
}

/// The first GPU, and a context for it that stays on this host.
pub fn open() -> Result<(Gpu, Context)> {
    let gpu = Gpu::new(0)?;
    let context = gpu.context_builder()?.net_devices("lo").build()?;
    context.require_memory_type(ucx::MemoryType::Cuda)?;
    Ok((gpu, context))
}

/// Reports a failure in one line.
pub fn report(result: Result) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

/// Carries addresses and short messages between the two processes.
pub struct Channel(UnixStream);

impl Channel {
    /// In the peer: tells the parent where `region` is.
    pub fn publish(worker: &Worker<impl Threading>, region: &Region) -> Result<Channel> {
        let mut parent = Channel(io::stdin().as_fd().try_clone_to_owned()?.into());
        parent.send(&worker.address()?.to_bytes())?;
        parent.send(&region.descriptor().to_bytes())?;
        Ok(parent)
    }

    pub fn send(&mut self, message: &[u8]) -> Result {
        Ok(self.0.write_all(&[&message.len().to_le_bytes(), message].concat())?)
    }

    pub fn recv(&mut self) -> Result<Vec<u8>> {
        let gone = |error| format!("the other process does not answer: {error}");
        let mut len = 0usize.to_le_bytes();
        self.0.read_exact(&mut len).map_err(gone)?;
        let mut message = vec![0; usize::from_le_bytes(len)];
        self.0.read_exact(&mut message).map_err(gone)?;
        Ok(message)
    }
}

/// This program, run again with `--peer`. It is stopped when dropped.
pub struct Peer {
    child: Child,
    pub channel: Channel,
}

impl Peer {
    /// Starts the peer, connects to its worker address, and attaches its region.
    pub fn connect(worker: &Worker) -> Result<(Peer, RemoteRegion)> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(PATIENCE))?;
        let program = env::current_exe()?;
        let child = Command::new(program).arg("--peer").stdin(OwnedFd::from(theirs)).spawn()?;
        let mut peer = Peer { child, channel: Channel(ours) };
        let endpoint = worker.connect_worker(&Address::from_bytes(&peer.channel.recv()?)?)?;
        let remote = endpoint.attach(&Descriptor::from_bytes(&peer.channel.recv()?)?)?;
        Ok((peer, remote))
    }

    /// Has the peer send what its GPU holds, and compares that with [`data`].
    pub fn verify(&mut self) -> Result {
        self.channel.send(b"show me")?;
        if self.channel.recv()? != data() {
            return Err("the peer's GPU holds other bytes than were put".into());
        }
        println!("verified");
        Ok(())
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
