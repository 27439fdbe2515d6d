//! The register of workarounds: its table in the manual, and its switch.

use std::fmt::Write;
use std::{env, fs};

use ucx::workarounds::{self, Remedy, State};
use ucx::{Context, ErrorKind, Version};
use ucx_test_support::{deadline, isolated};

const OFF: &str = "RUST_UCX_WORKAROUNDS_OFF";

/// `UPDATE_DOCS=1` rewrites it.
#[test]
fn the_manuals_table_is_the_registers() {
    let mut table = "| Name | UCX | Fault | Remedy |\n|---|---|---|---|\n".to_owned();
    for workaround in workarounds::all() {
        let state = |minor| workaround.state_on(Version::new(1, minor, 0));
        let minors = Vec::from_iter((13..100).filter(|&minor| state(minor) == State::On));
        let versions = match (minors[0], minors[minors.len() - 1]) {
            (13, 99) => "All".to_owned(),
            (first, 99) => format!("From 1.{first}"),
            (first, last) if first == last => format!("1.{first}"),
            (first, last) => format!("1.{first} to 1.{last}"),
        };
        let remedy = match workaround.remedy() {
            Remedy::PrivateState => "Private state".to_owned(),
            other => format!("{other:?}"),
        };
        let (name, function) = (workaround.name(), workaround.function());
        let (fault, cure) = (workaround.fault(), workaround.cure());
        writeln!(table, "| `{name}` | {versions} | {fault} (`{function}`) | {remedy}: {cure} |")
            .unwrap();
    }
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/internals/faults.md");
    let page = fs::read_to_string(path).unwrap();
    let start = page.find("| Name | UCX |").unwrap();
    let end = start + page[start..].find("\n\n").unwrap() + 1;
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, [&page[..start], &table, &page[end..]].concat()).unwrap();
    } else {
        assert!(page[start..end] == table, "{path} is stale; UPDATE_DOCS=1 rewrites its table");
    }
}

#[test]
fn private_state_is_left_alone_on_a_ucx_that_was_not_tested() {
    for workaround in workarounds::all().iter().filter(|it| it.remedy() == Remedy::PrivateState) {
        for version in [Version::new(1, 99, 0), Version::new(2, 20, 0)] {
            assert_ne!(workaround.state_on(version), State::On, "{}", workaround.name());
        }
    }
}

#[test]
fn any_can_be_turned_off_by_name() {
    let _deadline = deadline(60);
    let turned_off = || {
        let off = workarounds::all().iter().filter(|it| it.state() == State::TurnedOff);
        Vec::from_iter(off.map(|it| it.name()))
    };
    isolated(&[(OFF, "Blocking-Connect, shm_reach")], || {
        assert_eq!(turned_off(), ["blocking_connect", "shm_reach"]);
        assert_eq!(Context::new().unwrap().setting("TCP_CONN_NB"), None);
    });
    isolated(&[(OFF, "all")], || {
        assert_eq!(turned_off().len(), workarounds::all().len());
        let context = Context::new().unwrap();
        let server = crate::common::Server::start(&context, "127.0.0.1");
        crate::common::Client::connect(
            &context,
            &(server.listener.local_addr(), server.worker.address().unwrap()),
        );
    });
    for (variable, value, words) in
        [(OFF, "shm", "shm_reach"), ("RUST_UCX_SILENCE_TIMEOUT", "soon", "15s")]
    {
        isolated(&[(variable, value)], || {
            let error = Context::new().unwrap_err();
            assert!(
                error.kind() == ErrorKind::Config && error.to_string().contains(words),
                "{error}"
            );
        });
    }
}
