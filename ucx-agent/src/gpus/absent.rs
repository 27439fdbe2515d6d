//! Stand-ins for the items of `cuda.rs`, in a build without the `cuda` feature.

use ucx::{Descriptor, Region};

use super::{Move, Reachable};
use crate::config::AgentConfig;
use crate::error::Result;
use crate::events::Events;
use crate::fallback::Fallback;

pub(crate) struct Gpus;

#[derive(Clone)]
pub(crate) enum Span {}

#[derive(Default)]
pub(crate) struct Spans {}

pub(crate) enum QueuedWork {}

impl QueuedWork {
    pub fn has_ended(&self) -> Result<bool> {
        match *self {}
    }
}

pub(crate) fn host_pointer(pinned: &Span) -> *mut u8 {
    match *pinned {}
}

impl Gpus {
    pub fn new(_: &AgentConfig, _: Events) -> Gpus {
        Gpus
    }

    pub fn prepare_for(&self, _: &Region) -> Option<usize> {
        None
    }

    pub async fn gpu_to_reach(&self, _: &Spans, _: &Descriptor) -> Result<usize, Fallback> {
        Err(Fallback::NoCuda)
    }

    pub async fn reach(&self, _: usize, _: &Spans, _: Reachable<'_>) -> Result<Span, Fallback> {
        Err(Fallback::NoCuda)
    }

    pub fn unmap_displaced<'a>(
        &self,
        _: impl Iterator<Item = (&'a Descriptor, &'a Spans)>,
        _: &[&Descriptor],
    ) {
    }

    pub async fn allocate_pinned(&self, _: usize) -> Option<Span> {
        None
    }

    pub fn copy<'a, I: Iterator<Item = Move<'a>>>(&self, _: I) -> Copying {
        std::future::ready(Err(Fallback::NoCuda))
    }
}

type Copying = std::future::Ready<Result<(), Fallback>>;
