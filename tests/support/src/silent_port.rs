//! A port that first ignores its clients, and then refuses them.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;

/// A TCP port that takes connections and never answers. Once it is dropped, it refuses them.
///
/// A dropped `TcpListener` does not always refuse. If another test is starting a peer just then,
/// the forked child keeps the socket open until it calls `exec`.
#[derive(Debug)]
pub struct SilentPort {
    /// It listens, but only `TcpStream` offers `shutdown`.
    socket: TcpStream,
}

impl SilentPort {
    /// Listens at `address`.
    pub fn bind(address: impl ToSocketAddrs) -> SilentPort {
        SilentPort { socket: OwnedFd::from(TcpListener::bind(address).unwrap()).into() }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }
}

impl Drop for SilentPort {
    fn drop(&mut self) {
        // Unlike `close`, this ends the socket in every process that has it.
        self.socket.shutdown(Shutdown::Both).expect("the socket listens");
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::*;

    #[test]
    fn it_refuses_once_dropped_though_another_descriptor_holds_it() {
        let port = SilentPort::bind("127.0.0.1:0");
        let (address, _as_in_a_child) = (port.address(), port.socket.try_clone().unwrap());
        TcpStream::connect(address).unwrap();
        drop(port);
        assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}
