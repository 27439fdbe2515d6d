//! The other side of the test in `mod.rs`. `scripts/test` builds it against the first release.

#[allow(dead_code)]
mod common;

fn main() {
    common::serve_and_call(&mut ucx_test_support::Channel::from_stdin());
}
