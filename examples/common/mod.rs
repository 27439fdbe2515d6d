//! What several examples need.

use std::net::{SocketAddr, ToSocketAddrs};
use std::process::ExitCode;

use ucx::{Context, IpVersion};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A context for talking on `address`, and the address itself.
pub fn context_for(address: &str) -> Result<(Context, SocketAddr)> {
    let found = address
        .to_socket_addrs()
        .map_err(|error| format!("{address:?} is not HOST:PORT ({error})"))?;
    let address = found.min_by_key(SocketAddr::is_ipv6).ok_or("the host has no address")?;
    let mut builder = Context::builder();
    if address.is_ipv6() {
        builder = builder.ip_version(IpVersion::V6);
    }
    if address.ip().is_loopback() {
        builder = builder.set_default("NET_DEVICES", "lo");
    }
    Ok((builder.build()?, address))
}

/// Reports a failure in one line.
pub fn exit_code(result: Result) -> ExitCode {
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
