//! Registered files, by fd or by path.

use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::{Arc, Weak};

use crate::RegDescriptor;
use crate::error::{Result, Status};

pub(crate) enum Registered {
    Memory,
    /// The caller's own fd. It is not duplicated, since a copy for each range could use up the
    /// process's fds.
    Lent(RawFd),
    Opened(File),
}

#[derive(Clone)]
pub(super) struct Block {
    /// It is gone once the range is deregistered.
    pub registration: Weak<Registered>,
    /// An address, or an offset in a file.
    pub start: usize,
    pub len: usize,
}

/// A registered file, as it was when a transfer was posted. The transfer takes an fd of its own
/// only when it gets to the file, since a request can have more files than a process may open.
pub(super) struct Posted {
    registration: Arc<Registered>,
    device_and_inode: (u64, u64),
}

impl Posted {
    pub fn new(registration: Arc<Registered>) -> io::Result<Posted> {
        Ok(Posted { device_and_inode: device_and_inode(&registration.hold()?)?, registration })
    }

    /// If the caller has closed its fd since the post, the number may be another file's by now.
    pub fn open(&self) -> io::Result<File> {
        let file = self.registration.hold()?;
        if device_and_inode(&file)? != self.device_and_inode {
            return Err(io::Error::other("its descriptor was closed during the transfer"));
        }
        Ok(file)
    }
}

fn device_and_inode(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|it| (it.dev(), it.ino()))
}

impl Registered {
    /// If the descriptor's metadata is like `rw,create:/path`, this opens that file, and the device
    /// id is only a name for it. Otherwise the device id is the caller's fd.
    pub(super) fn file(desc: &RegDescriptor, is_id_taken: bool) -> Result<Registered> {
        let Some((options, path)) = parse_path(&desc.metadata) else {
            return Ok(Registered::Lent(desc.dev_id.try_into().unwrap_or(-1)));
        };
        let refuse = |cause: &dyn std::fmt::Display| {
            Status::Backend.because(format_args!("cannot register {path:?}: {cause}"))
        };
        if is_id_taken {
            return Err(refuse(&"another file has its device id; give each its own"));
        }
        options.open(path).map(Registered::Opened).map_err(|error| refuse(&error))
    }

    /// The file under an fd of its own.
    fn hold(&self) -> io::Result<File> {
        match *self {
            Registered::Opened(ref file) => file.try_clone(),
            // SAFETY: the kernel checks the number, and nothing else owns the new fd.
            Registered::Lent(fd) => unsafe {
                match libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) {
                    -1 => Err(io::Error::last_os_error()),
                    copy => Ok(File::from_raw_fd(copy)),
                }
            },
            Registered::Memory => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}

fn parse_path(metadata: &[u8]) -> Option<(OpenOptions, &OsStr)> {
    let colon = metadata.iter().position(|&byte| byte == b':')?;
    let mut words = metadata[..colon].split(|&byte| byte == b',');
    let is_writable = match words.next()? {
        b"ro" => false,
        b"rw" => true,
        _ => return None,
    };
    let flags = words.try_fold(0, |flags, word| match word {
        b"direct" => Some(flags | libc::O_DIRECT),
        b"sync" => Some(flags | libc::O_SYNC),
        b"noatime" => Some(flags | libc::O_NOATIME),
        b"create" => Some(flags | libc::O_CREAT),
        _ => None,
    })?;
    let mut options = OpenOptions::new();
    options.read(true).write(is_writable).custom_flags(flags).mode(0o644);
    Some((options, OsStr::from_bytes(&metadata[colon + 1..])))
}
