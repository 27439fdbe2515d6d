//! Tests that show a fault of UCX, by running another test with its workaround turned off.

use std::env;
use std::process::{Command, Stdio};

use crate::Peer;
use crate::deadline::CAP_VARIABLE;

/// Several faults are hangs. No test that is named for one takes half of this with its workaround on.
const SECONDS_TO_CALL_IT_A_HANG: &str = "25";

/// Checks that `test`, of this test program, fails or hangs with the named workaround turned off.
pub fn assert_fails_without(workaround: &str, test: &str) {
    assert!(ucx::workarounds::all().iter().any(|known| known.name() == workaround));
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([test, "--exact", "--include-ignored"])
        .env("RUST_UCX_WORKAROUNDS_OFF", workaround)
        .env(CAP_VARIABLE, SECONDS_TO_CALL_IT_A_HANG)
        .env("UCX_HANDLE_ERRORS", "none")
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    // If there is no such test, the program succeeds too.
    let status = Peer::start(&mut command).wait();
    assert!(!status.success(), "{test} passes without {workaround}: has UCX been mended?");
}

/// For each `workaround: "test"`, makes a test that calls [`assert_fails_without`] on the newest wheel.
#[macro_export]
macro_rules! is_needed {
    ($($(#[$attribute:meta])* $workaround:ident: $test:literal,)*) => {
        mod is_needed {
            $(#[test]
            $(#[$attribute])*
            #[cfg_attr(any(ucx_vendored, not(ucx_1_22), ucx_loaded_1_23, over_rdma), ignore = "one build shows it, and these are slow")]
            fn $workaround() {
                $crate::assert_fails_without(stringify!($workaround), $test);
            })*
        }
    };
}
