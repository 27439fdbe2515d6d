//! What all metadata of our agents says about the agent's regions as a whole, and what it can do.
//!
//! It is the one "region" of a section with a backend name of its own, which NIXL and earlier agents
//! of ours skip. It cannot be connection info, since partial metadata may have none.

use std::ops::Range;

use super::field::Reader;
use crate::error::Result;

pub const SUMMARY_BACKEND: &str = "UCX_RUST_SUMMARY";
const VERSION: u8 = 1;
const SERVES_BULK: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub incarnation: u64,
    /// Whether the agent answers the messages of [`bulk`](super::bulk).
    pub serves_bulk: bool,
    /// Of the region ids in this range, those outside `live` have been deregistered.
    pub covered: Range<u64>,
    /// In ascending order.
    pub live: Vec<Range<u64>>,
    /// The ids of the listed regions that may not be written, in ascending order.
    pub read_only: Vec<Range<u64>>,
}

/// Ascending ids as runs of consecutive ones.
pub fn runs(ids: impl IntoIterator<Item = u64>) -> Vec<Range<u64>> {
    let mut runs = Vec::<Range<u64>>::new();
    for id in ids {
        match runs.last_mut() {
            Some(run) if run.end == id => run.end += 1,
            _ => runs.push(id..id + 1),
        }
    }
    runs
}

fn contains(runs: &[Range<u64>], id: u64) -> bool {
    runs.get(runs.partition_point(|run| run.end <= id)).is_some_and(|run| run.contains(&id))
}

impl Summary {
    pub fn is_gone(&self, id: u64) -> bool {
        self.covered.contains(&id) && !contains(&self.live, id)
    }

    pub fn is_read_only(&self, id: u64) -> bool {
        contains(&self.read_only, id)
    }

    pub fn encode(&self) -> Vec<u8> {
        let abilities = if self.serves_bulk { SERVES_BULK } else { 0 };
        let mut numbers = vec![self.incarnation, abilities, self.covered.start, self.covered.end];
        for runs in [&self.live, &self.read_only] {
            numbers.push(runs.len() as u64);
            numbers.extend(runs.iter().flat_map(|run| [run.start, run.end]));
        }
        [VERSION].into_iter().chain(numbers.into_iter().flat_map(u64::to_le_bytes)).collect()
    }

    /// Skips another version, and ignores unknown abilities and trailing bytes.
    pub fn decode(bytes: &[u8]) -> Result<Option<Summary>> {
        let mut reader = Reader::new("agent's summary record", bytes);
        if reader.u8()? != VERSION {
            return Ok(None);
        }
        let (incarnation, abilities) = (reader.u64()?, reader.u64()?);
        let covered = reader.u64()?..reader.u64()?;
        let mut read_runs = || {
            let count = reader.u64()?;
            let count = reader.check_count(count, "runs", 16)?;
            (0..count).map(|_| Ok(reader.u64()?..reader.u64()?)).collect::<Result<Vec<_>>>()
        };
        let (live, read_only) = (read_runs()?, read_runs()?);
        Ok(Some(Summary {
            incarnation,
            serves_bulk: abilities & SERVES_BULK != 0,
            covered,
            live,
            read_only,
        }))
    }
}
