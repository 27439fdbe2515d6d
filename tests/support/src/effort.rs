//! Lets the longest tests run in full on one UCX build, and briefly on the others.

/// Whether `TEST_BRIEFLY` is set.
pub fn is_brief() -> bool {
    std::env::var_os("TEST_BRIEFLY").is_some()
}

/// `full`, or a tenth of it in a brief run.
pub fn repeats(full: usize) -> usize {
    if is_brief() { full / 10 } else { full }
}

/// Whether the process runs under valgrind, and so is many times slower.
pub fn is_under_valgrind() -> bool {
    std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("vgpreload"))
}
