//! Two hosts on one machine: network namespaces joined by veth pairs, called rails.
//!
//! ```no_run
//! # use ucx_test_support::Hosts;
//! let hosts = Hosts::new(2);
//! let mut server = hosts.a.spawn("server");
//! server.channel.send(hosts.a.address(0).to_string().as_bytes());
//! hosts.cut(0);
//! hosts.restore(0);
//! ```
//!
//! The namespaces have no names, so tests cannot collide. Each is held by a process that ends when
//! its pipe from the test closes, so nothing outlives the test, however that ends.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::Peer;

/// Two hosts. Rail `n` is the device `rail{n}` on both, in the subnet `10.77.n.0/24`.
#[derive(Debug)]
pub struct Hosts {
    /// The host with the addresses `10.77.n.1`.
    pub a: Host,
    /// The host with the addresses `10.77.n.2`.
    pub b: Host,
}

impl Hosts {
    /// Joins two new hosts with `rails` links that have Ethernet's usual MTU.
    pub fn new(rails: u8) -> Hosts {
        Hosts::with_mtu(rails, 1500)
    }

    /// Joins two new hosts with `rails` links. They carry traffic when this returns.
    pub fn with_mtu(rails: u8, mtu: u32) -> Hosts {
        let a = Host::new(1, rails, None);
        let b = Host::new(2, rails, Some(&a));
        let (end, pid) = (|rail| format!("name rail{rail} mtu {mtu}"), b.holder.id());
        for rail in 0..rails {
            a.ip(&format!("link add {0} type veth peer {0} netns {pid}", end(rail)));
            for host in [&a, &b] {
                host.ip(&format!("address add {}/24 dev rail{rail}", host.address(rail)));
                host.ip(&format!("link set dev rail{rail} up"));
            }
        }
        let hosts = Hosts { a, b };
        (0..rails).for_each(|rail| hosts.wait_for_carrier(rail));
        hosts
    }

    /// Takes a rail down at `b`, so that `a` loses its carrier. Open connections just fall silent.
    pub fn cut(&self, rail: u8) {
        self.b.ip(&format!("link set dev rail{rail} down"));
    }

    /// Undoes [`cut`](Self::cut). The rail carries traffic when this returns.
    pub fn restore(&self, rail: u8) {
        self.b.ip(&format!("link set dev rail{rail} up"));
        self.wait_for_carrier(rail);
    }

    /// Has `b` drop the packets that it sends and that match an `ip rule` selector, or all of them.
    pub fn silence_b(&self, selector: &str) {
        // Otherwise `a` would learn of it by ARP.
        let link = self.b.ip("-brief link show dev rail0");
        let (address, hardware) = (self.b.address(0), link.split_whitespace().nth(2).unwrap());
        self.a
            .ip(&format!("neighbour replace {address} lladdr {hardware} dev rail0 nud permanent"));
        self.b.ip(format!("rule add unreachable {selector}").trim());
    }

    /// Undoes [`silence_b`](Self::silence_b) with that selector.
    pub fn hear_b(&self, selector: &str) {
        self.b.ip(format!("rule delete unreachable {selector}").trim());
    }

    /// UCX ignores a device until the kernel reports it running, which can take a second.
    fn wait_for_carrier(&self, rail: u8) {
        let deadline = Instant::now() + Duration::from_secs(10);
        for host in [&self.a, &self.b] {
            while !host.ip(&format!("link show dev rail{rail}")).contains("state UP") {
                assert!(Instant::now() < deadline, "rail{rail} has no carrier");
                thread::sleep(Duration::from_millis(20));
            }
        }
    }
}

/// One of two [`Hosts`]. It has its own IPC namespace, so UCX shares no memory with the other.
#[derive(Debug)]
pub struct Host {
    holder: Child,
    number: u8,
    rails: u8,
}

impl Host {
    fn new(number: u8, rails: u8, neighbour: Option<&Host>) -> Host {
        let mut command = Command::new("unshare");
        // SAFETY: `geteuid` has no preconditions.
        let is_root = unsafe { libc::geteuid() } == 0;
        match neighbour {
            // A veth pair can only be made across namespaces that have one owner.
            Some(neighbour) => _ = neighbour.enter(&mut command),
            None if !is_root => _ = command.arg("--map-root-user"),
            None => {}
        }
        // UCX lists devices from /sys, which shows the namespace that mounted it.
        let script = "mount -t sysfs sysfs /sys; ip link set lo up; echo; exec cat";
        command.args(["--net", "--mount", "--ipc", "sh", "-ec", script]).env("PATH", admin_path());
        let mut holder =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("`unshare` starts");
        let ready = holder.stdout.as_mut().unwrap().read_exact(&mut [0]);
        let host = Host { holder, number, rails };
        ready.expect("test hosts need iproute2, and root or unprivileged user namespaces");
        host
    }

    /// A process that is in the host's namespaces.
    pub fn pid(&self) -> u32 {
        self.holder.id()
    }

    /// This host's address on a rail.
    pub fn address(&self, rail: u8) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, rail, self.number)
    }

    /// The first `count` rails, as a value for `UCX_NET_DEVICES`.
    pub fn devices(&self, count: u8) -> String {
        assert!(count <= self.rails, "the host has only {} rails", self.rails);
        (0..count).map(|rail| format!("rail{rail}")).collect::<Vec<_>>().join(",")
    }

    /// Runs the calling test again under `role` on this host, as [`Peer::spawn`] does here.
    pub fn spawn(&self, role: &str) -> Peer {
        Peer::start(self.enter(&mut Peer::command(role)))
    }

    /// Makes a command run on this host, and sets `UCX_NET_DEVICES` to all its rails.
    pub fn enter<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        let open = |pid: &str, kind| File::open(format!("/proc/{pid}/ns/{kind}")).unwrap();
        let inode = |file: &File| file.metadata().unwrap().ino();
        let holder = self.holder.id().to_string();
        let namespaces: Vec<File> = ["user", "net", "ipc", "mnt"]
            .into_iter()
            .map(|kind| (open(&holder, kind), open("self", kind)))
            .filter_map(|(theirs, ours)| (inode(&theirs) != inode(&ours)).then_some(theirs))
            .collect();
        // Entering a mount namespace resets the working directory.
        let directory =
            env::current_dir().unwrap().join(command.get_current_dir().unwrap_or(".".as_ref()));
        let directory = CString::new(directory.into_os_string().into_vec()).unwrap();
        let check = |status| if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        // SAFETY: between fork and exec this allocates nothing and makes only system calls, on
        // descriptors and a string that the closure owns.
        unsafe {
            command.pre_exec(move || {
                namespaces.iter().try_for_each(|file| check(libc::setns(file.as_raw_fd(), 0)))?;
                check(libc::chdir(directory.as_ptr()))
            });
        }
        command.env("UCX_NET_DEVICES", self.devices(self.rails))
    }

    /// The local and remote address of each established TCP connection on this host.
    pub fn connections(&self) -> Vec<(SocketAddrV4, SocketAddrV4)> {
        const ESTABLISHED: &str = "01";
        let address = |field: &str| {
            let (ip, port) = field.split_once(':').unwrap();
            let ip = u32::from_str_radix(ip, 16).unwrap().to_ne_bytes();
            SocketAddrV4::new(ip.into(), u16::from_str_radix(port, 16).unwrap())
        };
        let table = fs::read_to_string(format!("/proc/{}/net/tcp", self.holder.id())).unwrap();
        let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| row[3] == ESTABLISHED)
            .map(|row| (address(row[1]), address(row[2])))
            .collect()
    }

    /// The bytes that this host has sent on a rail, with their headers.
    pub fn bytes_sent(&self, rail: u8) -> u64 {
        let table = fs::read_to_string(format!("/proc/{}/net/dev", self.holder.id())).unwrap();
        let name = format!("rail{rail}:");
        let row = table.lines().find_map(|line| line.trim_start().strip_prefix(&name)).unwrap();
        row.split_whitespace().nth(8).unwrap().parse().unwrap()
    }

    fn ip(&self, arguments: &str) -> String {
        let mut command = Command::new("ip");
        command.args(arguments.split(' ')).env("PATH", admin_path());
        let output = self.enter(&mut command).output().expect("`ip` starts");
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "ip {arguments}: {complaint}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

/// An ordinary user's `PATH` may lack the directories that hold `ip`.
fn admin_path() -> String {
    format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default())
}
