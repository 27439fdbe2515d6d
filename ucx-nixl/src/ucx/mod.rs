//! The UCX backend, which is one `ucx_agent::Agent`.
//!
//! Read `Ucx` here first. Its other methods are in `exchange.rs` (metadata) and `view.rs` (views
//! for GPU kernels). `params.rs` turns NIXL's parameters into the agent's settings, and
//! `hardware.rs` reports GPUs and cards that the loaded UCX cannot use.

mod exchange;
mod hardware;
mod params;
mod view;

use std::net::Ipv4Addr;
use std::time::Duration;

use ucx_agent::{Agent, DescList, RegistrationHandle, XferDlistHandle};

use self::exchange::Exchanges;
pub use self::exchange::Route;
pub use self::view::View;
use crate::backend::Params;
use crate::error::{Result, Status};
use crate::list::{List, MemType, as_runs};
use crate::registry::Registry;
use crate::sync::OwningProcess;
use crate::{RegDescriptor, StridedDescriptor};

/// How long an agent's end waits for each of: metadata calls, and notifications.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Ucx {
    pub agent: Agent,
    pub registry: Registry<RegistrationHandle>,
    exchanges: Exchanges,
    has_views: bool,
    process: OwningProcess,
}

impl Ucx {
    pub fn new(name: &str, params: &Params, listen_port: Option<u16>) -> Result<Ucx> {
        let mut config = params::agent_config(params)?;
        hardware::report_what_ucx_cannot_use();
        let gpu = hardware::gpu_for_views();
        if let Some(gpu) = &gpu {
            config = config.gpu(gpu);
        }
        let agent = Agent::new_configured(name, &config);
        let agent = agent.map_err(|error| Status::Backend.because(error))?;
        if let Some(port) = listen_port {
            agent.listen((Ipv4Addr::UNSPECIFIED, port))?;
        }
        Ok(Ucx {
            agent,
            registry: Registry::new(),
            exchanges: Exchanges::default(),
            has_views: gpu.is_some(),
            process: OwningProcess::default(),
        })
    }

    /// # Safety
    ///
    /// As for [`crate::Agent::register`].
    pub unsafe fn register(&self, list: &List<RegDescriptor>) -> Result<()> {
        let mem_type = list.mem_type.for_ucx()?;
        self.registry.add(list, |desc| {
            // SAFETY: the caller keeps the memory valid, so it needs no owner.
            Ok(unsafe { self.agent.register_memory(mem_type, desc.range(), ()) }?)
        })
    }

    pub fn prepare(
        &self,
        name: &str,
        mem_type: MemType,
        blocks: impl ExactSizeIterator<Item = StridedDescriptor> + Clone,
    ) -> Result<XferDlistHandle> {
        let mem_type = mem_type.for_ucx()?;
        // A run is refused if it spans two regions, though each of its blocks may be in one.
        if let Some(runs) = as_runs(blocks.clone())
            && let Ok(list) =
                self.agent.prepare_xfer_dlist(name, &DescList::from_descs(mem_type, runs))
        {
            return Ok(list);
        }
        Ok(self.agent.prepare_xfer_dlist(name, &DescList::from_descs(mem_type, blocks))?)
    }

    /// NIXL's users send a last notification and exit, since in NIXL it has been sent when the call
    /// returns.
    pub fn flush(&self) {
        self.exchanges.wait(FLUSH_TIMEOUT);
        self.flush_notifications();
    }

    /// Flushes notifications first. The flush at the agent's end reaches only loaded peers, and
    /// `nixl-sys` forgets all peers before then.
    pub fn forget_peer(&self, name: &str) -> ucx_agent::Result<()> {
        if self.agent.check_remote_metadata(name, None) {
            self.flush_notifications();
        }
        self.agent.invalidate_remote_md(name)
    }

    fn flush_notifications(&self) {
        if let Err(error) = self.agent.flush_notifications(FLUSH_TIMEOUT) {
            tracing::debug!("notifications may not have arrived: {error}");
        }
    }
}

impl Drop for Ucx {
    fn drop(&mut self) {
        if self.process.is_this_process() {
            self.flush();
        }
    }
}
