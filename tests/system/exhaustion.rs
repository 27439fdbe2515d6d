//! A process that runs out of something gets errors that name it, and keeps its connections.

use std::fs::{self, File};
use std::time::Duration;

use ucx::mesh::Mesh;
use ucx::{Address, Descriptor, Endpoint, ErrorKind, ErrorMode, Shared};
use ucx_agent::{Agent, AgentConfig};
use ucx_test_support::{Channel, Peer, Usage, deadline, isolated, loopback, pattern, role};

const SOON: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_millis(100);
const CALL: u64 = 3;

/// The process that runs short, with a connection from before.
struct Client {
    server: Endpoint<Shared>,
    socket_address: String,
    worker_address: Address,
    region: Descriptor,
    test: Channel,
}

impl Client {
    fn assert_connected(&self) {
        for message in [100, 300_000].map(|len| pattern(3, len)) {
            let echo = self.server.tag_recv(2, vec![0; message.len()]);
            let sent = self.server.tag_send(1, message).wait_timeout(SOON).unwrap().unwrap();
            assert!(echo.wait_timeout(SOON).unwrap().unwrap().buffer == sent);
        }
    }
}

/// Runs `test` in a process of its own, which `launcher` starts, against a server in this one.
fn with_server(launcher: &[&str], test: impl FnOnce(&mut Client)) {
    let _deadline = deadline(170);
    let context = loopback().build().unwrap();
    let worker = context.shared_worker().unwrap();
    if let Some((_, mut channel)) = role() {
        let socket_address = String::from_utf8(channel.recv()).unwrap();
        let mut client = Client {
            server: worker.connect(&socket_address).wait().unwrap(),
            socket_address,
            worker_address: Address::from_bytes(&channel.recv()).unwrap(),
            region: Descriptor::from_bytes(&channel.recv()).unwrap(),
            test: channel,
        };
        client.assert_connected();
        // UCX needs a descriptor to close the TCP lane of the handshake, which it does late.
        std::thread::sleep(10 * MOMENT);
        client.assert_connected();
        test(&mut client);
        client.assert_connected();
        return client.test.send(b"");
    }
    let mut command = Peer::command_under(launcher, "client");
    let mut client = Peer::start(&mut command);
    let listener = worker.listen("127.0.0.1:0").unwrap();
    let region = worker.context().expose(4096).unwrap();
    client.channel.send(listener.local_addr().to_string().as_bytes());
    client.channel.send(&worker.address().unwrap().to_bytes());
    client.channel.send(&region.descriptor().to_bytes());
    let first = listener.accept().wait().unwrap();
    let _echo = worker.spawn(async move {
        while let Ok(message) = first.tag_recv(1, Vec::with_capacity(1 << 20)).await {
            drop(first.tag_send(2, message.buffer));
        }
    });
    let _accept = worker.spawn(async move {
        let mut others = Vec::new();
        loop {
            others.push(listener.accept().await);
        }
    });
    let mut called = Vec::new();
    while let Some(address) = client.channel.recv_unless_gone().filter(|it| !it.is_empty()) {
        // The client asks for a message at this address.
        let peer = match Address::from_bytes(&address) {
            Ok(address) => worker.connect_worker(&address),
            Err(_) => worker.connect(String::from_utf8(address).unwrap()).wait(),
        };
        called.extend(peer.inspect(|peer| drop(peer.tag_send(CALL, "call"))));
    }
    client.join();
}

/// Holds a soft limit down until it is dropped.
struct Limit(libc::__rlimit_resource_t, libc::rlimit);

impl Limit {
    fn set(resource: libc::__rlimit_resource_t, most: u64) -> Limit {
        let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both calls use only the values that they are given.
        unsafe {
            assert_eq!(libc::getrlimit(resource, &mut old), 0);
            assert_eq!(libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, ..old }), 0);
        }
        Limit(resource, old)
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        // SAFETY: the call only reads the old limit.
        unsafe { libc::setrlimit(self.0, &self.1) };
    }
}

/// Leaves the process `spare` descriptors until the result is dropped.
fn leave_descriptors(spare: usize) -> impl Sized {
    let limit = Limit::set(libc::RLIMIT_NOFILE, 256);
    let mut files = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
    files.truncate(files.len() - spare);
    (limit, files)
}

fn leave_address_space(spare: usize) -> Limit {
    let statm = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = statm.split(' ').next().unwrap().parse().unwrap();
    // SAFETY: no memory is involved.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    Limit::set(libc::RLIMIT_AS, pages * page + spare as u64)
}

/// Whether the error is of the kind `Exhausted`, and its text.
struct Failure(bool, String);

impl From<ucx::Error> for Failure {
    fn from(error: ucx::Error) -> Failure {
        Failure(error.kind() == ErrorKind::Exhausted, format!("{error:?}"))
    }
}

impl From<ucx_agent::Error> for Failure {
    fn from(error: ucx_agent::Error) -> Failure {
        Failure(error.kind() == ucx_agent::ErrorKind::Exhausted, format!("{error:?}"))
    }
}

#[track_caller]
fn assert_lacks<T>(resource: &str, result: Result<T, impl Into<Failure>>) {
    let Failure(is_exhausted, text) = result.err().expect("an error").into();
    assert!(is_exhausted && text.contains(resource), "this is no lack of {resource}: {text}");
}

/// Tries `call` with more and more to spare until it succeeds, which it must not at first.
#[track_caller]
fn sweep<Shortage, T, E: Into<Failure>>(
    client: &Client,
    (resource, leave): (&str, impl Fn(usize) -> Shortage),
    call: impl Fn() -> Result<T, E>,
) {
    // UCX needs a descriptor to close a worker's last connection, as the last sweep may be doing.
    std::thread::sleep(5 * MOMENT);
    for spare in 0..100 {
        let _shortage = leave(spare);
        let result = call();
        client.assert_connected();
        if result.is_ok() && spare > 0 {
            return;
        }
        assert_lacks(resource, result);
    }
    panic!("it never succeeds");
}

fn agent() -> ucx_agent::Result<Agent> {
    Agent::new_configured("agent", &AgentConfig::default().context(loopback()))
}

#[test]
fn without_descriptors() {
    with_server(&["env"], |client| {
        let (worker, context) = (client.server.worker(), client.server.worker().context());
        let node = context.worker_builder().client_id(1).build_shared().unwrap();
        let descriptors = ("open files", leave_descriptors);
        sweep(client, descriptors, || loopback().build());
        sweep(client, descriptors, || context.shared_worker());
        sweep(client, descriptors, || worker.listen("127.0.0.1:0"));
        sweep(client, descriptors, || Mesh::listen(&node, "127.0.0.1:0"));
        sweep(client, descriptors, || worker.connect(&client.socket_address).wait());
        sweep(client, descriptors, || {
            let remote = node.connect_worker(&client.worker_address)?.attach(&client.region)?;
            Ok::<_, ucx::Error>(remote.get(0, 8, vec![0; 8]).wait()?)
        });
        sweep(client, descriptors, agent);
        let agent = agent().unwrap();
        sweep(client, descriptors, || agent.listen("127.0.0.1:0"));
    });
}

#[test]
fn a_listener_short_of_descriptors_says_so_and_goes_on() {
    with_server(&["env"], |client| {
        let worker = client.server.worker().clone();
        let listener = worker.listen("127.0.0.1:0").unwrap();
        let shortage = leave_descriptors(5);
        client.test.send(listener.local_addr().to_string().as_bytes());
        assert_lacks("file descriptors", listener.accept().wait_timeout(SOON).unwrap());
        client.assert_connected();
        drop(shortage);

        client.test.send(listener.local_addr().to_string().as_bytes());
        let caller = listener.accept().wait_timeout(SOON).unwrap().unwrap();
        caller.tag_recv(CALL, vec![0; 4]).wait_timeout(SOON).unwrap().unwrap();
    });
}

#[test]
fn with_no_descriptor_free_keepalives_go_on_and_a_caller_waits() {
    with_server(&["env"], |client| {
        // UCX keeps trying to accept this worker's caller, and must not take the keepalive's spare.
        let called = loopback().transports("tcp").build().unwrap().shared_worker().unwrap();
        let address = called.address().unwrap().to_bytes();
        let shortage = leave_descriptors(0);
        client.test.send(&address);
        let mut call = called.tag_recv_vec(CALL);
        for _ in 0..3 {
            // Longer than the keepalive's interval.
            std::thread::sleep(Duration::from_millis(2500));
            client.assert_connected();
        }
        assert!(!call.is_finished());
        drop(shortage);
        assert_eq!(call.wait_timeout(SOON).unwrap().unwrap().buffer, b"call");
    });
}

#[test]
fn without_address_space() {
    with_server(&["env"], |client| {
        let context = client.server.worker().context();
        let memory = ("of memory", |spare| leave_address_space((spare + 1) << 20));
        sweep(client, memory, || context.expose(8 << 20));
        sweep(client, memory, || context.shared_worker());
    });
}

#[test]
#[cfg_attr(host_lacks = "users", ignore = "only root can become a user whose threads are limited")]
fn without_threads() {
    with_server(&["env"], |client| {
        let context = client.server.worker().context();
        // SAFETY: no memory is involved. The limit does not hold for root, so become `nobody`.
        unsafe { libc::setuid(65534) };
        let _limit = Limit::set(libc::RLIMIT_NPROC, 1);
        std::thread::Builder::new().spawn(|| ()).expect_err("the limit holds");
        assert_lacks("threads", context.shared_worker());
        assert_lacks("threads", agent());
        // A local worker's futures do without their helper thread.
        futures::executor::block_on(context.worker().unwrap().sleep(MOMENT / 10));
        client.assert_connected();
    });
}

#[test]
#[cfg_attr(
    host_lacks = "ipc_limits",
    ignore = "this kernel keeps a namespace from setting its limits"
)]
fn without_shared_memory() {
    // The client has a /dev/shm and System V limits of its own.
    let script = r#"mount -t tmpfs -o size=32m shm /dev/shm; exec "$0" "$@""#;
    with_server(
        &["unshare", "--map-root-user", "--mount", "--ipc", "sh", "-ec", script],
        |client| {
            let context = client.server.worker().context();
            let assert_copes = || {
                assert_lacks("shared memory", context.shared_worker());
                // A region takes private memory instead.
                let (region, bytes) = (context.expose(4 << 20).unwrap(), pattern(1, 4 << 20));
                region.write(0, &bytes).unwrap();
                assert!(region.read_vec(0, bytes.len()).unwrap() == bytes);
                client.assert_connected();
                region
            };
            fs::write("/dev/shm/filler", vec![0; 32 << 20]).unwrap_err();
            let _held = assert_copes();
            fs::write("/proc/sys/kernel/shmmni", "0").unwrap();
            assert_copes();
        },
    );
}

#[test]
fn failed_connects_to_a_dead_worker_use_no_descriptors_up() {
    isolated(&[], || {
        let _deadline = deadline(60);
        for mode in [ErrorMode::Peer, ErrorMode::None] {
            let context = loopback().transports("tcp").error_mode(mode).build().unwrap();
            let worker = context.worker().unwrap();
            let dead = context.worker().unwrap().address().unwrap();
            let mut refused_at_once = 0;
            let mut descriptors_after = |attempts| {
                for _ in 0..attempts {
                    let error = match worker.connect_worker(&dead) {
                        Err(error) => error,
                        // A busy kernel can take longer to refuse than the call waits.
                        Ok(late) => {
                            assert!(late.tag_send_sync(1, "anyone?").wait().is_err());
                            continue;
                        }
                    };
                    assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
                    assert!(error.to_string().contains("Connection refused"), "{error}");
                    refused_at_once += 1;
                }
                worker.sleep(Duration::from_millis(50)).wait();
                Usage::now().descriptors
            };
            assert_eq!(descriptors_after(1), descriptors_after(50), "{mode:?}");
            assert!(refused_at_once > 25, "{mode:?}: only {refused_at_once} were refused at once");
        }
    });
}
