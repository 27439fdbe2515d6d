//! Metadata over sockets and through etcd, between our own agents.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use ucx_agent::wire::Frame;
use ucx_agent::{Agent, ErrorKind, Via, XferOp};
use ucx_test_support::{Peer, SilentPort, deadline, pattern};

use crate::common::*;
use crate::fixtures::fixture;
use crate::metadata::listed;

fn free_address() -> SocketAddr {
    SilentPort::bind("127.0.0.1:0").address()
}

/// An etcd of the test's own, on loopback.
pub struct Etcd {
    pub url: String,
    data: PathBuf,
    pub process: Peer,
}

impl Etcd {
    pub fn start() -> Etcd {
        let client = free_address();
        let data = env::temp_dir().join(format!("etcd-{}-{}", std::process::id(), client.port()));
        let url = format!("http://{client}");
        Etcd { process: Etcd::run(&url, &data), url, data }
    }

    fn run(url: &str, data: &PathBuf) -> Peer {
        let peer_url = format!("http://{}", free_address());
        let mut command = Command::new("etcd");
        command.arg("--data-dir").arg(data).stderr(Stdio::null());
        command.args(["--heartbeat-interval=10", "--election-timeout=100"]);
        command.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
        command.args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url]);
        let process = Peer::start(command.arg(format!("--initial-cluster=default={peer_url}")));
        let probe = Agent::new_configured("probe", &Setup::Network.config().etcd(url)).unwrap();
        eventually("the start of etcd", || probe.invalidate_local_md(Via::Etcd).is_ok());
        process
    }

    fn restart(&mut self) {
        self.process.kill();
        self.process = Etcd::run(&self.url, &self.data);
    }

    pub fn agent(&self, name: &str) -> Agent {
        Agent::new_configured(name, &Setup::Pools.config().etcd(&self.url)).unwrap()
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.process.kill();
        let _ = fs::remove_dir_all(&self.data);
    }
}

pub fn assert_reads(agent: &Agent, peer: &str, addr: usize, seed: u64) {
    let local = agent.allocate(64).unwrap();
    run(agent, &whole(agent, XferOp::Read, &local, peer, addr).unwrap()).unwrap();
    assert_eq!(contents(&local), pattern(seed, 64));
}

#[test]
fn fetch_send_and_invalidate_over_a_socket() {
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    let theirs = Setup::Pools.memory(&far, pattern(1, 64));
    let listener = far.listen("127.0.0.1:0").unwrap();
    let via = Via::Socket(listener);
    assert_fails(near.fetch_remote_md("other", via), ErrorKind::InvalidData, "\"far\"");
    assert!(!near.check_remote_metadata("far", None));
    near.fetch_remote_md("far", via).unwrap();
    assert_reads(&near, "far", theirs.addr(), 1);

    near.send_local_md(via).unwrap();
    let ours = Setup::Pools.memory(&near, pattern(2, 64));
    near.send_local_partial_md(&listed(&ours), false, via).unwrap();
    let list = blocks(ours.addr(), [(0, 64)]);
    eventually("the load", || far.check_remote_metadata("near", Some(&list)));
    assert_reads(&far, "near", ours.addr(), 2);
    near.invalidate_local_md(via).unwrap();
    eventually("the invalidation", || !far.check_remote_metadata("near", None));

    // A new listener on the same port is reached, though the old connection is still on file.
    drop((far, theirs));
    let far = Setup::Pools.agent("far");
    eventually("the release of the port", || far.listen(listener).is_ok());
    let theirs = Setup::Pools.memory(&far, pattern(3, 64));
    near.fetch_remote_md("far", via).unwrap();
    assert_reads(&near, "far", theirs.addr(), 3);
}

#[test]
fn the_async_forms_leave_their_executor_free() {
    let _deadline = deadline(60);
    let [near, far] = ["near", "far"].map(|name| Setup::Pools.agent(name));
    let [theirs, ours] =
        [(&far, 1), (&near, 2)].map(|(agent, seed)| Setup::Pools.memory(agent, pattern(seed, 64)));
    let via = Via::Socket(far.listen("127.0.0.1:0").unwrap());
    let silent = SilentPort::bind("127.0.0.1:0");
    let mut stuck = Box::pin(near.fetch_remote_md_async("far", Via::Socket(silent.address())));
    futures::executor::block_on(async {
        assert!(futures::poll!(&mut stuck).is_pending());
        near.fetch_remote_md_async("far", via).await?;
        near.make_connection_async("far").await?;
        assert_eq!(near.load_remote_md_async(&far.get_local_md()).await?, "far");
        assert_eq!(near.reload_remote_md_async(&far.get_local_md()).await?, "far");
        near.send_local_partial_md_async(&listed(&ours), true, via).await?;
        eventually("the load", || far.check_remote_metadata("near", None));
        assert_reads(&far, "near", ours.addr(), 2);
        near.invalidate_local_md_async(via).await?;
        eventually("the invalidation", || !far.check_remote_metadata("near", None));
        near.send_local_md_async(via).await?;
        eventually("the second load", || far.check_remote_metadata("near", None));
        near.send_notification("far", b"flushed")?;
        near.flush_notifications_async(PATIENCE).await?;
        drop(silent);
        assert!(stuck.await.is_err());
        Ok::<(), ucx_agent::Error>(())
    })
    .unwrap();
    assert_eq!(far.notifications().recv().wait_timeout(PATIENCE).unwrap().message(), b"flushed");
    assert_reads(&near, "far", theirs.addr(), 1);
}

#[test]
fn the_listener_binds_only_its_address() {
    let _deadline = deadline(60);
    let agent = Setup::Network.agent("far");
    let listener = agent.listen("127.0.0.2:0").unwrap();
    assert_eq!(listener.ip().to_string(), "127.0.0.2");
    // A listener on every interface would be in the way.
    TcpListener::bind(("127.0.0.3", listener.port())).unwrap();
    assert_fails(agent.listen(listener), ErrorKind::InUse, &listener.to_string());
}

#[test]
fn bad_frames_are_reported_and_the_listener_goes_on() {
    use ErrorKind::*;
    let _deadline = deadline(60);
    let far = Agent::new_configured("far", &Setup::Network.config().timeout(3 * MOMENT)).unwrap();
    let listener = far.listen("127.0.0.1:0").unwrap();
    let send = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(listener).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let framed = |body: &[u8]| [&body.len().to_le_bytes(), body].concat();
    for (bytes, kind, words) in [
        (u64::MAX.to_le_bytes().to_vec(), TooLarge, "limit"),
        (framed(b"hello, is anyone there?"), InvalidData, "not in NIXL's format"),
        (framed(b"NIXLCOMM:WHAT"), InvalidData, "WHAT"),
        (fixture("sock_load.bin")[..100].to_vec(), TimedOut, "socket frame"),
    ] {
        let mut stream = send(&bytes);
        assert_fails(next_error(&far), kind, words);
        assert_eq!(stream.read(&mut [0]).unwrap_or(0), 0, "the connection stays open");
    }
    drop(send(&fixture("sock_load.bin")[..100]));
    assert_fails(next_error(&far), InvalidData, "92 of 487 bytes");

    let mut stream = send(&Frame::Load(b"nixlSerDes|Ag").encode().unwrap());
    assert_fails(next_error(&far), InvalidData, "truncated");
    stream.write_all(&fixture("sock_send.bin")).unwrap();
    let expected = Frame::Load(&far.get_local_md()).encode().unwrap();
    let mut reply = vec![0; expected.len()];
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(reply, expected);
}

#[test]
fn a_silent_or_absent_server_is_an_error_in_time() {
    let _deadline = deadline(60);
    let silent = SilentPort::bind("127.0.0.1:0");
    let address = silent.address();
    let config = Setup::Network.config().timeout(MOMENT);
    let agent = Agent::new_configured("near", &config.clone().etcd(&address.to_string())).unwrap();
    let all_fail = |kind| {
        for via in [Via::Socket(address), Via::Etcd] {
            assert_fails(agent.fetch_remote_md("far", via), kind, &address.to_string());
        }
    };
    all_fail(ErrorKind::TimedOut);
    let members = format!("{address},{}", free_address());
    let of_two = Agent::new_configured("near", &config.clone().etcd(&members)).unwrap();
    assert_fails(of_two.fetch_remote_md("far", Via::Etcd), ErrorKind::TimedOut, "far/metadata");
    drop(silent);
    all_fail(ErrorKind::Unreachable);
    let agent = Agent::new_configured("near", &config.etcd(&format!("https://{address}"))).unwrap();
    assert_fails(agent.send_local_md(Via::Etcd), ErrorKind::InvalidInput, "TLS");
}

#[test]
fn publish_fetch_and_withdraw_through_etcd() {
    let _deadline = deadline(120);
    let mut etcd = Etcd::start();
    // The first member is down, so the second is used.
    let down = SilentPort::bind("127.0.0.4:0").address();
    let config = Setup::Pools.config().etcd(&format!("http://{down},{}", etcd.url));
    let (near, far) = (Agent::new_configured("near", &config).unwrap(), etcd.agent("far"));
    let first = Setup::Pools.memory(&far, pattern(1, 64));
    thread::scope(|scope| {
        let waiting = scope.spawn(|| near.fetch_remote_md("far", Via::Etcd));
        thread::sleep(MOMENT);
        far.send_local_md(Via::Etcd).unwrap();
        waiting.join().unwrap().unwrap();
    });
    let second = Setup::Pools.memory(&far, pattern(2, 64));
    let send_second = |via| far.send_local_partial_md(&listed(&second), false, via);
    assert_fails(send_second(Via::Etcd), ErrorKind::InvalidInput, "EtcdLabel");
    send_second(Via::EtcdLabel("second")).unwrap();
    near.fetch_remote_md("far", Via::EtcdLabel("second")).unwrap();
    assert_reads(&near, "far", first.addr(), 1);
    assert_reads(&near, "far", second.addr(), 2);

    let elsewhere = config.etcd_namespace("/other").timeout(MOMENT);
    let stranger = Agent::new_configured("stranger", &elsewhere).unwrap();
    assert_fails(
        stranger.fetch_remote_md("far", Via::Etcd),
        ErrorKind::TimedOut,
        "/other/far/metadata",
    );

    far.invalidate_local_md(Via::Etcd).unwrap();
    eventually("the invalidation", || !near.check_remote_metadata("far", None));

    // The watch outlasts a restart of etcd, and catches up on what it missed.
    far.send_local_md(Via::Etcd).unwrap();
    near.fetch_remote_md("far", Via::Etcd).unwrap();
    etcd.restart();
    assert_reads(&near, "far", first.addr(), 1);
    far.invalidate_local_md(Via::Etcd).unwrap();
    eventually("the invalidation", || !near.check_remote_metadata("far", None));
}
