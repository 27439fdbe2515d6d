//! The payload of a notification's active message.

use super::field::{OVERHEAD, Reader, Writer};
use crate::error::Result;

pub fn encode_notification(sender: &str, message: &[u8]) -> Vec<u8> {
    let mut writer = Writer::new("namemsg".len() + 2 * OVERHEAD + sender.len() + message.len());
    writer.field("name", sender.as_bytes());
    writer.field("msg", message);
    writer.finish()
}

/// The sender's name and the message.
pub fn decode_notification(bytes: &[u8]) -> Result<(&str, &[u8])> {
    let mut reader = Reader::message("notification", bytes)?;
    Ok((reader.text("name")?, reader.field("msg")?))
}
