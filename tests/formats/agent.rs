//! What our agents add to NIXL's formats. `tests/agent/fixtures` has NIXL's own.

use ucx_agent::wire::packed::{Reply, Request, Span};
use ucx_agent::wire::{
    AgentExtension, Connection, Metadata, RegionExtension, SUMMARY_BACKEND, Section, Summary, bulk,
};
use ucx_agent::{Agent, AgentConfig, RegDescriptor, XferOp};
use ucx_test_support::{deadline, loopback};

use crate::golden;

const INCARNATION: u64 = 0x0102_0304_0506_0708;

#[test]
fn extensions_keep_their_bytes() {
    let (address, bytes) = (&golden("address.bin"), golden("agent_extension.bin"));
    let agent = AgentExtension {
        incarnation: INCARNATION,
        horizon: 3,
        stock_address: address,
        native_address: address,
    };
    assert_eq!(agent.encode(), bytes);
    assert_eq!(AgentExtension::decode(&bytes).unwrap(), Some(agent));

    let (descriptor, bytes) = (&golden("descriptor.bin"), golden("region_extension.bin"));
    let region = RegionExtension { incarnation: INCARNATION, id: 2, descriptor };
    assert_eq!(region.encode(), bytes);
    assert_eq!(RegionExtension::decode(&bytes).unwrap(), Some(region));
}

#[test]
fn metadata_keeps_its_bytes() {
    let address = ucx::Address::from_bytes(&golden("address.bin")).unwrap();
    let descriptor = ucx::Descriptor::from_bytes(&golden("descriptor.bin")).unwrap();
    let connection = |backend: &str, info| Connection { backend: backend.into(), info };
    let section = |backend: &str, metadata| {
        let regions = vec![RegDescriptor { addr: 1 << 44, len: 1 << 16, dev_id: 0, metadata }];
        Section { backend: backend.into(), mem_type: 0, regions }
    };
    let metadata = Metadata {
        agent: "prefill".into(),
        connections: vec![
            connection("UCX", address.as_raw().into()),
            connection("UCX_RUST", golden("agent_extension.bin")),
        ],
        sections: vec![
            section("UCX", descriptor.raw_key().into()),
            section("UCX_RUST", golden("region_extension.bin")),
        ],
    };
    assert_eq!(metadata.encode(), golden("agent_metadata.bin"));
    assert_eq!(Metadata::decode(&golden("agent_metadata.bin")).unwrap(), metadata);
}

#[test]
fn a_new_agent_describes_itself_as_the_stored_one_does() {
    let _deadline = deadline(60);
    let agent =
        Agent::new_configured("prefill", &AgentConfig::default().context(loopback())).unwrap();
    let _pool = agent.allocate(1 << 16).unwrap();
    let outline = |bytes: &[u8]| {
        let Metadata { connections, mut sections, .. } = Metadata::decode(bytes).unwrap();
        // The stored agent skips this section.
        sections.retain(|section| section.backend != SUMMARY_BACKEND);
        let agent = AgentExtension::decode(&connections[1].info).unwrap().unwrap();
        let region = RegionExtension::decode(&sections[1].regions[0].metadata).unwrap().unwrap();
        assert!(agent.incarnation == region.incarnation && region.id < agent.horizon);
        let stock = ucx::Address::from_bytes(agent.stock_address).unwrap();
        assert_eq!(stock.as_raw(), connections[0].info);
        let len = ucx::Descriptor::from_bytes(region.descriptor).unwrap().len();
        let connections = Vec::from_iter(connections.iter().map(|one| one.backend.clone()));
        let sections = sections.iter().map(|one| (one.backend.clone(), one.mem_type));
        (connections, Vec::from_iter(sections), len)
    };
    assert_eq!(outline(&agent.get_local_md()), outline(&golden("agent_metadata.bin")));
}

#[test]
fn packed_transfers_keep_their_bytes() {
    let reply_to = golden("address.bin");
    let spans =
        [Span { region: 2, offset: 4096, len: 3 }, Span { region: 5, offset: 1 << 32, len: 2 }];
    for (name, op, data) in
        [("packed_read.bin", XferOp::Read, &b""[..]), ("packed_write.bin", XferOp::Write, b"abcde")]
    {
        let (mut head, bytes) = (Vec::new(), golden(name));
        Request::encode_head(&mut head, 9, op, &reply_to, spans.into_iter());
        assert_eq!([&head, data].concat(), bytes);
        let read = Request::decode(&bytes).unwrap();
        assert_eq!((read.call, read.op, read.reply_to, read.data), (9, op, &reply_to[..], data));
        assert!(read.spans().eq(spans));
    }
    for (name, data) in [("packed_reply.bin", Some(&b"abcde"[..])), ("packed_refusal.bin", None)] {
        let (mut head, bytes) = (Vec::new(), golden(name));
        Reply::encode_head(&mut head, 9, data.is_some());
        assert_eq!([&head, data.unwrap_or_default()].concat(), bytes);
        assert_eq!(Reply::decode(&bytes).unwrap(), Reply { call: 9, data });
    }
}

#[test]
fn a_summary_keeps_its_bytes() {
    let summary = Summary {
        incarnation: INCARNATION,
        serves_bulk: true,
        covered: 2..12,
        live: vec![3..5, 9..10],
        read_only: vec![3..4, 9..10],
    };
    assert_eq!(summary.encode(), golden("agent_summary.bin"));
    assert_eq!(Vec::from_iter((0..14).filter(|&id| summary.is_gone(id))), [2, 5, 6, 7, 8, 10, 11]);
    assert_eq!(Summary::decode(&golden("agent_summary.bin")).unwrap(), Some(summary));
}

#[test]
fn bulk_transfers_keep_their_bytes() {
    let (reply_to, bytes) = (&golden("address.bin"), golden("bulk_request.bin"));
    let request = bulk::RequestHead { call: 9, op: XferOp::Write, spans: 2, reply_to };
    assert_eq!(request.encode(), bytes);
    assert_eq!(bulk::RequestHead::decode(&bytes).unwrap(), request);

    let verdicts = [bulk::Verdict::Refused, bulk::Verdict::Done, bulk::Verdict::Unable];
    let (replies, bytes) =
        (verdicts.map(|verdict| bulk::ReplyHead { call: 9, verdict }), golden("bulk_replies.bin"));
    assert_eq!(replies.each_ref().map(bulk::ReplyHead::encode).concat(), bytes);
    assert!(bytes.chunks(16).map(|one| bulk::ReplyHead::decode(one).unwrap()).eq(replies));
}
