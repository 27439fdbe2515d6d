//! Buffers that account for their release.
//!
//! A released buffer is poisoned and kept, so a late write shows in it and a late read shows at the
//! receiver. Under valgrind it is freed instead, which catches the very access.

use std::mem;
use std::sync::{Arc, LazyLock, Mutex};

use ucx::{Buffer, BufferMut};
use ucx_test_support::{is_under_valgrind, pattern};

use crate::temper::Temper;

/// The size of the largest buffer.
pub const LARGEST: usize = 400_000;

const STARTS: usize = 4099;
static CONTENTS: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(1, STARTS + LARGEST));
static POISON: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0xDB; LARGEST]);
static UNDER_VALGRIND: LazyLock<bool> = LazyLock::new(is_under_valgrind);

/// The `len` bytes at `position` of an endless pattern.
pub fn contents(position: usize, len: usize) -> &'static [u8] {
    &CONTENTS[position % STARTS..][..len]
}

#[derive(Default)]
struct Entry {
    releases: usize,
    remains: Vec<u8>,
}

/// What became of each buffer of a world.
#[derive(Clone, Default)]
pub struct Ledger(Arc<Mutex<Vec<Entry>>>);

impl Ledger {
    pub fn buffer(&self, bytes: Vec<u8>, temper: Temper) -> Tracked {
        let mut entries = self.0.lock().unwrap();
        entries.push(Entry::default());
        Tracked { bytes, id: entries.len() - 1, temper, ledger: self.clone() }
    }

    /// The id that the next buffer gets.
    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn is_released(&self, id: usize) -> bool {
        self.0.lock().unwrap()[id].releases > 0
    }

    pub fn audit(&self) {
        for (id, Entry { releases, remains }) in self.0.lock().unwrap().iter_mut().enumerate() {
            let remains = mem::take(remains);
            assert!(*releases <= 1, "buffer {id} was released {releases} times");
            assert!(
                remains == POISON[..remains.len()],
                "buffer {id} was written after its release"
            );
        }
    }
}

pub struct Tracked {
    pub bytes: Vec<u8>,
    id: usize,
    temper: Temper,
    ledger: Ledger,
}

// SAFETY: every call goes to the vector.
unsafe impl Buffer for Tracked {
    fn contents(&self) -> *const [u8] {
        self.bytes.contents()
    }
}

// SAFETY: every call goes to the vector.
unsafe impl BufferMut for Tracked {
    fn space(&mut self) -> *mut [u8] {
        self.bytes.space()
    }

    unsafe fn set_filled(&mut self, len: usize) {
        assert!(len <= self.bytes.capacity(), "buffer {} was filled past its end", self.id);
        // SAFETY: the caller's promise, about the same space.
        unsafe { self.bytes.set_filled(len) }
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let mut remains = mem::take(&mut self.bytes);
        remains.clear();
        remains.extend_from_slice(&POISON[..remains.capacity()]);
        let mut entries = self.ledger.0.lock().unwrap();
        entries[self.id].releases += 1;
        if !*UNDER_VALGRIND {
            entries[self.id].remains = remains;
        }
        drop(entries);
        self.temper.show();
    }
}

/// The contents of several buffers, one after the other.
pub fn joined(buffers: &[Tracked]) -> Vec<u8> {
    Vec::from_iter(buffers.iter().map(|buffer| &buffer.bytes[..])).concat()
}
