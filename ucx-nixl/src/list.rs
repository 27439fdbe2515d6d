//! Descriptor lists. Unlike the agent's, they can name files.

use ucx_agent::{DescList, RegDescList, XferDescList};

use crate::error::{Result, Status};
use crate::{RegDescriptor, StridedDescriptor, XferDescriptor};

/// What a list's descriptors point into. The numbers are NIXL's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MemType {
    /// Host memory.
    Dram = 0,
    /// GPU memory.
    Vram = 1,
    /// A block device. No backend here has it.
    Block = 2,
    /// An object store. No backend here has it.
    Object = 3,
    /// A file. The address is an offset, and the device id a file descriptor.
    File = 4,
}

impl MemType {
    /// The type with that number.
    pub fn from_code(code: u32) -> Result<MemType> {
        use MemType::*;
        [Dram, Vram, Block, Object, File].get(code as usize).copied().ok_or_else(|| {
            Status::InvalidParam.because(format_args!("there is no memory type {code}"))
        })
    }

    pub(crate) fn for_ucx(self) -> Result<ucx_agent::MemType> {
        match self {
            MemType::Dram => Ok(ucx_agent::MemType::Dram),
            MemType::Vram => Ok(ucx_agent::MemType::Vram),
            _ => Err(Status::NotFound.because(format_args!("UCX has no {self:?} memory"))),
        }
    }
}

/// Descriptors of one memory type.
#[derive(Clone, Debug)]
pub struct List<D> {
    /// The type of all.
    pub mem_type: MemType,
    /// The descriptors.
    pub descs: Vec<D>,
}

impl<D: Clone> List<D> {
    pub(crate) fn for_ucx(&self) -> Result<DescList<D>> {
        Ok(DescList::from_descs(self.mem_type.for_ucx()?, self.descs.iter().cloned()))
    }
}

/// Where a serialized list has its memory type. The agent's codec knows only two of those, so
/// lists pass through it as host memory.
const TYPE_FIELD: std::ops::Range<usize> = 48..52;

fn with_type(mut bytes: Vec<u8>, mem_type: MemType) -> Vec<u8> {
    bytes[TYPE_FIELD].copy_from_slice(&(mem_type as u32).to_le_bytes());
    bytes
}

macro_rules! serializable {
    ($($descriptor:ty => $agents_list:ty),*) => {$(
        impl List<$descriptor> {
            /// The list in the form of NIXL's C++ API.
            pub fn serialize(self) -> Vec<u8> {
                let list = <$agents_list>::from_descs(ucx_agent::MemType::Dram, self.descs);
                with_type(list.serialize(), self.mem_type)
            }

            /// Reads that form.
            pub fn deserialize(bytes: &[u8]) -> Result<Self> {
                let Some(&code) = bytes.get(TYPE_FIELD).and_then(<[u8]>::first_chunk) else {
                    return Err(Status::Mismatch.because("the serialized list is truncated"));
                };
                let list = <$agents_list>::deserialize(&with_type(bytes.to_vec(), MemType::Dram))?;
                let mem_type = MemType::from_code(u32::from_le_bytes(code))?;
                Ok(List { mem_type, descs: list.into_iter().collect() })
            }
        }
    )*};
}

serializable!(XferDescriptor => XferDescList, RegDescriptor => RegDescList);

/// The same blocks as runs of evenly spaced ones, if that makes them far fewer. An engine's cache
/// of 800,000 blocks is one run for each layer.
pub(crate) fn as_runs(
    blocks: impl ExactSizeIterator<Item = StridedDescriptor>,
) -> Option<Vec<StridedDescriptor>> {
    // Picking a block from uneven runs takes a search, which many runs would make slow.
    const MIN_BLOCKS_PER_RUN: usize = 16;
    let max_runs = blocks.len() / MIN_BLOCKS_PER_RUN;
    let mut runs = Vec::<StridedDescriptor>::new();
    let mut last_addr = 0;
    for block in blocks {
        let step = block.addr.checked_sub(std::mem::replace(&mut last_addr, block.addr));
        match (runs.last_mut(), step) {
            _ if block.count != 1 => return None,
            (Some(run), Some(step))
                if (run.len, run.dev_id) == (block.len, block.dev_id)
                    && (run.count == 1 || run.stride == step) =>
            {
                (run.stride, run.count) = (step, run.count + 1);
            }
            _ => runs.push(block),
        }
        if runs.len() > max_runs {
            return None;
        }
    }
    Some(runs)
}
