//! Many puts or gets with one completion.

use ucx_sys as sys;

use crate::buffer::{Buffer, BufferMut};
use crate::context::Features;
use crate::error::{Result, check_range};
use crate::memory::remote::RemoteRegion;
use crate::request::Request;
use crate::request::data::{Data, Layout};
use crate::request::posted::{Started, Transfer};
use crate::worker::counts::Kind;
use crate::worker::lock::Locked;
use crate::worker::params::Params;
use crate::worker::slots::Outcome;
use crate::worker::threading::Threading;

/// One range of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    /// The offset in the local buffer.
    pub local: usize,
    /// The offset in the remote region.
    pub remote: usize,
    /// The size in bytes.
    pub len: usize,
}

impl<M: Threading> RemoteRegion<M> {
    /// A [`put`](Self::put) for each block of `buffer`'s contents, in no particular order. If any
    /// block is out of bounds, none is written.
    ///
    /// Dropping the request does not stop the batch.
    pub fn put_batch<B: Buffer>(&self, blocks: &[Block], buffer: B) -> Request<Transfer<B>, M> {
        let data = Data::contents(&buffer).and_then(|data| self.check_blocks(blocks, data));
        self.key
            .worker()
            .post(data, buffer, |core, data| self.post_blocks(core, Kind::Put, blocks, data))
    }

    /// A [`get`](Self::get) into each block of `buffer`. The blocks must lie within its present
    /// contents, whose length stays as it is. If any is out of bounds, none is read.
    ///
    /// Dropping the request does not stop the batch.
    pub fn get_batch<B: BufferMut>(
        &self,
        blocks: &[Block],
        mut buffer: B,
    ) -> Request<Transfer<B>, M> {
        let len = buffer.contents().len();
        let data =
            Data::space(&mut buffer).and_then(|data| self.check_blocks(blocks, data.part(0, len)));
        self.key
            .worker()
            .post(data, buffer, |core, data| self.post_blocks(core, Kind::Get, blocks, data))
    }

    fn check_blocks(&self, blocks: &[Block], data: Data) -> Result<Data> {
        for block in blocks {
            check_range(block.local, block.len, data.len(), "buffer")?;
            self.address_of(block.remote, block.len)?;
        }
        Ok(data)
    }

    /// `kind` is a put or a get.
    fn post_blocks(
        &self,
        core: &Locked<'_>,
        kind: Kind,
        blocks: &[Block],
        data: Data,
    ) -> Result<Started> {
        let key = self.key.get(core);
        let endpoint = key.endpoint.ready_for(Features::RMA)?;
        let mut params = Params::send(core.slots.next());
        let (start, _) = data.describe(core, &mut params)?;
        let bytes = blocks.iter().map(|block| block.len).sum();
        let Some(last) = blocks.iter().rfind(|block| block.len > 0) else {
            return key.endpoint.count(kind, bytes, Ok(Started::Done(Outcome::default())));
        };
        if blocks.len() > 1 {
            params.prefer_throughput();
        }
        if kind == Kind::Put {
            key.endpoint.ledger.count_put(&key.target, self.address_of(last.remote, last.len)?);
        }
        // The slot's first part stands for this loop, so that it cannot end early.
        let slot = key.take_slot();
        let mut result = Ok(());
        for block in blocks
            .iter()
            .filter(|block| block.len > 0)
            .take_while(|_| !key.endpoint.has_failed_in_ucx())
        {
            let (local, remote) = (
                start.wrapping_byte_add(block.local),
                self.descriptor().address().wrapping_add(block.remote as u64),
            );
            slot.add_part();
            // SAFETY: the endpoint is open, both ranges were checked, and the request or its slot
            // owns the buffer and the key until the last part ends.
            let returned = core.perhaps_fencing(|| unsafe {
                match kind {
                    Kind::Put => sys::ucp_put_nbx(
                        endpoint,
                        local,
                        block.len,
                        remote,
                        key.handle,
                        params.as_ptr(),
                    ),
                    _ => sys::ucp_get_nbx(
                        endpoint,
                        local,
                        block.len,
                        remote,
                        key.handle,
                        params.as_ptr(),
                    ),
                }
            });
            if !sys::UCS_PTR_IS_PTR(returned) {
                slot.end_part(Ok(()));
            }
            if sys::UCS_PTR_IS_ERR(returned) {
                result = Err(key.failed(sys::UCS_PTR_RAW_STATUS(returned)));
                break;
            }
        }
        if key.endpoint.has_failed_in_ucx() {
            result = Err(key.failed(sys::UCS_ERR_CONNECTION_RESET));
        }
        slot.end_part(result);
        key.endpoint.count(kind, bytes, Ok(Started::Pending(slot)))
    }
}
