use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::thread;

use ucx_test_support::{
    DEVICE, HOST, IDLE_SHARE, NETWORK, Peer, cpu_share, deadline, example, pattern, scaled,
};

use crate::MOMENT;

/// Where a server listens.
fn any_port() -> String {
    format!("{HOST}:0")
}

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_fails_in_one_line(output: Output, mention: &str) {
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && errors.lines().count() == 1 && errors.contains(mention),
        "{:?}: {errors}",
        output.status
    );
}

/// Starts a server, and returns it with its address and the rest of its output.
fn serve(command: &mut Command) -> (Peer, String, impl Read + use<>) {
    let (reader, writer) = std::io::pipe().unwrap();
    let server = Peer::start(command.stdout(writer.try_clone().unwrap()).stderr(writer));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (mut reader, mut line) = (BufReader::new(reader), String::new());
    reader.read_line(&mut line).unwrap();
    (server, line.trim().strip_prefix("listening on ").expect(&line).to_owned(), reader)
}

fn empty_directory(name: &str) -> PathBuf {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    directory
}

#[test]
fn transfer_verifies_over_shared_memory_and_the_network() {
    let _deadline = deadline(120);
    let version = ucx::Version::loaded().to_string();
    let (network, mib) = (format!("/{DEVICE}"), (scaled(256 << 20) >> 20).to_string());
    for (setting, path) in [("all", "(shared memory)"), (NETWORK, &network)] {
        let mut command = example("transfer");
        command.env("UCX_TLS", setting).env_remove("UCX_NET_DEVICES");
        let output = stdout_of(command.args(["--device", DEVICE, "--mib", &mib]));
        assert!(setting == "all" || output.contains(&format!("transport: {NETWORK}")), "{output}");
        assert!(
            [&*version, path, "GB/s", "verified"].iter().all(|text| output.contains(text)),
            "{output}"
        );
    }
    assert_fails_in_one_line(
        example("transfer").env("UCX_TLS", "pigeon").output().unwrap(),
        "UCX_TLS=pigeon",
    );
}

#[test]
fn transfer_copies_files_of_any_size() {
    let _deadline = deadline(120);
    let directory = empty_directory("copies");
    let (source, out) = (directory.join("source"), directory.join("out"));
    for (size, transports) in [
        (0, "all"),
        (1, NETWORK),
        (4 << 20, "all"),
        (scaled((37 << 20) + 5), "all"),
        (scaled((37 << 20) + 5), NETWORK),
    ] {
        fs::write(&source, pattern(1, size)).unwrap();
        let (mut listener, address, _output) = serve(
            example("transfer").env("UCX_TLS", transports).args(["listen", &any_port()]).arg(&out),
        );
        stdout_of(example("transfer").args(["send", &address]).arg(&source));
        listener.join();
        assert!(fs::read(&out).unwrap() == pattern(1, size));
    }
}

#[test]
fn transfer_fails_in_one_line_and_leaves_no_partial_file() {
    let _deadline = deadline(120);
    let directory = empty_directory("failures");
    let run = |arguments: &[&str]| example("transfer").args(arguments).output().unwrap();
    assert_fails_in_one_line(
        run(&["send", &format!("{HOST}:1"), "/no/such/file"]),
        "/no/such/file",
    );
    assert_fails_in_one_line(run(&["send", &format!("{HOST}:1"), "/dev/null"]), "refused");
    assert_fails_in_one_line(run(&["send", "nowhere", "/dev/null"]), "HOST:PORT");
    assert_fails_in_one_line(run(&["listen", &any_port(), "/no/such/out"]), "/no/such/out");

    let (mut listener, address, mut output) =
        serve(example("transfer").args(["listen", &any_port()]).arg(directory.join("out")));
    let mut endless = Peer::start(example("transfer").args(["send", &address, "/dev/zero"]));
    while !fs::read_dir(&directory)
        .unwrap()
        .any(|draft| draft.unwrap().metadata().unwrap().len() > 0)
    {
        thread::sleep(MOMENT / 10);
    }
    endless.kill();
    let (status, mut stderr) = (listener.wait(), Vec::new());
    output.read_to_end(&mut stderr).unwrap();
    assert_fails_in_one_line(Output { status, stdout: Vec::new(), stderr }, "lost");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

#[test]
fn echo_copies_input_for_several_clients_and_sleeps_when_idle() {
    let _deadline = deadline(120);
    let directory = empty_directory("echo");
    let (mut server, address, _output) = serve(example("echo").arg(any_port()));
    thread::scope(|scope| {
        for (size, transports) in
            [(0, "all"), (5, NETWORK), (scaled(24 << 20), "all"), (scaled((24 << 20) + 1), NETWORK)]
        {
            let (input, address) = (directory.join(size.to_string()), &address);
            scope.spawn(move || {
                fs::write(&input, pattern(1, size)).unwrap();
                let output = example("echo")
                    .env("UCX_TLS", transports)
                    .args(["--connect", address])
                    .stdin(fs::File::open(input).unwrap())
                    .output()
                    .unwrap();
                assert!(
                    output.status.success() && output.stdout == pattern(1, size),
                    "{size}: {}",
                    String::from_utf8_lossy(&output.stderr)
                );
            });
        }
    });
    thread::sleep(2 * MOMENT);
    let share = cpu_share(server.pid(), || thread::sleep(10 * MOMENT));
    assert!(share < IDLE_SHARE && !server.has_exited(), "the idle server uses {share} of a core");
    server.kill();
    assert_fails_in_one_line(
        example("echo").args(["--connect", &address]).output().unwrap(),
        "refused",
    );
}

#[test]
fn info_rpc_and_help_print_what_they_promise() {
    let _deadline = deadline(120);
    let info = stdout_of(&mut example("info"));
    assert!(
        [&*ucx::Version::loaded().to_string(), "loaded from /", "tcp", "lo"]
            .iter()
            .all(|text| info.contains(text)),
        "{info}"
    );
    assert_eq!(stdout_of(example("rpc").args(["word", "--address", HOST])), "word -> WORD\n");
    for name in ["transfer", "info", "echo", "rpc", "store"] {
        assert!(stdout_of(example(name).arg("--help")).contains("Usage:"));
    }
}

#[test]
fn store_loses_no_update_between_clients() {
    let _deadline = deadline(120);
    for transports in ["all", NETWORK] {
        let arguments = ["a", "b", "a", "seventeen-letters", "--address", HOST];
        let output = stdout_of(example("store").env("UCX_TLS", transports).args(arguments));
        assert_eq!(output, "a: 6\nb: 3\na: 6\nseventeen-letters: 3\n");
    }
    let too_many = (0..65).map(|number| number.to_string());
    assert_fails_in_one_line(
        example("store").args(["--address", HOST]).args(too_many).output().unwrap(),
        "full",
    );
}

#[test]
fn an_example_ends_with_an_error_if_its_peer_process_fails_to_start() {
    let _deadline = deadline(60);
    for name in ["transfer", "kv_cache"] {
        let mut first = Peer::start(example(name).stdout(Stdio::null()));
        let children = format!("/proc/{0}/task/{0}/children", first.pid());
        while fs::read_to_string(&children).unwrap().is_empty() {
            thread::yield_now();
        }
        first.signal_child(libc::SIGKILL);
        assert_eq!(first.wait().code(), Some(1), "{name}");
    }
}
