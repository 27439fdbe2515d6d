//! Bytes captured from NIXL parse to their known values and encode to the same bytes.

use std::fs;
use std::path::PathBuf;

use ucx_agent::wire::{self, Frame, Metadata};
use ucx_agent::{MemType, RegDescList, RegDescriptor, XferDescList};

const BASE: usize = 0x1000_0000_0000;
const KEY: &[u8] = &[1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff];
const FIRST: (usize, usize, u64) = (BASE, 0x10000, 0);
const SECOND: (usize, usize, u64) = (BASE + 0x20000, 0x1000, 7);

pub fn directory() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/agent/fixtures")
}

pub fn fixture(name: &str) -> Vec<u8> {
    fs::read(directory().join(name)).unwrap()
}

fn region((addr, len, dev_id): (usize, usize, u64), metadata: &[u8]) -> RegDescriptor {
    RegDescriptor { addr, len, dev_id, metadata: metadata.to_vec() }
}

fn xfer_list(mem_type: MemType, descs: &[(usize, usize, u64)]) -> XferDescList {
    XferDescList::from_descs(mem_type, descs.iter().map(|&desc| region(desc, b"").range()))
}

#[test]
fn metadata() {
    let plain = (0x7f9f_d6e2_1010, 4 << 20, 0);
    for (name, agent, has_connection, regions) in [
        ("md_empty.bin", "prefill-0", true, &[][..]),
        ("md_conn_only.bin", "prefill-0", true, &[]),
        ("md_full.bin", "prefill-0", true, &[FIRST, SECOND]),
        ("md_partial_noconn.bin", "prefill-0", false, &[SECOND]),
        ("md_partial_conn.bin", "prefill-0", true, &[SECOND]),
        ("md_from_plain_ucx122.bin", "plain", true, &[plain]),
    ] {
        let bytes = fixture(name);
        let metadata = Metadata::decode(&bytes).unwrap();
        assert_eq!(metadata.agent, agent, "{name}");
        assert_eq!(metadata.connections.len(), usize::from(has_connection), "{name}");
        if has_connection {
            let address = metadata.connection("UCX").unwrap();
            assert_eq!(address.len(), 184, "{name}");
            wire::check_worker_address(address).unwrap();
        }
        let regions = Vec::from_iter(regions.iter().map(|&desc| region(desc, KEY)));
        let section = wire::Section { backend: "UCX".into(), mem_type: 0, regions };
        let sections = Vec::from_iter((!section.regions.is_empty()).then_some(section));
        assert_eq!(metadata.sections, sections, "{name}");
        assert_eq!(metadata.encode(), bytes, "{name}");
    }
    assert_eq!(wire::check_key(KEY).unwrap(), MemType::Dram);
}

#[test]
fn transfer_lists() {
    let three = [(BASE, 0x1000, 0), (BASE + 0x2000, 0x800, 0), (BASE + 0x20000, 0x10, 7)];
    let three = xfer_list(MemType::Dram, &three);
    assert_eq!(XferDescList::deserialize(&fixture("xfer_dlist.pickle")).unwrap(), three);
    for (name, list) in [
        ("xfer_dlist.bin", three),
        ("xfer_dlist_vram.bin", xfer_list(MemType::Vram, &[(0x7f00_0000_0000, 0x8000, 3)])),
        ("xfer_dlist_empty.bin", xfer_list(MemType::Dram, &[])),
    ] {
        assert_eq!(XferDescList::deserialize(&fixture(name)).unwrap(), list, "{name}");
        assert_eq!(list.serialize(), fixture(name), "{name}");
    }
}

#[test]
fn registration_lists() {
    let list = RegDescList::from_descs(MemType::Dram, [region(SECOND, b"ignored")]);
    assert_eq!(RegDescList::deserialize(&fixture("reg_dlist.bin")).unwrap(), list);
    assert_eq!(RegDescList::deserialize(&fixture("reg_dlist.pickle")).unwrap(), list);
    assert_eq!(list.serialize(), fixture("reg_dlist.bin"));
}

#[test]
fn socket_frames() {
    let full = fixture("md_full.bin");
    for (name, frame) in [
        ("sock_send.bin", Frame::Send),
        ("sock_load.bin", Frame::Load(&full)),
        ("sock_invl.bin", Frame::Invalidate("prefill-0")),
    ] {
        let bytes = fixture(name);
        let (prefix, body) = bytes.split_first_chunk().unwrap();
        assert_eq!(Frame::body_len(*prefix).unwrap(), body.len(), "{name}");
        assert_eq!(Frame::decode(body).unwrap(), frame, "{name}");
        assert_eq!(frame.encode().unwrap(), bytes, "{name}");
    }
}

#[test]
fn notifications() {
    for (name, message) in [
        ("notif_text.bin", &b"read-done"[..]),
        ("notif_binary.bin", b"a|b\0\xff"),
        ("notif_empty.bin", b""),
    ] {
        let bytes = fixture(name);
        assert_eq!(wire::decode_notification(&bytes).unwrap(), ("real", message), "{name}");
        assert_eq!(wire::encode_notification("real", message), bytes, "{name}");
    }
}
