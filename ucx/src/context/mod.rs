//! The context: UCX's configuration and devices, shared by workers and memory.
//!
//! Read `builder.rs` first: it applies this crate's defaults and makes UCX's context. `settings.rs`
//! wraps UCX's configuration, and `given.rs` finds out what the user has set. `transport.rs` lists
//! transports and devices, and `eventless.rs` finds those that cannot wake a worker.
//!
//! `Context`'s other methods are beside what they make: workers in `runtime/`, regions in
//! `memory/region.rs`, and registered buffers in `memory/registered.rs`.

mod builder;
mod eventless;
mod given;
pub(crate) mod settings;
pub(crate) mod transport;

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use ucx_sys as sys;

pub use builder::{ContextBuilder, ErrorMode, Features, IpVersion};
pub use transport::Transport;

use crate::buffer::MemoryType;
use crate::error::{Error, ErrorKind, Result};
use crate::process::cuda_hooks;
use crate::process::exit::Teardown;
use crate::process::library::older_than;
use crate::process::origin::Origin;
use crate::process::{fork, log};
use crate::workarounds::segment_sizes::SegmentSizes;
use crate::workarounds::shm_reach::Reach;

/// UCX's configuration and devices. It makes [workers](Context::worker) and
/// [exposes memory](Context::expose).
///
/// A context is `Send + Sync`, and cloning it is cheap. What it makes keeps it alive.
#[derive(Clone)]
pub struct Context(Arc<Inner>);

struct Inner {
    /// What higher layers keep until the context's last worker and region are gone.
    attachments: Attachments,
    raw: Arc<RawContext>,
}

/// UCX's handle and the facts about it, apart from `Inner::attachments`, so that an attachment can
/// hold this without making a cycle.
pub(crate) struct RawContext {
    pub(crate) profile: Profile,
    pub(crate) transports: Vec<Transport>,
    settings: HashMap<String, String>,
    /// What other crates keep until UCX has cleaned up.
    pub(crate) extensions: Attachments,
    pub(crate) reach: Reach,
    _live: fork::Live,
}

/// The facts about a context that its workers check operations against.
#[derive(Clone, Copy)]
pub(crate) struct Profile {
    pub(crate) handle: sys::ucp_context_h,
    pub(crate) origin: Origin,
    pub(crate) features: Features,
    pub(crate) error_mode: ErrorMode,
    pub(crate) ip_version: IpVersion,
    pub(crate) stock_peers: bool,
    /// Whether UCX can wake a sleeping worker. If not, the worker polls.
    pub(crate) has_events: bool,
    pub(crate) has_rdma: bool,
    /// Whether shared memory may carry endpoints in peer error mode.
    pub(crate) shm_error_handling: bool,
    /// Whether UCX uses its second protocol engine, which has no atomics in peer error mode.
    pub(crate) new_protocols: bool,
    /// The size of UCP's own buffers.
    pub(crate) segment_size: usize,
    pub(crate) segment_sizes: SegmentSizes,
    pub(crate) caches_registrations: bool,
    /// The size of one of UCX's requests.
    pub(crate) request_size: usize,
    memory_types: u64,
}

// SAFETY: the context is made with `mt_workers_shared`, so UCX locks it; the rest is plain data.
unsafe impl Send for Profile {}
// SAFETY: as for `Send`.
unsafe impl Sync for Profile {}

impl Profile {
    /// UCX would take memory of an unknown type for host memory, and crash on it.
    pub(crate) fn check_memory_type(&self, memory_type: MemoryType) -> Result<()> {
        let module = match memory_type {
            MemoryType::Host => return Ok(()),
            MemoryType::Cuda | MemoryType::CudaManaged => "cuda",
            MemoryType::Rocm | MemoryType::RocmManaged => "rocm",
            MemoryType::LevelZero | MemoryType::LevelZeroManaged => "ze",
        };
        if self.memory_types & 1 << memory_type.to_ucx() != 0 {
            let Some(fault) = (module == "cuda").then(cuda_hooks::fault).flatten() else {
                return Ok(());
            };
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "UCX would take GPU memory for the host's, as its libucm_cuda does not load \
                     ({fault}): install CUDA's runtime, libcudart, or add it to LD_LIBRARY_PATH"
                ),
            ));
        }
        let cure = if sys::VENDORED {
            format!("the vendored UCX has no {module} module, so set UCX_DIR to a UCX that has one")
        } else {
            format!(
                "use a UCX built with {module} support, install the GPU's driver, and let UCX_TLS \
                 and UCX_MODULES allow {module}"
            )
        };
        Err(Error::new(
            ErrorKind::Unsupported,
            format!("this context cannot use {memory_type:?} memory: {cure}"),
        ))
    }

    pub(crate) fn check_features(&self, needed: Features) -> Result<()> {
        if !self.features.contains(needed) {
            let name =
                needed.difference(self.features).iter_names().next().map_or("", |(name, _)| name);
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!(
                    "the context lacks Features::{name}: pass it to ContextBuilder::features, on both peers"
                ),
            ));
        }
        let why = match needed - self.usable_features() {
            Features::ATOMIC => {
                "this UCX has no atomics in peer error mode: build both peers' contexts with \
                 error_mode(ErrorMode::None)"
            }
            Features::RMA => {
                "this UCX has no put or get with PROTO_ENABLE=n: leave that setting out"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, why))
    }

    /// The features less those that the protocol engine in use would fail on.
    pub(crate) fn usable_features(&self) -> Features {
        match self.new_protocols {
            true if self.error_mode == ErrorMode::Peer => self.features - Features::ATOMIC,
            false if !older_than(22) => self.features - Features::RMA,
            _ => self.features,
        }
    }
}

impl Context {
    /// A context with this crate's defaults and the `UCX_*` environment variables.
    pub fn new() -> Result<Context> {
        Context::builder().build()
    }

    /// Starts a context with settings of your own.
    pub fn builder() -> ContextBuilder {
        ContextBuilder::default()
    }

    /// The transports and devices that the settings left this context.
    pub fn transports(&self) -> &[Transport] {
        &self.0.raw.transports
    }

    /// The operations that this context was built for.
    pub fn features(&self) -> Features {
        self.profile().features
    }

    /// Whether endpoints detect a peer's failure.
    pub fn error_mode(&self) -> ErrorMode {
        self.profile().error_mode
    }

    /// The value in effect of a setting, by its name less the `UCX_` prefix. For a transport's own
    /// setting that was left at UCX's default, and for an unknown name, it is `None`.
    pub fn setting(&self, name: &str) -> Option<&str> {
        self.0.raw.settings.get(name).map(String::as_str)
    }

    /// Succeeds if operations can use memory of this type, and names the cure if not.
    pub fn require_memory_type(&self, memory_type: MemoryType) -> Result<()> {
        self.profile().check_memory_type(memory_type)
    }

    pub(crate) fn profile(&self) -> &Profile {
        &self.0.raw.profile
    }

    pub(crate) fn raw(&self) -> &Arc<RawContext> {
        &self.0.raw
    }

    pub(crate) fn attachments(&self) -> &Attachments {
        &self.0.attachments
    }
}

/// At most one value of each type.
#[derive(Default)]
pub(crate) struct Attachments(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Attachments {
    pub(crate) fn get_or_insert<T: Any + Send + Sync>(&self, make: impl FnOnce() -> T) -> Arc<T> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let find = |all: &[Arc<dyn Any + Send + Sync>]| {
            all.iter().find_map(|any| any.clone().downcast().ok())
        };
        if let Some(found) = find(&lock()) {
            return found;
        }
        // `make` may be user code, so it runs unlocked. Of two racing values, the first counts.
        let made = Arc::new(make());
        let mut all = lock();
        find(&all).unwrap_or_else(|| {
            all.push(made.clone());
            made.clone()
        })
    }
}

/// Two contexts are equal if one is a clone of the other.
impl PartialEq for Context {
    fn eq(&self, other: &Context) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("features", &self.features())
            .field("error_mode", &self.error_mode())
            .field("transports", &self.transports())
            .finish_non_exhaustive()
    }
}

impl Drop for RawContext {
    fn drop(&mut self) {
        if let Some(_teardown) = Teardown::begin() {
            // SAFETY: every worker and memory handle holds this, so all of them are gone.
            unsafe { sys::ucp_cleanup(self.profile.handle) };
            log::deliver();
        }
    }
}
