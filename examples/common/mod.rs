//! What several examples need.

#![allow(dead_code, reason = "each example uses a part")]

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::process::{Command, ExitCode};
use std::{env, io};

use clap::Args;
use ucx::{Context, ContextBuilder, IpVersion};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Args, Clone)]
pub struct Devices {
    /// The network devices, such as eth0 or mlx5_0:1. The default is UCX_NET_DEVICES, or else lo
    /// for work within this host, and every device between hosts
    #[arg(long, global = true, value_name = "NAMES")]
    device: Option<String>,
}

impl Devices {
    /// The settings for talking on `address`.
    pub fn builder_for(&self, address: IpAddr) -> ContextBuilder {
        let mut builder = Context::builder();
        if address.is_ipv6() {
            builder = builder.ip_version(IpVersion::V6);
        }
        match &self.device {
            Some(names) => builder.net_devices(names),
            None if address.is_loopback() => builder.set_default("NET_DEVICES", "lo"),
            None => builder,
        }
    }

    /// The settings for processes on this host that connect by worker address.
    pub fn builder_within_host(&self) -> ContextBuilder {
        self.builder_for(Ipv4Addr::LOCALHOST.into())
    }

    /// A context for talking on `address`, and the address itself.
    pub fn context_for(&self, address: &str) -> Result<(Context, SocketAddr)> {
        let address = resolve(address)?;
        Ok((self.builder_for(address.ip()).build()?, address))
    }
}

/// Where an example listens that starts its own peers.
#[derive(Args, Clone)]
pub struct Network {
    #[command(flatten)]
    devices: Devices,
    /// The device's IP address
    #[arg(long, default_value = "127.0.0.1", value_name = "IP")]
    address: IpAddr,
}

impl Network {
    pub fn builder(&self) -> ContextBuilder {
        self.devices.builder_for(self.address)
    }

    pub fn any_port(&self) -> SocketAddr {
        (self.address, 0).into()
    }
}

pub fn resolve(address: &str) -> Result<SocketAddr> {
    let found = address
        .to_socket_addrs()
        .map_err(|error| format!("{address:?} is not HOST:PORT ({error})"))?;
    Ok(found.min_by_key(SocketAddr::is_ipv6).ok_or("the host has no address")?)
}

/// A command that starts this program again as a peer, with this process's arguments.
pub fn peer_command() -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.args(env::args_os().skip(1));
    // UCX logs to standard output, which a peer uses to answer its parent.
    let is_set = |name| env::var_os(name).is_some();
    if (is_set("UCX_LOG_LEVEL") || is_set("UCX_PROTO_INFO")) && !is_set("UCX_LOG_FILE") {
        command.env("UCX_LOG_FILE", "stderr");
    }
    Ok(command)
}

/// Reports a failure in one line.
pub fn exit_code(result: Result) -> ExitCode {
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
