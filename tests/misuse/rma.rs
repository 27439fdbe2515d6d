//! Puts, gets, atomics, batches and flushes.

use ucx::{Atomic, Block, BufferError, ErrorKind, RemoteRegion, Word};

use crate::buffer::{LARGEST, Tracked, contents};
use crate::connections::State;
use crate::messages::split;
use crate::operation::Due;
use crate::program::{Program, boxed};
use crate::temper::discard;
use crate::world::Kind;

/// What the target must hold once a flush has covered it.
pub struct Write {
    offset: usize,
    bytes: Vec<u8>,
}

/// Blocks that swap the two halves of `len` bytes at `offset`, with an empty one between.
fn swapping(offset: usize, len: usize) -> [Block; 3] {
    let half = len / 2;
    [(0, len - half, half), (half, 0, 0), (half, 0, len - half)].map(|(local, remote, len)| Block {
        local,
        remote: offset + remote,
        len,
    })
}

impl<M: Kind> Program<M> {
    /// The other side's region, unless the end has ended. Often it is the key's only handle.
    fn remote(&mut self, end: usize) -> Option<RemoteRegion<M>> {
        let descriptor = self.world.sides[(end ^ 1) % 2].region.descriptor();
        let remote = match self.ends[end].remote.take() {
            Some(remote) => remote,
            None => {
                let attached = self.endpoint(end).attach(&descriptor);
                self.verdict(end)(self, attached.as_ref().err());
                attached.ok()?
            }
        };
        self.ends[end].remote = self.rng.bool().then(|| remote.clone());
        self.ends[end].has_unconfirmed_rma = true;
        Some(remote)
    }

    /// Finds `bytes` a place of their own in the other side's region.
    fn plan_write(&mut self, end: usize, bytes: &[u8]) -> usize {
        let used = &mut self.world.sides[(end ^ 1) % 2].region_used;
        let offset = used.next_multiple_of(8);
        // The zeroes after the bytes show a write that is too long.
        let bytes = [bytes, &[0; 8]].concat();
        *used = offset + bytes.len();
        if self.ends[end].state == State::Open {
            self.ends[end].writes.push(Write { offset, bytes });
        }
        offset
    }

    pub fn check_writes(&self, end: usize, count: usize) {
        let region = &self.world.sides[(end ^ 1) % 2].region;
        for Write { offset, bytes } in &self.ends[end].writes[..count] {
            let found = region.read_vec(*offset, bytes.len()).unwrap();
            assert!(found == *bytes, "a confirmed write of end {end} is not at {offset}");
        }
    }

    pub fn put(&mut self, end: usize) {
        let Some(remote) = self.remote(end) else { return };
        let (len, due, choice) = (self.size(), Due::OnEnd(end), self.rng.u8(..8));
        let bytes = contents(self.rng.usize(..LARGEST), len);
        self.trace(format_args!("putting {len} bytes"));
        if choice == 0 {
            let put = remote.put(remote.len() - len + 1, self.filled(bytes));
            self.track("put out of bounds", Due::Always, put, |_, result| {
                assert!(result.is_err(), "a put ran past its region");
                discard(result);
            });
            return;
        }
        let offset = self.plan_write(end, bytes);
        self.count(end, "puts", len);
        match choice {
            1 | 2 => {
                let (back, front) = bytes.split_at(len - len / 2);
                let put =
                    remote.put_batch(&swapping(offset, len), self.filled(&[front, back].concat()));
                self.track("put_batch", due, put, self.sent(end));
            }
            3 => {
                let context = remote.endpoint().worker().context();
                let put = remote.put(offset, context.register(self.filled(bytes)).unwrap());
                self.track("registered put", due, put, self.sent(end));
            }
            4 if self.can_block(end) => {
                let put = remote.put_blocking(offset, bytes);
                self.verdict(end)(self, put.as_ref().err());
            }
            _ => {
                let put = remote.put(offset, self.filled(bytes));
                self.track("put", due, put, self.sent(end));
            }
        }
    }

    pub fn get(&mut self, end: usize) {
        let Some(remote) = self.remote(end) else { return };
        let (len, due, verdict) = (self.size(), Due::OnEnd(end), self.verdict(end));
        let offset = self.rng.usize(..=LARGEST - len);
        self.trace(format_args!("getting {len} bytes"));
        let there = contents(offset, len);
        let check = |expected: Vec<u8>| {
            move |program: &mut Self, result: Result<Tracked, BufferError<Tracked>>| {
                let (buffer, error) = split(result);
                assert!(error.is_some() || buffer.bytes == expected, "a get has wrong bytes");
                discard(buffer);
                verdict(program, error.as_ref());
            }
        };
        let choice = self.rng.u8(..8);
        if choice != 3 {
            self.count(end, "gets", len);
        }
        match choice {
            0 | 1 => {
                let (back, front) = there.split_at(len - len / 2);
                let get = remote.get_batch(&swapping(offset, len), self.filled(&vec![0; len]));
                self.track("get_batch", due, get, check([front, back].concat()));
            }
            2 if self.can_block(end) => {
                let mut bytes = vec![0; len];
                let got = remote.get_blocking(offset, &mut bytes);
                self.verdict(end)(self, got.as_ref().err());
                assert!(got.is_err() || bytes == there, "a blocking get has wrong bytes");
            }
            3 => {
                if let Ok(mapping) = remote.map() {
                    assert!(mapping.read_vec(offset, len).unwrap() == there, "a wrong mapping");
                    self.objects.push(boxed(mapping));
                }
            }
            _ => {
                let get = remote.get(offset, len, self.space(len));
                self.track("get", due, get, check(there.to_vec()));
            }
        }
    }

    pub fn atomic(&mut self, end: usize) {
        let [old, value] = [(); 2].map(|()| self.rng.u64(..));
        match self.rng.bool() {
            true => self.atomic_on::<u64>(end, old, value, |word| word),
            false => self.atomic_on::<u32>(end, old, value, |word| word as u32),
        }
    }

    fn atomic_on<W: Word + Into<u64>>(
        &mut self,
        end: usize,
        old: u64,
        value: u64,
        cut: fn(u64) -> W,
    ) {
        let Some(remote) = self.remote(end) else { return };
        let (operation, new) = match self.rng.u8(..7) {
            0 => (Atomic::Add(cut(value)), old.wrapping_add(value)),
            1 => (Atomic::And(cut(value)), old & value),
            2 => (Atomic::Or(cut(value)), old | value),
            3 => (Atomic::Xor(cut(value)), old ^ value),
            4 => (Atomic::Swap(cut(value)), value),
            5 => (Atomic::CompareAndSwap { expected: cut(old), new: cut(value) }, value),
            _ => (Atomic::CompareAndSwap { expected: cut(!old), new: cut(value) }, old),
        };
        if self.world.detects_failure && ucx::Version::loaded().minor() >= 16 {
            let refusal = remote.atomic(0, operation).wait().unwrap_err();
            return assert_eq!(refusal.kind(), ErrorKind::Unsupported);
        }
        let offset = self.plan_write(end, &new.to_le_bytes()[..size_of::<W>()]);
        let region = &self.world.sides[(end ^ 1) % 2].region;
        region.write(offset, &old.to_le_bytes()[..size_of::<W>()]).unwrap();
        self.count(end, "atomics", size_of::<W>());
        let (due, verdict) = (Due::OnEnd(end), self.verdict(end));
        if self.rng.bool() {
            self.track("atomic", due, remote.atomic(offset, operation), |program, result| {
                verdict(program, result.as_ref().err());
            });
        } else {
            let fetch = remote.fetch_atomic(offset, operation);
            self.track("fetch_atomic", due, fetch, move |program, result| {
                verdict(program, result.as_ref().err());
                result.into_iter().for_each(|word| assert_eq!(word.into(), cut(old).into()));
            });
        }
    }

    pub fn flush(&mut self, end: usize) {
        if self.rng.bool() {
            return self.flush_end(end);
        }
        let counts = Vec::from_iter(self.ends.iter().map(|end| end.writes.len()));
        let flush = self.world.sides[end % 2].worker.flush();
        self.track("Worker::flush", Due::WorkerFlush, flush, move |program, result| {
            assert!(result.is_ok() || !program.is_all_sound(), "{result:?}");
            for end in (end % 2..counts.len()).step_by(2) {
                if result.is_ok() && program.is_sound(end) {
                    program.check_writes(end, counts[end]);
                }
            }
        });
    }

    pub fn flush_end(&mut self, end: usize) {
        let (count, verdict) = (self.ends[end].writes.len(), self.verdict(end));
        self.track("flush", Due::OnEnd(end), self.endpoint(end).flush(), move |program, result| {
            verdict(program, result.as_ref().err());
            if result.is_ok() {
                program.check_writes(end, count);
            }
        });
    }

    /// Writes to a region that its owner drops at any time, which must harm nothing else.
    pub fn use_dropped_region(&mut self, end: usize) {
        let endpoint = self.endpoint(end);
        let region = endpoint.worker().context().expose(5000).unwrap();
        let Ok(remote) = endpoint.attach(&region.descriptor()) else { return };
        self.ends[end].has_unconfirmed_rma = true;
        if self.rng.bool() {
            self.objects.push(boxed(region));
        } else {
            drop(region);
        }
        self.count(end, "puts", 5000);
        let put = remote.put(0, self.filled(contents(0, 5000)));
        self.track("put to a dropped region", Due::OnEnd(end), put, self.sent(end));
    }
}
