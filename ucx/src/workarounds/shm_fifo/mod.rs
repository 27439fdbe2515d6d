//! The ring in shared memory into which all of a worker's peers on this host write their messages.
//!
//! A sender takes the next slot by raising the head, fills it, and then sets its owner bit, whose
//! value alternates with each lap around the ring. The receiver reads strictly in order. UCX has no
//! call that reaches the ring, but its layout is what processes of different UCX versions agree on.
//! It is checked when the ring is found.
//!
//! UCX calls the ring a FIFO, and the names here follow its `uct/sm/mm/base/mm_iface.h`. Read
//! `Queue` first. `sharers.rs` finds out whether a live sender may still be writing to a slot.

pub(crate) mod sharers;

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::{self, offset_of};
use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::interpose::ORIGINAL;
use super::register::{DEAD_SENDERS_SLOT, SHM_REACH};

/// `uct_mm_fifo_ctl_t`, which comes before the slots, with cache lines of 64 bytes.
#[repr(C, align(64))]
struct FifoCtl {
    head: AtomicU64,
    signal_addrlen: libc::socklen_t,
    /// The socket at which senders wake the receiver.
    signal_sockaddr: libc::sockaddr_un,
    /// No slot before this one is unread.
    tail: AtomicU64,
    pid: libc::pid_t,
}

/// In the head: the receiver sleeps, and the next sender must wake it.
const HEAD_EVENT_ARMED: u64 = 1 << 63;

/// A slot, `uct_mm_fifo_element_t`, starts with its flags, a message id, a 16-bit length, and where a long message goes.
const HEADER_LEN: usize = 28;
/// `UCT_MM_FIFO_ELEM_FLAG_OWNER`. A sender sets it on odd laps, and clears it on even ones.
const FLAG_OWNER: u8 = 1;
const FLAG_INLINE: u8 = 2;
/// UCP has no handler for this id, so UCX logs the message and drops it.
const UNUSED_ID: u8 = 0;

/// What may be a ring that UCX has just made, until `Queue::measure` has checked it: where it is,
/// its socket, and that socket's name.
type FifoCandidate = (*const FifoCtl, RawFd, libc::sockaddr_un);

thread_local! {
    static CANDIDATES: RefCell<Option<Vec<FifoCandidate>>> = const { RefCell::new(None) };
}

/// Whether any workaround needs to find rings.
pub(super) fn are_wanted() -> bool {
    DEAD_SENDERS_SLOT.is_on() || SHM_REACH.is_on()
}

/// UCX has the kernel write the name of a ring's socket straight into the ring.
pub(super) unsafe extern "C" fn getsockname(
    fd: c_int,
    name: *mut libc::sockaddr,
    len: *mut libc::socklen_t,
) -> c_int {
    // SAFETY: this is `getsockname`, whose contract the caller keeps.
    let result = unsafe { (ORIGINAL.getsockname)(fd, name, len) };
    let control = name.wrapping_byte_sub(offset_of!(FifoCtl, signal_sockaddr)).cast::<FifoCtl>();
    if result == 0 && control.addr().is_multiple_of(crate::process::page_size()) {
        _ = CANDIDATES.try_with(|candidates| {
            if let Some(candidates) = &mut *candidates.borrow_mut() {
                candidates.extend(unix_name(fd).map(|name| (control.cast_const(), fd, name)));
            }
        });
    }
    result
}

fn unix_name(fd: RawFd) -> Option<libc::sockaddr_un> {
    // SAFETY: all zeroes is a valid address, and the call writes no more than its length.
    unsafe {
        let mut name: libc::sockaddr_un = mem::zeroed();
        let mut len = size_of_val(&name) as libc::socklen_t;
        let has_name = (ORIGINAL.getsockname)(fd, (&raw mut name).cast(), &mut len) == 0;
        (has_name && c_int::from(name.sun_family) == libc::AF_UNIX).then_some(name)
    }
}

/// One ring. It is valid only while its worker is alive.
pub(crate) struct Queue {
    control: *const FifoCtl,
    signal_fd: RawFd,
    slot_len: usize,
    slots: u64,
}

impl Queue {
    /// Returns the rings of the worker that `create` makes.
    ///
    /// # Safety
    ///
    /// They must be used only while that worker is alive and locked.
    pub(crate) unsafe fn made_by<T>(create: impl FnOnce() -> T) -> (T, Vec<Queue>) {
        let swap = |new| CANDIDATES.try_with(|candidates| candidates.replace(new)).ok().flatten();
        swap(are_wanted().then(Vec::new));
        let result = create();
        // UCX may have closed an interface again, and its socket with it.
        let is_open = |&(_, fd, noted): &FifoCandidate| {
            unix_name(fd).is_some_and(|name| name.sun_path == noted.sun_path)
        };
        let open = swap(None).into_iter().flatten().filter(is_open);
        // SAFETY: the ring lasts as long as its socket, and no peer can know of it yet.
        let queues = open.filter_map(|(control, fd, _)| unsafe { Queue::measure(control, fd) });
        (result, queues.collect())
    }

    /// Finds the size and number of the slots. In a new ring each slot has just `FLAG_OWNER` set,
    /// and zeroes follow each header and the last slot.
    ///
    /// # Safety
    ///
    /// `control` must be the start of a page of UCX's, and if that is a ring, nobody has written to it.
    unsafe fn measure(control: *const FifoCtl, signal_fd: RawFd) -> Option<Queue> {
        // SAFETY: the first slot's header is on that page. A ring has two slots or more, and room after them.
        unsafe {
            let byte = |offset: usize| control.add(1).cast::<u8>().add(offset).read();
            if (*control).pid != libc::getpid() || byte(0) != FLAG_OWNER {
                return None;
            }
            let slot_len = (HEADER_LEN..).find(|&offset| byte(offset) != 0)?;
            let slots =
                (0..).take_while(|index| byte(index * slot_len) == FLAG_OWNER).count() as u64;
            let is_ring = slot_len > HEADER_LEN && slots > 1 && slots.is_power_of_two();
            is_ring.then_some(Queue { control, signal_fd, slot_len, slots })
        }
    }

    /// The size of the segment that holds the ring, before it is rounded up to pages.
    pub(crate) fn segment_len(&self) -> usize {
        size_of::<FifoCtl>() + self.slots as usize * self.slot_len + align_of::<FifoCtl>() - 1
    }

    pub(crate) fn address(&self) -> usize {
        self.control.addr()
    }

    fn control(&self) -> &FifoCtl {
        // SAFETY: the worker is alive. Only the atomic fields ever change.
        unsafe { &*self.control }
    }

    fn slot(&self, index: u64) -> *mut u8 {
        let first = self.control.wrapping_add(1).cast::<u8>().cast_mut();
        first.wrapping_add((index % self.slots) as usize * self.slot_len)
    }

    fn flags(&self, index: u64) -> &AtomicU8 {
        // SAFETY: the slot is within the ring, and senders write this byte in one piece.
        unsafe { AtomicU8::from_ptr(self.slot(index)) }
    }

    /// The value that the owner bit has once slot number `index` is filled.
    fn owner_bit(&self, index: u64) -> u8 {
        if index & self.slots == 0 { 0 } else { FLAG_OWNER }
    }

    /// How many slots have been taken so far.
    pub(crate) fn head(&self) -> u64 {
        self.control().head.load(Acquire) & !HEAD_EVENT_ARMED
    }

    /// Whether the next sender will wake the receiver.
    pub(crate) fn is_armed(&self) -> bool {
        self.control().head.load(Relaxed) & HEAD_EVENT_ARMED != 0
    }

    /// The slots before `head` that are taken and not filled.
    pub(crate) fn unfinished(&self, head: u64) -> impl Iterator<Item = u64> {
        let unread = self.control().tail.load(Acquire)..head;
        unread
            .filter(|&index| self.flags(index).load(Acquire) & FLAG_OWNER != self.owner_bit(index))
    }

    /// Fills an unfinished slot with a message that nobody gets.
    ///
    /// # Safety
    ///
    /// Whoever took the slot must never write to it again.
    pub(crate) unsafe fn void(&self, index: u64) {
        let [low, high] = 1u16.to_ne_bytes();
        // SAFETY: the bytes are in the slot's header, which the caller says is nobody else's now.
        unsafe { self.slot(index).add(1).cast::<[u8; 3]>().write([UNUSED_ID, low, high]) };
        self.flags(index).store(self.owner_bit(index) | FLAG_INLINE, Release);
    }

    /// Wakes the receiver, as a sender would.
    pub(crate) fn ring_bell(&self) {
        let FifoCtl { signal_sockaddr, signal_addrlen, .. } = self.control();
        // SAFETY: both pointers are valid for their lengths. If the socket is full, a wake-up is
        // waiting already.
        unsafe {
            let (data, to) = (c"".as_ptr().cast(), (&raw const *signal_sockaddr).cast());
            libc::sendto(self.signal_fd, data, 1, libc::MSG_DONTWAIT, to, *signal_addrlen);
        }
    }
}

const _: () = assert!(offset_of!(FifoCtl, tail) == 128 && size_of::<FifoCtl>() == 192);
