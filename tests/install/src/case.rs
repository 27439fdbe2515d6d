mod readme {
    include!("readme.rs");

    pub(super) fn run() -> Result<(), String> {
        main().map_err(|error| error.to_string())
    }
}

/// Runs the README's first program, and says which UCX did the work.
pub fn run() -> u8 {
    if let Err(error) = readme::run() {
        eprintln!("error: {error}");
        return 1;
    }
    let path = ucx::library_path().unwrap_or_default();
    println!("UCX {} from {}", ucx::Version::loaded(), path.display());
    0
}
