//! Sends the log to standard error, as NIXL does.

use std::sync::Once;
use std::{env, io};

use tracing::Level;

/// Each front end is a library with its own copy of `tracing`, so setting the global subscriber
/// here does not affect the host program's.
pub(crate) fn start() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let name = env::var("NIXL_LOG_LEVEL").unwrap_or_default().to_lowercase();
        let level = match name.as_str() {
            "fatal" => Level::ERROR,
            "warning" => Level::WARN,
            name => name.parse().unwrap_or(Level::WARN),
        };
        let _ = tracing_subscriber::fmt().with_max_level(level).with_writer(io::stderr).try_init();
    });
}
