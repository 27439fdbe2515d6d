//! etcd as it is deployed: its limits, members that stop, what dead agents leave, and NIXL's settings.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{env, fs, process, thread};

use ucx_agent::{Agent, ErrorKind, MemType, Via};
use ucx_test_support::{deadline, isolated, pattern};

use crate::common::*;
use crate::exchange::{Etcd, assert_reads};

fn agent_at(endpoints: &str, name: &str, timeout: Duration) -> Agent {
    Agent::new_configured(name, &Setup::Pools.config().etcd(endpoints).timeout(timeout)).unwrap()
}

#[test]
#[allow(unsafe_code)]
fn twenty_thousand_regions_are_published() {
    let _deadline = deadline(180);
    let etcd = Etcd::start();
    let [near, far] = ["near", "far"].map(|name| etcd.agent(name));
    let arena = register(&near, pattern(1, 64).repeat(20_000), ());
    let view = |offset: usize| {
        let range = arena.block(offset, 64).unwrap();
        // SAFETY: the arena outlives the views, and nothing writes them.
        unsafe { far.register_memory(MemType::Dram, range, ()) }.unwrap()
    };
    let mut views = Vec::new();
    // The first number fits with our own records of the regions, but would not fit twice.
    for count in [7000, 20_000] {
        views.extend((views.len()..count).map(|index| view(64 * index)));
        far.send_local_md(Via::Etcd).unwrap();
        near.fetch_remote_md("far", Via::Etcd).unwrap();
        assert_eq!(near.remote_regions("far", MemType::Dram).unwrap().len(), count);
        assert_reads(&near, "far", views[count - 1].addr(), 1);
    }
    views.extend((0..19_999).map(|index| view(64 * index + 1)));
    assert_fails(far.send_local_md(Via::Etcd), ErrorKind::TooLarge, "--max-request-bytes");
}

#[test]
fn a_fetch_waits_for_the_successor_of_a_dead_agent() {
    let _deadline = deadline(120);
    let etcd = Etcd::start();
    etcd.agent("far").send_local_md(Via::Etcd).unwrap();
    let impatient = agent_at(&etcd.url, "impatient", Duration::from_secs(2));
    assert_fails(
        impatient.fetch_remote_md("far", Via::Etcd),
        ErrorKind::Unreachable,
        "may have exited",
    );

    let near = etcd.agent("near");
    thread::scope(|scope| {
        let waiting = scope.spawn(|| near.fetch_remote_md("far", Via::Etcd));
        thread::sleep(MOMENT);
        let far = etcd.agent("far");
        let theirs = Setup::Pools.memory(&far, pattern(1, 64));
        far.send_local_md(Via::Etcd).unwrap();
        waiting.join().unwrap().unwrap();
        assert_reads(&near, "far", theirs.addr(), 1);
    });
}

#[test]
fn a_stopped_first_member_is_passed_over() {
    let _deadline = deadline(120);
    let (stopped, healthy) = (Etcd::start(), Etcd::start());
    stopped.process.stop();
    let both = format!("{},{}", stopped.url, healthy.url);
    let [near, far] = ["near", "far"].map(|name| agent_at(&both, name, Duration::from_secs(6)));
    far.send_local_md(Via::Etcd).unwrap();
    near.fetch_remote_md("far", Via::Etcd).unwrap();
    far.invalidate_local_md(Via::Etcd).unwrap();
    eventually("the invalidation", || !near.check_remote_metadata("far", None));
}

/// Reads one HTTP request, and gives its bytes.
fn read_request(stream: &TcpStream) -> String {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while !request.ends_with("\r\n\r\n") && reader.read_line(&mut request).unwrap() > 0 {}
    let len = request.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    reader.take(len.unwrap_or(0)).read_to_string(&mut request).unwrap();
    request
}

fn pass_on(request: &str, etcd: &str) -> std::io::Result<TcpStream> {
    let mut upstream = TcpStream::connect(etcd.strip_prefix("http://").unwrap())?;
    upstream.write_all(request.as_bytes()).map(|()| upstream)
}

#[test]
fn a_watch_that_falls_silent_is_begun_again() {
    let _deadline = deadline(120);
    let (etcd, relay) = (Etcd::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let near = agent_at(&relay.local_addr().unwrap().to_string(), "near", Duration::from_secs(3));
    let (url, watches) = (etcd.url.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = watches.clone();
    // Like a NAT that has forgotten it, the relay keeps the first watch open and silent.
    thread::spawn(move || {
        let mut forgotten = None;
        for mut stream in relay.incoming().flatten() {
            let request = read_request(&stream);
            if request.starts_with("POST /v3/watch") && counted.fetch_add(1, Ordering::SeqCst) == 0
            {
                forgotten.replace(stream);
            } else if let Ok(mut upstream) = pass_on(&request, &url) {
                thread::spawn(move || std::io::copy(&mut upstream, &mut stream));
            }
        }
    });
    let far = etcd.agent("far");
    far.send_local_md(Via::Etcd).unwrap();
    near.fetch_remote_md("far", Via::Etcd).unwrap();
    eventually("the first watch", || watches.load(Ordering::SeqCst) > 0);
    far.invalidate_local_md(Via::Etcd).unwrap();
    eventually("the invalidation", || !near.check_remote_metadata("far", None));
}

#[test]
fn metadata_without_a_marker_is_fetched_and_its_withdrawal_seen() {
    let _deadline = deadline(120);
    let etcd = Etcd::start();
    let [near, far] = ["near", "far"].map(|name| etcd.agent(name));
    let theirs = Setup::Pools.memory(&far, pattern(1, 64));
    far.send_local_md(Via::Etcd).unwrap();
    // The key is "/nixl/agents//far/" in base64.
    let body = r#"{"key":"L25peGwvYWdlbnRzLy9mYXIv"}"#;
    let delete =
        format!("POST /v3/kv/deleterange HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let reply = std::io::read_to_string(pass_on(&delete, &etcd.url).unwrap()).unwrap();
    assert!(reply.contains(r#""deleted":"1""#), "{reply}");

    near.fetch_remote_md("far", Via::Etcd).unwrap();
    assert_reads(&near, "far", theirs.addr(), 1);
    far.invalidate_local_md(Via::Etcd).unwrap();
    eventually("the invalidation", || !near.check_remote_metadata("far", None));
}

#[test]
fn a_member_without_the_gateway_gets_the_cure_named() {
    let _deadline = deadline(60);
    let member = TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = agent_at(&member.local_addr().unwrap().to_string(), "near", PATIENCE);
    thread::spawn(move || {
        let (mut stream, _) = member.accept().unwrap();
        read_request(&stream);
        stream.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n404 page not found\n").unwrap();
    });
    assert_fails(agent.send_local_md(Via::Etcd), ErrorKind::Other, "enable-grpc-gateway: true");
}

#[test]
fn nixls_configuration_file_names_etcd_unless_a_setting_does() {
    let new_file =
        || env::temp_dir().join(format!("nixl-{}.cfg", process::id())).display().to_string();
    let file = env::var("TEST_NIXL_CONFIG").unwrap_or_else(|_| new_file());
    isolated(&[("NIXL_CONFIG_FILE", &file), ("TEST_NIXL_CONFIG", &file)], || {
        let _deadline = deadline(120);
        let send = || Setup::Pools.agent("far").send_local_md(Via::Etcd);
        assert_fails(send(), ErrorKind::Config, "No such file");
        for (text, words) in
            [("NIXL_ETCD_ENDPOINTS=localhost:2379", "TOML"), ("NIXL_ETCD_ENDPOINTS = 1", "integer")]
        {
            fs::write(&file, text).unwrap();
            assert_fails(send(), ErrorKind::Config, words);
        }
        fs::write(&file, "").unwrap();
        let etcd = Etcd::start();
        let text = format!(
            "# For NIXL too\nNIXL_ETCD_ENDPOINTS = '{}'\nNIXL_ETCD_NAMESPACE = \"/team\"\n",
            etcd.url
        );
        fs::write(&file, text).unwrap();
        let far = Setup::Pools.agent("far");
        far.send_local_md(Via::Etcd).unwrap();
        let under = |namespace, timeout| {
            let config =
                Setup::Pools.config().etcd(&etcd.url).etcd_namespace(namespace).timeout(timeout);
            Agent::new_configured("near", &config).unwrap().fetch_remote_md("far", Via::Etcd)
        };
        under("/team", PATIENCE).unwrap();
        assert_fails(under("/other", MOMENT), ErrorKind::TimedOut, "/other/far");
        fs::remove_file(&file).unwrap();
    });
}
