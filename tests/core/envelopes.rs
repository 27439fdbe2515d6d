use ucx::{Address, Descriptor, ErrorKind, MemoryType};
use ucx_test_support::loopback;

use crate::assert_error;

fn check_damage<T: std::fmt::Debug + PartialEq>(
    value: &T,
    bytes: &[u8],
    open: impl Fn(&[u8]) -> ucx::Result<T>,
) {
    assert_eq!(&open(bytes).unwrap(), value);
    for len in 0..bytes.len() {
        assert_error(open(&bytes[..len]), ErrorKind::InvalidData, &["to_bytes"]);
    }
    assert_error(open(&[bytes, &[0]].concat()), ErrorKind::InvalidData, &[]);
    for bit in 0..bytes.len() * 8 {
        let mut altered = bytes.to_vec();
        altered[bit / 8] ^= 1 << (bit % 8);
        assert_error(open(&altered), ErrorKind::InvalidData, &[]);
    }
}

#[test]
fn truncated_or_altered_bytes_are_errors() {
    let context = loopback().build().unwrap();
    let (address, descriptor) =
        (context.worker().unwrap().address().unwrap(), context.expose(100).unwrap().descriptor());
    assert_eq!((descriptor.len(), descriptor.memory_type()), (100, MemoryType::Host));
    check_damage(&address, &address.to_bytes(), Address::from_bytes);
    check_damage(&descriptor, &descriptor.to_bytes(), Descriptor::from_bytes);
    assert_error(
        Address::from_bytes(&descriptor.to_bytes()),
        ErrorKind::InvalidData,
        &["worker address"],
    );
    assert_error(
        Address::from_bytes(address.as_raw()),
        ErrorKind::InvalidData,
        &["worker address"],
    );
}

#[test]
fn serde_carries_the_same_checked_bytes() {
    let context = loopback().build().unwrap();
    let pair =
        (context.worker().unwrap().address().unwrap(), context.expose(100).unwrap().descriptor());
    let json = serde_json::to_string(&pair).unwrap();
    assert_eq!(serde_json::from_str::<(Address, Descriptor)>(&json).unwrap(), pair);
    assert!(serde_json::from_str::<(Descriptor, Address)>(&json).is_err());
}
