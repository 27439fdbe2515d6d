//! Sizes beyond which input is refused, before anything is allocated for it.

use crate::error::{Error, ErrorKind, Result};

/// The most bytes in agent metadata or a serialized list, as bytes, in a socket frame or in etcd.
pub const MAX_BLOB_BYTES: usize = 64 << 20;

/// The most bytes in a notification's message.
pub const MAX_NOTIFICATION_BYTES: usize = 16 << 20;

/// The most bytes in an agent's name.
pub const MAX_NAME_BYTES: usize = 4096;

/// What each command of NIXL's socket protocol begins with. NIXL splits frames at it.
pub(crate) const COMMAND_PREFIX: &str = "NIXLCOMM:";

pub(crate) fn check_size(what: &str, len: u64, limit: usize) -> Result<()> {
    if len > limit as u64 {
        let message = format!("the {what} has {len} bytes, over the limit of {limit}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    check_size("agent name", name.len() as u64, MAX_NAME_BYTES)?;
    if name.is_empty() || name.contains(COMMAND_PREFIX) {
        let message = format!("an agent name may not be empty or contain `{COMMAND_PREFIX}`");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}
