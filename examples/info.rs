//! Prints the UCX in use, where it was loaded from, its transports and devices, and its repairs.

#![forbid(unsafe_code)]

use std::process::ExitCode;

use clap::Parser;
use ucx::{Context, Transport, Version};

/// Prints the UCX in use, where it was loaded from, its transports and devices, and its repairs.
#[derive(Parser)]
struct Arguments {}

fn main() -> ExitCode {
    Arguments::parse();
    report()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn report() -> ucx::Result<()> {
    let context = Context::new()?;
    let linking = if ucx_sys::VENDORED { " (vendored, linked statically)" } else { "" };
    println!("UCX {}{linking}", Version::loaded());
    println!("loaded from {}", ucx::library_path().unwrap_or_default().display());
    println!("\n{:<12} device", "transport");
    for transport in Transport::available()? {
        let note = if context.transports().contains(&transport) {
            ""
        } else {
            " (excluded by the settings)"
        };
        println!("{:<12} {}{note}", transport.name(), transport.device());
    }
    println!("\n{:<22} state", "workaround");
    for workaround in ucx::workarounds::all() {
        println!("{:<22} {}", workaround.name(), workaround.state());
    }
    Ok(())
}
