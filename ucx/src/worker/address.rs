//! Worker addresses, for connecting without a listener.

use std::{fmt, ptr, slice};

use ucx_sys as sys;

use super::Worker;
use super::threading::Threading;
use crate::context::{ErrorMode, Profile};
use crate::envelope::{Envelope, serde_as_bytes};
use crate::error::{Error, ErrorKind, Result};
use crate::process::library::Version;
use crate::process::origin::Origin;
use crate::workarounds::segment_sizes::SegmentSizes;

/// The body is a flags byte, the minor UCX version (2 bytes), the origin (20), UCX's address, and
/// if a flag says so the segment sizes. UCX ignores those, so a reader that does not know them may too.
const ENVELOPE: Envelope = Envelope { magic: *b"UCXA", name: "worker address" };

/// The address came from this crate, so the other flags, the version and the origin mean something.
const DESCRIBED: u8 = 1;
const PEER_ERROR_MODE: u8 = 1 << 1;
const SHM_ERROR_HANDLING: u8 = 1 << 2;
const NEW_PROTOCOLS: u8 = 1 << 3;
const HAS_SEGMENT_SIZES: u8 = 1 << 4;

/// How to reach a worker. Send it to a peer by any means, for [`Worker::connect_worker`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Address {
    flags: u8,
    minor_version: u16,
    origin: Origin,
    packed: Vec<u8>,
    segment_sizes: Option<SegmentSizes>,
}

fn flags_of(profile: &Profile) -> u8 {
    let flag = |on: bool, bit: u8| if on { bit } else { 0 };
    DESCRIBED
        | HAS_SEGMENT_SIZES
        | flag(profile.error_mode == ErrorMode::Peer, PEER_ERROR_MODE)
        | flag(profile.shm_error_handling, SHM_ERROR_HANDLING)
        | flag(profile.new_protocols, NEW_PROTOCOLS)
}

impl<M: Threading> Worker<M> {
    /// This worker's address.
    pub fn address(&self) -> Result<Address> {
        let core = self.lock();
        let (mut start, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the worker is alive and locked.
        core.set_up("packing the worker's address", || unsafe {
            sys::ucp_worker_get_address(core.handle(), &mut start, &mut len)
        })?;
        // SAFETY: UCX returned `len` bytes at `start`, which are released after the copy.
        let packed = unsafe {
            let packed = slice::from_raw_parts(start.cast::<u8>(), len).to_vec();
            sys::ucp_worker_release_address(core.handle(), start);
            packed
        };
        let minor_version = Version::loaded().minor() as u16;
        Ok(Address {
            flags: flags_of(&core.profile),
            minor_version,
            origin: core.profile.origin,
            packed,
            segment_sizes: Some(core.profile.segment_sizes),
        })
    }
}

impl Address {
    /// The address with a version, a length and a checksum, for [`from_bytes`](Self::from_bytes).
    pub fn to_bytes(&self) -> Vec<u8> {
        ENVELOPE.seal(&[
            &[self.flags],
            &self.minor_version.to_le_bytes(),
            &self.origin.encode(),
            &self.packed,
            &self.segment_sizes.map(SegmentSizes::encode).unwrap_or_default(),
        ])
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. Damaged bytes are an error; forged ones are
    /// not detected, as peers are trusted.
    pub fn from_bytes(bytes: &[u8]) -> Result<Address> {
        let mut body = ENVELOPE.open(bytes)?;
        let (flags, minor_version) =
            (u8::from_le_bytes(body.take()?), u16::from_le_bytes(body.take()?));
        let (origin, mut packed, mut segment_sizes) =
            (Origin::decode(body.take()?), body.rest()?, None);
        if flags & HAS_SEGMENT_SIZES != 0 {
            let last;
            (packed, last) =
                packed.split_at(packed.len().saturating_sub(SegmentSizes::ENCODED_LEN));
            let sizes = SegmentSizes::decode(last).filter(|_| !packed.is_empty());
            segment_sizes =
                Some(sizes.ok_or_else(|| ENVELOPE.invalid("they lack their segment sizes"))?);
        }
        Ok(Address { flags, minor_version, origin, packed: packed.to_vec(), segment_sizes })
    }

    /// UCX's own form of the address, for a peer on plain UCX.
    pub fn as_raw(&self) -> &[u8] {
        &self.packed
    }

    /// Takes the address of a peer on plain UCX. Connecting to one with default settings needs
    /// [`ContextBuilder::stock_peers`](crate::ContextBuilder::stock_peers).
    ///
    /// # Safety
    ///
    /// `packed` must be a whole address from `ucp_worker_get_address`. UCX reads it without a length.
    pub unsafe fn from_raw(packed: &[u8]) -> Address {
        Address {
            flags: 0,
            minor_version: 0,
            origin: Origin::decode(Default::default()),
            packed: packed.to_vec(),
            segment_sizes: None,
        }
    }

    /// The worker's context, unless the address came from plain UCX.
    pub(crate) fn origin(&self) -> Option<Origin> {
        (self.flags & DESCRIBED != 0).then_some(self.origin)
    }

    pub(crate) fn segment_sizes(&self) -> Option<SegmentSizes> {
        self.segment_sizes
    }

    /// Refuses differences that UCX would meet later with a hang or an abort.
    pub(crate) fn check_compatible(&self, profile: &Profile) -> Result<()> {
        let Some(origin) = self.origin() else { return Ok(()) };
        let differs = |bit: u8| (self.flags ^ flags_of(profile)) & bit != 0;
        let same_host = origin.same_host(&profile.origin);
        let (ours, theirs) = (Version::loaded().minor(), u32::from(self.minor_version));
        let problem = if differs(PEER_ERROR_MODE) {
            "uses another error mode: give both contexts the same ContextBuilder::error_mode"
                .to_owned()
        } else if same_host && profile.error_mode == ErrorMode::Peer && differs(SHM_ERROR_HANDLING)
        {
            "has another MM_ERROR_HANDLING: give both contexts the same ContextBuilder::stock_peers"
                .to_owned()
        } else if ours == theirs && differs(NEW_PROTOCOLS) {
            "has another PROTO_ENABLE: give both contexts the same".to_owned()
        } else if same_host && ours.min(theirs) == 13 && ours.max(theirs) >= 22 {
            format!(
                "runs UCX 1.{theirs}, whose local addresses UCX 1.{ours} misreads: use one version on both"
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, format!("the peer {problem}")))
    }
}

serde_as_bytes!(Address);

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address")
            .field("origin", &self.origin())
            .field("len", &self.packed.len())
            .finish()
    }
}
