//! The POSIX backend, which moves blocks between host memory and local files.
//!
//! This file registers ranges and checks lists. Read `transfer.rs` next, which reads and writes on
//! background threads. `file.rs` is how a registered file is held and opened.

mod file;
mod transfer;

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use self::file::Registered;
pub(crate) use self::transfer::{Plan, Transfer};
use crate::backend::{Backend, Params};
use crate::error::{Result, Status};
use crate::list::{List, MemType};
use crate::registry::Registry;
use crate::sync::Background;
use crate::{RegDescriptor, StridedDescriptor, XferDescriptor};

/// How many transfers run at once. Fewer seldom keep a disk busy.
const THREADS: usize = 8;

pub(crate) struct Posix {
    pub registry: Registry<Arc<Registered>>,
    threads: Arc<Background>,
}

/// A list whose blocks are known to be registered.
pub(crate) struct Blocks {
    mem_type: MemType,
    blocks: Vec<file::Block>,
}

impl Posix {
    pub fn new(params: &Params) -> Posix {
        for (name, value) in params {
            Backend::Posix.warn_if_ignored(name, value);
        }
        Posix {
            registry: Registry::new(),
            threads: Arc::new(Background::new("nixl-files", THREADS)),
        }
    }

    /// # Safety
    ///
    /// As for [`crate::Agent::register`].
    pub unsafe fn register(&self, list: &List<RegDescriptor>) -> Result<()> {
        let mut ids = BTreeSet::new();
        self.registry.add(list, |desc| match list.mem_type {
            MemType::Dram => Ok(Arc::new(Registered::Memory)),
            MemType::File => {
                let is_id_taken = !ids.insert(desc.dev_id)
                    || self.registry.has_device(MemType::File, desc.dev_id);
                Registered::file(desc, is_id_taken).map(Arc::new)
            }
            other => Err(Status::Backend.because(format_args!("POSIX has no {other:?} memory"))),
        })
    }

    pub fn prepare(
        &self,
        mem_type: MemType,
        runs: impl Iterator<Item = StridedDescriptor>,
    ) -> Result<Blocks> {
        let mut blocks = Vec::new();
        for StridedDescriptor { addr, len, dev_id, stride, count } in runs {
            let span = count.saturating_sub(1).saturating_mul(stride).saturating_add(len);
            let registration =
                self.registry.covering(mem_type, &XferDescriptor { addr, len: span, dev_id })?;
            blocks.try_reserve(count).map_err(|error| Status::InvalidParam.because(error))?;
            blocks.extend((0..count).map(|index| file::Block {
                registration: Arc::downgrade(&registration),
                start: addr.saturating_add(index.saturating_mul(stride)),
                len,
            }));
        }
        Ok(Blocks { mem_type, blocks })
    }

    /// What is known of the file that each descriptor's metadata names, if it exists.
    pub fn query(list: &List<RegDescriptor>) -> Vec<Option<Params>> {
        let describe = |desc: &RegDescriptor| {
            let file = fs::metadata(OsStr::from_bytes(&desc.metadata)).ok()?;
            Some(Params::from([
                ("size".into(), file.size().to_string()),
                ("mode".into(), file.mode().to_string()),
                ("mtime".into(), file.mtime().to_string()),
            ]))
        };
        list.descs.iter().map(describe).collect()
    }
}

impl Blocks {
    pub fn len(&self) -> usize {
        self.blocks.len()
    }
}
