//! The example plug-in, under UCX's own unmodified tools.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, process, thread};

use ucx_test_support::{Hosts, Peer, deadline, example, role};

fn library() -> PathBuf {
    example("libuct_window.so").get_program().into()
}

/// A directory with the plug-in installed in it.
struct Installed(PathBuf);

impl Installed {
    fn new(test: &str) -> Installed {
        let directory =
            Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{test}-{}", process::id()));
        fs::create_dir_all(&directory).unwrap();
        fs::copy(library(), directory.join("libuct_window.so.0")).unwrap();
        Installed(directory)
    }

    /// One of the tools of the UCX under test. The plug-in's path is its only setting for it.
    fn tool(&self, name: &str) -> Command {
        let libraries = Path::new(ucx_sys::LIB_DIR.unwrap());
        let mut command = Command::new(libraries.join("../bin").join(name));
        command.env_clear().env("LD_LIBRARY_PATH", libraries).env("UCX_NET_DEVICES", "lo");
        command.env("UCX_PLUGIN_PATH", &self.0);
        command
    }
}

impl Drop for Installed {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

/// Whether the command succeeded, and all that it printed.
fn run(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (
        output.status.success(),
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into(),
    )
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_22)), ignore = "needs an installed UCX 1.22")]
fn ucx_info_lists_window() {
    let _deadline = deadline(30);
    let installed = Installed::new("info");
    let (succeeded, text) = run(installed.tool("ucx_info").arg("-d"));
    assert!(succeeded && !text.contains("ERROR"), "{text}");
    let section = text.split("Memory domain: ").find(|it| it.starts_with("window")).expect(&text);
    for line in ["Transport: window", "am_bcopy: <= 16448", "error handling: peer failure"] {
        assert!(section.contains(line), "{section}");
    }
    let (_, without) = run(installed.tool("ucx_info").arg("-d").env_remove("UCX_PLUGIN_PATH"));
    assert!(without.contains("Transport: tcp") && !without.contains("window"), "{without}");
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_22)), ignore = "needs an installed UCX 1.22")]
fn ucx_silently_skips_a_plug_in_with_another_file_name() {
    let _deadline = deadline(30);
    let installed = Installed::new("names");
    let proper = installed.0.join("libuct_window.so.0");
    fs::copy(&proper, installed.0.join("libuct_window.so")).unwrap();
    fs::rename(&proper, installed.0.join("libuct_my_window.so.0")).unwrap();
    let (succeeded, text) = run(installed.tool("ucx_info").arg("-d"));
    assert!(succeeded && text.contains("Transport: tcp") && !text.contains("window"), "{text}");
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_22)), ignore = "needs an installed UCX 1.22")]
fn ucx_perftest_runs_tag_lat_and_tag_bw_over_window() {
    let _deadline = deadline(90);
    let installed = Installed::new("perftest");
    // Its server listens on every address, so both ends run on a host that has only loopback.
    let hosts = Hosts::new(0);
    for case in ["tag_lat -s 8", "tag_lat -s 8 -e -E sleep", "tag_bw -s 8", "tag_bw -s 300000"] {
        let perftest = || {
            let mut command = installed.tool("ucx_perftest");
            hosts.a.enter(&mut command).env("UCX_NET_DEVICES", "lo");
            command.env("UCX_TLS", "window").env("UCX_PROTO_INFO", "y");
            command
        };
        let mut server = Peer::start(perftest().stdout(Stdio::null()));
        let arguments = format!("127.0.0.1 -n 100 -w 10 -t {case}");
        let (succeeded, text) = loop {
            match run(perftest().args(arguments.split(' '))) {
                (false, text) if text.contains("Connection refused") && !server.has_exited() => {}
                outcome => break outcome,
            }
            thread::sleep(Duration::from_millis(20));
        };
        assert!(succeeded && text.contains("window/files"), "{case}: {text}");
        let summary = text.lines().find_map(|line| line.strip_prefix("Final:")).expect(&text);
        assert_eq!(summary.split_whitespace().next(), Some("100"), "{case}: {text}");
        server.join();
    }
}

#[test]
fn the_plug_in_has_no_ucx_of_its_own() {
    let (succeeded, symbols) = run(Command::new("nm").arg(library()));
    assert!(succeeded && symbols.contains(" T ucs_module_global_init"), "{symbols}");
    assert_eq!(symbols.contains(" U uct_component_register"), !cfg!(ucx_vendored));
    for function in ["uct_component_register", "ucs_log_dispatch", "ucp_get_version"] {
        let defines =
            |line: &&str| line.ends_with(&format!(" {function}")) && !line.contains(" U ");
        assert_eq!(symbols.lines().find(defines), None);
    }
}

/// This program has `window` already wherever the plug-in could work, so each build refuses it.
#[test]
#[allow(unsafe_code)]
fn a_plug_in_that_cannot_work_says_why() {
    if role().is_some() {
        let path = std::ffi::CString::new(library().to_str().unwrap()).unwrap();
        // SAFETY: this loads and starts the plug-in as UCX does, in a process that does no more.
        let status = unsafe {
            let module = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
            let start = libc::dlsym(module, c"ucs_module_global_init".as_ptr());
            assert!(!module.is_null() && !start.is_null());
            std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> i8>(start)()
        };
        return assert_eq!(status, ucx_sys::UCS_ERR_UNSUPPORTED);
    }
    let _deadline = deadline(30);
    let (succeeded, text) = run(Peer::command("loader").stdout(Stdio::piped()));
    let reason = match (cfg!(ucx_vendored), cfg!(ucx_1_22)) {
        (true, _) => "built for the vendored UCX",
        (_, true) => "already has a transport `window`",
        (_, false) => "is loaded: run on UCX 1.22",
    };
    assert!(succeeded && text.contains(reason), "{text}");
}
