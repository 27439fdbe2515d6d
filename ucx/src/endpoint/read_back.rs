//! The last step of a flush over RDMA: reading a byte back through each of the peer's cards.
//!
//! UCX's flush ends when those cards have acknowledged the puts, which may then still be on their way
//! from card to memory. A card's read cannot overtake its earlier writes to the same place, so once it
//! has answered, they have landed. `docs/internals/architecture.md` has the whole argument.

use std::cell::{OnceCell, RefCell};
use std::ptr;
use std::rc::Rc;

use ucx_sys as sys;

use super::state::{EndpointState, Role};
use crate::error::Result;
use crate::packed_key::PackedKey;
use crate::workarounds::register::LOCAL_FLUSH;
use crate::worker::core::Core;
use crate::worker::params::Params;
use crate::worker::slots::{Observer, SlotRef, failure};

/// A region that a put may reach through a card.
pub(crate) struct Target {
    packed_key: Box<[u8]>,
    /// The key's memory domains, its memory type and its GPU. Writes to regions that agree in these
    /// take the same ways, so reading one of the regions does for all.
    place: (u64, u8, Option<u8>),
}

impl Target {
    pub(crate) fn of(core: &Core, packed_key: &[u8]) -> Option<Rc<Target>> {
        let applies = core.profile.has_rdma && LOCAL_FLUSH.is_on();
        let key = applies.then(|| PackedKey::decode(packed_key))??;
        let domains = key.domains.iter().map(|(index, _)| 1 << index).sum();
        let place = (domains, key.memory_type, key.trailer.first().copied());
        Some(Rc::new(Target { packed_key: packed_key.into(), place }))
    }
}

#[derive(Clone)]
struct Write {
    target: Rc<Target>,
    address: u64,
    /// Its number among the endpoint's writes.
    number: u64,
}

/// An endpoint's latest put to each place, until a flush has confirmed it.
#[derive(Default)]
pub(crate) struct LatestWrites {
    writes: RefCell<Vec<Write>>,
    /// The peer's memory domains that the endpoint's RDMA lanes lead to.
    cards: OnceCell<Vec<u32>>,
}

impl LatestWrites {
    pub(super) fn note(&self, target: &Rc<Target>, address: u64, number: u64) {
        let mut writes = self.writes.borrow_mut();
        writes.retain(|earlier| earlier.target.place != target.place);
        writes.push(Write { target: target.clone(), address, number });
    }

    pub(super) fn confirm_up_to(&self, number: u64) {
        self.writes.borrow_mut().retain(|write| write.number > number);
    }
}

/// Keeps the keys until their reads have ended.
struct Reads {
    endpoint: Rc<EndpointState>,
    keys: RefCell<Vec<sys::ucp_rkey_h>>,
}

impl Drop for Reads {
    fn drop(&mut self) {
        // Keys live in their worker's pool, and go with it.
        if self.endpoint.core().is_alive() {
            for &key in self.keys.get_mut().iter() {
                // SAFETY: the worker is alive and locked, and the reads that used the key have ended.
                unsafe { sys::ucp_rkey_destroy(key) };
            }
        }
    }
}

impl Observer for Reads {
    fn completed(self: Rc<Self>, core: &Core, note: u64, result: Result<()>) -> Result<()> {
        self.endpoint.clone().completed(core, note, result)
    }
}

impl EndpointState {
    /// Starts the reads for the flush with this id, and returns whether there are any.
    ///
    /// UCX's flush must have ended, so that the lanes are final, and the handle must be valid.
    pub(super) fn read_back(self: &Rc<Self>, id: u64) -> bool {
        let latest = &self.ledger.latest_writes;
        let writes = latest.writes.borrow().clone();
        if writes.is_empty() {
            return false;
        }
        let cards = latest.cards.get_or_init(|| self.cards_of_peer());
        let mut routes = Vec::new();
        for write in &writes {
            let Some(whole) = PackedKey::decode(&write.target.packed_key) else {
                continue;
            };
            // UCX has no way to name a lane. But it can use a key of one domain only on that one's.
            for &domain in whole.domains.iter().filter(|(index, _)| cards.contains(index)) {
                routes.push((PackedKey { domains: vec![domain], ..whole }.encode(), write.address));
            }
        }
        if routes.is_empty() {
            return false;
        }
        let reads = Rc::new(Reads { endpoint: self.clone(), keys: RefCell::default() });
        let slot = self.core().slots.take(self.core());
        self.track(slot, Role::Flush(id), reads.clone());
        let bytes = slot.scratch(routes.len());
        // The slot's first part stands for this loop, so that it cannot end early.
        let posted = routes.iter().enumerate().try_for_each(|(index, (key, address))| {
            self.read_byte(&reads, slot, key, *address, bytes.wrapping_add(index))
        });
        slot.end_part(posted);
        true
    }

    fn read_byte(
        self: &Rc<Self>,
        reads: &Reads,
        slot: SlotRef,
        packed_key: &[u8],
        address: u64,
        into: *mut u64,
    ) -> Result<()> {
        if self.has_failed_in_ucx() {
            return Err(failure(sys::UCS_ERR_CONNECTION_RESET));
        }
        let mut handle = ptr::null_mut();
        // SAFETY: the endpoint's handle is valid. The key is a whole one, less some of its domains.
        self.core().set_up("confirming puts", || unsafe {
            sys::ucp_ep_rkey_unpack(self.handle(), packed_key.as_ptr().cast(), &mut handle)
        })?;
        reads.keys.borrow_mut().push(handle);
        let mut params = Params::send(slot);
        params.set_memory_type(sys::UCS_MEMORY_TYPE_HOST);
        slot.add_part();
        // SAFETY: a put has had this address, so the key covers it. The slot keeps the key and its own
        // scratch space, which `into` lies in, until its last part ends.
        let returned = self.core().perhaps_fencing(|| unsafe {
            sys::ucp_get_nbx(self.handle(), into.cast(), 1, address, handle, params.as_ptr())
        });
        if !sys::UCS_PTR_IS_PTR(returned) {
            slot.end_part(Ok(()));
        }
        if sys::UCS_PTR_IS_ERR(returned) {
            return Err(failure(sys::UCS_PTR_RAW_STATUS(returned)));
        }
        Ok(())
    }
}
