//! All that an agent reads: NIXL's formats, its own additions, UCX's keys and etcd's replies.

#![no_main]

#[path = "../../ucx-agent/src/exchange/etcd_text.rs"]
mod etcd_text;
#[path = "../../ucx-device/src/ipc/key.rs"]
mod ipc_key;
#[path = "../../ucx-device/src/list/timeout.rs"]
#[allow(dead_code)]
mod timeout;

use ucx_agent::wire::{
    self, AgentExtension, Frame, Metadata, RegionExtension, Summary, bulk, packed,
};
use ucx_agent::{self as error, self as limits, RegDescList, XferDescList};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    metadata(bytes);
    connection_info(bytes);
    region_info(bytes);
    lists(bytes);
    messages(bytes);
    packed_transfers(bytes);
    etcd(bytes);
    if let Some(time) = str::from_utf8(bytes).ok().and_then(timeout::parse) {
        assert!(bytes.contains(&b's'), "{time:?} has no unit");
    }
});

fn contains(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window == part)
}

fn metadata(bytes: &[u8]) {
    let Ok(metadata) = Metadata::decode(bytes) else { return };
    assert!(bytes.starts_with(&metadata.encode()));
    metadata.connections.iter().for_each(|connection| connection_info(&connection.info));
    let regions = metadata.sections.iter().flat_map(|section| &section.regions);
    regions.for_each(|region| region_info(&region.metadata));
}

fn connection_info(bytes: &[u8]) {
    if wire::check_worker_address(bytes).is_ok() {
        // UCX is not told the length, so what follows the bytes must not matter.
        wire::check_worker_address(&[bytes, &[0x7f; 8]].concat()).unwrap();
    }
    assert!(wire::cma_pid(bytes).is_none_or(|pid| pid >= 0));
    if let Ok(Some(extension)) = AgentExtension::decode(bytes) {
        assert_eq!(extension.encode(), bytes);
    }
}

fn region_info(bytes: &[u8]) {
    if let Ok(mem_type) = wire::check_key(bytes) {
        let mended = wire::key_for_nixl(bytes, None).unwrap();
        assert_eq!(wire::check_key(&mended).unwrap(), mem_type);
        assert!(ipc_key::ipc_handles(&mended).eq(ipc_key::ipc_handles(bytes)));
        assert_eq!(wire::key_for_nixl(&mended, None).unwrap(), mended);
        assert_eq!(
            wire::check_key(&wire::key_for_nixl(bytes, Some(0)).unwrap()).unwrap(),
            mem_type
        );
    }
    assert!(ipc_key::ipc_handles(bytes).all(|handle| contains(bytes, &handle)));
    for shared in ipc_key::allocations_holding(bytes, 1 << 40, 8) {
        assert!(
            shared.handles.iter().all(|it| contains(bytes, it)) && contains(bytes, &shared.gpu)
        );
        assert!(shared.offset + 8 <= shared.size);
    }
    if let Ok(Some(summary)) = Summary::decode(bytes) {
        assert!(!summary.is_gone(summary.covered.end));
        assert_eq!(Summary::decode(&summary.encode()).unwrap(), Some(summary));
    }
    if let Ok(Some(extension)) = RegionExtension::decode(bytes) {
        assert_eq!(extension.encode(), bytes);
    }
}

fn lists(bytes: &[u8]) {
    macro_rules! round_trip {
        ($list:ty) => {
            if let Ok(list) = <$list>::deserialize(bytes) {
                assert!(contains(bytes, &list.serialize()));
                let pickle = list.serialize_for_python("nixl").unwrap();
                assert_eq!(<$list>::deserialize(&pickle).unwrap(), list);
            }
        };
    }
    round_trip!(XferDescList);
    round_trip!(RegDescList);
}

fn messages(bytes: &[u8]) {
    if let Ok((sender, message)) = wire::decode_notification(bytes) {
        assert!(bytes.starts_with(&wire::encode_notification(sender, message)));
    }
    let Some((&prefix, body)) = bytes.split_first_chunk() else { return };
    if let Ok(len) = Frame::body_len(prefix) {
        assert!(len < 2 * limits::MAX_BLOB_BYTES);
    }
    // The prefix is passed over, as if it were right.
    let Ok(frame) = Frame::decode(body) else { return };
    match frame.encode() {
        Ok(encoded) => assert_eq!(&encoded[prefix.len()..], body),
        Err(_) => assert!(contains(&body[1..], b"NIXLCOMM:")),
    }
    if let Frame::Load(blob) = frame {
        metadata(blob);
    }
}

fn packed_transfers(bytes: &[u8]) {
    if let Ok(head) = bulk::RequestHead::decode(bytes) {
        assert_eq!(head.encode(), bytes);
    }
    if let Ok(head) = bulk::ReplyHead::decode(bytes) {
        assert_eq!(head.encode()[..8], bytes[..8]);
    }
    if let Ok(request) = packed::Request::decode(bytes) {
        let (mut head, spans) = (Vec::new(), Vec::from_iter(request.spans()).into_iter());
        packed::Request::encode_head(&mut head, request.call, request.op, request.reply_to, spans);
        assert_eq!([&head, request.data].concat(), bytes);
    }
    if let Ok(reply) = packed::Reply::decode(bytes) {
        let mut encoded = Vec::new();
        packed::Reply::encode_head(&mut encoded, reply.call, reply.data.is_some());
        encoded.extend(reply.data.unwrap_or_default());
        assert_eq!(packed::Reply::decode(&encoded).unwrap(), reply);
    }
}

fn etcd(bytes: &[u8]) {
    if let Some(member) = str::from_utf8(bytes).ok().and_then(etcd_text::member) {
        assert_eq!(etcd_text::member(&format!("http://{member}/")), Some(member));
    }
    let entry = etcd_text::read_reply(bytes).and_then(|reply| etcd_text::first_entry(&reply));
    if let Ok(Some(entry)) = entry {
        assert!(entry.value.len() < bytes.len() && !entry.created.is_empty());
    }
    let _ = etcd_text::read_watch(bytes, |key| {
        assert!(key.unwrap_or_default().len() < bytes.len());
        Ok(())
    });
}
