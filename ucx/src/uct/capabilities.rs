//! What an interface can do.

use std::ops::RangeInclusive;
use std::time::Duration;
use std::{fmt, ptr};

use ucx_sys as sys;

use crate::error::{Error, ErrorKind, Result};
use crate::process::log;

/// An operation that an interface may offer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OperationKind {
    /// [`Endpoint::am_short`](super::Endpoint::am_short). Its length includes the 8-byte header.
    AmShort,
    /// [`Endpoint::am_bcopy`](super::Endpoint::am_bcopy).
    AmBcopy,
    /// [`Endpoint::am_zcopy`](super::Endpoint::am_zcopy). Its length includes the header.
    AmZcopy,
    /// [`RemoteRegion::put_short`](super::RemoteRegion::put_short).
    PutShort,
    /// [`RemoteRegion::put_bcopy`](super::RemoteRegion::put_bcopy).
    PutBcopy,
    /// [`RemoteRegion::put_zcopy`](super::RemoteRegion::put_zcopy).
    PutZcopy,
    /// [`RemoteRegion::get_short`](super::RemoteRegion::get_short).
    GetShort,
    /// [`RemoteRegion::get_bcopy`](super::RemoteRegion::get_bcopy).
    GetBcopy,
    /// [`RemoteRegion::get_zcopy`](super::RemoteRegion::get_zcopy).
    GetZcopy,
}

const OPERATIONS: [OperationKind; 9] = {
    use OperationKind::*;
    [AmShort, AmBcopy, AmZcopy, PutShort, PutBcopy, PutZcopy, GetShort, GetBcopy, GetZcopy]
};

/// What an interface can do, and within which limits.
#[derive(Clone)]
pub struct Capabilities {
    /// In the order of [`OPERATIONS`].
    lengths: [Option<RangeInclusive<usize>>; OPERATIONS.len()],
    max_am_header: usize,
    flags: u64,
    event_flags: u64,
    latency: f64,
    bandwidth: f64,
    pub(super) device_address_len: usize,
    pub(super) interface_address_len: usize,
    pub(super) endpoint_address_len: usize,
}

impl Capabilities {
    /// Active-message ids are below this, on every transport.
    pub const AM_IDS: u8 = 1 << sys::UCT_AM_ID_BITS;

    /// # Safety
    ///
    /// `interface` must be open.
    pub(super) unsafe fn query(interface: sys::uct_iface_h) -> Result<Capabilities> {
        let mut attributes = sys::uct_iface_attr_t::default();
        // SAFETY: the caller keeps the interface open, and UCX writes only `attributes`.
        log::explained("querying an interface", || unsafe {
            sys::uct_iface_query(interface, ptr::from_mut(&mut attributes))
        })?;
        let cap = &attributes.cap;
        let offered = |flag: u64, shortest: usize, longest: usize| {
            (cap.flags & flag != 0).then_some(shortest..=longest)
        };
        // Short operations take their length as 32 bits.
        let short = |flag, longest: usize| offered(flag, 0, longest.min(u32::MAX as usize));
        Ok(Capabilities {
            lengths: [
                offered(
                    sys::UCT_IFACE_FLAG_AM_SHORT,
                    size_of::<u64>(),
                    cap.am.max_short.min(u32::MAX as usize),
                ),
                offered(sys::UCT_IFACE_FLAG_AM_BCOPY, 0, cap.am.max_bcopy),
                offered(sys::UCT_IFACE_FLAG_AM_ZCOPY, cap.am.min_zcopy, cap.am.max_zcopy),
                short(sys::UCT_IFACE_FLAG_PUT_SHORT, cap.put.max_short),
                offered(sys::UCT_IFACE_FLAG_PUT_BCOPY, 0, cap.put.max_bcopy),
                offered(sys::UCT_IFACE_FLAG_PUT_ZCOPY, cap.put.min_zcopy, cap.put.max_zcopy),
                short(sys::UCT_IFACE_FLAG_GET_SHORT, cap.get.max_short),
                offered(sys::UCT_IFACE_FLAG_GET_BCOPY, 0, cap.get.max_bcopy),
                offered(sys::UCT_IFACE_FLAG_GET_ZCOPY, cap.get.min_zcopy, cap.get.max_zcopy),
            ],
            max_am_header: cap.am.max_hdr,
            flags: cap.flags,
            event_flags: cap.event_flags,
            latency: attributes.latency.c,
            bandwidth: attributes.bandwidth.dedicated + attributes.bandwidth.shared,
            device_address_len: attributes.device_addr_len,
            interface_address_len: attributes.iface_addr_len,
            endpoint_address_len: attributes.ep_addr_len,
        })
    }

    /// The operations that it offers.
    pub fn operations(&self) -> impl Iterator<Item = OperationKind> {
        OPERATIONS.into_iter().filter(|&operation| self.lengths(operation).is_some())
    }

    /// The lengths in bytes that `operation` takes, or `None` if it is not offered.
    pub fn lengths(&self, operation: OperationKind) -> Option<RangeInclusive<usize>> {
        self.lengths[operation as usize].clone()
    }

    /// The longest header of [`Endpoint::am_zcopy`](super::Endpoint::am_zcopy).
    pub fn max_am_header(&self) -> usize {
        self.max_am_header
    }

    /// Whether [`Interface::connect`](super::Interface::connect) works.
    pub fn can_connect(&self) -> bool {
        self.has(sys::UCT_IFACE_FLAG_CONNECT_TO_IFACE)
    }

    /// Whether [`Interface::pair`](super::Interface::pair) works.
    pub fn can_pair(&self) -> bool {
        self.has(sys::UCT_IFACE_FLAG_CONNECT_TO_EP)
    }

    /// Whether a lost peer fails its endpoints. If not, operations to it may never end.
    pub fn detects_peer_loss(&self) -> bool {
        self.has(sys::UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE)
    }

    /// The transport's own estimate of its latency.
    pub fn latency(&self) -> Duration {
        Duration::try_from_secs_f64(self.latency).unwrap_or_default()
    }

    /// The transport's own estimate of its bandwidth, in bytes per second.
    pub fn bandwidth(&self) -> u64 {
        self.bandwidth as u64
    }

    pub(super) fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    pub(super) fn has_event(&self, flag: u64) -> bool {
        self.event_flags & flag != 0
    }

    /// Whether it receives active messages, and on the thread that makes progress.
    pub(super) fn receives(&self) -> bool {
        self.has(sys::UCT_IFACE_FLAG_CB_SYNC) && self.lengths[..3].iter().any(Option::is_some)
    }

    /// Release builds of UCX check none of this, and crash or corrupt memory instead.
    #[inline]
    pub(super) fn check(&self, operation: OperationKind, len: usize) -> Result<()> {
        match &self.lengths[operation as usize] {
            Some(lengths) if lengths.contains(&len) => Ok(()),
            _ => Err(self.refuse(operation, len)),
        }
    }

    #[cold]
    fn refuse(&self, operation: OperationKind, len: usize) -> Error {
        match self.lengths(operation) {
            Some(lengths) => Error::new(
                ErrorKind::InvalidInput,
                format!("{operation:?} takes {lengths:?} bytes on this interface, not {len}"),
            ),
            None => {
                let offered = Vec::from_iter(self.operations());
                let message = format!("this interface has no {operation:?}, only {offered:?}");
                Error::new(ErrorKind::Unsupported, message)
            }
        }
    }
}

impl fmt::Debug for Capabilities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Capabilities");
        for operation in self.operations() {
            fields.field(&format!("{operation:?}"), &self.lengths(operation).unwrap_or(0..=0));
        }
        fields
            .field("can_connect", &self.can_connect())
            .field("can_pair", &self.can_pair())
            .field("detects_peer_loss", &self.detects_peer_loss())
            .finish_non_exhaustive()
    }
}

#[inline]
pub(super) fn check_am_id(id: u8) -> Result<()> {
    if id < Capabilities::AM_IDS {
        return Ok(());
    }
    let message = format!("UCT's active-message ids are below {}, not {id}", Capabilities::AM_IDS);
    Err(Error::new(ErrorKind::InvalidInput, message))
}
