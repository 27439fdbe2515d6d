//! A context's settings, and this crate's defaults.

use std::sync::Arc;
use std::time::Duration;

use ucx_sys as sys;

use super::eventless;
use super::settings::Settings;
use super::{Attachments, Context, Inner, Profile, RawContext, Transport, given, transport};
use crate::error::{Error, ErrorKind, Result};
use crate::locked_memory;
use crate::process::library::older_than;
use crate::process::origin::Origin;
use crate::process::{self, fork, log};
use crate::workarounds::interpose::{Role, making};
use crate::workarounds::segment_sizes::SegmentSizes;
use crate::workarounds::settings::Situation;
use crate::workarounds::shm_reach::{self, Needs, Reach};
use crate::workarounds::{self, request_pool};

bitflags::bitflags! {
    /// The operations that a context is built for. Both peers need the ones that they use.
    ///
    /// Active messages are always available. The default is `TAG | RMA | STREAM`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Features: u32 {
        /// Tagged messages.
        const TAG = 1;
        /// Put and get.
        const RMA = 1 << 1;
        /// Byte streams.
        const STREAM = 1 << 2;
        /// Remote atomics. From UCX 1.16 on they also need [`ErrorMode::None`].
        const ATOMIC = 1 << 3;
        /// Transfers that GPU kernels start. Needs UCX 1.20.
        const DEVICE = 1 << 4;
    }
}

impl Default for Features {
    fn default() -> Features {
        Features::TAG | Features::RMA | Features::STREAM
    }
}

impl Features {
    fn to_ucx(self, has_events: bool) -> u64 {
        /// `UCP_FEATURE_DEVICE`, which older headers lack.
        const DEVICE: sys::ucp_feature = 1 << 8;
        let optional = [
            (Features::TAG, sys::UCP_FEATURE_TAG),
            (Features::RMA, sys::UCP_FEATURE_RMA),
            (Features::STREAM, sys::UCP_FEATURE_STREAM),
            (Features::ATOMIC, sys::UCP_FEATURE_AMO32 | sys::UCP_FEATURE_AMO64),
            (Features::DEVICE, DEVICE),
        ];
        let chosen = optional.into_iter().filter(|&(ours, _)| self.contains(ours));
        let wakeup = if has_events { sys::UCP_FEATURE_WAKEUP } else { 0 };
        chosen.fold(sys::UCP_FEATURE_AM | wakeup, |all, (_, theirs)| all | theirs).into()
    }
}

/// Whether endpoints detect a peer's failure. Both peers must use the same mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorMode {
    /// A lost peer is an error, and [`abort`](crate::Endpoint::abort) ends pending operations.
    #[default]
    Peer,
    /// No failure detection, which is UCX's own default. It allows single-copy transfers (CMA)
    /// between processes on one host, at a price:
    ///
    /// - A peer reached by worker address over shared memory can die unnoticed, and sends to it
    ///   succeed. A connection by socket address still reports the loss.
    /// - Operations that are pending when the peer dies may never end.
    /// - Abort, and a close that times out, refuse new operations but cannot end pending ones.
    /// - A buffer that is still pending when its worker is dropped is leaked, because the peer can
    ///   still reach it.
    None,
}

/// The kind of IP address that a context listens and connects on. UCX cannot mix the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum IpVersion {
    /// IPv4, the default.
    #[default]
    V4,
    /// IPv6.
    V6,
}

/// Builds a [`Context`].
///
/// A call here beats the `UCX_*` environment variables and UCX's `ucx.conf` files, which beat this
/// crate's defaults, which beat UCX's.
///
/// ```
/// let context = ucx::Context::builder().transports("tcp").net_devices("lo").build()?;
/// assert!(context.transports().iter().all(|transport| transport.name() == "tcp"));
/// # Ok::<(), ucx::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ContextBuilder {
    features: Features,
    error_mode: ErrorMode,
    stock_peers: bool,
    settings: Vec<(String, String)>,
    own_defaults: Vec<(String, String)>,
}

impl ContextBuilder {
    /// Replaces the set of operations to build for.
    pub fn features(mut self, features: Features) -> Self {
        self.features = features;
        self
    }

    /// Turns peer failure detection on or off.
    pub fn error_mode(mut self, mode: ErrorMode) -> Self {
        self.error_mode = mode;
        self
    }

    /// Restricts the transports, as `UCX_TLS` does: `"shm,tcp"`, or `"^cma"` to exclude one.
    /// Connecting by socket address needs `tcp` or an RDMA transport among them.
    pub fn transports(self, names: &str) -> Self {
        self.set("TLS", names)
    }

    /// Restricts the network devices, as `UCX_NET_DEVICES` does: `"lo"`, `"mlx5_0:1,eth0"`.
    pub fn net_devices(self, names: &str) -> Self {
        self.set("NET_DEVICES", names)
    }

    /// Chooses between IPv4 and IPv6 for socket addresses and the TCP transport.
    pub fn ip_version(self, version: IpVersion) -> Self {
        self.set("TCP_AF_PRIO", if version == IpVersion::V6 { "inet6" } else { "inet,inet6" })
    }

    /// How often to check on idle peers. The default is 2 s.
    pub fn keepalive(self, interval: Duration) -> Self {
        self.set("KEEPALIVE_INTERVAL", &format!("{}us", interval.as_micros().max(1)))
    }

    /// Says that peers may be programs on plain UCX, with UCX's default settings.
    ///
    /// Set it to reach such peers by worker address, or to give them a client id. In peer error
    /// mode, traffic within one host then goes over TCP, as theirs does.
    pub fn stock_peers(mut self, stock_peers: bool) -> Self {
        self.stock_peers = stock_peers;
        self
    }

    /// Sets any of UCX's settings, by its name in `ucx_info -f` less the `UCX_` prefix.
    /// [`build`](Self::build) fails on an unknown name or a bad value.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.retain(|(earlier, _)| earlier != name);
        self.settings.push((name.to_owned(), value.to_owned()));
        self
    }

    /// As [`set`](Self::set), but the environment and `set` win. For libraries with defaults of
    /// their own.
    pub fn set_default(mut self, name: &str, value: &str) -> Self {
        self.own_defaults.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Creates the context.
    pub fn build(&self) -> Result<Context> {
        let raw = workarounds::initialize().and_then(|()| {
            let usual = self.create(true)?;
            if !eventless::is_among(&usual.transports) {
                return Ok(usual);
            }
            drop(usual);
            self.create(false)
        });
        log::deliver();
        Ok(Context(Arc::new(Inner { attachments: Attachments::default(), raw: Arc::new(raw?) })))
    }

    fn defaults(&self, settings: &Settings) -> Vec<(&'static str, String)> {
        const RENDEZVOUS: [&str; 4] =
            ["RNDV_THRESH", "RNDV_INTRA_THRESH", "RNDV_INTER_THRESH", "RNDV_SCHEME"];
        let domains = transport::domain_names();
        let has_rdma = transport::host_has_rdma();
        let pinning_limit = has_rdma.then(locked_memory::limit).flatten();
        let mut defaults = workarounds::settings::defaults(&Situation {
            detects_failures: self.error_mode == ErrorMode::Peer,
            has_stock_peers: self.stock_peers,
            has_atomics: self.features.contains(Features::ATOMIC),
            has_rma: self.features.contains(Features::RMA),
            has_rendezvous_setting: RENDEZVOUS.iter().any(|name| settings.chosen(name).is_some()),
            has_rdma,
            has_pinning_limit: pinning_limit.is_some(),
            domains: &domains,
        });
        let mut add = |name, value: &str| defaults.push((name, value.to_owned()));
        add("KEEPALIVE_INTERVAL", "2s");
        add("CM_REUSEADDR", "y");
        // The registration cache would keep idle buffers pinned until nothing else can be.
        if let Some(limit) = pinning_limit.filter(|_| !older_than(16)) {
            add("RCACHE_MAX_SIZE", &(limit / 4).to_string());
        }
        if self.error_mode == ErrorMode::Peer && !self.stock_peers {
            add("MM_ERROR_HANDLING", "y");
        }
        // Where neither cuda_ipc nor a card reaches GPU memory, large messages need UCX's
        // rendezvous pipeline. Without this, failure detection would turn that off.
        let has_gpu = domains.iter().any(|name| name == "cuda_cpy" || name == "rocm_cpy");
        if self.error_mode == ErrorMode::Peer && has_gpu && !older_than(20) {
            add("RNDV_PIPELINE_ERROR_HANDLING", "y");
        }
        // Releases before 1.17 gain nothing from a larger send segment. It may not exceed the
        // receive segment, so it is left alone if the user has set that.
        if !older_than(17) && settings.chosen("TCP_RX_SEG_SIZE").is_none() {
            add("TCP_TX_SEG_SIZE", "64k");
        }
        defaults
    }

    fn create(&self, has_events: bool) -> Result<RawContext> {
        if self.features.contains(Features::DEVICE) && older_than(20) {
            let loaded = crate::Version::loaded();
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("Features::DEVICE needs UCX 1.20 or later, but UCX {loaded} is loaded"),
            ));
        }
        // With too few fds, UCX would leave out the devices that it fails to open.
        const FDS_FOR_A_CONTEXT: usize = 8;
        process::shortage::require_descriptors(FDS_FOR_A_CONTEXT, "creating a UCX context")?;
        let mut settings = Settings::read()?;
        for (name, value) in &self.settings {
            settings.set(name, value)?;
        }
        for (name, value) in self.own_defaults.iter().rev() {
            if settings.chosen(name).is_none() {
                settings.set(name, value)?;
            }
        }
        for (name, value) in self.defaults(&settings) {
            settings.set_default(name, &value)?;
        }

        let params = sys::ucp_params_t {
            field_mask: (sys::UCP_PARAM_FIELD_FEATURES
                | sys::UCP_PARAM_FIELD_REQUEST_INIT
                | sys::UCP_PARAM_FIELD_MT_WORKERS_SHARED)
                .into(),
            features: self.features.to_ucx(has_events),
            request_init: request_pool::initializer(),
            mt_workers_shared: 1,
            ..Default::default()
        };
        let mut handle = std::ptr::null_mut();
        // SAFETY: the parameters and the configuration are valid for the call.
        let create = || unsafe { sys::ucp_init(&params, settings.as_ptr(), &mut handle) };
        // A registration cache opens a pipe, and starts UCX's thread.
        let create = || making(Role::Lane, create);
        let ((status, warnings), domains) = shm_reach::opened_by(|| log::capture(create));
        log::explain("creating a UCX context", status, &warnings)
            .map_err(|error| transport::explain_failure(&settings, &warnings, error))?;
        // SAFETY: the context was just made.
        let transports = unsafe { transport::of_context(handle) };
        let shm_error_handling = settings.is_on("MM_ERROR_HANDLING");
        let needs = Needs {
            sends_messages: shm_error_handling || self.error_mode == ErrorMode::None,
            has_network: transports.iter().any(Transport::is_network),
        };
        let is_in_use = |name: &str| transports.iter().any(|transport| transport.name() == name);
        // SAFETY: the context has no worker yet, and `RawContext` drops this after it.
        let reach = unsafe { Reach::new(domains, needs, is_in_use) };

        let mut attributes = sys::ucp_context_attr_t {
            field_mask: (sys::UCP_ATTR_FIELD_MEMORY_TYPES | sys::UCP_ATTR_FIELD_REQUEST_SIZE)
                .into(),
            ..Default::default()
        };
        // SAFETY: the context was just made. This query cannot fail.
        unsafe { sys::ucp_context_query(handle, &mut attributes) };
        request_pool::set_request_size(attributes.request_size);
        let prefers_v6 =
            settings.chosen("TCP_AF_PRIO").is_some_and(|order| order.starts_with("inet6"));
        let raw = RawContext {
            profile: Profile {
                handle,
                origin: Origin::new(),
                features: self.features,
                error_mode: self.error_mode,
                ip_version: if prefers_v6 { IpVersion::V6 } else { IpVersion::V4 },
                stock_peers: self.stock_peers,
                has_events,
                has_rdma: transports.iter().any(Transport::is_rdma),
                shm_error_handling,
                new_protocols: settings.is_on("PROTO_ENABLE"),
                segment_size: settings.size("SEG_SIZE").unwrap_or(8192),
                segment_sizes: SegmentSizes::new(|name| given::as_size(&settings.chosen(name)?)),
                caches_registrations: !settings.is_off("RCACHE_ENABLE"),
                request_size: attributes.request_size,
                memory_types: attributes.memory_types,
            },
            transports,
            reach,
            settings: settings.in_effect(),
            extensions: Attachments::default(),
            _live: fork::Live::new(),
        };
        transport::check_devices(&settings, &warnings)?;
        // SAFETY: `raw` keeps the context alive.
        unsafe { settings.check_transport_values(handle, raw.transports.len()) }?;
        Ok(raw)
    }
}
