//! One transport on one device.

use std::fmt;
use std::rc::Rc;

use ucx_sys as sys;

use super::address::{Address, Opaque};
use super::capabilities::{Capabilities, check_am_id};
use super::domain::{Component, MemoryDomain, setting_up};
use super::port::Port;
use super::request::{Pending, Place, Request};
use super::slot::{Slot, Stage};
use super::worker::{Core, Worker};
use crate::context::transport::Transport;
use crate::error::{Error, ErrorKind, Result};
use crate::process::library::Version;
use crate::process::{fork, log};

impl Worker {
    /// Finds a transport and device by name, such as `tcp` and `lo`, and opens an interface on it
    /// in a memory domain of its own. [`Transport::available`] lists the choices.
    pub fn open(&self, transport: &str, device: &str) -> Result<Interface> {
        let mut components = Component::all()?;
        // Opening a domain can be slow, and most components are named after their transport.
        components.sort_by_key(|component| component.name() != transport);
        let mut seen = Vec::new();
        for component in components {
            for name in component.memory_domains() {
                let domain = match component.open(&name) {
                    Ok(domain) => domain,
                    Err(error) if component.name() == transport => return Err(error),
                    Err(_) => continue,
                };
                for found in domain.transports() {
                    if (found.name(), found.device()) == (transport, device) {
                        return self.open_in(&domain, &found);
                    }
                    seen.push(found);
                }
            }
        }
        let message = format!("this host has no {transport}/{device}; choose from {seen:?}");
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Opens an interface on one of a domain's [transports](MemoryDomain::transports), with the
    /// settings of UCX's environment variables. `MM_ERROR_HANDLING` is on unless they set it.
    pub fn open_in(&self, domain: &MemoryDomain, transport: &Transport) -> Result<Interface> {
        setting_up(|| {
            let offered = domain.transports();
            if !offered.contains(transport) {
                let message = format!("{domain:?} has no {transport}, only {offered:?}");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            // SAFETY: the transport is the domain's, and the worker outlives the ports that it is
            // given.
            let port = self.0.add_port(unsafe { Port::open(self.0.handle, domain, transport) }?);
            let address = address_of(&port).inspect_err(|_| self.0.release(&port))?;
            Ok(Interface(Rc::new(Handle { port, address, worker: self.clone() })))
        })
    }
}

fn address_of(port: &Port) -> Result<Address> {
    let (capabilities, action) = (&port.capabilities, "getting an interface's address");
    let device = Opaque::fill(capabilities.device_address_len, |out| {
        // SAFETY: the interface is open, and `out` has the length that it states.
        log::explained(action, || unsafe {
            sys::uct_iface_get_device_address(port.handle, out.cast())
        })
    })?;
    let interface = Opaque::fill(capabilities.interface_address_len, |out| {
        // SAFETY: the interface is open, and `out` has the length that it states.
        log::explained(action, || unsafe { sys::uct_iface_get_address(port.handle, out.cast()) })
    })?;
    let (release, transport) = (Version::loaded().minor(), port.transport.name().to_owned());
    Ok(Address { release, domain: port.domain.0.id, transport, device, interface, endpoint: None })
}

/// One transport on one device. It makes endpoints, and receives from any peer. Clones share it.
#[derive(Clone)]
pub struct Interface(Rc<Handle>);

struct Handle {
    port: Rc<Port>,
    address: Address,
    worker: Worker,
}

impl Interface {
    pub(super) fn port(&self) -> &Rc<Port> {
        &self.0.port
    }

    pub(super) fn core(&self) -> &Core {
        &self.0.worker.0
    }

    /// The transport and device.
    pub fn transport(&self) -> &Transport {
        &self.0.port.transport
    }

    /// What it can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.port.capabilities
    }

    /// The domain whose regions its peers can attach.
    pub fn memory_domain(&self) -> &MemoryDomain {
        &self.0.port.domain
    }

    /// Its worker.
    pub fn worker(&self) -> &Worker {
        &self.0.worker
    }

    /// What a peer connects to.
    pub fn address(&self) -> Address {
        self.0.address.clone()
    }

    /// Whether the transport has a way to `peer`. That does not mean that the peer is alive.
    pub fn can_reach(&self, peer: &Address) -> bool {
        self.check_reach(peer).is_ok()
    }

    pub(super) fn check_reach(&self, peer: &Address) -> Result<()> {
        self.0.address.check_peer(peer)?;
        let (device, interface) = (peer.device.padded(), peer.interface.padded());
        // SAFETY: the interface is open, and the addresses are from its transport and release.
        let reachable = unsafe {
            sys::uct_iface_is_reachable(
                self.port().handle,
                device.as_ptr().cast(),
                interface.as_ptr().cast(),
            )
        };
        if reachable == 0 {
            let message = format!("{} has no way to that address", self.transport());
            return Err(Error::new(ErrorKind::Unreachable, message));
        }
        Ok(())
    }

    /// Receives the next active message with `id`, from any peer. The bytes are the sender's
    /// header, if any, and then its payload. It is cancel-safe.
    ///
    /// Messages that no receive waits for are kept, without limit.
    pub fn am_recv(&self, id: u8) -> Request<Result<Vec<u8>>> {
        if !self.capabilities().receives() {
            let message = format!("{} receives no active messages", self.transport());
            return Request::ready(Err(Error::new(ErrorKind::Unsupported, message)));
        }
        if let Err(error) = check_am_id(id) {
            return Request::ready(Err(error));
        }
        let slot = self.core().slots.take();
        self.port().inbox(id).receive(slot.clone());
        let conclude = |_, slot: &Slot| slot.take_outcome().map(|()| slot.bytes.take());
        let (interface, place) = (self.clone(), Place::Inbox(id));
        Request::pending(Ok(Vec::new()), Pending { interface, slot, place, conclude })
    }

    /// [Flushes](super::Endpoint::flush) all its endpoints, including dropped ones that are still
    /// finishing. It ends when all have, with the first error if there is one. It is cancel-safe.
    pub fn flush(&self) -> Request<Result<()>> {
        let whole = self.core().slots.take();
        whole.stage.set(Stage::InFlight);
        whole.parts_left.set(1);
        for link in self.port().links() {
            // An earlier part's progress may have ended a dropped endpoint.
            if !link.handle().is_null() && (link.is_dirty.get() || !link.is_idle()) {
                let part = self.core().slots.take();
                whole.parts_left.update(|left| left + 1);
                part.whole.set(Some(whole.clone()));
                // SAFETY: a new slot is a flush, which every endpoint offers and which has no data.
                unsafe { link.post(part) };
                self.core().settle_link(self.port(), &link);
            }
        }
        whole.part_ended();
        Request::plain(self.clone(), whole, Place::Nowhere)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !fork::inherited() {
            self.worker.0.release(&self.port);
        }
    }
}

impl fmt::Debug for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Interface").field(self.transport()).finish()
    }
}
