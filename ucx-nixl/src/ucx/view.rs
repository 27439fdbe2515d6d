//! Memory views, through which a GPU kernel puts.

use std::sync::Mutex;

use ucx_agent::MemView;

use super::Ucx;
use crate::error::{Result, Status};
use crate::list::List;
use crate::{RemoteDescriptor, XferDescriptor};

/// A prepared view. Its memory and connections last until it is dropped.
#[derive(Debug)]
pub struct View {
    handle: u64,
    /// The lock makes it `Sync`.
    _list: Mutex<MemView>,
}

impl View {
    /// The address on the GPU that a kernel takes.
    pub fn handle(&self) -> u64 {
        self.handle
    }
}

impl Ucx {
    pub fn local_view(&self, list: &List<XferDescriptor>) -> Result<View> {
        self.view(|| Ok(self.agent.prep_mem_view_local(&list.for_ucx()?)?))
    }

    pub fn remote_view(&self, list: &List<Option<RemoteDescriptor>>) -> Result<View> {
        self.view(|| Ok(self.agent.prep_mem_view_remote(&list.for_ucx()?)?))
    }

    fn view(&self, prepare: impl FnOnce() -> Result<MemView>) -> Result<View> {
        if !self.has_views {
            return Err(Status::NotSupported.because(
                "views need a UCX with CUDA, and a GPU that is current when the backend is made",
            ));
        }
        let list = prepare()?;
        let handle = list.local_handle().or(list.remote_handle());
        let handle =
            handle.ok_or_else(|| Status::InvalidParam.because("the view has no blocks"))?;
        Ok(View { handle, _list: Mutex::new(list) })
    }
}
