//! What `/proc` tells of another process on this host, to anyone who asks.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io, process};

/// A process, by its pid in this pid namespace.
pub(crate) struct Neighbour(PathBuf);

impl Neighbour {
    /// `None` if that is no pid, or `/proc` was mounted for another pid namespace than this one.
    pub(crate) fn new(pid: u32) -> Option<Neighbour> {
        let is_ours = fs::read_link("/proc/self").ok()? == Path::new(&process::id().to_string());
        (is_ours && pid != 0).then(|| Neighbour(format!("/proc/{pid}").into()))
    }

    fn status(&self, field: &str) -> io::Result<String> {
        let status = fs::read(self.0.join("status"))?;
        let status = String::from_utf8_lossy(&status);
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value.unwrap_or_default().trim().to_owned())
    }

    /// Whether it is in this process's pid namespace. If not, it is in a nested one, where it has a
    /// second pid.
    pub(crate) fn shares_pid_namespace(&self) -> io::Result<bool> {
        Ok(self.status("NSpid")?.split_whitespace().count() <= 1)
    }

    /// Only those who may trace it can read `ns/net`, but each namespace has its own files in `net`.
    pub(crate) fn shares_network_namespace(&self) -> io::Result<bool> {
        let inode = |process: &Path| fs::metadata(process.join("net/unix")).map(|it| it.ino());
        Ok(inode(&self.0)? == inode("/proc/self".as_ref())?)
    }

    /// The inode of the file or segment that it has mapped, shared, from `address` on.
    pub(crate) fn shared_mapping_at(&self, address: u64) -> io::Result<Option<u64>> {
        let (maps, start) = (fs::read(self.0.join("maps"))?, format!("{address:x}-"));
        let maps = String::from_utf8_lossy(&maps);
        let line = maps.lines().find(|line| line.starts_with(&start)).unwrap_or_default();
        Ok(match Vec::from_iter(line.split_whitespace())[..] {
            [_, mode, _, _, inode, ..] if mode.ends_with('s') => inode.parse().ok(),
            _ => None,
        })
    }
}

/// The owner of one of UCX's `posix` segments and the link that UCX opens it by, if its id has those.
pub(crate) fn posix_segment_link(id: u64) -> Option<(u32, PathBuf)> {
    const BY_PROC_LINK: u64 = 1 << 63;
    const FIELD_BITS: u32 = 30;
    let [pid, fd] = [id, id >> FIELD_BITS].map(|field| field as u32 % (1 << FIELD_BITS));
    (id & BY_PROC_LINK != 0).then(|| (pid, format!("/proc/{pid}/fd/{fd}").into()))
}

pub(crate) fn is_posix_segment(link: &Path) -> io::Result<bool> {
    Ok(fs::read_link(link)?.to_string_lossy().contains("/ucx_shm_posix_"))
}
