//! Blocking TCP with one deadline for a whole exchange, however slowly the bytes come.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use rustix::net::sockopt;

use crate::sync::Deadline;

pub(super) struct Timed<'a>(pub &'a TcpStream, pub Deadline);

pub(super) fn connect(address: SocketAddr, deadline: Deadline) -> io::Result<TcpStream> {
    let stream = match left(deadline)? {
        Some(timeout) => TcpStream::connect_timeout(&address, timeout)?,
        None => TcpStream::connect(address)?,
    };
    // The kernel may pick a closed port of this host as the source, and TCP then connects the socket
    // to itself. Resetting it frees the port at once, for the server that is about to listen there.
    let own = stream.local_addr()?;
    if stream.peer_addr().is_ok_and(|peer| peer == own) {
        rustix::net::connect_unspec(&stream)?;
        return Err(rustix::io::Errno::CONNREFUSED.into());
    }
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn left(deadline: Deadline) -> io::Result<Option<Duration>> {
    match deadline.left() {
        Some(Duration::ZERO) => Err(io::ErrorKind::TimedOut.into()),
        left => Ok(left),
    }
}

/// A socket's timeout reads as `WouldBlock`.
fn name_timeout(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::WouldBlock { io::ErrorKind::TimedOut.into() } else { error }
}

impl Read for Timed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.set_read_timeout(left(self.1)?)?;
        self.0.read(buffer).map_err(name_timeout)
    }
}

impl Write for Timed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.set_write_timeout(left(self.1)?)?;
        self.0.write(bytes).map_err(name_timeout)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Makes an idle connection end within 30 s of its peer's host falling silent.
pub(super) fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    const INTERVAL: Duration = Duration::from_secs(5);
    sockopt::set_tcp_keepidle(stream, INTERVAL)?;
    sockopt::set_tcp_keepintvl(stream, INTERVAL)?;
    sockopt::set_tcp_keepcnt(stream, 4)?;
    Ok(sockopt::set_socket_keepalive(stream, true)?)
}
