//! Peers are real processes: the test binary runs the same test again, under a role.
//!
//! ```no_run
//! # use ucx_test_support::{Peer, role};
//! if let Some((_role, mut parent)) = role() {
//!     return parent.send(b"hello");
//! }
//! let mut peer = Peer::spawn("greeter");
//! assert_eq!(peer.channel.recv(), b"hello");
//! peer.join();
//! ```

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, thread};

use crate::{DEVICE, OVER_RDMA};

const ROLE: &str = "TEST_PEER_ROLE";

/// A side channel between a test and its peer that does not involve UCX.
#[derive(Debug)]
pub struct Channel(UnixStream);

impl Channel {
    /// In a process from [`Peer::start`], its end of the channel.
    pub fn from_stdin() -> Channel {
        Channel(io::stdin().as_fd().try_clone_to_owned().expect("stdin is open").into())
    }

    /// Sends one message.
    pub fn send(&mut self, message: &[u8]) {
        let frame = [&message.len().to_le_bytes(), message].concat();
        self.0.write_all(&frame).expect("the other process has gone");
    }

    /// Waits for one message.
    pub fn recv(&mut self) -> Vec<u8> {
        self.recv_unless_gone().expect("the other process has gone")
    }

    /// Waits for one message, or for the other process to end.
    pub fn recv_unless_gone(&mut self) -> Option<Vec<u8>> {
        let mut length = [0; 8];
        self.0.read_exact(&mut length).ok()?;
        let mut message = vec![0; usize::from_le_bytes(length)];
        self.0.read_exact(&mut message).ok()?;
        Some(message)
    }

    /// Waits for one message, and calls `progress` meanwhile.
    pub fn recv_while(&mut self, mut progress: impl FnMut()) -> Vec<u8> {
        while !self.is_readable() {
            progress();
            thread::yield_now();
        }
        self.recv()
    }

    /// Whether [`recv`](Self::recv) would return at once.
    pub fn is_readable(&self) -> bool {
        let mut entry = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: `entry` is one valid `pollfd`.
        unsafe { libc::poll(&mut entry, 1, 0) > 0 }
    }
}

/// In a peer process, its role and the channel to the test. In the test itself, `None`.
pub fn role() -> Option<(String, Channel)> {
    let role = env::var(ROLE).ok()?;
    Some((role, Channel::from_stdin()))
}

/// A peer process. It is killed when dropped, or when the thread that started it ends.
#[derive(Debug)]
pub struct Peer {
    child: Child,
    /// The channel to the peer.
    pub channel: Channel,
}

impl Peer {
    /// Runs the calling test again under `role`. Call it on the test's own thread.
    pub fn spawn(role: &str) -> Peer {
        Peer::start(&mut Peer::command(role))
    }

    /// The command that [`spawn`](Self::spawn) runs, to adjust and pass to [`start`](Self::start).
    pub fn command(role: &str) -> Command {
        let test = thread::current().name().expect("called on the test's thread").to_owned();
        let mut command = Command::new(env::current_exe().unwrap());
        command
            .args([&test, "--exact", "--nocapture", "--include-ignored"])
            .env(ROLE, role)
            .env("UCX_NET_DEVICES", DEVICE)
            .stdout(Stdio::null());
        command
    }

    /// As [`command`](Self::command), started through `launcher` and its arguments.
    pub fn command_under(launcher: &[&str], role: &str) -> Command {
        let (inner, mut command) = (Peer::command(role), Command::new(launcher[0]));
        command.args(&launcher[1..]).arg(inner.get_program()).args(inner.get_args());
        command
            .envs(inner.get_envs().map(|(name, value)| (name, value.unwrap())))
            .stdout(Stdio::null());
        command
    }

    /// Starts any command, with the channel as its standard input.
    pub fn start(command: &mut Command) -> Peer {
        let (ours, theirs) = UnixStream::pair().unwrap();
        // SAFETY: `prctl` is async-signal-safe, as code between fork and exec must be.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let child = command.stdin(OwnedFd::from(theirs)).spawn().expect("the peer starts");
        // Let go of the peer's end, so that its exit closes the channel.
        command.stdin(Stdio::null());
        Peer { child, channel: Channel(ours) }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal.
    pub fn signal(&self, signal: i32) {
        // SAFETY: no memory is involved, and the pid is our own child's.
        assert_eq!(unsafe { libc::kill(self.pid() as i32, signal) }, 0);
    }

    /// Sends a signal to the process's one child, as for a peer that `unshare --fork` has started.
    pub fn signal_child(&self, signal: i32) {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()));
        // SAFETY: no memory is involved, and the pid is our own child's child.
        assert_eq!(unsafe { libc::kill(children.unwrap().trim().parse().unwrap(), signal) }, 0);
    }

    /// Stops the process with SIGSTOP, and waits until it has stopped.
    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        // SAFETY: a null status pointer is allowed.
        unsafe { libc::waitpid(self.pid() as i32, std::ptr::null_mut(), libc::WUNTRACED) };
    }

    /// Lets a stopped process go on.
    pub fn resume(&self) {
        self.signal(libc::SIGCONT);
    }

    /// Kills the process with SIGKILL, and waits until it has gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.wait();
    }

    /// Whether the process has exited.
    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits for the process to exit.
    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    /// Waits for the process to exit, and fails the test unless it succeeded.
    pub fn join(&mut self) {
        let status = self.wait();
        assert!(status.success(), "the peer ended with {status}");
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Runs `test` in a process of its own, for tests that measure or change the whole process.
pub fn isolated(variables: &[(&str, &str)], test: impl FnOnce()) {
    let name = format!("isolated {variables:?}");
    match role() {
        Some((role, mut parent)) if role == name => {
            test();
            parent.send(b"ran");
        }
        Some(_) => {}
        None => {
            let mut peer = Peer::start(Peer::command(&name).envs(variables.iter().copied()));
            peer.join();
            assert_eq!(peer.channel.recv(), b"ran");
        }
    }
}

/// Spares a process the time that UCX 1.22 takes to hook libc. Older releases need their hooks,
/// and so does the registration cache over RDMA.
pub fn quick_start(command: &mut Command) -> &mut Command {
    let needs_hooks = OVER_RDMA || ucx::Version::loaded().minor() < 22;
    if needs_hooks { command } else { command.env("UCX_MEM_EVENTS", "n") }
}

/// Keeps this process's `UCX_*` variables from `command`, and restricts it to loopback.
pub fn without_ucx_settings(command: &mut Command) -> &mut Command {
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"UCX_") {
            command.env_remove(name);
        }
    }
    command.env("UCX_NET_DEVICES", DEVICE)
}

/// A command that runs an example, restricted to loopback.
pub fn example(name: &str) -> Command {
    let path = env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join(name);
    assert!(path.exists(), "{} is missing: run `cargo build --examples`", path.display());
    let mut command = Command::new(path);
    command.env("UCX_NET_DEVICES", DEVICE);
    command
}
