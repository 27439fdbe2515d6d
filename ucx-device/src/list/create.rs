//! One attempt to create a list, over endpoints whose wireup has ended.

use std::{process, ptr};

use ucx::raw::{self, Access, EndpointHold};
use ucx::{Endpoint, Error, ErrorKind, Features, RemoteRegion, Result, Threading};
use ucx_sys as sys;

use super::MemoryList;
use super::builder::{Elements, Part};
use super::mapping::Mapping;
use crate::calls::{self, Handles, Source, Target};

pub(super) fn create<M: Threading>(
    elements: &Elements<M>,
    endpoints: &[&Endpoint<M>],
    retries: u64,
) -> Result<MemoryList<M>> {
    // An async caller may have changed threads, and UCX uses the current CUDA context.
    elements.gpu.bind()?;
    let hold = |&endpoint: &&Endpoint<M>| Ok((endpoint.clone(), EndpointHold::new(endpoint)?));
    let peers = endpoints.iter().map(hold).collect::<Result<_>>()?;
    // A key fits the lanes and the GPU of the moment that it was unpacked.
    let unpack = |region: &RemoteRegion<M>| region.endpoint().attach(region.descriptor());
    let keys = elements.regions.iter().map(unpack).collect::<Result<Vec<_>>>()?;
    let mut mappings = Vec::new();
    // UCX 1.20 cannot tell where it maps a key, and refuses by itself those that it cannot use.
    for key in keys.iter().filter(|_| !calls::IS_PAIRED) {
        mappings.extend(Mapping::of(&elements.gpu, key)?);
    }
    let handles = call_ucx(elements, &keys).map_err(|error| explain(error, elements))?;
    Ok(MemoryList {
        handles,
        retries,
        process: process::id(),
        mappings,
        _keys: keys,
        _regions: elements.locals.iter().map(|part| part.region.clone()).collect(),
        peers,
        worker: elements.worker.clone(),
        gpu: elements.gpu.clone(),
    })
}

fn call_ucx<M: Threading>(elements: &Elements<M>, keys: &[RemoteRegion<M>]) -> Result<Handles> {
    let context = elements.worker.context();
    let sources = Vec::from_iter(elements.locals.iter().map(|part| Source {
        handle: raw::memory_handle(&part.region, context).unwrap_or(ptr::null_mut()),
        address: (part.region.as_ptr().addr() + part.offset) as u64,
        len: part.len,
    }));
    let access = Access::new(&elements.worker);
    let target = |part: &Part<usize>| -> Result<Target> {
        let region = &keys[part.region];
        Ok(Target {
            endpoint: access.endpoint(region.endpoint())?,
            key: access.key(region)?,
            address: region.descriptor().address().wrapping_add(part.offset as u64),
            len: part.len,
        })
    };
    let targets = elements.remotes.iter().map(|part| part.as_ref().map(target).transpose());
    let targets = targets.collect::<Result<Vec<_>>>()?;
    // SAFETY: the builder has checked the list's shape, memory and worker. The endpoints are open
    // under this lock, and `Mapping::of` has refused the keys that fit no lane.
    unsafe { calls::create(&access, &sources, &targets) }
}

/// UCX has only "no such device" or "invalid parameter" for every reason to lack a device lane.
fn explain<M: Threading>(error: Error, elements: &Elements<M>) -> Error {
    let lacks_lane = [sys::UCS_ERR_NO_DEVICE, sys::UCS_ERR_INVALID_PARAM].map(|s| Some(s.into()));
    if !lacks_lane.contains(&error.status()) {
        return error;
    }
    let features = elements.worker.context().features();
    let cure = if !features.contains(Features::DEVICE) {
        "the context lacks Features::DEVICE: make it with Gpu::context"
    } else if features.contains(Features::ATOMIC) {
        "Features::ATOMIC turns off the protocols that lists need: give atomics their own context"
    } else {
        "both peers must make their contexts with Gpu::context, after opening the GPU, and be \
         separate processes joined by cuda_ipc with peer access, or by rc_gda"
    };
    Error::new(ErrorKind::Unsupported, format!("{error}; {cure}"))
}
