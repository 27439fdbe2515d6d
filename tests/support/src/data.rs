//! Test data.

/// `len` bytes that depend on `seed`. Their period is a large prime, so misplaced blocks show.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    const PERIOD: usize = 4099;
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1;
    let mut bytes = Vec::with_capacity(len);
    bytes.resize_with(len.min(PERIOD), || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(seed | 1);
        (state >> 56) as u8
    });
    // Doubling keeps 64 MiB quick in an unoptimised build.
    while bytes.len() < len {
        bytes.extend_from_within(..bytes.len().min(len - bytes.len()));
    }
    bytes
}
