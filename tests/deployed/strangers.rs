//! Clients that are not UCX, or say nothing, at every port that a server opens; and crowds of real ones.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;
use ucx_agent::{Agent, AgentConfig, Via};
use ucx_test_support::{Peer, Usage, cpu_share, deadline, loopback, role, setting};

use crate::common::*;

fn agent(name: &str) -> Agent {
    let config = AgentConfig::default().context(loopback()).timeout(Duration::from_secs(2));
    Agent::new_configured(name, &config).unwrap()
}

/// The loopback ports on which that process listens.
fn ports_of(pid: u32) -> Vec<SocketAddr> {
    const LISTENING: &str = "0A";
    let links =
        fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flat_map(|it| fs::read_link(it?.path()));
    let sockets = HashSet::<String>::from_iter(links.map(|link| link.display().to_string()));
    let table = fs::read_to_string(format!("/proc/{pid}/net/tcp")).unwrap();
    let rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let own =
        rows.filter(|row| row[3] == LISTENING && sockets.contains(&format!("socket:[{}]", row[9])));
    let port = |row: Vec<&str>| u16::from_str_radix(row[1].split_once(':').unwrap().1, 16).unwrap();
    own.map(|row| SocketAddr::from(([127, 0, 0, 1], port(row)))).collect()
}

/// Lets `pester` at a server with a listener, a mesh node and an agent. Afterwards that must have the
/// descriptors and threads that it began with, sleep, and serve.
fn withstands(pester: impl FnOnce(&[SocketAddr]) -> Vec<TcpStream>) {
    let _deadline = deadline(120);
    let context = loopback().build().unwrap();
    if let Some((_, mut test)) = role() {
        let (server, agent) = (Server::start(&context, "127.0.0.1"), agent("server"));
        let worker = context.worker_builder().client_id(1).build_shared().unwrap();
        let _node = ucx::mesh::Mesh::listen(&worker, "127.0.0.1:0").unwrap();
        server.announce(&mut test);
        test.send(agent.listen("127.0.0.1:0").unwrap().to_string().as_bytes());
        return drop(test.recv());
    }
    let mut server = Peer::start(Peer::command("server").env("RUST_UCX_SILENCE_TIMEOUT", "1s"));
    let place = hear_of_server(&mut server.channel);
    let metadata_port = String::from_utf8(server.channel.recv()).unwrap().parse().unwrap();
    let (ports, before) = (ports_of(server.pid()), Usage::of(server.pid()));
    assert!(ports.len() >= 7, "{ports:?}");

    let _still_open = pester(&ports);
    eventually("the strangers' end", || {
        let now = Usage::of(server.pid());
        now.descriptors <= before.descriptors && now.threads <= before.threads
    });
    assert!(cpu_share(server.pid(), || thread::sleep(Duration::from_millis(500))) < 0.2);
    Client::connect(&context, &place);
    let client = agent("client");
    client.fetch_remote_md("server", Via::Socket(metadata_port)).unwrap();
    client.make_connection("server").unwrap();
}

fn stray_bytes(rng: &mut Rng) -> Vec<u8> {
    let len = [rng.usize(1..40), rng.usize(40..2100), rng.usize(2000..70_000)][rng.usize(..3)];
    let mut bytes = vec![0; len];
    match rng.u8(..7) {
        0 => {}
        1 => bytes.fill(0xff),
        2 => {
            bytes = [&b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\n"[..], &vec![b'x'; len]].concat()
        }
        3 => bytes.iter_mut().for_each(|byte| *byte = rng.u8(..3)),
        _ => rng.fill(&mut bytes),
    }
    // Many protocols start with a length, which may be the right one by UCX's reading.
    if let Some(start) = bytes.get_mut(..16).filter(|_| rng.bool()) {
        let claimed =
            [len.saturating_sub(16), len.saturating_sub(8), rng.usize(..4000)][rng.usize(..3)];
        start.copy_from_slice(&(claimed as u128).to_le_bytes());
    }
    bytes
}

#[test]
fn stray_bytes_at_any_port_cost_nothing_lasting() {
    withstands(|ports| {
        let mut kept = Vec::new();
        for seed in 0..setting("TEST_STRAY_SEEDS", 120) {
            for port in ports {
                let (rng, mut stream) =
                    (&mut Rng::with_seed(seed), TcpStream::connect(port).unwrap());
                let bytes = stray_bytes(rng);
                let (first, second) =
                    bytes.split_at(if rng.bool() { 0 } else { rng.usize(..bytes.len()) });
                // The server may hang up at any point.
                _ = stream.write_all(first).and_then(|()| stream.write_all(second));
                kept.extend((rng.u8(..4) == 0).then_some(stream));
            }
        }
        kept
    });
}

#[test]
fn silent_clients_are_dropped() {
    withstands(|ports| {
        let connect = |index: usize| TcpStream::connect(ports[index % ports.len()]).unwrap();
        let clients = Vec::from_iter((0..400).map(connect));
        for mut client in &clients {
            client.set_read_timeout(Some(PATIENCE)).unwrap();
            let ended = client.read(&mut [0]).map_err(|error| error.kind());
            assert!(matches!(ended, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{ended:?}");
        }
        clients
    });
}

#[test]
fn a_client_that_is_busy_before_it_greets_is_no_stranger() {
    let _deadline = deadline(60);
    let build = || loopback().transports("tcp").set("TCP_CONN_NB", "y").build().unwrap();
    if let Some((_, mut test)) = role() {
        let worker = build().worker().unwrap();
        test.send(&worker.address().unwrap().to_bytes());
        let inbox = worker.am_inbox(ECHO).unwrap();
        return test.send(&inbox.recv().wait().unwrap().recv_vec().wait().unwrap());
    }
    let mut server = Peer::start(Peer::command("server").env("RUST_UCX_SILENCE_TIMEOUT", "1s"));
    let (worker, address) = (build().worker().unwrap(), server.channel.recv());
    let endpoint = worker.connect_worker(&ucx::Address::from_bytes(&address).unwrap()).unwrap();
    thread::sleep(Duration::from_secs(4));
    endpoint.am_send(ECHO, b"late").wait().unwrap();
    // The server ends as soon as it has the message.
    endpoint.closed().wait_timeout(PATIENCE).unwrap();
    assert_eq!(server.channel.recv(), b"late");
}

#[test]
fn a_metadata_connection_that_has_spoken_may_idle() {
    let _deadline = deadline(60);
    let server = agent("server");
    let mut stream = TcpStream::connect(server.listen("127.0.0.1:0").unwrap()).unwrap();
    for pause in [0, 3] {
        thread::sleep(Duration::from_secs(pause));
        stream.write_all(&ucx_agent::wire::Frame::Send.encode().unwrap()).unwrap();
        let mut len = [0; 8];
        stream.read_exact(&mut len).unwrap();
        stream.read_exact(&mut vec![0; usize::from_le_bytes(len)]).unwrap();
    }
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "older UCX takes minutes over so many endpoints")]
fn a_crowd_of_clients_connects_to_a_server_that_is_busy() {
    let _deadline = deadline(240);
    let limit = libc::rlimit { rlim_cur: 16_384, rlim_max: 16_384 };
    if let Some((role, mut test)) = role() {
        // SAFETY: the call only reads the struct.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        let worker = loopback().transports("tcp").build().unwrap().worker().unwrap();
        if role == "server" {
            let listener = worker.listen("127.0.0.1:0").unwrap();
            test.send(listener.local_addr().to_string().as_bytes());
            let mut clients = Vec::new();
            loop {
                clients.push(listener.accept().wait().unwrap());
                if clients.len() == 1 {
                    thread::sleep(Duration::from_secs(11));
                }
            }
        }
        let (address, patience) =
            (String::from_utf8(test.recv()).unwrap(), Duration::from_secs(200));
        let attempts =
            Vec::from_iter((0..2000).map(|_| worker.connect_timeout(&address, patience)));
        let _kept = Vec::from_iter(attempts.into_iter().map(|attempt| attempt.wait().unwrap()));
        test.send(b"all");
        return drop(test.recv());
    }
    let (mut server, mut crowd) = (Peer::spawn("server"), Peer::spawn("crowd"));
    pass_on(1, &mut server.channel, &mut crowd.channel);
    assert_eq!(crowd.channel.recv(), b"all");
}
