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

/// For each `workaround: "test"`, makes a test that calls [`assert_fails_without`]. They run on the
/// newest wheel, unless a first line gives their module, the builds that ignore them, and why.
#[macro_export]
macro_rules! is_needed {
    (
        $module:ident, unless $ignored:meta, $why:literal;
        $($(#[$attribute:meta])* $workaround:ident: $test:literal,)*
    ) => {
        mod $module {
            $(#[test]
            $(#[$attribute])*
            #[cfg_attr($ignored, ignore = $why)]
            fn $workaround() {
                $crate::assert_fails_without(stringify!($workaround), $test);
            })*
        }
    };
    ($($entries:tt)*) => {
        $crate::is_needed! {
            is_needed, unless any(ucx_vendored, not(ucx_1_22), ucx_loaded_1_23, over_rdma),
            "one build shows it, and these are slow";
            $($entries)*
        }
    };
}
