//! UCX before 1.20 has no device API. Callers stop at [`require`], so nothing here is reached.

use ucx::raw::Access;
use ucx::{Result, Threading};
use ucx_sys as sys;

use super::{Handles, Source, Target, require};

pub(crate) unsafe fn is_connected(_: &Access<impl Threading>, _: sys::ucp_ep_h) -> Result<bool> {
    require().map(|()| false)
}

pub(crate) unsafe fn create(
    _: &Access<impl Threading>,
    _: &[Source],
    _: &[Option<Target>],
) -> Result<Handles> {
    require().map(|()| Handles::default())
}

pub(crate) unsafe fn release(_: u64) {}

pub(crate) unsafe fn reset_counter(_: &Access<impl Threading>, _: u64) -> Result<()> {
    require()
}

pub(crate) unsafe fn read_counter(_: &Access<impl Threading>, _: u64) -> Result<u64> {
    require().map(|()| 0)
}
