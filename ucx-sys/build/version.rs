//! Reads the headers' version and tells dependents about it.

use std::fs;
use std::path::Path;

/// Minor versions of UCX 1: the oldest supported, and the newest with a cfg of its own.
const OLDEST: u32 = 13;
pub const NEWEST: u32 = 22;

/// The minor version of the headers under `include`.
pub fn read(include: &Path) -> Result<u32, String> {
    let path = include.join("ucp/api/ucp_version.h");
    println!("cargo::rerun-if-changed={}", path.display());
    let text = fs::read_to_string(&path).map_err(|e| format!("{}: {e}", path.display()))?;
    let number = |name: &str| -> Option<u32> {
        let line =
            text.lines().find_map(|line| line.strip_prefix("#define ")?.strip_prefix(name))?;
        line.trim().parse().ok()
    };
    match (number("UCP_API_MAJOR "), number("UCP_API_MINOR ")) {
        (Some(1), Some(minor)) if minor >= OLDEST => Ok(minor),
        (Some(major), Some(minor)) => Err(format!(
            "the UCX at {} is {major}.{minor}, but 1.{OLDEST} or a later 1.x is needed: \
             set UCX_DIR to one, or enable the `vendored` feature",
            include.display()
        )),
        _ => Err(format!("{} states no version; reinstall UCX", path.display())),
    }
}

/// Exports the version, and the cumulative cfgs: `ucx_1_20` means 1.20 or later.
pub fn export(minor: u32) {
    let cfgs =
        |last: u32| (OLDEST + 1..=last).map(|n| format!("ucx_1_{n}")).collect::<Vec<_>>().join(",");
    println!("cargo::metadata=version=1.{minor}");
    println!("cargo::metadata=cfgs={}", cfgs(minor.min(NEWEST)));
    println!("cargo::metadata=known_cfgs={}", cfgs(NEWEST));
}
