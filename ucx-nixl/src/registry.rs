//! A backend's registrations, by descriptor. NIXL's callers keep no handles.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::error::{Result, Status};
use crate::list::{List, MemType};
use crate::sync::lock;
use crate::{RegDescriptor, XferDescriptor};

/// The memory type, device id, address and length, which is the order that a search needs.
type Key = (MemType, u64, usize, usize);

/// Each range has one `T` for each time that it was registered.
pub(crate) struct Registry<T>(Mutex<BTreeMap<Key, Vec<T>>>);

fn key(mem_type: MemType, desc: &RegDescriptor) -> Key {
    let is_whole_file = mem_type == MemType::File && desc.len == 0;
    (mem_type, desc.dev_id, desc.addr, if is_whole_file { usize::MAX } else { desc.len })
}

impl<T> Registry<T> {
    pub fn new() -> Self {
        Registry(Mutex::default())
    }

    /// Registers all of `list`, or none of it.
    pub fn add(
        &self,
        list: &List<RegDescriptor>,
        register: impl FnMut(&RegDescriptor) -> Result<T>,
    ) -> Result<()> {
        let registered = list.descs.iter().map(register).collect::<Result<Vec<T>>>()?;
        let mut all = lock(&self.0);
        for (desc, registration) in list.descs.iter().zip(registered) {
            all.entry(key(list.mem_type, desc)).or_default().push(registration);
        }
        Ok(())
    }

    /// Deregisters all of `list`, or none of it.
    pub fn remove(&self, list: &List<RegDescriptor>) -> Result<()> {
        let mut all = lock(&self.0);
        let mut removed = Vec::new();
        for desc in &list.descs {
            let key = key(list.mem_type, desc);
            let Some(registration) = all.get_mut(&key).and_then(Vec::pop) else {
                for (key, registration) in removed {
                    all.entry(key).or_default().push(registration);
                }
                let (mem_type, range) = (list.mem_type, desc.range());
                let message = format!("no {mem_type:?} range is registered exactly as ({range})");
                return Err(Status::NotFound.because(message));
            };
            if all[&key].is_empty() {
                all.remove(&key);
            }
            removed.push((key, registration));
        }
        // Unpinning can be slow, so it happens after this.
        drop(all);
        Ok(())
    }

    pub fn has_device(&self, mem_type: MemType, dev_id: u64) -> bool {
        let all = (mem_type, dev_id, 0, 0)..=(mem_type, dev_id, usize::MAX, usize::MAX);
        lock(&self.0).range(all).next().is_some()
    }

    /// A registration that holds all of `block`.
    pub fn covering(&self, mem_type: MemType, block: &XferDescriptor) -> Result<T>
    where
        T: Clone,
    {
        let all = lock(&self.0);
        let candidates =
            (mem_type, block.dev_id, 0, 0)..=(mem_type, block.dev_id, block.addr, usize::MAX);
        let holds = |&(_, _, addr, len): &Key| {
            (block.addr - addr).checked_add(block.len).is_some_and(|end| end <= len)
        };
        let found = all.range(candidates).rev().find(|(key, _)| holds(key));
        found.map(|(_, registrations)| registrations[0].clone()).ok_or_else(|| {
            let message = format!("({block}) is not inside a registered {mem_type:?} range");
            Status::NotFound.because(message)
        })
    }
}
