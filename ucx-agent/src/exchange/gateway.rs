//! The few calls that we need of etcd's v3 API, through its JSON gateway.
//!
//! Requests are HTTP/1.0, so that a reply is plain bytes up to the end of the connection.

use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::etcd_text::{self, Entry};
use super::timed::{self, Timed};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Deadline;

pub(super) struct Gateway {
    /// Each is `host:port`.
    members: Vec<String>,
    /// The one that answered last, which is asked first.
    preferred: AtomicUsize,
}

impl Gateway {
    /// Takes endpoints as NIXL does: `http://host:port`, separated by commas or semicolons.
    pub fn new(endpoints: &str) -> Result<Gateway> {
        let member = |endpoint: &str| {
            let endpoint = endpoint.trim();
            etcd_text::member(endpoint).map(str::to_owned).ok_or_else(|| {
                Error::new(
                    ErrorKind::InvalidInput,
                    format!("the etcd endpoint {endpoint:?} is not `http://host:port` (no TLS)"),
                )
            })
        };
        let members = endpoints.split([',', ';']).map(member).collect::<Result<_>>()?;
        Ok(Gateway { members, preferred: AtomicUsize::new(0) })
    }

    pub fn get(&self, key: &str, deadline: Deadline) -> Result<Option<Entry>> {
        let reply = self.call("kv/range", json!({ "key": encode(key) }), deadline)?;
        etcd_text::first_entry(&reply).map_err(|error| self.failed(error))
    }

    /// Stores `value` under `key`, and an empty `marker` in the same step if that is missing.
    pub fn put(&self, marker: &str, key: &str, value: &[u8], deadline: Deadline) -> Result<()> {
        let marker = encode(marker);
        let add_marker = json!({
            "compare": [{ "key": marker, "target": "CREATE", "create_revision": "0" }],
            "success": [{ "request_put": { "key": marker } }],
        });
        // Nesting keeps the value out of a second branch, where it would count twice against the limit.
        let put = json!({ "key": encode(key), "value": encode(value) });
        let transaction =
            json!({ "success": [{ "request_txn": add_marker }, { "request_put": put }] });
        self.call("kv/txn", transaction, deadline).map(drop)
    }

    pub fn delete_under(&self, prefix: &str, deadline: Deadline) -> Result<()> {
        self.call("kv/deleterange", range(prefix), deadline).map(drop)
    }

    /// Asks to hear of deletions under `prefix`. Pass the connection to [`etcd_text::read_watch`].
    pub fn watch(&self, prefix: &str, deadline: Deadline) -> Result<TcpStream> {
        let mut request = range(prefix);
        request["filters"] = json!(["NOPUT"]);
        let request = json!({ "create_request": request });
        // A stopped member would take the watch too, so a call first finds one that answers.
        self.get(prefix, deadline)?;
        let member = &self.members[self.preferred.load(Ordering::Relaxed)];
        post(member, "watch", &request.to_string(), deadline).map_err(|error| self.failed(error))
    }

    fn call(&self, path: &str, request: Value, deadline: Deadline) -> Result<Value> {
        let (body, count) = (request.to_string(), self.members.len());
        let (first, mut failure) =
            (self.preferred.load(Ordering::Relaxed), io::Error::other("it has no address"));
        for tried in 0..count {
            // A silent member leaves time for the others.
            let left = deadline.left().map(|left| left / (count - tried) as u32);
            let (index, share) =
                ((first + tried) % count, left.map_or(Deadline::NEVER, Deadline::after));
            let stream = post(&self.members[index], path, &body, share);
            match stream.and_then(|stream| etcd_text::read_reply(Timed(&stream, share))) {
                Ok(reply) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(reply);
                }
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    return Err(self.failed(error));
                }
                // A member that is merely slow explains the failure better than one that is down.
                Err(_) if failure.kind() == io::ErrorKind::TimedOut => {}
                Err(error) => failure = error,
            }
        }
        Err(self.failed(failure))
    }

    fn failed(&self, error: io::Error) -> Error {
        Error::io(format!("calling etcd at {}", self.members.join(", ")))(error)
    }
}

fn post(member: &str, path: &str, body: &str, deadline: Deadline) -> io::Result<TcpStream> {
    let (stream, len) = (connect(member, deadline)?, body.len());
    let message = format!(
        "POST /v3/{path} HTTP/1.0\r\nHost: {member}\r\nContent-Length: {len}\r\n\r\n{body}"
    );
    Timed(&stream, deadline).write_all(message.as_bytes())?;
    Ok(stream)
}

fn connect(member: &str, deadline: Deadline) -> io::Result<TcpStream> {
    let unresolved = Err(io::Error::other("it has no address"));
    member
        .to_socket_addrs()?
        .fold(unresolved, |last, address| last.or_else(|_| timed::connect(address, deadline)))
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
