//! Lets the longest tests run in full on one UCX build, and briefly on the others.

use crate::IS_EMULATED;

/// Whether `TEST_BRIEFLY` is set.
pub fn is_brief() -> bool {
    std::env::var_os("TEST_BRIEFLY").is_some()
}

/// `full`, or a tenth of it in a brief or emulated run.
pub fn repeats(full: usize) -> usize {
    if is_brief() || IS_EMULATED { full / 10 } else { full }
}

/// Whether the process runs under valgrind, and so is many times slower.
pub fn is_under_valgrind() -> bool {
    std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("vgpreload"))
}

/// A size in bytes, less whole MiB above 2 where RDMA is emulated and moves about 20 MB/s.
pub const fn scaled(bytes: usize) -> usize {
    const MIB: usize = 1 << 20;
    if IS_EMULATED && bytes > 2 * MIB { 2 * MIB + bytes % MIB } else { bytes }
}

/// How many times longer than usual anything may take.
pub const SLOWDOWN: u64 = if IS_EMULATED { 4 } else { 1 };

/// The share of a core that an idle process stays under. UD's timer wakes it ten times a second.
pub const IDLE_SHARE: f64 = if IS_EMULATED { 0.1 } else { 0.01 };
