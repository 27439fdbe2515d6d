//! Addresses and descriptors, and the other small records that peers of this workspace exchange.

#![no_main]

#[path = "../../ucx/src/endpoint/control_header.rs"]
mod control_header;
#[path = "../../ucx-transport/src/note.rs"]
#[allow(dead_code)]
mod note;
#[path = "../../ucx-transport/src/ring_format.rs"]
#[allow(dead_code)]
mod ring_format;
#[path = "../../ucx/src/process"]
#[allow(dead_code)]
mod process {
    pub mod origin;
}
#[path = "../../ucx/src/workarounds"]
#[allow(dead_code)]
mod workarounds {
    pub mod segment_sizes;
}

use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use ucx::{ErrorKind, uct};
use ucx_transport::{Address, Note};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for bytes in [bytes, &repaired(bytes)] {
        envelope(bytes, ucx::Address::from_bytes, ucx::Address::to_bytes);
        envelope(bytes, ucx::Descriptor::from_bytes, ucx::Descriptor::to_bytes);
        envelope(bytes, uct::Address::from_bytes, uct::Address::to_bytes);
        envelope(bytes, uct::Descriptor::from_bytes, uct::Descriptor::to_bytes);
    }
    if let Some(header) = control_header::Header::decode(bytes) {
        assert!(bytes.starts_with(header.encode(&mut Default::default())));
    }
    if let Some(signal) = bytes.first_chunk().and_then(note::Signal::decode) {
        assert_eq!(note::Signal::decode(&signal.encode(&signal.peer)), Some(signal));
    }
    ring(bytes);
});

/// Whatever headers a peer writes, each payload lies inside the ring.
fn ring(bytes: &[u8]) {
    let mut position = ring_format::Position::default();
    for &word in bytes.as_chunks().0 {
        let word = u64::from_le_bytes(word);
        // The second try has the message's number put right.
        for header in [word, position.header(0, 0) | word & u64::from(u32::MAX)] {
            let Ok(Some((id, len))) = position.read(header) else { continue };
            assert_eq!(position.header(id, len), header);
            let (offset, next) = position.place(len);
            assert!(offset + len <= ring_format::RING_SEGMENT_LEN);
            position = next;
        }
    }
}

/// The envelope with its length and checksum put right, so that its body gets read.
fn repaired(bytes: &[u8]) -> Vec<u8> {
    let Some((head, rest)) = bytes.split_at_checked(5) else { return Vec::new() };
    let body = rest.get(4..rest.len().saturating_sub(4)).unwrap_or_default();
    let mut bytes = [head, &(body.len() as u32).to_le_bytes(), body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Only what `seal` can write may open.
fn envelope<T>(bytes: &[u8], open: fn(&[u8]) -> ucx::Result<T>, seal: fn(&T) -> Vec<u8>)
where
    T: Debug + PartialEq + Serialize + DeserializeOwned,
{
    match open(bytes) {
        Ok(value) => {
            assert_eq!(seal(&value), bytes, "{value:?}");
            let json = serde_json::to_vec(&value).unwrap();
            assert_eq!(serde_json::from_slice::<T>(&json).unwrap(), value);
        }
        Err(error) => assert_eq!(error.kind(), ErrorKind::InvalidData),
    }
    if let Ok(value) = serde_json::from_slice::<T>(bytes) {
        assert_eq!(open(&seal(&value)).unwrap(), value);
    }
}
