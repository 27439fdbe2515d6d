//! Finding transports by query, and the checks on what travels between peers.

use ucx::uct::{Address, Component, Descriptor, OperationKind, Worker};
use ucx::{ErrorKind, Transport};
use ucx_test_support::deadline;

use crate::support::{Pair, open};

#[test]
fn queries_lead_from_components_to_every_transport() {
    let _deadline = deadline(30);
    let (worker, mut found) = (Worker::new().unwrap(), Vec::new());
    for component in Component::all().unwrap() {
        for name in component.memory_domains() {
            let domain = component.open(&name).unwrap();
            assert_eq!((domain.name(), domain.component().name()), (&*name, component.name()));
            for transport in domain.transports() {
                if ["lo", "memory", "files"].contains(&transport.device()) {
                    let interface = worker.open_in(&domain, &transport).unwrap();
                    assert_eq!(*interface.transport(), transport);
                    assert!(interface.capabilities().operations().next().is_some(), "{transport}");
                    assert!(interface.can_reach(&interface.address()), "{transport}");
                }
                found.push(transport);
            }
        }
    }
    assert_eq!(found, Transport::available().unwrap());
    for name in ["self", "tcp", "posix", "sysv"] {
        assert!(found.iter().any(|transport| transport.name() == name), "{found:?}");
    }
    assert_eq!(found.iter().any(|transport| transport.name() == "window"), cfg!(ucx_1_22));
}

#[test]
fn capabilities_describe_the_transport() {
    let (tcp, posix) = (open("tcp"), open("posix"));
    let (tcp, posix) = (tcp.capabilities(), posix.capabilities());
    use OperationKind::*;
    assert_eq!(Vec::from_iter(tcp.operations()), [AmShort, AmBcopy, AmZcopy, PutZcopy]);
    assert!(tcp.can_connect() && tcp.can_pair() && tcp.detects_peer_loss());
    assert!(posix.can_connect() && !posix.can_pair() && posix.detects_peer_loss());
    assert_eq!((posix.lengths(AmShort), posix.lengths(AmZcopy)), (Some(8..=100), None));
    assert!(posix.latency() < tcp.latency() && posix.bandwidth() > 1 << 30);
}

#[test]
fn unknown_names_are_errors_that_list_the_choices() {
    let worker = Worker::new().unwrap();
    for (transport, device) in [("pigeon", "lo"), ("tcp", "loft"), ("tcp\0", "")] {
        let error = worker.open(transport, device).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("tcp/lo"), "{error}");
    }
    let (tcp, posix) = (open("tcp"), open("posix"));
    let error = tcp.memory_domain().component().open("attic").unwrap_err();
    assert!(error.to_string().contains(r#"only ["tcp"]"#), "{error}");
    let error = worker.open_in(tcp.memory_domain(), posix.transport()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn damaged_addresses_and_descriptors_are_errors() {
    fn check<T: PartialEq + std::fmt::Debug>(
        value: T,
        bytes: Vec<u8>,
        parse: fn(&[u8]) -> ucx::Result<T>,
    ) {
        assert_eq!(parse(&bytes).unwrap(), value);
        for index in 0..bytes.len() {
            let mut altered = bytes.clone();
            altered[index] ^= 4;
            for damaged in [&altered[..], &bytes[..index]] {
                assert_eq!(parse(damaged).unwrap_err().kind(), ErrorKind::InvalidData);
            }
        }
    }
    let posix = open("posix");
    let descriptor = posix.memory_domain().expose(64).unwrap().descriptor();
    check(descriptor.clone(), descriptor.to_bytes(), Descriptor::from_bytes);
    for address in [posix.address(), open("tcp").pair().unwrap().address()] {
        check(address.clone(), address.to_bytes(), Address::from_bytes);
    }
    assert!(Address::from_bytes(&descriptor.to_bytes()).is_err());
}

#[test]
fn an_address_or_descriptor_for_something_else_is_an_error() {
    let _deadline = deadline(30);
    let (Pair { endpoint, peer }, tcp) = (Pair::connecting("posix"), open("tcp"));
    assert_eq!(tcp.connect(&peer.address()).unwrap_err().kind(), ErrorKind::Unreachable);
    let elsewhere = open("self").address();
    assert_eq!(open("self").connect(&elsewhere).unwrap_err().kind(), ErrorKind::Unreachable);

    for stranger in [&tcp, endpoint.interface()] {
        let region = stranger.memory_domain().expose(64).unwrap();
        let error = endpoint.attach(&region.descriptor()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    assert_eq!(peer.pair().unwrap_err().kind(), ErrorKind::Unsupported);
    let error = tcp.pair().unwrap().connect(&tcp.address()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}
