//! A buffer as UCX sees it. It is read before the worker is locked, because that is user code.

use std::ffi::c_void;
use std::ptr;

use ucx_sys as sys;

use crate::buffer::{Buffer, BufferMut, MemoryType};
use crate::error::{Error, ErrorKind, Result};
use crate::worker::core::Core;
use crate::worker::params::Params;

/// What a posting call passes as its buffer and count.
pub(crate) trait Layout {
    /// Fills in `params`, for an operation on the worker's next slot.
    fn describe(&self, core: &Core, params: &mut Params) -> Result<(*mut c_void, usize)>;

    /// The size in bytes.
    fn len(&self) -> usize;
}

/// Checks that the worker can use `memory_type`, and notes that it does.
#[inline(always)]
fn admit(core: &Core, memory_type: MemoryType) -> Result<()> {
    if memory_type != MemoryType::Host {
        core.profile.check_memory_type(memory_type)?;
        core.has_used_gpu.set(true);
    }
    Ok(())
}

/// One contiguous buffer.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    pub(crate) bytes: *mut [u8],
    pub(crate) memory_type: MemoryType,
    /// A registration that covers the bytes, and its context.
    registration: Option<(sys::ucp_context_h, sys::ucp_mem_h)>,
}

impl Data {
    #[inline(always)]
    pub(crate) fn contents(buffer: &impl Buffer) -> Result<Data> {
        buffer.prepare()?;
        Ok(Data::new(buffer.contents().cast_mut(), buffer))
    }

    #[inline(always)]
    pub(crate) fn space(buffer: &mut impl BufferMut) -> Result<Data> {
        buffer.prepare()?;
        Ok(Data::new(buffer.space(), buffer))
    }

    #[inline(always)]
    fn new(bytes: *mut [u8], buffer: &impl Buffer) -> Data {
        // UCX would look even an empty device buffer up, and not find it.
        let memory_type = if bytes.is_empty() { MemoryType::Host } else { buffer.memory_type() };
        let covering = buffer.registration().filter(|registration| {
            let range = &registration.addresses;
            !bytes.is_empty()
                && range.contains(&bytes.addr())
                && bytes.len() <= range.end - bytes.addr()
        });
        Data {
            bytes,
            memory_type,
            registration: covering.map(|registration| (registration.context, registration.handle)),
        }
    }

    /// The space that a message of `len` bytes will fill, if it fits.
    #[inline]
    pub(crate) fn first(self, len: usize) -> Result<Data> {
        if len > self.len() {
            return Err(too_long(Some(len), self.len()));
        }
        Ok(self.part(0, len))
    }

    /// The `len` bytes at `offset`, which the caller has checked.
    #[inline(always)]
    pub(crate) fn part(self, offset: usize, len: usize) -> Data {
        Data {
            bytes: ptr::slice_from_raw_parts_mut(self.bytes.cast::<u8>().wrapping_add(offset), len),
            ..self
        }
    }
}

impl Layout for Data {
    #[inline(always)]
    fn describe(&self, core: &Core, params: &mut Params) -> Result<(*mut c_void, usize)> {
        admit(core, self.memory_type)?;
        params.set_memory_type(self.memory_type.to_ucx());
        if let Some((_, handle)) =
            self.registration.filter(|&(context, _)| context == core.profile.handle)
        {
            params.set_memory_handle(handle);
        }
        Ok((self.bytes.cast(), self.bytes.len()))
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.bytes.len()
    }
}

/// Several buffers that make one message.
pub(crate) struct Parts {
    parts: Vec<Data>,
    /// How many words of the slot's scratch space the operation itself uses first.
    reserved_words: usize,
}

impl Parts {
    pub(crate) fn new(parts: impl Iterator<Item = Result<Data>>) -> Result<Parts> {
        let mut parts = parts.collect::<Result<Vec<Data>>>()?;
        parts.retain(|part| !part.bytes.is_empty());
        if parts.windows(2).any(|pair| pair[0].memory_type != pair[1].memory_type) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "the buffers of one message must all have one memory type",
            ));
        }
        Ok(Parts { parts, reserved_words: 0 })
    }

    /// The spaces that a message of `len` bytes will fill, if it fits.
    pub(crate) fn first(mut self, len: usize) -> Result<Parts> {
        if len > self.len() {
            return Err(too_long(Some(len), self.len()));
        }
        let mut left = len;
        self.parts.retain_mut(|part| {
            *part = part.part(0, left.min(part.len()));
            left -= part.len();
            part.len() > 0
        });
        Ok(self)
    }

    pub(crate) fn as_slice(&self) -> &[Data] {
        &self.parts
    }

    pub(crate) fn after_words(self, reserved_words: usize) -> Parts {
        Parts { reserved_words, ..self }
    }
}

impl Layout for Parts {
    fn describe(&self, core: &Core, params: &mut Params) -> Result<(*mut c_void, usize)> {
        let [first, _, ..] = self.parts[..] else {
            let nothing = Data {
                bytes: &raw mut *<&mut [u8]>::default(),
                memory_type: MemoryType::Host,
                registration: None,
            };
            return self.parts.first().unwrap_or(&nothing).describe(core, params);
        };
        admit(core, first.memory_type)?;
        params.set_memory_type(first.memory_type.to_ucx());
        params.set_datatype(sys::ucp_dt_make_iov());
        let words = self.parts.len() * size_of::<sys::ucp_dt_iov_t>() / size_of::<u64>();
        let array = core
            .slots
            .next()
            .scratch(self.reserved_words + words)
            .wrapping_add(self.reserved_words)
            .cast::<sys::ucp_dt_iov_t>();
        for (index, part) in self.parts.iter().enumerate() {
            // SAFETY: the scratch space has room for one entry per part, and is aligned for them.
            unsafe {
                array.add(index).write(sys::ucp_dt_iov_t {
                    buffer: part.bytes.cast(),
                    length: part.bytes.len(),
                })
            };
        }
        Ok((array.cast(), self.parts.len()))
    }

    fn len(&self) -> usize {
        self.parts.iter().map(Data::len).sum()
    }
}

#[cold]
pub(crate) fn too_long(message_len: Option<usize>, space: usize) -> Error {
    let message = message_len
        .map_or_else(|| "the message".to_owned(), |len| format!("a message of {len} bytes"));
    Error::new(
        ErrorKind::Truncated,
        format!(
            "{message} does not fit a buffer of {space} bytes, and was discarded: give a larger one (a `Vec` offers its capacity), or use a `recv_vec` call"
        ),
    )
}
