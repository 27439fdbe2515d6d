//! What a process asks of its RDMA devices, as `tests/c/verbs_log.c` records it.

use std::{env, fs, thread};

use crate::{DEVICE, c_library, isolated};

const VARIABLE: &str = "TEST_VERBS_LOG";

/// One request to a reliable queue pair.
#[derive(Debug, PartialEq)]
pub struct Posted {
    /// The device's name, without a port.
    pub device: String,
    /// `write`, `read` or `send`.
    pub kind: String,
    /// Its size.
    pub bytes: usize,
}

/// Runs `test` in a process of its own, with two devices if there are. Each call of its argument gives
/// the requests that were posted since the last.
pub fn with_verbs_log(test: impl FnOnce(&dyn Fn() -> Vec<Posted>)) {
    let file = env::temp_dir().join(thread::current().name().unwrap());
    let devices = [Some(DEVICE), option_env!("TEST_RDMA_SECOND_DEVICE")];
    let devices = Vec::from_iter(devices.into_iter().flatten()).join(",");
    let library = c_library("tests/c/verbs_log.c");
    let variables = [
        ("LD_PRELOAD", library.to_str().unwrap()),
        (VARIABLE, file.to_str().unwrap()),
        ("UCX_NET_DEVICES", &devices),
        // The mlx5 transports would go past libibverbs.
        ("UCX_TLS", "rc_v"),
    ];
    let take = || {
        let text = fs::read_to_string(&file).unwrap();
        fs::write(&file, "").unwrap();
        Vec::from_iter(text.lines().map(|line| {
            let words = Vec::from_iter(line.split(' '));
            Posted {
                device: words[0].into(),
                kind: words[1].into(),
                bytes: words[2].parse().unwrap(),
            }
        }))
    };
    isolated(&variables, || {
        test(&take);
        fs::remove_file(&file).unwrap();
    });
}

/// Checks that after its last write each device has read a byte, and gives where those reads end.
#[track_caller]
pub fn assert_read_back(log: &[Posted]) -> usize {
    // UCX's own flush writes no bytes.
    let is_put = |posted: &&Posted| posted.kind == "write" && posted.bytes > 0;
    let last_put = log.iter().rposition(|posted| is_put(&posted)).expect("a put went over RDMA");
    let read_of = |put: &Posted| {
        let read = Posted { device: put.device.clone(), kind: "read".into(), bytes: 1 };
        let found = log.iter().rposition(|posted| *posted == read);
        found.filter(|&at| at > last_put).unwrap_or_else(|| panic!("no {read:?} ends {log:?}"))
    };
    log.iter().filter(is_put).map(read_of).max().unwrap()
}
