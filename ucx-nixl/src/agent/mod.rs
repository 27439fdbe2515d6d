//! NIXL's agent, whose methods are spread over three files. Read this one first. It has its
//! backends and memory, `peers` its metadata and notifications, and `transfers` its lists and
//! requests.

mod peers;
mod transfers;

use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fmt};

pub use self::transfers::{Options, PreparedList};
use crate::backend::{Backend, Params};
use crate::error::{Result, Status};
use crate::list::{List, MemType};
use crate::posix::Posix;
use crate::request::Meter;
use crate::sync::lock;
use crate::ucx::{Ucx, View};
use crate::{RegDescriptor, RemoteDescriptor, XferDescriptor, log};

/// The settings of NIXL's that matter here. An agent always makes progress and takes any thread's calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Config {
    /// The port for metadata, on every interface. It opens with the UCX backend.
    pub listen_port: Option<u16>,
    /// Whether requests give their figures. `NIXL_TELEMETRY_ENABLE` overrides it.
    pub capture_telemetry: bool,
}

/// An agent. Where a call takes a list of backends, an empty list means all of the agent's.
pub struct Agent {
    name: String,
    listen_port: Option<u16>,
    meter: Arc<Meter>,
    ucx: OnceLock<(Ucx, Params)>,
    posix: OnceLock<(Posix, Params)>,
    making_backend: Mutex<()>,
}

impl Agent {
    /// An agent with no backend yet.
    pub fn new(name: &str, config: Config) -> Result<Agent> {
        log::start();
        if name.is_empty() {
            return Err(Status::InvalidParam.because("an agent needs a name"));
        }
        let has_telemetry = match env::var("NIXL_TELEMETRY_ENABLE").as_deref() {
            Ok("") | Err(_) => config.capture_telemetry,
            Ok(value) => {
                ["y", "yes", "on", "1", "true", "enable"].contains(&&*value.to_lowercase())
            }
        };
        Ok(Agent {
            name: name.to_owned(),
            listen_port: config.listen_port,
            meter: Arc::new(Meter { has_telemetry, ..Meter::default() }),
            ucx: OnceLock::new(),
            posix: OnceLock::new(),
            making_backend: Mutex::new(()),
        })
    }

    /// Makes the backend of a plug-in, which can be done once.
    pub fn create_backend(&self, plugin: &str, params: Params) -> Result<Backend> {
        let (backend, _one_at_a_time) = (Backend::named(plugin)?, lock(&self.making_backend));
        if self.backend_params(backend).is_ok() {
            return Err(Status::InvalidParam
                .because(format_args!("the agent has its {plugin} backend already")));
        }
        match backend {
            Backend::Ucx => {
                _ = self.ucx.set((Ucx::new(&self.name, &params, self.listen_port)?, params))
            }
            Backend::Posix => _ = self.posix.set((Posix::new(&params), params)),
        }
        Ok(backend)
    }

    /// The parameters that a backend was made with.
    pub fn backend_params(&self, backend: Backend) -> Result<&Params> {
        let params = match backend {
            Backend::Ucx => self.ucx.get().map(|(_, params)| params),
            Backend::Posix => self.posix.get().map(|(_, params)| params),
        };
        params.ok_or_else(|| lacking(backend, Status::InvalidParam))
    }

    /// Registers `list` with the backends that have its memory type. One that succeeds is enough.
    ///
    /// # Safety
    ///
    /// Memory must stay valid until it is deregistered and its transfers have ended, and for as
    /// long as a peer may use it. No Rust reference to a block may be alive while it can be written.
    pub unsafe fn register(&self, list: &List<RegDescriptor>, backends: &[Backend]) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        let outcomes = unsafe {
            [
                self.ucx_for(list.mem_type, backends).map(|ucx| ucx.register(list)),
                self.posix_for(list.mem_type, backends).map(|posix| posix.register(list)),
            ]
        };
        match outcomes.into_iter().flatten().reduce(Result::or) {
            Some(outcome) => outcome.map_err(|error| Status::Backend.because(error)),
            None if backends.is_empty() => Err(no_backend_for(list.mem_type, Status::NotFound)),
            None => Err(no_backend_for(list.mem_type, Status::Backend)),
        }
    }

    /// Ends one registration of each range, which must be named exactly.
    pub fn deregister(&self, list: &List<RegDescriptor>, backends: &[Backend]) -> Result<()> {
        let outcomes = [
            self.ucx_for(list.mem_type, backends).map(|ucx| ucx.registry.remove(list)),
            self.posix_for(list.mem_type, backends).map(|posix| posix.registry.remove(list)),
        ];
        let outcome = outcomes.into_iter().flatten().reduce(Result::or);
        outcome.unwrap_or_else(|| Err(no_backend_for(list.mem_type, Status::NotFound)))
    }

    /// The size, mode and time of the file that each descriptor's metadata names, if it exists.
    pub fn query(
        &self,
        list: &List<RegDescriptor>,
        backends: &[Backend],
    ) -> Result<Vec<Option<Params>>> {
        match backends {
            [Backend::Posix] => Ok(Posix::query(list)),
            [Backend::Ucx] => Err(Status::NotSupported.because("only POSIX answers queries")),
            _ => Err(Status::InvalidParam.because("a query needs exactly one backend")),
        }
    }

    /// A view of this agent's GPU blocks.
    pub fn local_view(&self, list: &List<XferDescriptor>, backends: &[Backend]) -> Result<View> {
        self.require_ucx(backends, Status::NotFound)?.local_view(list)
    }

    /// A view of peers' GPU blocks. `None` is a gap.
    pub fn remote_view(
        &self,
        list: &List<Option<RemoteDescriptor>>,
        backends: &[Backend],
    ) -> Result<View> {
        self.require_ucx(backends, Status::NotFound)?.remote_view(list)
    }

    /// Gives metadata calls and notifications a moment to go out. Dropping the agent does that too.
    pub fn flush(&self) {
        self.ucx_among(&[]).inspect(|ucx| ucx.flush());
    }

    fn ucx_among(&self, backends: &[Backend]) -> Option<&Ucx> {
        self.ucx.get().map(|(ucx, _)| ucx).filter(|_| is_among(Backend::Ucx, backends))
    }

    /// The UCX backend, or the status `otherwise`: NIXL's status for a missing backend differs from
    /// call to call.
    fn require_ucx(&self, backends: &[Backend], otherwise: Status) -> Result<&Ucx> {
        self.ucx_among(backends).ok_or_else(|| lacking(Backend::Ucx, otherwise))
    }

    fn ucx_for(&self, mem_type: MemType, backends: &[Backend]) -> Option<&Ucx> {
        self.ucx_among(backends).filter(|_| Backend::Ucx.mem_types().contains(&mem_type))
    }

    fn posix_for(&self, mem_type: MemType, backends: &[Backend]) -> Option<&Posix> {
        let fits =
            is_among(Backend::Posix, backends) && Backend::Posix.mem_types().contains(&mem_type);
        self.posix.get().map(|(posix, _)| posix).filter(|_| fits)
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Agent").field("name", &self.name).finish_non_exhaustive()
    }
}

fn is_among(backend: Backend, backends: &[Backend]) -> bool {
    backends.is_empty() || backends.contains(&backend)
}

fn lacking(backend: Backend, status: Status) -> crate::Error {
    status.because(format_args!(
        "this needs the {} backend: create it, and name no other",
        backend.name()
    ))
}

fn no_backend_for(mem_type: MemType, status: Status) -> crate::Error {
    status.because(format_args!(
        "no backend for {mem_type:?} memory is created and chosen; UCX has Dram and Vram, and POSIX Dram and File"
    ))
}
