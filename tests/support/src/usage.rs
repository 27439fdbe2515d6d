//! What a process holds and spends, from `/proc`.

use std::fs;
use std::time::{Duration, Instant};

/// A process's resources at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Open file descriptors.
    pub descriptors: usize,
    /// Memory mappings.
    pub mappings: usize,
    /// Resident memory.
    pub resident_bytes: usize,
    /// Memory that RDMA cards have pinned.
    pub pinned_bytes: usize,
    /// Threads.
    pub threads: usize,
}

impl Usage {
    /// The usage of this process.
    pub fn now() -> Usage {
        Usage::of(std::process::id())
    }

    /// The usage of another process.
    pub fn of(pid: u32) -> Usage {
        let entries = |name| fs::read_dir(format!("/proc/{pid}/{name}")).unwrap().count();
        let text = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
        let status = text("status");
        let bytes = |name| {
            let value = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            value.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
        };
        Usage {
            descriptors: entries("fd"),
            mappings: text("maps").lines().count(),
            resident_bytes: bytes("VmRSS:"),
            pinned_bytes: bytes("VmPin:"),
            threads: entries("task"),
        }
    }
}

/// Keeps huge pages out of this process and its children, so that resident memory grows only by use.
///
/// Where they are always on, the kernel rounds each thread's stack up to 2 MiB, at a time of its own
/// choosing. That looks like a leak.
pub fn refuse_huge_pages() {
    // SAFETY: this option takes no pointer, and changes only how pages are backed.
    assert_eq!(unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, 1u64, 0u64, 0u64, 0u64) }, 0);
}

/// The share of one core that process `pid` uses while `during` runs.
pub fn cpu_share(pid: u32, during: impl FnOnce()) -> f64 {
    let spent = || {
        let mut clock = 0;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both calls write only to the locals they are given.
        unsafe {
            assert_eq!(libc::clock_getcpuclockid(pid as i32, &mut clock), 0);
            assert_eq!(libc::clock_gettime(clock, &mut time), 0);
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let (before, start) = (spent(), Instant::now());
    during();
    (spent() - before).as_secs_f64() / start.elapsed().as_secs_f64()
}
