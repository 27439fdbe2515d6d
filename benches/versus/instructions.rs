//! Counts instructions with callgrind, UCX's included.

use std::{env, fs, process};

use crate::cases::Contender;
use crate::report::Samples;
use crate::tools;

/// Each program has the functions `counted_sends`, for 16 sends, and `counted_rounds`, for 16 times
/// posting a receive, sending its message and waiting. A receive is the difference.
pub const PER_CALL: u64 = 16;

pub fn count(contender: &Contender) -> Samples {
    // Two lengths cancel what only the first calls do.
    let each = |function| {
        let [short, long] = [100, 1100].map(|calls| total(contender, function, calls));
        (long - short) / (1000 * PER_CALL) as f64
    };
    let send = each("counted_sends");
    let value =
        if contender.operation == "counted_send" { send } else { each("counted_rounds") - send };
    Samples { values: vec![value], transport: "shm, to itself".to_owned() }
}

fn total(contender: &Contender, function: &str, calls: usize) -> f64 {
    let file = env::temp_dir().join(format!("versus-{}.callgrind", process::id()));
    let mut command = tools::valgrind();
    command.args(["--tool=callgrind", "--quiet"]).arg(format!("--toggle-collect={function}"));
    command.arg(format!("--callgrind-out-file={}", file.display()));
    Contender { size: calls, ..contender.clone() }.append_to(&mut command, 0);
    // UCX's memory hooks rewrite code, which valgrind does not follow.
    assert!(command.env("UCX_MEM_EVENTS", "n").status().unwrap().success());
    let profile = fs::read_to_string(&file).unwrap();
    fs::remove_file(file).unwrap();
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap();
    total.parse().ok().filter(|&total| total > 0.0).expect("callgrind found the function")
}
