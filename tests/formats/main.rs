//! Bytes that one release stores or sends, and every later one must still read and write.
//!
//! Never change a file in `golden/`. A new format gets a new version and a new file. The formats
//! that no public call shows have their golden bytes in unit tests; docs/architecture.md lists them.

#![forbid(unsafe_code)]

mod agent;
mod envelopes;

fn golden(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/formats/golden/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
