//! A target whose connection for replies fails, while the initiator's lives on.

use ucx::{Address, Features};
use ucx_agent::wire::packed::{Reply, Request};
use ucx_agent::wire::{AgentExtension, EXTENSION_BACKEND, Metadata};
use ucx_agent::{XferOp, XferPath};
use ucx_test_support::{deadline, pattern};

use crate::common::*;

const LEN: usize = 4096;
/// The agents' own segment size, which both ends must share.
const SEGMENT: &str = "286720";

#[test]
#[cfg_attr(over_rdma, ignore = "nothing is packed over RDMA")]
fn a_packed_request_is_repeated_if_its_reply_is_lost() {
    let _deadline = deadline(60);
    let (near, far) = (Setup::Network.agent("near"), Setup::Network.agent("far"));
    let (local, remote) = (near.allocate(LEN).unwrap(), far.allocate(LEN).unwrap());

    // This worker takes the place of the one on which `far` would answer.
    let context = Setup::Network.context().features(Features::empty());
    let context = context.set("TCP_TX_SEG_SIZE", SEGMENT).set("TCP_RX_SEG_SIZE", SEGMENT);
    let worker = context.build().unwrap().shared_worker().unwrap();
    let (requests, address) = (worker.am_inbox(1).unwrap(), worker.address().unwrap().to_bytes());
    let mut metadata = Metadata::decode(&far.get_local_md()).unwrap();
    let ours = metadata.connections.iter_mut().find(|it| it.backend == EXTENSION_BACKEND).unwrap();
    let extension = AgentExtension::decode(&ours.info).unwrap().unwrap();
    ours.info = AgentExtension { native_address: &address, ..extension }.encode();
    near.load_remote_md(&metadata.encode()).unwrap();

    let read = whole(&near, XferOp::Read, &local, "far", remote.addr()).unwrap();
    let transfer = near.post_xfer_req(&read).unwrap();
    let next = || requests.recv().wait_timeout(PATIENCE).unwrap().unwrap();
    let (lost, _lost_probe) = (next(), next());
    let lost = Request::decode(lost.data().unwrap()).unwrap();
    let back = worker.connect_worker(&Address::from_bytes(lost.reply_to).unwrap()).unwrap();
    let answer = |call, bytes: &[u8]| {
        let mut reply = Vec::new();
        Reply::encode_head(&mut reply, call, true);
        back.am_send(2, [&reply, bytes].concat()).wait().unwrap();
    };
    loop {
        let message = next();
        let request = Request::decode(message.data().unwrap()).unwrap();
        if request.spans().eq(lost.spans()) {
            // The first request no longer counts.
            answer(lost.call, &pattern(1, LEN));
            break answer(request.call, &pattern(2, LEN));
        }
        assert_eq!(request.spans().count(), 0);
        answer(request.call, &[]);
    }
    assert_eq!(transfer.wait_timeout(PATIENCE).unwrap().path(), XferPath::Packed);
    assert!(contents(&local) == pattern(2, LEN));
}
