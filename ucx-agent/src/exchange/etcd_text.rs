//! Reads etcd's endpoints, and the replies of its JSON gateway.

use std::io::{self, BufRead, BufReader, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::error::Result;
use crate::limits::MAX_BLOB_BYTES;

/// A blob in base64, with room for the rest of a reply.
const MAX_LINE_BYTES: u64 = (MAX_BLOB_BYTES / 3 * 4 + (1 << 16)) as u64;

pub(super) struct Entry {
    pub value: Vec<u8>,
    /// Changes when the key is deleted and made again.
    pub created: String,
}

/// The `host:port` in `http://host:port`.
pub(super) fn member(endpoint: &str) -> Option<&str> {
    let member = endpoint.strip_prefix("http://").unwrap_or(endpoint).trim_end_matches('/');
    let (host, port) = member.rsplit_once(':')?;
    (!host.contains('/') && port.parse::<u16>().is_ok()).then_some(member)
}

/// Reads the reply to any call but a watch.
pub(super) fn read_reply(stream: impl Read) -> io::Result<Value> {
    read_message(&mut read_head(stream)?)
}

/// The first entry in the reply to `kv/range`.
pub(super) fn first_entry(reply: &Value) -> io::Result<Option<Entry>> {
    let Some(entry) = reply["kvs"].get(0) else { return Ok(None) };
    let value = decode(&entry["value"])?;
    Ok(Some(Entry { value, created: entry["create_revision"].to_string() }))
}

/// Calls `changed` with `None` when the watch has begun, and then with each deleted key.
/// Returns when the watch ends.
pub(super) fn read_watch(
    stream: impl Read,
    mut changed: impl FnMut(Option<&[u8]>) -> Result<()>,
) -> io::Result<()> {
    let mut body = read_head(stream)?;
    loop {
        let result = &read_message(&mut body)?["result"];
        if result.is_null() || result["canceled"] == true {
            return Ok(());
        }
        if result["created"] == true {
            changed(None).map_err(io::Error::other)?;
        }
        for event in result["events"].as_array().into_iter().flatten() {
            changed(Some(&decode(&event["kv"]["key"])?)).map_err(io::Error::other)?;
        }
    }
}

/// etcd leaves an empty field out.
fn decode(field: &Value) -> io::Result<Vec<u8>> {
    BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).map_err(io::Error::other)
}

/// Reads a reply up to its body.
fn read_head(stream: impl Read) -> io::Result<impl BufRead> {
    let mut reader = BufReader::new(stream);
    let status = read_line(&mut reader)?;
    while !read_line(&mut reader)?.is_empty() {}
    if !status.starts_with("HTTP/") || status.split(' ').nth(1) != Some("200") {
        let reason = read_line(&mut reader).unwrap_or_default();
        // The first is etcd's own limit, and the second that of the gRPC beneath it.
        let is_too_large =
            ["request is too large", "larger than max"].iter().any(|text| reason.contains(text));
        let (kind, cure) = match status.split(' ').nth(1) {
            _ if is_too_large => {
                (io::ErrorKind::FileTooLarge, "; raise etcd's --max-request-bytes")
            }
            Some("404") => (
                io::ErrorKind::Other,
                "; this needs etcd's JSON gateway, so set `enable-grpc-gateway: true` in its \
                 configuration file, and name a member, not a gRPC proxy",
            ),
            _ => (io::ErrorKind::Other, ""),
        };
        return Err(io::Error::new(kind, format!("it replied {status:.60}: {reason:.300}{cure}")));
    }
    Ok(reader)
}

fn read_message(body: &mut impl BufRead) -> io::Result<Value> {
    Ok(serde_json::from_str(&read_line(body)?)?)
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    match reader.take(MAX_LINE_BYTES).read_line(&mut line)? as u64 {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        MAX_LINE_BYTES => Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("its reply is over the limit of {MAX_BLOB_BYTES} bytes for a blob"),
        )),
        _ => {
            line.truncate(line.trim_end().len());
            Ok(line)
        }
    }
}
