//! Finding the registered region that holds a descriptor.

use std::collections::BTreeMap;
use std::fmt;

use crate::descriptor::{MemType, XferDescriptor};
use crate::error::{Error, ErrorKind, Result};

/// A descriptor with its memory type. These sort in the order in which NIXL lists regions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Extent {
    pub mem_type: MemType,
    pub dev_id: u64,
    pub addr: usize,
    pub len: usize,
}

impl Extent {
    pub fn new(mem_type: MemType, XferDescriptor { addr, len, dev_id }: XferDescriptor) -> Extent {
        Extent { mem_type, dev_id, addr, len }
    }

    pub fn desc(&self) -> XferDescriptor {
        XferDescriptor { addr: self.addr, len: self.len, dev_id: self.dev_id }
    }

    pub fn covers(&self, inner: &Extent) -> bool {
        (self.mem_type, self.dev_id) == (inner.mem_type, inner.dev_id)
            && inner.addr.checked_sub(self.addr).is_some_and(|at| fits(at, inner.len, self.len))
    }
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}, {}", self.mem_type, self.desc())
    }
}

/// Whether `len` bytes at `offset` lie within `size` bytes.
pub(crate) fn fits(offset: usize, len: usize, size: usize) -> bool {
    offset <= size && len <= size - offset
}

/// Regions by extent. They may overlap.
pub(crate) type ByExtent<R> = BTreeMap<Extent, R>;

/// A region that holds all of `wanted`. Unless regions nest, it is the first one looked at.
pub(crate) fn covering<'a, R>(
    regions: &'a ByExtent<R>,
    wanted: &Extent,
) -> Option<(&'a Extent, &'a R)> {
    let candidates = Extent { addr: 0, len: 0, ..*wanted }..=Extent { len: usize::MAX, ..*wanted };
    regions.range(candidates).rev().find(|(extent, _)| extent.covers(wanted))
}

/// The region of agent `owner` that holds descriptor `index` of some list.
pub(crate) fn locate<'a, R>(
    regions: &'a ByExtent<R>,
    index: usize,
    wanted: &Extent,
    owner: &str,
) -> Result<(&'a Extent, &'a R)> {
    covering(regions, wanted).ok_or_else(|| Error::new(
        ErrorKind::OutOfBounds,
        format!(
            "descriptor {index} ({wanted}) is not inside one region of agent {owner:?}; check its \
             memory type and device id, that it is registered, and that the metadata is current"
        ),
    ))
}
