//! A context's settings, and this crate's defaults.

use std::sync::Arc;
use std::time::Duration;

use ucx_sys as sys;

use super::settings::Settings;
use super::{Attachments, Context, Inner, Profile, RawContext, transport};
use crate::error::{Error, ErrorKind, Result};
use crate::process::library::older_than;
use crate::process::origin::Origin;
use crate::process::{self, fork, log};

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
    fn to_ucx(self) -> u64 {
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
        chosen
            .fold(sys::UCP_FEATURE_AM | sys::UCP_FEATURE_WAKEUP, |all, (_, theirs)| all | theirs)
            .into()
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
/// A call here beats the `UCX_*` environment variables, which beat this crate's defaults, which
/// beat UCX's.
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
        let raw = process::initialize().and_then(|()| self.create());
        log::deliver();
        Ok(Context(Arc::new(Inner { attachments: Attachments::default(), raw: Arc::new(raw?) })))
    }

    fn defaults(&self, settings: &Settings) -> Vec<(&'static str, &'static str)> {
        // On any other, such as an RDMA card or a GPU, registering memory takes real work.
        const FREE_TO_REGISTER: [&str; 5] = ["self", "tcp", "posix", "sysv", "cma"];
        let domains = transport::domain_names();
        let mut defaults = vec![("KEEPALIVE_INTERVAL", "2s"), ("CM_REUSEADDR", "y")];
        // A round that stops at 128 endpoints leaves a cursor that closing the next can make dangle.
        defaults.push(("KEEPALIVE_NUM_EPS", "inf"));
        if self.error_mode == ErrorMode::Peer && !self.stock_peers {
            defaults.push(("MM_ERROR_HANDLING", "y"));
        }
        // Debian's 1.13.1 is miscompiled: over shared memory, a fetching and, or or xor ignores its
        // operand. Without the CPU's atomics, the target's worker does them.
        if older_than(14) && self.features.contains(Features::ATOMIC) {
            defaults.push(("ATOMIC_MODE", "device"));
        }
        // Without failure detection UCX would take a late message's word for where its endpoint is,
        // even if that has been freed. Older releases cannot close such an endpoint with these ids.
        if !older_than(16) {
            defaults.push(("PROTO_INDIRECT_ID", "on"));
        }
        // When shared memory runs out, UCX would fall back on the heap, and crash on using that.
        // But the setting covers XPMEM too, which can only use the heap.
        if !domains.iter().any(|name| name == "xpmem") {
            defaults.push(("MM_ALLOC", "md"));
        }
        // With its cache, UCX ends an aborted send only once nothing else uses the buffer's pages,
        // and corrupts the heap if the send's worker is gone by then. Without it, older releases
        // crash on that abort.
        if !older_than(22) && domains.iter().all(|name| FREE_TO_REGISTER.contains(&&**name)) {
            defaults.push(("RCACHE_ENABLE", "n"));
        }
        // UCX crashes if a new endpoint takes over a socket on which one of TCP's own puts is
        // arriving. With failure detection it emulates them anyway.
        if self.error_mode == ErrorMode::None && !self.stock_peers {
            defaults.push(("TCP_PUT_ENABLE", "n"));
        }
        // A tag receive that has one fragment waits for the others for ever, as UCX does not know
        // whose they are. Rendezvous has no such gap, but these settings can rule it out.
        let rendezvous = ["RNDV_THRESH", "RNDV_INTRA_THRESH", "RNDV_INTER_THRESH", "RNDV_SCHEME"];
        if self.error_mode == ErrorMode::Peer
            && rendezvous.iter().all(|name| settings.chosen(name).is_none())
        {
            defaults.push(("PROTOS", "^egr*/multi/*"));
        }
        // Failure detection would turn off the pipeline that large GPU messages need where neither
        // cuda_ipc nor a card reaches their memory.
        let has_gpu = domains.iter().any(|name| name == "cuda_cpy" || name == "rocm_cpy");
        if self.error_mode == ErrorMode::Peer && has_gpu && !older_than(20) {
            defaults.push(("RNDV_PIPELINE_ERROR_HANDLING", "y"));
        }
        // Older releases gain nothing, and the receive segment must be at least as large.
        if !older_than(17) && settings.chosen("TCP_RX_SEG_SIZE").is_none() {
            defaults.push(("TCP_TX_SEG_SIZE", "64k"));
        }
        defaults
    }

    fn create(&self) -> Result<RawContext> {
        if self.features.contains(Features::DEVICE) && older_than(20) {
            let loaded = crate::Version::loaded();
            return Err(Error::new(
                ErrorKind::Unsupported,
                format!("Features::DEVICE needs UCX 1.20 or later, but UCX {loaded} is loaded"),
            ));
        }
        // With too few, UCX would leave out the devices that it fails to open.
        process::shortage::require_descriptors(8, "creating a UCX context")?;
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
            settings.set_default(name, value)?;
        }

        let params = sys::ucp_params_t {
            field_mask: (sys::UCP_PARAM_FIELD_FEATURES
                | sys::UCP_PARAM_FIELD_REQUEST_INIT
                | sys::UCP_PARAM_FIELD_MT_WORKERS_SHARED)
                .into(),
            features: self.features.to_ucx(),
            request_init: Some(super::request_pool::zero),
            mt_workers_shared: 1,
            ..Default::default()
        };
        let mut handle = std::ptr::null_mut();
        // SAFETY: the parameters and the configuration are valid for the call.
        log::explained("creating a UCX context", || unsafe {
            sys::ucp_init(&params, settings.as_ptr(), &mut handle)
        })
        .map_err(|error| transport::explain_failure(&settings, error))?;

        let mut attributes = sys::ucp_context_attr_t {
            field_mask: (sys::UCP_ATTR_FIELD_MEMORY_TYPES | sys::UCP_ATTR_FIELD_REQUEST_SIZE)
                .into(),
            ..Default::default()
        };
        // SAFETY: the context was just made. This query cannot fail.
        unsafe { sys::ucp_context_query(handle, &mut attributes) };
        super::request_pool::set_request_size(attributes.request_size);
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
                shm_error_handling: settings.is_on("MM_ERROR_HANDLING"),
                new_protocols: settings.is_on("PROTO_ENABLE"),
                segment_size: settings.size("SEG_SIZE").unwrap_or(8192),
                caches_registrations: !matches!(
                    settings.chosen("RCACHE_ENABLE").as_deref(),
                    Some("n" | "no" | "off" | "0")
                ),
                request_size: attributes.request_size,
                memory_types: attributes.memory_types,
            },
            // SAFETY: the context was just made.
            transports: unsafe { transport::of_context(handle) },
            settings: settings.in_effect(),
            extensions: Attachments::default(),
            _live: fork::Live::new(),
        };
        transport::check_names(&settings, &raw.transports)?;
        // SAFETY: `raw` keeps the context alive.
        unsafe { settings.check_transport_values(handle, raw.transports.len()) }?;
        Ok(raw)
    }
}
