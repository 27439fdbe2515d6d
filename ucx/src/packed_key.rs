//! The layout of a key that `ucp_rkey_pack` has made.

/// The parts of a packed key: a map of memory domains (8 bytes), the memory type (1), each domain's
/// own key after its length (1), and a trailer.
///
/// This is for the workspace's other crates, and may change in any release.
#[derive(Debug)]
pub struct PackedKey<'a> {
    /// A `ucs_memory_type_t`.
    pub memory_type: u8,
    /// Each memory domain's index and key.
    pub domains: Vec<(u32, &'a [u8])>,
    /// What follows the last domain.
    pub trailer: &'a [u8],
}

impl PackedKey<'_> {
    /// `None` if the bytes end too soon.
    pub fn decode(bytes: &[u8]) -> Option<PackedKey<'_>> {
        let (map, rest) = bytes.split_first_chunk()?;
        let (map, (&memory_type, mut rest)) = (u64::from_le_bytes(*map), rest.split_first()?);
        let mut domains = Vec::new();
        for index in (0..u64::BITS).filter(|index| map >> index & 1 == 1) {
            let (&len, after) = rest.split_first()?;
            let (key, after) = after.split_at_checked(len.into())?;
            domains.push((index, key));
            rest = after;
        }
        Some(PackedKey { memory_type, domains, trailer: rest })
    }

    /// The bytes that [`decode`](Self::decode) reads.
    pub fn encode(&self) -> Vec<u8> {
        let map: u64 = self.domains.iter().map(|(index, _)| 1 << index).sum();
        let mut bytes = [&map.to_le_bytes()[..], &[self.memory_type]].concat();
        for (_, key) in &self.domains {
            bytes.push(key.len() as u8);
            bytes.extend_from_slice(key);
        }
        [&bytes, self.trailer].concat()
    }
}
