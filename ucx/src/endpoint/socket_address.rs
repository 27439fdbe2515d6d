//! Socket addresses, between Rust and UCX.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};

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
pub(crate) struct RawSocketAddr(pub(crate) libc::sockaddr_storage);

impl RawSocketAddr {
    pub(crate) fn new(address: SocketAddr) -> RawSocketAddr {
        // SAFETY: all zeroes is a valid `sockaddr_storage`, which fits every kind of address.
        unsafe {
            let mut storage: libc::sockaddr_storage = std::mem::zeroed();
            match address {
                SocketAddr::V4(v4) => {
                    let raw = &mut *(&raw mut storage).cast::<libc::sockaddr_in>();
                    raw.sin_family = libc::AF_INET as _;
                    raw.sin_port = v4.port().to_be();
                    raw.sin_addr.s_addr = v4.ip().to_bits().to_be();
                }
                SocketAddr::V6(v6) => {
                    let raw = &mut *(&raw mut storage).cast::<libc::sockaddr_in6>();
                    raw.sin6_family = libc::AF_INET6 as _;
                    raw.sin6_port = v6.port().to_be();
                    raw.sin6_addr.s6_addr = v6.ip().octets();
                    raw.sin6_scope_id = v6.scope_id();
                }
            }
            RawSocketAddr(storage)
        }
    }

    /// Points into `self`.
    pub(crate) fn for_ucx(&self) -> sys::ucs_sock_addr_t {
        let len = if self.is_v4() {
            size_of::<libc::sockaddr_in>()
        } else {
            size_of::<libc::sockaddr_in6>()
        };
        sys::ucs_sock_addr_t { addr: (&raw const self.0).cast(), addrlen: len as _ }
    }

    fn is_v4(&self) -> bool {
        self.0.ss_family == libc::AF_INET as libc::sa_family_t
    }

    pub(crate) fn get(&self) -> SocketAddr {
        // SAFETY: the storage is initialised, and large and aligned enough for either kind.
        let (v4, v6) = unsafe {
            (
                &*(&raw const self.0).cast::<libc::sockaddr_in>(),
                &*(&raw const self.0).cast::<libc::sockaddr_in6>(),
            )
        };
        if self.is_v4() {
            return SocketAddr::new(
                Ipv4Addr::from_bits(u32::from_be(v4.sin_addr.s_addr)).into(),
                u16::from_be(v4.sin_port),
            );
        }
        let ip = Ipv6Addr::from(v6.sin6_addr.s6_addr);
        canonical(SocketAddrV6::new(ip, u16::from_be(v6.sin6_port), 0, v6.sin6_scope_id).into())
    }
}
