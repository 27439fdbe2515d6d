use std::fmt::Debug;
use std::ops::Range;

use ucx::{Address, Descriptor, ErrorKind, MemoryType, Version, uct};
use ucx_test_support::{deadline, loopback};

use crate::golden;

const HEAD: usize = 9;
const CHECKSUM: usize = 4;

/// Opens `NAME.bin`, and `NAME.json` if asked, and checks that the value gives the same bytes again.
macro_rules! reopened {
    ($type:ty, $name:literal $(, $json:literal)?) => {{
        let value = <$type>::from_bytes(&golden($name)).unwrap();
        assert_eq!(value.to_bytes(), golden($name));
        $(
            assert_eq!(serde_json::from_slice::<$type>(&golden($json)).unwrap(), value);
            assert_eq!(serde_json::to_vec(&value).unwrap(), golden($json));
        )?
        value
    }};
}

fn body(envelope: &[u8]) -> &[u8] {
    &envelope[HEAD..envelope.len() - CHECKSUM]
}

fn number(envelope: &[u8], field: Range<usize>) -> u64 {
    body(envelope)[field].iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// The golden envelope after `change` to its body, with its length and checksum put right.
fn resealed(name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let original = golden(name);
    let mut body = body(&original).to_vec();
    change(&mut body);
    let mut bytes = [&original[..5], &(body.len() as u32).to_le_bytes(), &body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

#[track_caller]
fn assert_refused<T: Debug>(result: ucx::Result<T>, mention: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidData && error.to_string().contains(mention),
        "{error}"
    );
}

#[test]
fn stored_addresses_and_descriptors_open_and_keep_their_bytes() {
    let address = reopened!(Address, "address.bin", "address.json");
    assert_eq!(address.as_raw(), &body(&golden("address.bin"))[23..]);
    assert_eq!(reopened!(Address, "address_with_sizes.bin").as_raw(), address.as_raw());
    assert_refused(Address::from_bytes(&resealed("address.bin", |body| body[0] |= 16)), "sizes");

    let fields =
        |of: &Descriptor| (of.memory_type(), of.address(), of.len(), of.raw_key().to_vec());
    let host = reopened!(Descriptor, "descriptor.bin", "descriptor.json");
    let key = vec![1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff];
    assert_eq!(fields(&host), (MemoryType::Host, 1 << 44, 1 << 16, key));
    let cuda = reopened!(Descriptor, "descriptor_cuda.bin");
    assert_eq!(fields(&cuda), (MemoryType::Cuda, 1 << 44, 4096, b"key".to_vec()));

    assert_eq!(reopened!(uct::Address, "uct_address.bin", "uct_address.json").transport(), "posix");
    assert_eq!(reopened!(uct::Address, "uct_pairing.bin").transport(), "tcp");
    assert_eq!(reopened!(uct::Descriptor, "uct_descriptor.bin", "uct_descriptor.json").len(), 8192);
}

/// A round trip cannot see two fields that the reader and the writer both exchange.
#[test]
fn new_addresses_and_descriptors_have_each_field_in_its_place() {
    let _deadline = deadline(60);
    let (minor, pid) = (u64::from(Version::loaded().minor()), u64::from(std::process::id()));
    let context = loopback().build().unwrap();
    let address = context.worker().unwrap().address().unwrap().to_bytes();
    // Of the flags, the fourth depends on the UCX version.
    let fields = [number(&address, 0..1) & !8, number(&address, 1..3), number(&address, 11..15)];
    assert_eq!(fields, [0b10111, minor, pid]);
    assert!(body(&address).ends_with(b"sz\0\0\x01\0\0\0\0\0"), "the segment sizes");
    let descriptor = context.expose(100).unwrap().descriptor().to_bytes();
    assert_eq!([number(&descriptor, 0..1) & 1, number(&descriptor, 10..18)], [1, 100]);
    assert_eq!(body(&descriptor)[18..38], body(&address)[3..23], "the origin");
}

#[test]
#[cfg_attr(ucx_loaded_1_23, ignore = "UCT needs the headers of the UCX that is loaded")]
fn so_have_those_of_uct() {
    let _deadline = deadline(60);
    let minor = u64::from(Version::loaded().minor());
    let interface = uct::Worker::new().unwrap().open("tcp", "lo").unwrap();
    let region = interface.memory_domain().expose(100).unwrap();
    let (address, descriptor) = (interface.address().to_bytes(), region.descriptor().to_bytes());
    assert_eq!((number(&address, 0..4), &body(&address)[12..19]), (minor, &b"\x03\0\0\0tcp"[..]));
    let fields = [0..8, 8..16, 16..24].map(|field| number(&descriptor, field));
    assert_eq!(fields, [number(&address, 4..12), region.as_ptr() as u64, 100]);
}

#[test]
fn a_later_version_is_refused_by_its_number() {
    let mut bytes = golden("address.bin");
    bytes[4] = 2;
    assert_refused(Address::from_bytes(&bytes), "format version is 2");
}

#[test]
fn uct_refuses_a_body_that_it_could_not_have_written() {
    let longer = |name| resealed(name, |body| body.push(0));
    assert_refused(uct::Descriptor::from_bytes(&longer("uct_descriptor.bin")), "after their end");
    assert_refused(uct::Address::from_bytes(&longer("uct_address.bin")), "after their end");
    let altered = |at: usize, byte| resealed("uct_pairing.bin", |body| body[at] = byte);
    assert_refused(uct::Address::from_bytes(&altered(16, 0xff)), "no name");
    assert_refused(uct::Address::from_bytes(&altered(33, 2)), "newer ucx crate");
}
