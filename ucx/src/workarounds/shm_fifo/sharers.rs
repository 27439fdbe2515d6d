//! Finds out from `/proc` whether a live thread can be in the middle of a copy into shared memory.

use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, mem, process};

use crate::process::neighbour::is_posix_segment;

/// A thread that has run for this many clock ticks has finished any copy of one message.
const TICKS_FOR_A_COPY: u64 = 3;

/// A piece of shared memory, as `/proc/PID/maps` names it in every process.
pub(crate) struct Segment {
    device: String,
    inode: String,
    is_system_v: bool,
}

impl Segment {
    /// The segment that this process has mapped at `address`.
    pub(crate) fn at(address: usize) -> io::Result<Segment> {
        let maps = read("/proc/self/maps".as_ref())?.unwrap_or_default();
        let starts_there = |line: &&str| {
            line.split('-').next().and_then(|start| usize::from_str_radix(start, 16).ok())
                == Some(address)
        };
        match Vec::from_iter(maps.lines().find(starts_there).unwrap_or("").split_whitespace())[..] {
            [_, _, _, device, inode, path, ..] => Ok(Segment {
                device: device.to_owned(),
                inode: inode.to_owned(),
                is_system_v: path.starts_with("/SYSV"),
            }),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn mappings_in(&self, maps: &str) -> usize {
        let name = [&*self.device, &*self.inode];
        maps.lines().filter(|line| line.split_whitespace().skip(3).take(2).eq(name)).count()
    }

    fn system_v_status(&self) -> Option<libc::shmid_ds> {
        let id = self.inode.parse().ok().filter(|_| self.is_system_v)?;
        // SAFETY: all zeroes is a valid status, and the call writes only to that.
        unsafe {
            let mut status = mem::zeroed();
            (libc::shmctl(id, libc::IPC_STAT, &mut status) == 0).then_some(status)
        }
    }

    /// Sets permission bits of a segment that this process has made.
    pub(crate) fn add_to_mode(&self, bits: u16) -> io::Result<()> {
        if let (Some(mut status), Ok(id)) = (self.system_v_status(), self.inode.parse()) {
            status.shm_perm.mode |= bits;
            // SAFETY: the call only reads the status.
            let is_set = unsafe { libc::shmctl(id, libc::IPC_SET, &mut status) } == 0;
            return if is_set { Ok(()) } else { Err(io::Error::last_os_error()) };
        }
        // A `posix` segment has no name any more, but UCX keeps it open.
        let links = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.path());
        for link in links.filter(|link| is_posix_segment(link).unwrap_or(false)) {
            if let Some(file) =
                fs::metadata(&link).ok().filter(|it| it.ino().to_string() == self.inode)
            {
                return fs::set_permissions(
                    link,
                    Permissions::from_mode(file.mode() | u32::from(bits)),
                );
            }
        }
        Err(ErrorKind::NotFound.into())
    }

    /// When a process last unmapped it, or ended with it mapped. Only System V records that.
    pub(crate) fn last_left(&self) -> Option<SystemTime> {
        // The kernel rounds it down to a second, on a coarse clock.
        let second = self.system_v_status()?.shm_dtime as u64 + 2;
        Some(SystemTime::UNIX_EPOCH + Duration::from_secs(second))
    }

    /// The other threads that may have it mapped, apart from through this process's first mapping.
    pub(crate) fn writers(&self) -> io::Result<Vec<Thread>> {
        let (mut sharers, mut hidden, mut mappings) = (Vec::new(), Vec::new(), 0);
        for entry in fs::read_dir("/proc")? {
            let entry = entry?;
            let Ok(pid) = entry.file_name().to_string_lossy().parse::<u32>() else { continue };
            match read(&entry.path().join("maps")) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => hidden.push(entry),
                maps => {
                    let count = self.mappings_in(&maps?.unwrap_or_default());
                    mappings += count;
                    sharers.extend((count > usize::from(pid == process::id())).then_some(entry));
                }
            }
        }
        // System V counts its mappings. Any other segment is open only to its user and to root.
        match self.system_v_status() {
            Some(status) if status.shm_nattch as usize <= mappings => hidden.clear(),
            // The rest may be processes that `/proc` does not list, which could be stopped.
            Some(_) if hidden.is_empty() || !lists_every_process() => {
                return Err(ErrorKind::NotFound.into());
            }
            Some(_) => {}
            None => {
                let users = [0, fs::metadata("/proc/self")?.uid()];
                hidden.retain(|it| it.metadata().is_ok_and(|it| users.contains(&it.uid())));
            }
        }
        let mut threads = Vec::new();
        for process in sharers.iter().chain(&hidden) {
            match fs::read_dir(process.path().join("task")) {
                Err(error) if has_gone(&error) => {}
                tasks => {
                    for task in tasks? {
                        threads.push(Thread { path: task?.path(), first_ticks: None });
                    }
                }
            }
        }
        let this_thread = Path::new("/proc").join(fs::read_link("/proc/thread-self")?);
        threads.retain(|thread| thread.path != this_thread);
        Ok(threads)
    }
}

pub(crate) struct Thread {
    path: PathBuf,
    first_ticks: Option<u64>,
}

impl Thread {
    /// Whether a copy that it had begun before the first call is over: it has ended, sleeps, or has
    /// run since. One that is stopped, frozen, waiting for a page or starved may go on with it.
    pub(crate) fn has_moved_on(&mut self) -> io::Result<bool> {
        let Some(status) = read(&self.path.join("stat"))? else { return Ok(true) };
        // The fields follow the thread's name, which can hold anything.
        let fields = Vec::from_iter(status.rsplit(')').next().unwrap_or("").split_whitespace());
        // `utime`, which `stime` follows.
        const UTIME_INDEX: usize = 11;
        let ticks: u64 =
            fields.iter().skip(UTIME_INDEX).take(2).flat_map(|time| time.parse::<u64>()).sum();
        let has_run = ticks >= *self.first_ticks.get_or_insert(ticks) + TICKS_FOR_A_COPY;
        Ok(match fields.first() {
            Some(&("Z" | "X")) => true,
            Some(&("S" | "I")) => !self.is_held()?,
            _ => has_run,
        })
    }

    /// Whether it only seems to sleep, as in a paused container.
    fn is_held(&self) -> io::Result<bool> {
        let place = read(&self.path.join("wchan"))?.unwrap_or_default();
        if ["freez", "get_signal", "userfault"].iter().any(|word| place.contains(word)) {
            return Ok(true);
        }
        // Not every kernel names the place.
        let groups = read(&self.path.join("cgroup"))?.unwrap_or_default();
        let Some(group) = groups.lines().find_map(|line| line.strip_prefix("0::/")) else {
            return Ok(false);
        };
        let events = Path::new("/sys/fs/cgroup").join(group).join("cgroup.events");
        Ok(fs::read_to_string(events).is_ok_and(|events| events.contains("frozen 1")))
    }
}

/// Whether `/proc` lists every process. It does not in a container, which sees only its own pid
/// namespace, nor with `hidepid`.
fn lists_every_process() -> bool {
    const FIRST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|link| link.ino() == FIRST_PID_NAMESPACE)
        && Path::new("/proc/1").exists()
}

fn has_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

/// A file's text, or `None` if its process has gone.
fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if has_gone(&error) => Ok(None),
        Err(error) => Err(error),
    }
}
