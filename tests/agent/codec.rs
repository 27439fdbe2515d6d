//! Seeded properties of the codec: what is encoded decodes to itself, and damage is an error.

use std::fs;

use fastrand::Rng;
use ucx_agent::wire::{self, AgentExtension, Frame, Metadata, RegionExtension, packed};
use ucx_agent::{
    ErrorKind, MAX_BLOB_BYTES, MemType, RegDescList, RegDescriptor, XferDescList, XferOp,
};
use ucx_test_support::pattern;

use crate::common::assert_fails;
use crate::fixtures::{directory, fixture};
use crate::remote::unhex;

const SEEDS: u64 = 300;

fn several<T>(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(..=most)).map(|_| make(rng)).collect()
}

/// Bytes that are rich in the format's own separator.
fn bytes(rng: &mut Rng) -> Vec<u8> {
    several(rng, 40, |rng| if rng.bool() { b'|' } else { rng.u8(..) })
}

fn name(rng: &mut Rng) -> String {
    (0..rng.usize(1..8)).map(|_| rng.char(..)).collect()
}

fn regions(rng: &mut Rng) -> Vec<RegDescriptor> {
    several(rng, 12, |rng| {
        let (addr, len, dev_id) = (rng.usize(..), rng.usize(..), rng.u64(..));
        RegDescriptor { addr, len, dev_id, metadata: bytes(rng) }
    })
}

fn metadata(rng: &mut Rng) -> Metadata {
    let connection = |rng: &mut Rng| wire::Connection { backend: name(rng), info: bytes(rng) };
    let section = |rng: &mut Rng| wire::Section {
        backend: name(rng),
        mem_type: rng.u32(..5),
        regions: regions(rng),
    };
    let (connections, sections) = (several(rng, 3, connection), several(rng, 3, section));
    Metadata { agent: name(rng), connections, sections }
}

/// `encoded` decodes to `value`, and a random shorter part of it is called truncated.
fn check<T: PartialEq + std::fmt::Debug>(
    rng: &mut Rng,
    value: &T,
    encoded: &[u8],
    decode: impl Fn(&[u8]) -> ucx_agent::Result<T>,
) {
    assert_eq!(&decode(encoded).unwrap(), value);
    for cut in [encoded.len() - 1, rng.usize(..encoded.len()), rng.usize(..encoded.len())] {
        assert_fails(decode(&encoded[..cut]), ErrorKind::InvalidData, "truncated");
    }
}

#[test]
fn nixl_formats_round_trip_and_refuse_truncation() {
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let value = metadata(rng);
        check(rng, &value, &value.encode(), Metadata::decode);

        let mem_type = rng.choice([MemType::Dram, MemType::Vram]).unwrap();
        let list = RegDescList::from_descs(mem_type, regions(rng));
        check(rng, &list, &list.serialize(), RegDescList::deserialize);
        check(rng, &list, &list.serialize_for_python("nixl").unwrap(), RegDescList::deserialize);
        let list = XferDescList::from_descs(mem_type, list.iter().map(RegDescriptor::range));
        check(rng, &list, &list.serialize(), XferDescList::deserialize);
        let pickle = list.serialize_for_python("nixl_cu13").unwrap();
        check(rng, &list, &pickle, XferDescList::deserialize);

        let value = (name(rng), bytes(rng));
        check(rng, &value, &wire::encode_notification(&value.0, &value.1), |bytes| {
            wire::decode_notification(bytes).map(|(name, message)| (name.into(), message.into()))
        });
        for frame in [Frame::Send, Frame::Load(&value.1), Frame::Invalidate(&value.0)] {
            assert_eq!(Frame::decode(&frame.encode().unwrap()[8..]).unwrap(), frame);
        }
    }
}

#[test]
fn our_own_formats_round_trip() {
    for seed in 0..SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let (one, other, incarnation, id) = (bytes(rng), bytes(rng), rng.u64(..), rng.u64(..));
        let agent = AgentExtension {
            incarnation,
            horizon: id,
            stock_address: &one,
            native_address: &other,
        };
        assert_eq!(AgentExtension::decode(&agent.encode()).unwrap(), Some(agent));
        let region = RegionExtension { incarnation, id, descriptor: &one };
        assert_eq!(RegionExtension::decode(&region.encode()).unwrap(), Some(region));

        let spans = several(rng, 9, |rng| packed::Span {
            region: rng.u64(..),
            offset: rng.usize(..),
            len: rng.u32(..50),
        });
        let data = vec![7; spans.iter().map(|span| span.len as usize).sum()];
        let mut encoded = Vec::new();
        packed::Request::encode_head(&mut encoded, id, XferOp::Write, &one, spans.iter().copied());
        encoded.extend(&data);
        let request = packed::Request::decode(&encoded).unwrap();
        assert_eq!((request.call, request.op, request.data), (id, XferOp::Write, &*data));
        assert_eq!(Vec::from_iter(request.spans()), spans);
        assert!(packed::Request::decode(&encoded[..rng.usize(..encoded.len())]).is_err());
    }
}

/// Whatever a damaged fixture still decodes to is what its bytes say.
#[test]
fn damaged_bytes_are_refused_or_read_faithfully() {
    let mut paths = Vec::from_iter(fs::read_dir(directory()).unwrap().map(|e| e.unwrap().path()));
    paths.sort();
    let (rng, mut accepted) = (&mut Rng::with_seed(1), 0);
    for original in paths.iter().map(|path| fs::read(path).unwrap()) {
        for _ in 0..SEEDS {
            let mut bytes = original.clone();
            for _ in 0..rng.usize(1..4) {
                bytes[rng.usize(..original.len())] = if rng.bool() { 0xff } else { rng.u8(..) };
            }
            let metadata = Metadata::decode(&bytes).inspect(|metadata| {
                let _ = metadata.connection("UCX").map(wire::check_worker_address);
            });
            let readings = [
                metadata.map(|metadata| metadata.encode()),
                XferDescList::deserialize(&bytes).map(|list| list.serialize()),
                RegDescList::deserialize(&bytes).map(|list| list.serialize()),
                wire::decode_notification(&bytes).map(|(a, b)| wire::encode_notification(a, b)),
                Frame::decode(&bytes[8..]).and_then(Frame::encode).map(|frame| frame[8..].into()),
            ];
            for reading in readings.into_iter().flatten() {
                assert!(bytes.windows(reading.len()).any(|window| window == reading));
                accepted += 1;
            }
        }
    }
    assert!(accepted > SEEDS, "only {accepted} damaged inputs got through to the check");
}

/// Sets the count in the field `tag`.
fn with_count(mut bytes: Vec<u8>, tag: &str, count: u64) -> Vec<u8> {
    let head = [b"|", tag.as_bytes(), &8u64.to_le_bytes()].concat();
    let at = bytes.windows(head.len()).position(|window| window == head).unwrap() + head.len();
    bytes[at..at + 8].copy_from_slice(&count.to_le_bytes());
    bytes
}

#[test]
fn a_count_that_the_blob_cannot_hold_is_named() {
    for count in [1000, u64::MAX / 24 + 1, u64::MAX] {
        let named = format!("counts {count}");
        for tag in ["Conns", "nixlSecElms", "n"] {
            let blob = with_count(fixture("md_full.bin"), tag, count);
            assert_fails(Metadata::decode(&blob), ErrorKind::InvalidData, &named);
        }
        let blob = with_count(fixture("xfer_dlist.bin"), "n", count);
        assert_fails(XferDescList::deserialize(&blob), ErrorKind::InvalidData, &named);
    }
    let blob = with_count(fixture("xfer_dlist.bin"), "n", 2);
    assert_fails(XferDescList::deserialize(&blob), ErrorKind::InvalidData, "counts 2");
}

#[test]
fn foreign_and_oversized_bytes_are_named() {
    let read = XferDescList::deserialize;
    assert_fails(read(b"{\"descs\": []}"), ErrorKind::InvalidData, "not in NIXL's format");
    assert_fails(read(&fixture("md_full.bin")), ErrorKind::InvalidData, "lacks the field");
    assert_fails(read(&fixture("reg_dlist.bin")), ErrorKind::InvalidData, "another kind of list");
    assert_fails(read(&fixture("reg_dlist.pickle")), ErrorKind::InvalidData, "nixlRegDList");
    assert_fails(read(b"\x80\x03cdatetime\ndate\n)R."), ErrorKind::InvalidData, "datetime.date");
    assert_fails(read(b"\x80\x04]\x94."), ErrorKind::InvalidData, "opcode 0x5d");
    assert_fails(read(&vec![0; MAX_BLOB_BYTES + 1]), ErrorKind::TooLarge, "limit");
    assert_fails(Frame::body_len((1u64 << 30).to_le_bytes()), ErrorKind::TooLarge, "limit");
    assert_fails(Frame::Load(b"..NIXLCOMM:").encode(), ErrorKind::InvalidInput, "NIXLCOMM:");
    let list = XferDescList::new(MemType::Dram);
    assert_fails(list.serialize_for_python("a\nb"), ErrorKind::InvalidInput, "package name");
}

/// The id of `self` is random, and some values let a plain walk of the address come to an end.
#[test]
fn an_address_in_unified_mode_is_refused_whatever_its_random_bytes() {
    let head = unhex(&"2018ec18ab4514b165000063758000000080".into());
    let tail = "010e0102fc91d610d8a8e5c8c60100f0cf1981d7e03737a1830408fc91d610d8a8e548478b8477ccab33f81000008780";
    for seed in 0..2000 {
        let mut address = [&head[..], &pattern(seed, 8), &unhex(&tail.into())].concat();
        // So is TCP's port.
        address[49..51].copy_from_slice(&pattern(!seed, 2));
        let checked = wire::check_worker_address(&address);
        assert_fails(checked, ErrorKind::InvalidData, "UCX_UNIFIED_MODE");
    }
}

#[test]
fn truncated_ucx_bytes_are_refused() {
    let metadata = Metadata::decode(&fixture("md_full.bin")).unwrap();
    let address = metadata.connection("UCX").unwrap();
    for cut in 0..address.len() {
        let checked = wire::check_worker_address(&address[..cut]);
        assert_fails(checked, ErrorKind::InvalidData, "truncated");
    }
    let key = [&3u64.to_le_bytes()[..], &[0, 0, 2, 9, 9]].concat();
    wire::check_key(&key).unwrap();
    let mended = [&2u64.to_le_bytes()[..], &[0, 2, 9, 9], &wire::KEY_PADDING].concat();
    assert_eq!(wire::key_for_nixl(&key, None).unwrap(), mended);
    for cut in 0..key.len() {
        assert_fails(wire::check_key(&key[..cut]), ErrorKind::InvalidData, "truncated");
    }
}

#[test]
fn a_list_iterates_and_its_error_converts_as_std_s_do() {
    let mut list = XferDescList::new(MemType::Dram);
    (1..4).for_each(|len| list.add_desc(4096 * len, len, 0));
    assert!((&list).into_iter().map(|desc| desc.len).eq(1..4));
    assert!(list.into_iter().map(|desc| desc.len).eq(1..4));

    let error = std::io::Error::from(XferDescList::deserialize(b"no list").unwrap_err());
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidData);
    assert_eq!(error.downcast::<ucx_agent::Error>().unwrap().kind(), ErrorKind::InvalidData);
}
