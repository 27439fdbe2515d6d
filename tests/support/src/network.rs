//! The network that the tests use: TCP on loopback, or RDMA when `scripts/test rdma` builds them.

/// Whether the tests run over RDMA. The root package's tests have `cfg(over_rdma)` for the same.
pub const OVER_RDMA: bool = option_env!("TEST_RDMA_DEVICE").is_some();

/// Whether they run in the guest of `scripts/rdma-vm`, where all is several times slower.
pub const IS_EMULATED: bool = option_env!("TEST_RDMA_GUEST").is_some();

/// The transport that reaches other hosts, as `UCX_TLS` names it.
pub const NETWORK: &str = if OVER_RDMA { "rc" } else { "tcp" };

/// That transport and shared memory.
pub const SHM_AND_NETWORK: &str = if OVER_RDMA { "shm,rc" } else { "shm,tcp" };

/// The one device that the tests may use.
pub const DEVICE: &str = or(option_env!("TEST_RDMA_DEVICE"), "lo");

/// That device's IP address.
pub const HOST: &str = or(option_env!("TEST_RDMA_ADDRESS"), "127.0.0.1");

/// A socket address on that device with a free port.
pub const ANY_PORT: (&str, u16) = (HOST, 0);

const fn or(given: Option<&'static str>, default: &'static str) -> &'static str {
    match given {
        Some(value) => value,
        None => default,
    }
}
