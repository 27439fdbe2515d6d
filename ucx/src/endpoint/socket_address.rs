//! Socket addresses, between Rust and UCX.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ptr;

use rustix::net::SocketAddrAny;
use ucx_sys as sys;

use crate::context::IpVersion;
use crate::error::{Error, ErrorKind, Result};

/// The first of `address`'s addresses that a context for `version` can use. With any other,
/// UCX overruns a buffer.
pub(crate) fn resolve(address: impl ToSocketAddrs, version: IpVersion) -> Result<SocketAddr> {
    let invalid = |why: String| {
        Error::new(
            ErrorKind::InvalidInput,
            format!("{why}; give HOST:PORT, such as 127.0.0.1:13337"),
        )
    };
    let found = address
        .to_socket_addrs()
        .map_err(|error| invalid(format!("the address cannot be resolved ({error})")))?;
    let found = Vec::from_iter(found.map(canonical));
    let first =
        found.first().ok_or_else(|| invalid("the address resolves to nothing".to_owned()))?;
    found.iter().copied().find(|address| version_of(address) == version).ok_or_else(|| {
        let needed = version_of(first);
        Error::new(
            ErrorKind::Config,
            format!("this context is for IP{version:?}, but {first} is not: build one with ip_version(IpVersion::{needed:?})"),
        )
    })
}

/// An IPv4 address in IPv6 form is an IPv4 connection.
fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip if ip.is_ipv4() => SocketAddr::new(ip, address.port()),
        _ => address,
    }
}

fn version_of(address: &SocketAddr) -> IpVersion {
    if address.is_ipv4() { IpVersion::V4 } else { IpVersion::V6 }
}

/// A socket address in C's form.
pub(crate) struct RawSocketAddr(SocketAddrAny);

impl RawSocketAddr {
    pub(crate) fn new(address: SocketAddr) -> RawSocketAddr {
        RawSocketAddr(address.into())
    }

    /// Points into `self`.
    pub(crate) fn for_ucx(&self) -> sys::ucs_sock_addr_t {
        sys::ucs_sock_addr_t { addr: self.0.as_ptr().cast(), addrlen: self.0.addr_len() }
    }

    /// The address that UCX has written to `storage`, if it is an IP address.
    pub(crate) fn read(storage: &libc::sockaddr_storage) -> Option<SocketAddr> {
        // SAFETY: all of the storage is initialised.
        let any = unsafe {
            SocketAddrAny::read(ptr::from_ref(storage).cast(), size_of_val(storage) as _)
        };
        any.try_into().ok().map(canonical)
    }
}
