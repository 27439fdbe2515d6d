//! Finds CUDA's handles in UCX's packed keys.

/// What may be a CUDA handle in a packed key. That has a map of memory domains (8 bytes), the memory
/// type (1), and each domain's key after its length (1). The one of cuda_ipc begins with a kind (4,
/// padded to 8) and the handle. A wrong guess fails to open, or opens other memory.
pub(super) fn ipc_handles(key: &[u8]) -> impl Iterator<Item = [u8; 64]> {
    const PLAIN_ALLOCATION: [u8; 4] = 1u32.to_ne_bytes();
    let domains = key.first_chunk().map_or(0, |&map| u64::from_ne_bytes(map).count_ones());
    let mut rest = key.get(9..).unwrap_or_default();
    let parts = (0..domains).map_while(move |_| {
        let (&len, after) = rest.split_first()?;
        let (part, after) = after.split_at_checked(len.into())?;
        rest = after;
        Some(part)
    });
    parts
        .filter(|part| part.starts_with(&PLAIN_ALLOCATION))
        .filter_map(|part| part.get(8..)?.first_chunk().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_handle_is_found_among_other_keys_and_never_in_a_cut_one() {
        let ipc = [&1u64.to_ne_bytes()[..], &[7; 64], &[0; 40]].concat();
        let key = [&0b1101u64.to_ne_bytes()[..], &[1, 0, 3, 9, 9, 9, 112], &ipc, &[5, 5]].concat();
        assert_eq!(Vec::from_iter(ipc_handles(&key)), [[7; 64]]);
        for len in 0..key.len() - 2 {
            assert_eq!(ipc_handles(&key[..len]).count(), 0);
        }
    }
}
