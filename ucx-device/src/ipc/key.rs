//! Finds CUDA's handles in UCX's packed keys.

use ucx::raw::PackedKey;

/// A handle as UCX 1.22 places it, and as earlier releases do. A key does not say which made it.
pub(crate) type Guesses = [[u8; 64]; 2];

/// What may be a CUDA handle in a packed key. A wrong guess fails to open, or opens other memory.
pub(crate) fn ipc_handles(key: &[u8]) -> impl Iterator<Item = [u8; 64]> {
    handles_with_rest(key).flat_map(|(handles, _)| handles)
}

/// What a key says of the allocation that a range lies in.
#[derive(Debug, PartialEq)]
pub(crate) struct Shared {
    /// One of these is its handle.
    pub(crate) handles: Guesses,
    /// Where the range begins in the allocation.
    pub(crate) offset: u64,
    pub(crate) size: u64,
    /// The UUID of its GPU.
    pub(crate) gpu: [u8; 16],
}

/// The allocations in `key` that hold `len` bytes at their owner's `address`.
///
/// After the handle come the allocation's address, its size and its GPU, in aligned words. What lies
/// in between depends on how UCX was built, so they are found by their values.
pub(crate) fn allocations_holding(
    key: &[u8],
    address: u64,
    len: u64,
) -> impl Iterator<Item = Shared> {
    // More than any GPU has, and less than the addresses and UUIDs that could pass for a size.
    const LARGEST: u64 = 1 << 40;
    handles_with_rest(key).flat_map(move |(handles, rest)| {
        rest.as_chunks::<8>().0.windows(4).filter_map(move |words| {
            let (base, size) = (u64::from_ne_bytes(words[0]), u64::from_ne_bytes(words[1]));
            let (offset, gpu) =
                (address.checked_sub(base)?, *words[2..].as_flattened().first_chunk()?);
            let holds = size < LARGEST && offset.checked_add(len)? <= size;
            holds.then_some(Shared { handles, offset, size, gpu })
        })
    })
}

/// The key of the cuda_ipc domain begins with a kind of 4 bytes and the handle. From UCX 1.22 on, 4
/// bytes of padding come before the handle, and until then after it.
fn handles_with_rest(key: &[u8]) -> impl Iterator<Item = (Guesses, &[u8])> {
    const PLAIN_ALLOCATION: [u8; 4] = 1u32.to_ne_bytes();
    PackedKey::decode(key)
        .into_iter()
        .flat_map(|key| key.domains)
        .map(|(_, part)| part)
        .filter(|part| part.starts_with(&PLAIN_ALLOCATION))
        .filter_map(|part| {
            let (handle, rest) = part.get(8..)?.split_first_chunk()?;
            Some(([*handle, *part[4..].first_chunk()?], rest))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_handle_is_found_among_other_keys_and_never_in_a_cut_one() {
        let ipc = [&1u64.to_ne_bytes()[..], &[7; 64], &[0; 40]].concat();
        let key = [&0b1101u64.to_ne_bytes()[..], &[1, 0, 3, 9, 9, 9, 112], &ipc, &[5, 5]].concat();
        assert_eq!(Vec::from_iter(ipc_handles(&key)), [&[7; 64], &ipc[4..68]]);
        for len in 0..key.len() - 2 {
            assert_eq!(ipc_handles(&key[..len]).count(), 0);
        }
    }

    #[test]
    fn the_allocation_is_found_whatever_follows_the_handle() {
        let base = 0x7f00_0000_0000u64;
        for between in [&[41, 4242][..], &[0, 0, 0, 41, 4242]] {
            let words = Vec::from_iter(
                [between, &[base, 4096]].concat().into_iter().flat_map(u64::to_ne_bytes),
            );
            let ipc = [&1u64.to_ne_bytes()[..], &[7; 64], &words, &[9; 16], &[3; 8]].concat();
            let key = [&1u64.to_ne_bytes()[..], &[1, ipc.len() as u8], &ipc].concat();
            let found = |address, len| Vec::from_iter(allocations_holding(&key, address, len));
            let handles = [[7; 64], ipc[4..68].try_into().unwrap()];
            let expected = Shared { handles, offset: 96, size: 4096, gpu: [9; 16] };
            assert_eq!(found(base + 96, 4000), [expected]);
            assert_eq!(found(base + 96, 4001), []);
            assert_eq!(found(base - 1, 8), []);
        }
    }
}
