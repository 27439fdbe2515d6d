//! The few calls that we need of etcd's v3 API, through its JSON gateway.
//!
//! Requests are HTTP/1.0, so that a reply is plain bytes up to the end of the connection.

use std::io::{self, Write};
use std::net::{TcpStream, ToSocketAddrs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::etcd_text::{self, Entry};
use super::timed::{self, Timed};
use crate::error::{Error, ErrorKind, Result};
use crate::sync::Deadline;

#[derive(Clone)]
pub(super) struct Gateway {
    /// Each is `host:port`. They are tried in order.
    members: Vec<String>,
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
        Ok(Gateway { members: endpoints.split([',', ';']).map(member).collect::<Result<_>>()? })
    }

    pub fn get(&self, key: &str, deadline: Deadline) -> Result<Option<Entry>> {
        let reply = self.call("kv/range", json!({ "key": encode(key) }), deadline)?;
        etcd_text::first_entry(&reply).map_err(|error| self.failed(error))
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

    /// Asks to hear of deletions under `prefix`. Pass the connection to [`etcd_text::read_watch`].
    pub fn watch(&self, prefix: &str, deadline: Deadline) -> Result<TcpStream> {
        let mut request = range(prefix);
        request["filters"] = json!(["NOPUT"]);
        let request = json!({ "create_request": request });
        self.post("watch", &request, deadline).map_err(|error| self.failed(error))
    }

    fn call(&self, path: &str, request: Value, deadline: Deadline) -> Result<Value> {
        let call = || {
            let stream = self.post(path, &request, deadline)?;
            etcd_text::read_reply(Timed(&stream, deadline))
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

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// The keys that begin with `prefix`, which ends in a slash.
fn range(prefix: &str) -> Value {
    let after_slash = '0';
    let end = format!("{}{after_slash}", &prefix[..prefix.len() - 1]);
    json!({ "key": encode(prefix), "range_end": encode(end) })
}
