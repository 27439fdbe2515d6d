//! `window`, the reference fabric: it acts as a PCIe bridge would, on files mapped from `/dev/shm`.
//!
//! It only ever writes to a peer's memory, with no remote reads or atomics, and it can
//! [inject link errors](inject). It connects the processes of one user on one host.
//!
//! | The trait's | Is |
//! |---|---|
//! | Segment | A mapped file. The peer that opens it removes its name |
//! | Window | A write-only mapping of that file |
//! | Doorbell | A Unix datagram socket |
//! | Liveness | A lock on a file, which the kernel releases when the process ends |

// This file implements the traits, and is the one to read first. `files.rs` has the system calls
// under it, and `faults.rs` the injected errors.

mod faults;
mod files;

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixDatagram;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::time::Duration;

use crate::{Address, Device, Fabric, LinkError, Note, Segment, Window};
pub use faults::{Faults, inject};
use files::{Mapping, Name, Presence};

/// The fabric of the transport `window`.
#[derive(Debug)]
pub struct WindowFabric {
    domain: u64,
    node: u64,
    segments: u64,
    bell: UnixDatagram,
    _bell_name: Name,
    /// Last, so that no file outlives the lock by which others find what to clean up.
    _presence: Presence,
}

/// An address is the domain that shares the files, and then the node that names them.
fn split(address: &Address) -> (u64, u64) {
    let both = u128::from_le_bytes(*address);
    (both as u64, (both >> 64) as u64)
}

impl Fabric for WindowFabric {
    const NAME: &'static str = "window";
    type Segment = FileSegment;
    type Window = FileWindow;

    fn devices() -> io::Result<Vec<Device>> {
        // A little behind UCX's own shared memory, so that UCX prefers that where it has both.
        let device = Device::new("files").same_host_only();
        Ok(vec![device.latency(Duration::from_nanos(150)).bandwidth(6_000_000_000)])
    }

    fn open(_device: &str) -> io::Result<WindowFabric> {
        files::remove_abandoned();
        let (domain, node) = (files::domain()?, files::random()?);
        let _presence = Presence::announce(node)?;
        let (bell, _bell_name) = files::bind(node)?;
        Ok(WindowFabric { domain, node, segments: 0, bell, _bell_name, _presence })
    }

    fn address(&self) -> Address {
        (u128::from(self.node) << 64 | u128::from(self.domain)).to_le_bytes()
    }

    fn can_reach(&self, peer: &Address) -> bool {
        split(peer).0 == self.domain
    }

    fn create_segment(&mut self, len: usize) -> io::Result<FileSegment> {
        self.segments += 1;
        let (mapping, _name) = files::create(self.node, self.segments, len)?;
        Ok(FileSegment { id: self.segments, mapping, _name })
    }

    fn open_window(
        &mut self,
        peer: &Address,
        segment: u64,
        len: usize,
    ) -> Result<FileWindow, LinkError> {
        if faults::strikes() {
            return Err(LinkError::Retry);
        }
        Ok(FileWindow { mapping: files::claim(split(peer).1, segment, len)?, damaged: false })
    }

    fn ring(&mut self, peer: &Address, note: &Note) -> Result<(), LinkError> {
        if faults::strikes() {
            return Err(LinkError::Retry);
        }
        let path = files::bell_path(split(peer).1);
        let sent = self.bell.send_to(note, &path).or_else(|error| match error.kind() {
            // Unread notes count against the socket that sent them, so one slow peer could
            // silence this one for all the others.
            ErrorKind::WouldBlock => {
                let fresh = UnixDatagram::unbound().map_err(|_| error)?;
                fresh.set_nonblocking(true)?;
                fresh.send_to(note, &path)
            }
            _ => Err(error),
        });
        match sent {
            Ok(_) if !faults::strikes() => Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error.into()),
            _ => Err(LinkError::Retry),
        }
    }

    fn next_note(&mut self) -> io::Result<Option<Note>> {
        let mut note = [0; size_of::<Note>()];
        match self.bell.recv(&mut note) {
            Ok(_) => Ok(Some(note)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn doorbell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    fn is_alive(&mut self, peer: &Address) -> bool {
        files::is_present(split(peer).1)
    }
}

/// A segment of [`WindowFabric`].
#[derive(Debug)]
pub struct FileSegment {
    id: u64,
    mapping: Mapping,
    _name: Name,
}

// SAFETY: the mapping is readable and stays in place until the drop. After that, a peer's writes
// go to a file that this process no longer maps.
unsafe impl Segment for FileSegment {
    fn id(&self) -> u64 {
        self.id
    }

    fn memory(&self) -> NonNull<[u8]> {
        self.mapping.memory()
    }
}

/// A window of [`WindowFabric`]. A write that is out of bounds or misaligned panics.
#[derive(Debug)]
pub struct FileWindow {
    mapping: Mapping,
    /// An injected error has hit a write since the last flush.
    damaged: bool,
}

impl FileWindow {
    #[inline(always)]
    fn target(&self, offset: usize, len: usize) -> *mut u8 {
        let memory = self.mapping.memory();
        assert!(offset.is_multiple_of(8) && offset <= memory.len() && len <= memory.len() - offset);
        memory.cast::<u8>().as_ptr().wrapping_add(offset)
    }
}

impl Window for FileWindow {
    #[inline(always)]
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        let target = self.target(offset, bytes.len());
        if faults::strikes() {
            self.damaged = true;
            // SAFETY: `target` has checked the range, which no reference of this window covers.
            return unsafe { target.write_bytes(0xEE, bytes.len()) };
        }
        // SAFETY: `target` has checked the range, and `bytes` cannot be in this mapping.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), target, bytes.len()) };
    }

    #[inline(always)]
    fn write_word(&mut self, offset: usize, word: u64) {
        let target = self.target(offset, size_of_val(&word));
        if faults::strikes() {
            return self.damaged = true;
        }
        // SAFETY: `target` has checked the range and the alignment. A relaxed store is a plain
        // write that cannot be torn.
        unsafe { AtomicU64::from_ptr(target.cast()) }.store(word, Ordering::Relaxed);
    }

    #[inline(always)]
    fn flush(&mut self) -> Result<(), LinkError> {
        fence(Ordering::Release);
        faults::verdict(std::mem::take(&mut self.damaged))
    }
}
