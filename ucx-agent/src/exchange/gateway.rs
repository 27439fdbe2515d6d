//! The few calls that we need of etcd's v3 API, through its JSON gateway.
//!
//! Requests are HTTP/1.0, so that a reply is plain bytes up to the end of the connection.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::timed::{self, Timed};
use crate::error::{Error, ErrorKind, Result};
use crate::limits::MAX_BLOB_BYTES;
use crate::sync::Deadline;

/// A blob in base64, with room for the rest of a reply.
const MAX_LINE_BYTES: u64 = (MAX_BLOB_BYTES / 3 * 4 + (1 << 16)) as u64;

#[derive(Clone)]
pub(super) struct Gateway {
    /// Each is `host:port`. They are tried in order.
    members: Vec<String>,
}

pub(super) struct Entry {
    pub value: Vec<u8>,
    /// Changes when the key is deleted and made again.
    pub created: String,
}

impl Gateway {
    /// Takes endpoints as NIXL does: `http://host:port`, separated by commas or semicolons.
    pub fn new(endpoints: &str) -> Result<Gateway> {
        let member = |endpoint: &str| {
            let endpoint = endpoint.trim();
            let member = endpoint.strip_prefix("http://").unwrap_or(endpoint).trim_end_matches('/');
            match member.rsplit_once(':') {
                Some((host, port)) if !host.contains('/') && port.parse::<u16>().is_ok() => {
                    Ok(member.to_owned())
                }
                _ => Err(Error::new(
                    ErrorKind::InvalidInput,
                    format!("the etcd endpoint {endpoint:?} is not `http://host:port` (no TLS)"),
                )),
            }
        };
        Ok(Gateway { members: endpoints.split([',', ';']).map(member).collect::<Result<_>>()? })
    }

    pub fn get(&self, key: &str, deadline: Deadline) -> Result<Option<Entry>> {
        let reply = self.call("kv/range", json!({ "key": encode(key) }), deadline)?;
        let Some(entry) = reply["kvs"].get(0) else { return Ok(None) };
        let value = BASE64_STANDARD.decode(entry["value"].as_str().unwrap_or_default());
        let value = value.map_err(|error| self.failed(io::Error::other(error)))?;
        Ok(Some(Entry { value, created: entry["create_revision"].to_string() }))
    }

    /// Stores `value` under `key`, and an empty `marker` in the same step if that is missing.
    pub fn put(&self, marker: &str, key: &str, value: &[u8], deadline: Deadline) -> Result<()> {
        let marker = encode(marker);
        let put = json!({ "request_put": { "key": encode(key), "value": encode(value) } });
        let transaction = json!({
            "compare": [{ "key": marker, "target": "CREATE", "create_revision": "0" }],
            "success": [{ "request_put": { "key": marker } }, put],
            "failure": [put],
        });
        self.call("kv/txn", transaction, deadline).map(drop)
    }

    pub fn delete_under(&self, prefix: &str, deadline: Deadline) -> Result<()> {
        self.call("kv/deleterange", range(prefix), deadline).map(drop)
    }

    /// Asks to hear of deletions under `prefix`. Pass the connection to [`read_watch`].
    pub fn watch(&self, prefix: &str, deadline: Deadline) -> Result<TcpStream> {
        let mut request = range(prefix);
        request["filters"] = json!(["NOPUT"]);
        let request = json!({ "create_request": request });
        self.post("watch", &request, deadline).map_err(|error| self.failed(error))
    }

    fn call(&self, path: &str, request: Value, deadline: Deadline) -> Result<Value> {
        let call = || {
            let stream = self.post(path, &request, deadline)?;
            read_message(&mut read_head(Timed(&stream, deadline))?)
        };
        call().map_err(|error| self.failed(error))
    }

    fn post(&self, path: &str, request: &Value, deadline: Deadline) -> io::Result<TcpStream> {
        let body = request.to_string();
        let mut failure = io::Error::other("it has no address");
        for (index, member) in self.members.iter().enumerate() {
            // A silent member leaves time for the others.
            let left = deadline.left().map(|left| left / (self.members.len() - index) as u32);
            let share = left.map_or(Deadline::NEVER, Deadline::after);
            let stream = match connect(member, share) {
                Ok(stream) => stream,
                Err(error) => {
                    failure = error;
                    continue;
                }
            };
            let len = body.len();
            let message = format!(
                "POST /v3/{path} HTTP/1.0\r\nHost: {member}\r\nContent-Length: {len}\r\n\r\n{body}"
            );
            Timed(&stream, deadline).write_all(message.as_bytes())?;
            return Ok(stream);
        }
        Err(failure)
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::io(format!("calling etcd at {}", self.members.join(", ")))(error)
    }
}

fn connect(member: &str, deadline: Deadline) -> io::Result<TcpStream> {
    let unresolved = Err(io::Error::other("it has no address"));
    member
        .to_socket_addrs()?
        .fold(unresolved, |last, address| last.or_else(|_| timed::connect(address, deadline)))
}

/// Calls `changed` with `None` when the watch has begun, and then with each deleted key.
/// Returns when the watch ends.
pub(super) fn read_watch(
    stream: &TcpStream,
    mut changed: impl FnMut(Option<&[u8]>) -> Result<()>,
) -> io::Result<()> {
    let mut body = read_head(Timed(stream, Deadline::NEVER))?;
    loop {
        let result = &read_message(&mut body)?["result"];
        if result.is_null() || result["canceled"] == true {
            return Ok(());
        }
        if result["created"] == true {
            changed(None).map_err(io::Error::other)?;
        }
        for event in result["events"].as_array().into_iter().flatten() {
            let key = BASE64_STANDARD.decode(event["kv"]["key"].as_str().unwrap_or_default());
            changed(Some(&key.map_err(io::Error::other)?)).map_err(io::Error::other)?;
        }
    }
}

/// Reads a reply up to its body.
fn read_head(stream: Timed) -> io::Result<impl BufRead> {
    let mut reader = BufReader::new(stream);
    let status = read_line(&mut reader)?;
    while !read_line(&mut reader)?.is_empty() {}
    if !status.starts_with("HTTP/") || status.split(' ').nth(1) != Some("200") {
        let reason = read_line(&mut reader).unwrap_or_default();
        return Err(io::Error::other(format!("it replied {status:.60}: {reason:.300}")));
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

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// The keys that begin with `prefix`, which ends in a slash.
fn range(prefix: &str) -> Value {
    let after_slash = '0';
    let end = format!("{}{after_slash}", &prefix[..prefix.len() - 1]);
    json!({ "key": encode(prefix), "range_end": encode(end) })
}
