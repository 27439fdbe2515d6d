//! An agent's settings, and the two UCX contexts that they make.

#[cfg(feature = "cuda")]
use std::num::NonZeroU32;
use std::sync::LazyLock;
use std::time::Duration;
use std::{env, thread};

use ucx::{Context, ContextBuilder, Features, Version};

use crate::error::Result;
use crate::wire::packed;

/// More threads than this gain little, as memory bandwidth is then the limit.
const DEFAULT_COPY_THREADS: usize = 4;
const MAX_COPY_THREADS: usize = 256;

/// Defaults for the stock context. The first is our own; NIXL sets the others, to the same values.
static STOCK_SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let mut settings = known(&[
        // By default each progress copies one block by CMA, and also polls the sockets.
        ("SCOPY_TX_QUOTA", "32"),
        // Without this, UCX moves blocks within a host by TCP instead of CMA.
        ("RNDV_THRESH", "inf"),
        // These two let writes land in any order, which is safe because our flush ends with a read
        // of the written memory (`endpoint/read_back.rs` in `ucx`).
        ("IB_PCI_RELAXED_ORDERING", "try"),
        ("RC_FENCE", "none"),
        ("MAX_HCA_PER_GPU", "auto"),
        ("RC_GDA_NUM_CHANNELS", "4"),
        ("IB_AH_CACHE_TTL", "0"),
    ]);
    settings.extend((Version::loaded().minor() >= 14).then_some(("MAX_RMA_RAILS", "2")));
    settings
});

/// EFA hosts have more devices, and longer addresses, than UCX's defaults allow for.
static STOCK_SETTINGS_ON_EFA: LazyLock<Settings> =
    LazyLock::new(|| known(&[("ADDRESS_VERSION", "v2"), ("MAX_COMPONENT_MDS", "32")]));

type Settings = Vec<(&'static str, &'static str)>;

/// Those of `settings` that the loaded UCX has, which depends on its version and its modules.
fn known(settings: &[(&'static str, &'static str)]) -> Settings {
    settings.iter().copied().filter(|(name, _)| ucx::raw::has_setting(name)).collect()
}

fn with_defaults(builder: ContextBuilder, settings: &Settings) -> ContextBuilder {
    settings.iter().fold(builder, |builder, (name, value)| builder.set_default(name, value))
}

/// The settings for [`Agent::new_configured`](crate::Agent::new_configured).
#[derive(Clone, Debug)]
#[must_use]
pub struct AgentConfig {
    context: ContextBuilder,
    pub(crate) timeout: Duration,
    #[cfg_attr(not(feature = "etcd"), allow(dead_code))]
    pub(crate) etcd_endpoints: Option<String>,
    #[cfg_attr(not(feature = "etcd"), allow(dead_code))]
    pub(crate) etcd_namespace: Option<String>,
    copy_threads: Option<usize>,
    pub(crate) force_ucx: bool,
    #[cfg(feature = "cuda")]
    pub(crate) kernel_multiprocessors: Option<NonZeroU32>,
    #[cfg(feature = "cuda")]
    pub(crate) gpu: Option<ucx_device::Gpu>,
}

impl Default for AgentConfig {
    fn default() -> AgentConfig {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        AgentConfig {
            context: Context::builder(),
            timeout: Duration::from_secs(10),
            etcd_endpoints: variable("NIXL_ETCD_ENDPOINTS"),
            etcd_namespace: variable("NIXL_ETCD_NAMESPACE"),
            copy_threads: None,
            force_ucx: false,
            #[cfg(feature = "cuda")]
            kernel_multiprocessors: None,
            #[cfg(feature = "cuda")]
            gpu: None,
        }
    }
}

impl AgentConfig {
    /// UCX's settings: devices, transports, the error mode and so on. The agent chooses the
    /// features and `stock_peers` itself.
    pub fn context(self, context: ContextBuilder) -> Self {
        AgentConfig { context, ..self }
    }

    /// The deadline for connecting, for each exchange of metadata, and for the transfers of an
    /// invalidated peer to end. The default is 10 s. A transfer has
    /// [its own](crate::XferRequest::with_timeout).
    pub fn timeout(self, timeout: Duration) -> Self {
        AgentConfig { timeout, ..self }
    }

    /// The members of an etcd, as `http://host:port` with commas between. The default is
    /// `NIXL_ETCD_ENDPOINTS`, from the environment or from NIXL's configuration file.
    pub fn etcd(self, endpoints: &str) -> Self {
        AgentConfig { etcd_endpoints: Some(endpoints.into()), ..self }
    }

    /// The prefix of keys in etcd. The default is `NIXL_ETCD_NAMESPACE`, from the same two places,
    /// or else `/nixl/agents/`.
    pub fn etcd_namespace(self, namespace: &str) -> Self {
        AgentConfig { etcd_namespace: Some(namespace.into()), ..self }
    }

    /// How many threads share a large copy of host memory, from 1 to 256; other numbers count as the
    /// nearest of those. The default is 4, or fewer if the process has fewer cores. They start with
    /// the first such copy, and sleep when idle.
    pub fn copy_threads(self, count: usize) -> Self {
        AgentConfig { copy_threads: Some(count), ..self }
    }

    /// Makes every transfer take [UCX's own path](crate::XferPath::Rma), as NIXL's do. The agent then
    /// loads no kernel, so peers' packed transfers of its GPU memory fall back on that path too.
    pub fn force_ucx(self, force_ucx: bool) -> Self {
        AgentConfig { force_ucx, ..self }
    }

    /// The most multiprocessors of a GPU that the copy kernel may take from other work. The default,
    /// and the meaning of 0, is a quarter of them.
    #[cfg(feature = "cuda")]
    pub fn kernel_multiprocessors(self, count: u32) -> Self {
        AgentConfig { kernel_multiprocessors: NonZeroU32::new(count), ..self }
    }

    /// The GPU whose kernels use the agent's [views](crate::Agent::prep_mem_view). Pools and
    /// transfers need no such setting.
    #[cfg(feature = "cuda")]
    pub fn gpu(self, gpu: &ucx_device::Gpu) -> Self {
        AgentConfig { gpu: Some(gpu.clone()), ..self }
    }

    pub(crate) fn copy_thread_count(&self) -> usize {
        let usual =
            || thread::available_parallelism().map_or(1, usize::from).min(DEFAULT_COPY_THREADS);
        self.copy_threads.unwrap_or_else(usual).clamp(1, MAX_COPY_THREADS)
    }

    fn stock_features(&self) -> Result<Features> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = &self.gpu {
            // This makes the GPU current, which is how UCX learns of it.
            drop(gpu.context_builder()?);
            if Version::loaded().minor() >= 20 {
                return Ok(Features::RMA | Features::DEVICE);
            }
        }
        Ok(Features::RMA)
    }

    /// The context of the stock worker, which NIXL connects to and all memory is registered with.
    /// Its lanes (a connection's transports) must be the ones that NIXL picks, which rules out
    /// shared memory for messages.
    pub(crate) fn stock_context(&self) -> Result<Context> {
        let builder = self.context.clone().features(self.stock_features()?).stock_peers(true);
        let builder = with_defaults(builder, &STOCK_SETTINGS);
        let context = builder.build()?;
        if !context.transports().iter().any(|transport| transport.name() == "srd") {
            return Ok(context);
        }
        drop(context);
        Ok(with_defaults(builder, &STOCK_SETTINGS_ON_EFA).build()?)
    }

    /// The context for messages between our own agents.
    pub(crate) fn native_context(&self) -> Result<Context> {
        let mut builder = self.context.clone().features(Features::empty()).stock_peers(false);
        // Its messages are all in host memory. With a GPU's transports UCX would have the
        // driver pin its own buffers, to no purpose. UCX before 1.21 cannot make a worker with
        // those transports turned off.
        if Version::loaded().minor() >= 21 {
            builder = builder.set("ACC_DEVICES", "");
        }
        // Both ends must agree on these, so no other setting may win.
        let size = packed::SEGMENT_BYTES.to_string();
        Ok(builder.set("TCP_TX_SEG_SIZE", &size).set("TCP_RX_SEG_SIZE", &size).build()?)
    }
}
