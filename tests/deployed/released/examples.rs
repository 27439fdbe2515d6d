//! The first release's examples, unchanged, against today's.
//!
//! Each example starts its own peers, by running the file that it was started from. So the tests run
//! one build from a file that is already deleted, and leave a script for the other build under the
//! name that the kernel then reports.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use ucx_test_support::{deadline, example};

const MIXED: &str = r#"
    cd "$FOLDER" && cp "$FIRST" program && exec 9<program && rm program
    cat >'program (deleted)' <<'SCRIPT'
#!/bin/sh
case "$*" in *--node=[13]) peer=$FIRST ;; *) peer=$SECOND ;; esac
echo "$peer" >>"$FOLDER/started"
exec "$peer" "$@"
SCRIPT
    chmod +x 'program (deleted)' && exec /proc/self/fd/9"#;

/// Runs the example of each build with the other's as its peers. Of a mesh's four nodes, each
/// build has two.
fn assert_verifies_both_ways(name: &str, transports: &str) {
    let programs = env::var("TEST_RELEASED_PEERS").expect("scripts/test sets this");
    let (released, today) = (Path::new(&programs).join(name), example(name).get_program().into());
    for [first, second] in [[&released, &today], [&today, &released]] {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("mixed-{name}"));
        _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        let mut command = Command::new("bash");
        command.args(["-ec", MIXED]).envs([
            ("FOLDER", &folder),
            ("FIRST", first),
            ("SECOND", second),
        ]);
        command.env("LD_LIBRARY_PATH", env::var("UCX_DIR").unwrap() + "/lib");
        let output =
            command.env("UCX_NET_DEVICES", "lo").env("UCX_TLS", transports).output().unwrap();
        assert!(
            output.status.success() && output.stdout.ends_with(b"verified\n"),
            "{first:?}: {output:?}"
        );
        let started = fs::read_to_string(folder.join("started")).unwrap();
        assert!(started.lines().any(|peer| Path::new(peer) == second), "{started}");
    }
}

#[test]
#[cfg_attr(
    any(ucx_vendored, not(ucx_1_22), ucx_loaded_1_23),
    ignore = "the release is built on the 1.22 wheel alone"
)]
fn transfer_mesh_and_kv_cache_verify_with_peers_of_the_other_build() {
    let _deadline = deadline(240);
    for name in ["transfer", "mesh", "kv_cache"] {
        assert_verifies_both_ways(name, "all");
        assert_verifies_both_ways(name, "tcp");
    }
}
