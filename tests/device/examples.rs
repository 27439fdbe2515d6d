//! The examples, as a user runs them.

use std::process::{Command, Output};

use ucx_test_support::{deadline, example};

use crate::kernel;

fn run(command: &mut Command) -> (bool, String, String) {
    let _deadline = deadline(120);
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.success(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn device_wireup_retries_and_verifies() {
    let (succeeded, output, errors) = run(cuda_sim::give_gpu(&mut example("device_wireup")));
    assert!(succeeded && errors.is_empty(), "{errors}");
    let retries =
        output.strip_prefix("retries=").and_then(|rest| rest.strip_suffix("\nverified\n"));
    assert!(retries.unwrap().parse::<u64>().unwrap() > 0, "{output}");
}

#[test]
#[cfg_attr(any(ucx_vendored, not(ucx_1_20)), ignore = "needs UCX 1.20 with its CUDA module")]
fn device_kernel_verifies() {
    let mut command = example("device_kernel");
    command.arg("--module").arg(kernel::module(!cuda_sim::is_real_gpu()));
    assert_eq!(run(cuda_sim::give_gpu(&mut command)), (true, "verified\n".into(), String::new()));
}

#[test]
#[cfg_attr(
    any(ucx_vendored, not(ucx_1_21)),
    ignore = "needs device headers that compile as they are"
)]
fn device_kernel_compiles_its_own_kernel() {
    let (succeeded, _, errors) = run(cuda_sim::give_gpu(&mut example("device_kernel")));
    // The simulated driver is handed nvcc's output, and can go no further.
    assert_eq!(succeeded, cuda_sim::is_real_gpu(), "{errors}");
    assert!(succeeded || errors.contains("cannot run GPU code"), "{errors}");
}

#[test]
fn without_a_gpu_the_examples_say_so_in_one_line() {
    for name in ["device_wireup", "device_kernel"] {
        let (succeeded, output, errors) = run(example(name).env("CUDA_VISIBLE_DEVICES", ""));
        assert!(!succeeded && output.is_empty(), "{output}");
        assert!(errors.lines().count() == 1 && errors.contains("GPU"), "{errors}");
        assert!(run(example(name).arg("--help")).1.contains("Needs a GPU"));
    }
}
