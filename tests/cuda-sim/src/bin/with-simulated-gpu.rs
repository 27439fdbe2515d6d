//! Runs a command, such as a Python program, on the simulated driver.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

fn main() {
    let mut arguments = env::args_os().skip(1);
    let mut command = Command::new(arguments.next().expect("usage: with-simulated-gpu COMMAND..."));
    panic!("{}", cuda_sim::simulate(command.args(arguments)).exec());
}
