//! Lets UCX use shared memory with a peer only if that works for both.
//!
//! `sysv` asks only whether two processes share the IPC namespace. But each must also be allowed to
//! attach the other's segments, look the other's pid up to notice its death, and wake it through a
//! socket of the network namespace.
//!
//! UCX asks a memory domain's `is_reachable` whenever it picks transports, for either end of any kind
//! of connection. So each context gives its own domains a copy of their `uct_mm_md_mapper_ops_t` in
//! which that function is stricter. Other users of UCX in the process keep the original.
//!
//! Both ends must choose alike, or UCX fails or aborts when their choices meet. So a context marks the
//! segments of its queues, and is stricter only with marked peers. Others get UCX's own choice.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io, mem, ptr};

use rustix::process::{getegid, geteuid};
use ucx_sys as sys;

use super::register::SHM_REACH;
use super::shm_fifo::Queue;
use super::shm_fifo::sharers::Segment;
use crate::process::neighbour::{self, Neighbour};
use crate::process::{log, page_size};

/// More than any release has in a `uct_mm_md_mapper_ops_t`, whose last one is `is_reachable`.
const MAX_OPERATIONS: usize = 32;
/// How long a verdict on a peer is reused. UCX asks many times while it picks one endpoint's
/// transports.
const FRESH_FOR: Duration = Duration::from_millis(100);
const MAX_VERDICTS: usize = 1 << 14;
/// The mark is a segment's permission for its owner to execute, which nothing else looks at.
const MARK: u16 = 0o100;

type OpenDomain = unsafe extern "C" fn(
    *mut Component,
    *const c_char,
    *const sys::uct_md_config_t,
    *mut sys::uct_md_h,
) -> sys::ucs_status_t;
type IsReachable = unsafe extern "C" fn(sys::uct_md_h, u64, *const c_void) -> c_int;

/// The start of `struct uct_component`. A `struct uct_md` starts with a pointer to its operations.
#[repr(C)]
struct Component {
    name: [c_char; 16],
    query_md_resources: usize,
    md_open: OpenDomain,
}

unsafe extern "C" {
    /// What `sysv` has for `is_reachable`.
    fn ucs_empty_function_return_one_int() -> c_int;
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    SystemV,
    Posix,
}

impl Kind {
    fn name(self) -> &'static str {
        if self == Kind::SystemV { "sysv" } else { "posix" }
    }

    /// # Safety
    ///
    /// `component` must be one of UCX's.
    unsafe fn of(component: *const Component) -> Option<Kind> {
        // SAFETY: its name is a C string.
        let name = unsafe { CStr::from_ptr((*component).name.as_ptr()) }.to_bytes();
        [Kind::SystemV, Kind::Posix].into_iter().find(|kind| kind.name().as_bytes() == name)
    }
}

/// `uct_mm_md_open`, which both components have.
static OPEN_DOMAIN: OnceLock<OpenDomain> = OnceLock::new();
/// The place of `is_reachable` among the operations.
static SLOT: OnceLock<usize> = OnceLock::new();

thread_local! {
    static OPENED: RefCell<Option<Vec<(Kind, sys::uct_md_h)>>> = const { RefCell::new(None) };
}

/// Starts to watch which domains are opened. Call it once.
pub(super) fn install() {
    let (mut list, mut count) = (ptr::null_mut(), 0);
    // SAFETY: UCX writes the two locals. Its components are writable statics with the layout above,
    // and an aligned word is written in one piece.
    unsafe {
        if !SHM_REACH.is_on() || sys::uct_query_components(&mut list, &mut count) != sys::UCS_OK {
            return;
        }
        for index in 0..count as usize {
            let component = list.add(index).read().cast::<Component>();
            if Kind::of(component).is_some()
                && ptr::fn_addr_eq(
                    *OPEN_DOMAIN.get_or_init(|| (*component).md_open),
                    (*component).md_open,
                )
            {
                (&raw mut (*component).md_open).write_volatile(open_domain);
            }
        }
        for index in 0..count as usize {
            let component = list.add(index).read();
            if Kind::of(component.cast()) == Some(Kind::SystemV) {
                find_slot(component).map(|slot| SLOT.set(slot));
            }
        }
        sys::uct_release_component_list(list);
    }
    if SLOT.get().is_none() {
        log::warn(c"cannot check UCX's shared memory: peers in other containers may not connect");
    }
}

/// # Safety
///
/// `system_v` must be that component.
unsafe fn find_slot(system_v: sys::uct_component_h) -> Option<usize> {
    let (mut config, mut domain) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: each object is used only between its making and release. The search stops within the
    // operations, which have that function on every tested release.
    unsafe {
        if sys::uct_md_config_read(system_v, ptr::null(), ptr::null(), &mut config) != sys::UCS_OK {
            return None;
        }
        let opened = sys::uct_md_open(system_v, c"sysv".as_ptr(), config, &mut domain);
        sys::uct_config_release(config.cast());
        (opened == sys::UCS_OK).then_some(())?;
        let operations = domain.cast::<*const usize>().read();
        let wanted = ucs_empty_function_return_one_int as *const () as usize;
        let slot = (0..MAX_OPERATIONS).find(|&slot| operations.add(slot).read() == wanted);
        sys::uct_md_close(domain);
        slot
    }
}

unsafe extern "C" fn open_domain(
    component: *mut Component,
    name: *const c_char,
    config: *const sys::uct_md_config_t,
    domain: *mut sys::uct_md_h,
) -> sys::ucs_status_t {
    let Some(open) = OPEN_DOMAIN.get() else { return sys::UCS_ERR_UNSUPPORTED };
    // SAFETY: this is `uct_mm_md_open`, whose contract the caller keeps.
    unsafe {
        let status = open(component, name, config, domain);
        if let Some(kind) = Kind::of(component).filter(|_| status == sys::UCS_OK) {
            _ = OPENED
                .try_with(|all| all.borrow_mut().as_mut().map(|all| all.push((kind, *domain))));
        }
        status
    }
}

/// The shared-memory domains that the making of one context has opened.
pub(crate) struct Opened(Vec<(Kind, sys::uct_md_h)>);

pub(crate) fn opened_by<T>(create: impl FnOnce() -> T) -> (T, Opened) {
    let swap = |new| OPENED.try_with(|opened| opened.replace(new)).ok().flatten();
    swap(Some(Vec::new()));
    (create(), Opened(swap(None).unwrap_or_default()))
}

/// What a context wants of shared memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Needs {
    /// Whether it sends messages through shared memory. If not, it only maps its peers' regions.
    pub(crate) sends_messages: bool,
    /// Whether it has a network transport to fall back on. If not, shared memory that works badly
    /// is still better than no connection.
    pub(crate) has_network: bool,
}

/// One context's tables. They must live until UCX has closed its domains.
#[derive(Default)]
pub(crate) struct Reach {
    #[allow(clippy::vec_box, reason = "UCX has their addresses")]
    tables: Vec<Box<Table>>,
    own_queues: Arc<Mutex<OwnQueues>>,
}

/// The segments that hold the context's queues.
#[derive(Default)]
struct OwnQueues {
    /// Their sizes in pages. UCX takes a peer's to be laid out alike.
    sizes: BTreeSet<usize>,
    are_marked: bool,
}

#[repr(C)]
struct Table {
    operations: [usize; MAX_OPERATIONS],
    original: IsReachable,
    kind: Kind,
    needs: Needs,
    own_queues: Arc<Mutex<OwnQueues>>,
    /// The verdict on each peer's queue, and when it was reached.
    verdicts: Mutex<HashMap<u64, (bool, Instant)>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Reach {
    /// # Safety
    ///
    /// The context must have no worker yet, and `is_in_use` tell which transports it has: UCX has
    /// closed the other domains again. The result must outlive the context.
    pub(crate) unsafe fn new(
        opened: Opened,
        needs: Needs,
        is_in_use: impl Fn(&str) -> bool,
    ) -> Reach {
        let (own_queues, mut tables) = (Arc::<Mutex<OwnQueues>>::default(), Vec::new());
        for kind in [Kind::SystemV, Kind::Posix].into_iter().filter(|kind| is_in_use(kind.name())) {
            let domain = opened.0.iter().rfind(|(its_kind, _)| *its_kind == kind);
            let (Some(&(_, domain)), Some(&slot)) = (domain, SLOT.get()) else { continue };
            // SAFETY: the domain is open and nothing uses it now. Its operations end at that slot.
            unsafe {
                let (pointer, mut operations) =
                    (domain.cast::<*const usize>(), [0; MAX_OPERATIONS]);
                pointer.read().copy_to_nonoverlapping(operations.as_mut_ptr(), slot + 1);
                let original =
                    mem::replace(&mut operations[slot], is_reachable as *const () as usize);
                tables.push(Box::new(Table {
                    operations,
                    original: mem::transmute::<usize, IsReachable>(original),
                    kind,
                    needs,
                    own_queues: own_queues.clone(),
                    verdicts: Mutex::default(),
                }));
                pointer.write(ptr::from_ref::<Table>(&tables[tables.len() - 1]).cast());
            }
        }
        Reach { tables, own_queues }
    }

    pub(crate) fn note_own_queues(&self, queues: &[Queue]) {
        let can_fall_back = |needs: Needs| needs.sends_messages && needs.has_network;
        let mark = |queue: &Queue| Segment::at(queue.address())?.add_to_mode(MARK);
        let mut own = lock(&self.own_queues);
        own.sizes.extend(queues.iter().map(|it| it.segment_len().div_ceil(page_size())));
        own.are_marked = self.tables.first().is_some_and(|table| can_fall_back(table.needs))
            && !queues.is_empty()
            && queues.iter().all(|queue| mark(queue).is_ok());
    }
}

unsafe extern "C" fn is_reachable(
    domain: sys::uct_md_h,
    queue: u64,
    address: *const c_void,
) -> c_int {
    // SAFETY: only a `Table` leads here, and it outlives its domain. The original gets its own arguments.
    unsafe {
        let table = &*domain.cast::<*const Table>().read();
        ((table.original)(domain, queue, address) != 0 && table.verdict(queue)).into()
    }
}

/// The segment that holds a peer's queue.
struct PeersQueue {
    len: usize,
    mode: u32,
    /// Whether that peer may attach this process's segments too.
    is_mutual: bool,
    /// 0 for a process outside this pid namespace.
    pid: u32,
}

impl Table {
    /// UCX aborts if an endpoint's transports would have to change. So the verdict on a peer that has
    /// gone, or cannot be examined just now, stays what it was.
    fn verdict(&self, queue: u64) -> bool {
        let mut verdicts = lock(&self.verdicts);
        let earlier = verdicts.get(&queue).copied();
        if let Some((verdict, _)) = earlier.filter(|(_, when)| when.elapsed() < FRESH_FOR) {
            return verdict;
        }
        let examined = match self.kind {
            Kind::SystemV => self.examine_system_v(queue),
            Kind::Posix => self.examine_posix(queue),
        };
        let verdict = examined.unwrap_or_else(|error| {
            error.kind() != io::ErrorKind::PermissionDenied && earlier.is_none_or(|(was, _)| was)
        });
        if verdicts.len() >= MAX_VERDICTS {
            verdicts.clear();
        }
        verdicts.insert(queue, (verdict, Instant::now()));
        verdict
    }

    fn examine_system_v(&self, id: u64) -> io::Result<bool> {
        // SAFETY: all zeroes is a valid status, and the call writes only to that.
        let status = unsafe {
            let mut status: libc::shmid_ds = mem::zeroed();
            if libc::shmctl(id as c_int, libc::IPC_STAT, &mut status) != 0 {
                return Err(io::Error::last_os_error());
            }
            status
        };
        // Segments have the mode 0660. Root can attach any, but its peer must attach root's too.
        let owner = status.shm_perm;
        let is_mutual = owner.uid == geteuid().as_raw() || owner.gid == getegid().as_raw();
        self.can_exchange_messages(PeersQueue {
            len: status.shm_segsz,
            mode: owner.mode.into(),
            is_mutual,
            pid: status.shm_cpid as u32,
        })
    }

    fn examine_posix(&self, id: u64) -> io::Result<bool> {
        // With `POSIX_USE_PROC_LINK=n`, the id does not say whose the segment is.
        let Some((pid, link)) = neighbour::posix_segment_link(id) else { return Ok(true) };
        // The worker may be gone, and its fd's number have passed to any other file.
        if !neighbour::is_posix_segment(&link)? {
            return Ok(false);
        }
        let file = fs::metadata(link)?;
        let is_mutual = file.uid() == geteuid().as_raw();
        self.can_exchange_messages(PeersQueue {
            len: file.len() as usize,
            mode: file.mode(),
            is_mutual,
            pid,
        })
    }

    fn can_exchange_messages(&self, queue: PeersQueue) -> io::Result<bool> {
        if !self.needs.sends_messages {
            return Ok(true);
        }
        let own = lock(&self.own_queues);
        if !own.sizes.is_empty() && !own.sizes.contains(&queue.len.div_ceil(page_size())) {
            log::warn(c"a peer on this host has another MM_FIFO_SIZE or MM_FIFO_ELEM_SIZE, so it is not reached by shared memory");
            return Ok(false);
        }
        let are_both_marked = own.are_marked && queue.mode & u32::from(MARK) != 0;
        if !are_both_marked || queue.pid == std::process::id() {
            return Ok(true);
        }
        let Some(peer) = Neighbour::new(queue.pid).filter(|_| queue.is_mutual) else {
            return Ok(false);
        };
        Ok(peer.shares_pid_namespace()? && peer.shares_network_namespace()?)
    }
}
