//! Building against one UCX and loading an older one.

use std::process::Command;

use ucx::Version;
use ucx_test_support::{deadline, example};

#[test]
#[cfg_attr(
    any(ucx_vendored, not(ucx_1_20)),
    ignore = "needs a shared UCX newer than the distribution's"
)]
#[cfg_attr(ucx_loaded_1_23, ignore = "that wheel's libraries have names of their own")]
fn an_older_ucx_is_refused_with_both_versions_and_its_path() {
    let _deadline = deadline(60);
    let system = |question| {
        let answer = Command::new("pkg-config").args([question, "ucx"]).output().unwrap();
        assert!(answer.status.success(), "this test needs the distribution's UCX");
        String::from_utf8(answer.stdout).unwrap().trim().to_owned()
    };
    let (older, directory) = (system("--modversion"), system("--variable=libdir"));
    let output = example("info").env("LD_LIBRARY_PATH", &directory).output().unwrap();
    let (errors, built) = (
        String::from_utf8(output.stderr).unwrap(),
        format!("UCX 1.{}", Version::headers().minor()),
    );
    assert!(
        output.status.code() == Some(1)
            && [&older, &built, &directory].iter().all(|text| errors.contains(*text)),
        "{errors}"
    );
}
