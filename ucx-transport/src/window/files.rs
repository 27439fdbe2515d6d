//! The files of `window`: `/dev/shm/ucx-window-NODE.lock`, `.bell` and one for each segment.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::{fmt, process};

const DIRECTORY: &str = "/dev/shm";
const PREFIX: &str = "ucx-window-";
const OWNER_ONLY: u32 = 0o600;

fn path(node: u64, part: impl fmt::Display) -> PathBuf {
    format!("{DIRECTORY}/{PREFIX}{node:016x}.{part}").into()
}

pub fn bell_path(node: u64) -> PathBuf {
    path(node, "bell")
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// The same for all processes that see the same files and may open them.
pub fn domain() -> io::Result<u64> {
    let [boot, directory] = ["/proc/sys/kernel/random/boot_id", DIRECTORY].map(Path::new);
    let boot = fs::read(boot).map_err(naming(boot))?;
    let device = fs::metadata(directory).map_err(naming(directory))?.dev();
    // SAFETY: the call has no arguments and cannot fail.
    let user = unsafe { libc::geteuid() };
    let parts = boot.into_iter().map(u64::from).chain([device, user.into()]);
    Ok(parts.fold(0, |hash, part| (hash ^ part).wrapping_mul(0x0100_0000_01B3)))
}

pub fn random() -> io::Result<u64> {
    let (source, mut bytes) = (Path::new("/dev/urandom"), [0; 8]);
    File::open(source).and_then(|mut file| file.read_exact(&mut bytes)).map_err(naming(source))?;
    Ok(u64::from_le_bytes(bytes))
}

/// A file's name, which the process that made it removes on drop.
#[derive(Debug)]
pub struct Name(PathBuf, u32);

impl Name {
    fn new(path: PathBuf) -> Name {
        Name(path, process::id())
    }

    fn create(path: PathBuf) -> io::Result<(File, Name)> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create_new(true).mode(OWNER_ONLY);
        let file = options.open(&path).map_err(naming(&path))?;
        Ok((file, Name::new(path)))
    }

    fn is_ours(&self) -> bool {
        self.1 == process::id()
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        if self.is_ours() {
            _ = fs::remove_file(&self.0);
        }
    }
}

#[derive(Debug)]
pub struct Mapping(NonNull<[u8]>);

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}

impl Mapping {
    fn new(file: &File, len: usize, access: i32) -> io::Result<Mapping> {
        let fd = file.as_raw_fd();
        // SAFETY: the kernel chooses a range that nothing else uses.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, libc::MAP_SHARED, fd, 0) };
        match NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED) {
            Some(start) => Ok(Mapping(NonNull::slice_from_raw_parts(start, len))),
            None => Err(io::Error::last_os_error()),
        }
    }

    #[inline(always)]
    pub fn memory(&self) -> NonNull<[u8]> {
        self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and pointers into it end with it.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// Makes and maps a segment's file.
pub fn create(node: u64, segment: u64, len: usize) -> io::Result<(Mapping, Name)> {
    let (file, name) = Name::create(path(node, segment))?;
    // A sparse file would turn a full /dev/shm into a SIGBUS at the peer.
    let mapping = loop {
        // SAFETY: no memory is involved.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, len as libc::off_t) } {
            0 => break Mapping::new(&file, len, libc::PROT_READ | libc::PROT_WRITE),
            libc::EINTR => {}
            code => break Err(io::Error::from_raw_os_error(code)),
        }
    };
    let mapping = mapping.map_err(naming(&name.0))?;
    Ok((mapping, name))
}

/// Maps a peer's segment and removes its name, so that the memory goes with the last mapping.
pub fn claim(node: u64, segment: u64, len: usize) -> io::Result<Mapping> {
    let path = path(node, segment);
    let map = || {
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(&path)?;
        if file.metadata()?.len() < len as u64 {
            return Err(io::Error::other(format!("the segment is shorter than {len} bytes")));
        }
        Mapping::new(&file, len, libc::PROT_WRITE)
    };
    let mapping = map().map_err(naming(&path))?;
    _ = fs::remove_file(&path);
    Ok(mapping)
}

pub fn bind(node: u64) -> io::Result<(UnixDatagram, Name)> {
    let path = bell_path(node);
    let socket = UnixDatagram::bind(&path).map_err(naming(&path))?;
    let name = Name::new(path);
    fs::set_permissions(&name.0, Permissions::from_mode(OWNER_ONLY)).map_err(naming(&name.0))?;
    socket.set_nonblocking(true)?;
    Ok((socket, name))
}

fn try_lock(file: &File, kind: i32) -> io::Result<()> {
    // SAFETY: no memory is involved.
    match unsafe { libc::flock(file.as_raw_fd(), kind | libc::LOCK_NB) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The lock that shows a node to be alive.
///
/// A mapping holds it, not an fd, because a mapping can be kept from forked children. A child that
/// outlives its parent would otherwise make the parent look alive.
#[derive(Debug)]
pub struct Presence {
    name: Name,
    holder: Option<Mapping>,
}

impl Presence {
    pub fn announce(node: u64) -> io::Result<Presence> {
        // It gets its real name only when locked, or it could be cleaned up as abandoned.
        let (file, draft) = Name::create(path(node, "new"))?;
        let name = Name::new(path(node, "lock"));
        let lock = || {
            try_lock(&file, libc::LOCK_EX)?;
            let holder = Mapping::new(&file, 1, libc::PROT_NONE)?;
            // SAFETY: the range is the new mapping's, and the advice changes only forks.
            unsafe { libc::madvise(holder.memory().as_ptr().cast(), 1, libc::MADV_DONTFORK) };
            fs::rename(&draft.0, &name.0).map(|()| holder)
        };
        let holder = lock().map_err(naming(&name.0))?;
        Ok(Presence { name, holder: Some(holder) })
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        if !self.name.is_ours() {
            // A forked child lacks the mapping, and may have put something else in its place.
            std::mem::forget(self.holder.take());
        }
    }
}

/// Whether a node is alive. The files of one that was killed are removed.
pub fn is_present(node: u64) -> bool {
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    match options.open(path(node, "lock")) {
        Ok(file) if try_lock(&file, libc::LOCK_SH).is_ok() => {
            for (_, path) in listing().filter(|(owner, _)| *owner == node) {
                _ = fs::remove_file(path);
            }
            false
        }
        Ok(_) => true,
        // Running out of fds here says nothing about the peer.
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// Removes the files of all nodes that were killed.
pub fn remove_abandoned() {
    for (node, _) in listing().filter(|(_, path)| path.extension() == Some("lock".as_ref())) {
        is_present(node);
    }
}

fn listing() -> impl Iterator<Item = (u64, PathBuf)> {
    fs::read_dir(DIRECTORY).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let (node, _) = name.to_str()?.strip_prefix(PREFIX)?.split_once('.')?;
        Some((u64::from_str_radix(node, 16).ok()?, entry.path()))
    })
}
