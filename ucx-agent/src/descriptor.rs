//! Ranges of memory, and lists of them.

use std::fmt;
use std::ops::{Deref, DerefMut};

/// Where memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum MemType {
    /// Host memory.
    Dram,
    /// GPU memory.
    Vram,
}

/// The direction of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum XferOp {
    /// From the peer's memory into this agent's.
    Read,
    /// From this agent's memory into the peer's.
    Write,
}

/// A range of memory, by its address in the process that owns it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct XferDescriptor {
    /// The first byte's address.
    pub addr: usize,
    /// The size in bytes.
    pub len: usize,
    /// The device id under which the memory was registered: a GPU's ordinal, or usually 0.
    pub dev_id: u64,
}

impl fmt::Display for XferDescriptor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes at {:#x} on device {}", self.len, self.addr, self.dev_id)
    }
}

/// A registered range, with bytes of the application's own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegDescriptor {
    /// The first byte's address.
    pub addr: usize,
    /// The size in bytes.
    pub len: usize,
    /// The device id.
    pub dev_id: u64,
    /// NIXL's meta string. It travels in a serialized list, and is otherwise ignored.
    pub metadata: Vec<u8>,
}

impl RegDescriptor {
    pub(crate) fn new(range: XferDescriptor, metadata: Vec<u8>) -> RegDescriptor {
        RegDescriptor { addr: range.addr, len: range.len, dev_id: range.dev_id, metadata }
    }

    /// The range without its metadata.
    pub fn range(&self) -> XferDescriptor {
        XferDescriptor { addr: self.addr, len: self.len, dev_id: self.dev_id }
    }
}

impl From<XferDescriptor> for RegDescriptor {
    fn from(range: XferDescriptor) -> RegDescriptor {
        RegDescriptor::new(range, Vec::new())
    }
}

/// `count` blocks of `len` bytes, the first at `addr` and each `stride` bytes after the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StridedDescriptor {
    /// The first block's address.
    pub addr: usize,
    /// Each block's size in bytes.
    pub len: usize,
    /// The device id.
    pub dev_id: u64,
    /// The distance from one block's start to the next one's. It is `len` for dense blocks.
    pub stride: usize,
    /// The number of blocks.
    pub count: usize,
}

impl From<XferDescriptor> for StridedDescriptor {
    fn from(XferDescriptor { addr, len, dev_id }: XferDescriptor) -> StridedDescriptor {
        StridedDescriptor { addr, len, dev_id, stride: len, count: 1 }
    }
}

/// Descriptors of one memory type. It dereferences to a `Vec` of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DescList<D> {
    mem_type: MemType,
    descs: Vec<D>,
}

/// The blocks on one side of a transfer.
pub type XferDescList = DescList<XferDescriptor>;

/// Registered regions.
pub type RegDescList = DescList<RegDescriptor>;

/// Runs of evenly spaced blocks, for [`Agent::prepare_xfer_dlist`](crate::Agent::prepare_xfer_dlist).
pub type StridedDescList = DescList<StridedDescriptor>;

impl<D> DescList<D> {
    /// An empty list.
    pub fn new(mem_type: MemType) -> Self {
        DescList { mem_type, descs: Vec::new() }
    }

    /// A list of `descs`.
    pub fn from_descs(mem_type: MemType, descs: impl IntoIterator<Item = D>) -> Self {
        DescList { mem_type, descs: descs.into_iter().collect() }
    }

    /// The type of all memory in the list.
    pub fn mem_type(&self) -> MemType {
        self.mem_type
    }

    /// Appends one range.
    pub fn add_desc(&mut self, addr: usize, len: usize, dev_id: u64)
    where
        D: From<XferDescriptor>,
    {
        self.descs.push(XferDescriptor { addr, len, dev_id }.into());
    }
}

impl<D> Deref for DescList<D> {
    type Target = Vec<D>;

    fn deref(&self) -> &Vec<D> {
        &self.descs
    }
}

impl<D> DerefMut for DescList<D> {
    fn deref_mut(&mut self) -> &mut Vec<D> {
        &mut self.descs
    }
}

impl<D> IntoIterator for DescList<D> {
    type Item = D;
    type IntoIter = std::vec::IntoIter<D>;

    fn into_iter(self) -> Self::IntoIter {
        self.descs.into_iter()
    }
}

impl<'a, D> IntoIterator for &'a DescList<D> {
    type Item = &'a D;
    type IntoIter = std::slice::Iter<'a, D>;

    fn into_iter(self) -> Self::IntoIter {
        self.descs.iter()
    }
}
