//! Connecting, sending and flushing.

use std::any::Any;
use std::fmt;
use std::rc::Rc;

use ucx_sys as sys;

use super::address::{Address, Opaque};
use super::capabilities::{OperationKind, check_am_id};
use super::domain::setting_up;
use super::interface::Interface;
use super::link::Link;
use super::request::{Pending, Place, Request};
use super::slot::{Action, Slot};
use crate::buffer::{Buffer, MemoryType};
use crate::error::{BufferError, Error, ErrorKind, Result};
use crate::process::{fork, log};
use crate::workarounds::interpose::{Role, making};

/// The result of an operation that owns a buffer.
pub(super) type Returned<B> = Result<B, BufferError<B>>;

impl Interface {
    /// Makes an endpoint to a peer's interface. It does not wait: some transports queue operations
    /// until the peer has made progress.
    pub fn connect(&self, peer: &Address) -> Result<Endpoint> {
        self.require(self.capabilities().can_connect(), "connect", "pair")?;
        setting_up(|| {
            self.check_reach(peer)?;
            let (device, interface) = (peer.device.padded(), peer.interface.padded());
            let params = sys::uct_ep_params_t {
                field_mask: u64::from(
                    sys::UCT_EP_PARAM_FIELD_DEV_ADDR | sys::UCT_EP_PARAM_FIELD_IFACE_ADDR,
                ),
                dev_addr: device.as_ptr().cast(),
                iface_addr: interface.as_ptr().cast(),
                ..Default::default()
            };
            // SAFETY: the port is open, and its transport has accepted the addresses.
            let link = unsafe { self.port().create_link(params) }?;
            Ok(Handle { link, peer_domain: 0, interface: self.clone() }.connected_to(peer))
        })
    }

    /// Starts an endpoint that connects to one endpoint of the peer's, as transports with reliable
    /// connections need. Both sides make a pairing, exchange addresses and connect.
    pub fn pair(&self) -> Result<Pairing> {
        self.require(self.capabilities().can_pair(), "pair", "connect")?;
        setting_up(|| {
            // SAFETY: the port is open, and there are no addresses.
            let link = unsafe { self.port().create_link(Default::default()) }?;
            let handle = Handle { link, peer_domain: 0, interface: self.clone() };
            let own = Opaque::fill(self.capabilities().endpoint_address_len, |out| {
                // SAFETY: the endpoint is alive, and `out` has the length that its interface states.
                log::explained("getting an endpoint's address", || unsafe {
                    sys::uct_ep_get_address(handle.link.handle(), out.cast())
                })
            })?;
            Ok(Pairing { handle, address: Address { endpoint: Some(own), ..self.address() } })
        })
    }

    fn require(&self, is_offered: bool, asked: &str, other: &str) -> Result<()> {
        let message = || format!("{} does not offer `{asked}`: use `{other}`", self.transport());
        is_offered.then_some(()).ok_or_else(|| Error::new(ErrorKind::Unsupported, message()))
    }
}

/// An endpoint that waits to be connected to one of the peer's. See [`Interface::pair`].
pub struct Pairing {
    handle: Handle,
    address: Address,
}

impl Pairing {
    /// What the peer's pairing connects to.
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    /// Connects to the address of the peer's pairing. Send only once the peer has connected too.
    pub fn connect(self, peer: &Address) -> Result<Endpoint> {
        let handle = self.handle;
        let Some(endpoint) = peer.endpoint.as_ref().filter(|_| *peer != self.address) else {
            let message = "a pairing connects to the address of another pairing";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        setting_up(|| {
            handle.interface.check_reach(peer)?;
            let (device, endpoint) = (peer.device.padded(), endpoint.padded());
            // SAFETY: the endpoint is new, and the addresses are from its transport and release.
            let connect = || unsafe {
                sys::uct_ep_connect_to_ep(
                    handle.link.handle(),
                    device.as_ptr().cast(),
                    endpoint.as_ptr().cast(),
                )
            };
            log::explained("connecting", || making(Role::Lane, connect))
        })?;
        Ok(handle.connected_to(peer))
    }
}

impl fmt::Debug for Pairing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pairing").field(self.handle.interface.transport()).finish()
    }
}

/// A way to send to one peer interface. Clones share it.
///
/// Dropping it does not block or cancel anything: as the worker makes progress, what was posted
/// goes on and is flushed, and then the connection closes.
///
/// Every request is cancel-safe, as [`Request`] describes.
#[derive(Clone)]
pub struct Endpoint(Rc<Handle>);

struct Handle {
    link: Rc<Link>,
    peer_domain: u64,
    interface: Interface,
}

impl Handle {
    fn connected_to(mut self, peer: &Address) -> Endpoint {
        self.peer_domain = peer.domain;
        self.link.has_peer.set(true);
        self.interface.core().announce_change();
        Endpoint(Rc::new(self))
    }
}

impl Endpoint {
    /// Its interface.
    pub fn interface(&self) -> &Interface {
        &self.0.interface
    }

    /// Why the connection failed, if it has. Every later operation gives this error.
    pub fn error(&self) -> Option<Error> {
        self.0.link.check().err()
    }

    /// Sends a small active message. The peer receives `header` in native byte order, and then
    /// `payload`, which is copied before this returns.
    pub fn am_short(&self, id: u8, header: u64, payload: &[u8]) -> Request<Result<()>> {
        let checked =
            self.check_am(OperationKind::AmShort, id, size_of_val(&header) + payload.len());
        // SAFETY: the action is checked against the capabilities.
        unsafe { self.post_copy(checked.map(|()| Action::AmShort(id, header)), payload, None) }
    }

    /// Sends an active message through the transport's buffer. `payload` is copied before this
    /// returns.
    pub fn am_bcopy(&self, id: u8, payload: &[u8]) -> Request<Result<()>> {
        let checked = self.check_am(OperationKind::AmBcopy, id, payload.len());
        // SAFETY: the action is checked against the capabilities.
        unsafe { self.post_copy(checked.map(|()| Action::AmBcopy(id)), payload, None) }
    }

    /// Sends an active message straight from `payload`, and hands that back. The peer receives
    /// `header`, which is copied before this returns, and then the payload.
    pub fn am_zcopy<B: Buffer>(
        &self,
        id: u8,
        header: &[u8],
        payload: B,
    ) -> Request<Result<B, BufferError<B>>> {
        let data = payload.contents().cast_mut();
        let slot =
            self.check_am(OperationKind::AmZcopy, id, header.len() + data.len()).and_then(|()| {
                let longest = self.interface().capabilities().max_am_header();
                if header.len() > longest {
                    let message =
                        format!("a header has at most {longest} bytes here, not {}", header.len());
                    return Err(Error::new(ErrorKind::InvalidInput, message));
                }
                let slot = self.prepare(Action::AmZcopy(id), &payload, data)?;
                slot.bytes.borrow_mut().extend(header);
                Ok(slot)
            });
        // SAFETY: the action is checked against the capabilities, and the data is the payload's.
        unsafe { self.post_owned(slot, payload, hand_back) }
    }

    /// Ends when every operation posted before it has ended, and the transport holds none of their
    /// data: puts are then at the peer, and active messages on their way or there. It fails if one
    /// of them failed on the way.
    pub fn flush(&self) -> Request<Result<()>> {
        // SAFETY: every endpoint offers a flush, and it has no data.
        unsafe { self.post(self.new_slot(Action::Flush), Ok(()), |_, slot| slot.take_outcome()) }
    }

    pub(super) fn peer_domain(&self) -> u64 {
        self.0.peer_domain
    }

    fn check_am(&self, operation: OperationKind, id: u8, len: usize) -> Result<()> {
        self.interface().capabilities().check(operation, len).and_then(|()| check_am_id(id))
    }

    fn new_slot(&self, action: Action) -> Rc<Slot> {
        let slot = self.interface().core().slots.take();
        slot.action.set(action);
        slot
    }

    /// # Safety
    ///
    /// As for [`Link::post`].
    unsafe fn post<T>(
        &self,
        slot: Rc<Slot>,
        success: T,
        conclude: fn(T, &Slot) -> T,
    ) -> Request<T> {
        let Handle { link, interface, .. } = &*self.0;
        // SAFETY: by the contract above.
        unsafe { link.post(slot.clone()) };
        // The request comes first, so that its drop hands the buffer to the slot if user code
        // unwinds from here.
        let place = Place::Link(link.clone());
        let request = Request::pending(
            success,
            Pending { interface: interface.clone(), slot, place, conclude },
        );
        interface.core().settle_link(interface.port(), link);
        request
    }

    /// Posts a send that copies `bytes`: in the transport if it has room, and else in a slot.
    ///
    /// # Safety
    ///
    /// The action must be such a send, within the capabilities. `key` must keep its target valid.
    #[inline]
    pub(super) unsafe fn post_copy(
        &self,
        action: Result<Action>,
        bytes: &[u8],
        key: Option<Rc<dyn Any>>,
    ) -> Request<Result<()>> {
        let action = match action {
            Ok(action) => action,
            Err(error) => return Request::ready(Err(error)),
        };
        // SAFETY: the caller vouches for the action, and `bytes` outlives the call.
        if let Some(outcome) = unsafe { self.0.link.try_now(action, bytes) } {
            // The transport may have delivered it to this very worker, or have work left.
            self.interface().core().announce_change();
            return Request::ready(outcome);
        }
        let slot = self.new_slot(action);
        slot.bytes.borrow_mut().extend(bytes);
        slot.data.set(Some(slot.bytes.borrow_mut().as_mut_slice()));
        slot.holdings.borrow_mut().key = key;
        // SAFETY: the caller vouches for the action, and the data is the slot's own.
        unsafe { self.post(slot, Ok(()), |_, slot| slot.take_outcome()) }
    }

    /// Checks and readies `data`, which is part of `buffer`, for an action that owns the buffer.
    pub(super) fn prepare(
        &self,
        action: Action,
        buffer: &impl Buffer,
        data: *mut [u8],
    ) -> Result<Rc<Slot>> {
        let (domain, memory) = (&self.interface().memory_domain().0, buffer.memory_type());
        // This crate's own code does the copying of a buffered operation.
        let is_buffered = matches!(action, Action::GetBcopy(_));
        if memory != MemoryType::Host && (is_buffered || !domain.can_access(memory)) {
            let transport = self.interface().transport();
            let message =
                format!("{transport} cannot use {memory:?} memory for this: use a host buffer");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        buffer.prepare()?;
        let slot = self.new_slot(action);
        slot.data.set(Some(data));
        let access = match action {
            Action::AmZcopy(_) | Action::PutZcopy(_) => sys::UCT_MD_MEM_ACCESS_LOCAL_READ,
            Action::GetZcopy(_) => sys::UCT_MD_MEM_ACCESS_RMA,
            _ => return Ok(slot),
        };
        if domain.has(sys::UCT_MD_FLAG_NEED_MEMH) && !data.is_empty() {
            // SAFETY: the slot ends the registration when it finishes. Until then the operation
            // owns the buffer, and its link keeps the interface and so the domain.
            slot.holdings.borrow_mut().registration =
                Some(unsafe { domain.register(data, access) }?);
        }
        Ok(slot)
    }

    /// # Safety
    ///
    /// The slot's action must be within the capabilities, and its data be `buffer`'s.
    pub(super) unsafe fn post_owned<B: Buffer>(
        &self,
        slot: Result<Rc<Slot>>,
        buffer: B,
        conclude: fn(Returned<B>, &Slot) -> Returned<B>,
    ) -> Request<Returned<B>> {
        match slot {
            // SAFETY: the request, or the slot after it, keeps the buffer until it has finished.
            Ok(slot) => unsafe { self.post(slot, Ok(buffer), conclude) },
            Err(error) => Request::ready(Err(BufferError::new(error, buffer))),
        }
    }
}

pub(super) fn hand_back<B>(success: Returned<B>, slot: &Slot) -> Returned<B> {
    match (success, slot.take_outcome()) {
        (Ok(buffer), Err(error)) => Err(BufferError::new(error, buffer)),
        (result, _) => result,
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if fork::inherited() {
            return;
        }
        let (link, core) = (&self.link, self.interface.core());
        // A transport may still hold bytes of a send that has succeeded.
        if link.is_dirty.get() {
            // SAFETY: a new slot is a flush, which every endpoint offers and which has no data.
            unsafe { link.post(core.slots.take()) };
        }
        link.is_released.set(true);
        core.settle_link(self.interface.port(), link);
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Endpoint");
        fields
            .field("transport", self.interface().transport())
            .field("error", &self.error())
            .finish()
    }
}
