//! Hosts whose devices and rails differ, and links that are cut.

use ucx::mesh::Mesh;
use ucx::{Descriptor, Endpoint, Region, RemoteRegion, Result};
use ucx_test_support::{Host, Hosts, Peer, Usage, deadline, pattern, role};

use crate::*;

const IN_FLIGHT: usize = 16;
const LARGEST: usize = 512 << 10;
const SERVER: u64 = 1;
const CLIENT: u64 = 2;
/// A node that has this variable sets `same_rails_everywhere`.
const SAME_RAILS: &str = "TEST_SAME_RAILS";

/// A node on a host, which exposes a region to the other one.
struct Node {
    mesh: Mesh<Shared>,
    region: Region,
    peer: u64,
    peers_region: Descriptor,
}

impl Node {
    /// The role is the node's id and IP address. Its settings for UCX are in the environment.
    fn start(role: &str, settings: &MeshBuilder, parent: &mut Channel) -> Result<Node> {
        let (id, ip) = role.split_once(' ').unwrap();
        let (id, context) = (id.parse().unwrap(), Context::new()?);
        let mesh =
            settings.listen(&context.worker_builder().client_id(id).build_shared()?, (ip, 0))?;
        let region = context.expose(IN_FLIGHT * LARGEST)?;
        parent.send(mesh.local_addr().to_string().as_bytes());
        parent.send(&region.descriptor().to_bytes());
        mesh.add_peer(3 - id, recv_text(parent))?;
        let peers_region = Descriptor::from_bytes(&parent.recv())?;
        Ok(Node { mesh, region, peer: 3 - id, peers_region })
    }
}

fn start(host: &Host, id: u64, devices: u8, variables: &[(&str, String)]) -> Peer {
    let mut command = Peer::command(&format!("{id} {}", host.address(0)));
    host.enter(&mut command).env("UCX_NET_DEVICES", host.devices(devices));
    start_peer(command.envs(variables.iter().cloned()))
}

/// Passes on each one's address and descriptor, or returns the error that one started with.
fn acquaint(nodes: &mut [Peer; 2]) -> Result<(), String> {
    for _ in ["address", "descriptor"] {
        let said = nodes.each_mut().map(|node| node.channel.recv());
        said.iter().try_for_each(|word| not_an_error(word))?;
        nodes[0].channel.send(&said[1]);
        nodes[1].channel.send(&said[0]);
    }
    Ok(())
}

fn not_an_error(word: &[u8]) -> Result<(), String> {
    word.strip_prefix(b"error: ").map_or(Ok(()), |error| Err(String::from_utf8_lossy(error).into()))
}

fn order(node: &mut Peer, order: &str) -> Result<String, String> {
    node.channel.send(order.as_bytes());
    let answer = recv_text(&mut node.channel);
    not_an_error(answer.as_bytes()).map(|()| answer)
}

fn block(seed: u64, slot: usize, len: usize) -> Vec<u8> {
    pattern(seed << 32 | (slot * LARGEST + len) as u64, len)
}

/// Writes 16 blocks at once, and reads them back at once. Every operation must end within `limit`.
fn write_and_read(
    remote: &RemoteRegion<Shared>,
    seed: u64,
    len: usize,
    limit: Duration,
) -> Result<()> {
    const LATE: &str = "an operation neither succeeded nor failed in time";
    let slots = || 0..IN_FLIGHT;
    let puts =
        Vec::from_iter(slots().map(|slot| remote.put(slot * LARGEST, block(seed, slot, len))));
    let flush = remote.endpoint().flush();
    let puts = Vec::from_iter(puts.into_iter().map(|put| put.wait_timeout(limit).expect(LATE)));
    flush.wait_timeout(limit).expect(LATE)?;
    let written = puts.into_iter().collect::<Result<Vec<_>, _>>()?;

    let gets = slots().map(|slot| remote.get(slot * LARGEST, len, Vec::with_capacity(len)));
    let gets = Vec::from_iter(gets).into_iter().map(|get| get.wait_timeout(limit).expect(LATE));
    let read = Vec::from_iter(gets).into_iter().collect::<Result<Vec<_>, _>>()?;
    assert!(read == written, "blocks of {len} bytes came back changed");
    Ok(())
}

fn devices_of(endpoint: &Endpoint<Shared>) -> Result<String> {
    let lanes = endpoint.transports()?;
    let mut devices = Vec::from_iter(lanes.iter().map(|lane| lane.device()));
    devices.sort();
    Ok(devices.join(","))
}

fn obey(role: &str, parent: &mut Channel) -> Result<()> {
    let settings = Mesh::builder()
        .send_timeout(millis(if cfg!(ucx_1_16) { 20_000 } else { 2000 }))
        .same_rails_everywhere(std::env::var_os(SAME_RAILS).is_some());
    let Node { mesh, region, peer, peers_region } = Node::start(role, &settings, parent)?;
    loop {
        let answer = match &*recv_text(parent) {
            "descriptors" => Usage::now().descriptors.to_string(),
            "transfer" => {
                let endpoint = mesh.endpoint(peer).wait()?;
                let remote = endpoint.attach(&peers_region)?;
                for len in (0..=10).map(|doublings| 512 << doublings) {
                    write_and_read(&remote, mesh.id(), len, PATIENCE)?;
                }
                mesh.send(peer, pattern(mesh.id(), 4 << 20)).wait()?;
                devices_of(&endpoint)?
            }
            "verify" => {
                assert!(mesh.recv().wait()?.data() == pattern(peer, 4 << 20));
                for slot in 0..IN_FLIGHT {
                    assert!(
                        region.read_vec(slot * LARGEST, LARGEST)? == block(peer, slot, LARGEST)
                    );
                }
                mesh.dials().to_string()
            }
            _ => {
                mesh.disconnect(peer);
                String::new()
            }
        };
        parent.send(answer.as_bytes());
    }
}

/// Whether this process was a node, and so has played its part.
fn was_node() -> bool {
    let Some((role, mut parent)) = role() else { return false };
    let error = obey(&role, &mut parent).unwrap_err();
    parent.send(format!("error: {error}").as_bytes());
    true
}

/// How many devices and rails a host has.
#[derive(Clone, Copy, Debug)]
struct Shape {
    devices: u8,
    rails: Option<u8>,
}

/// The server's and the client's shapes, and the lanes that they should agree on.
fn cases(rails_differ: bool) -> [([Shape; 2], usize); 4] {
    [[1, 2], [2, 1], [1, 3], [3, 1]].map(|counts: [u8; 2]| {
        let most = counts[0].max(counts[1]);
        match rails_differ {
            true => (counts.map(|rails| Shape { devices: most, rails: Some(rails) }), most.into()),
            false => (counts.map(|devices| Shape { devices, rails: None }), 1),
        }
    })
}

/// How many lanes a connection has, and how many of them carry data.
#[derive(Debug, PartialEq)]
struct Lanes {
    open: usize,
    busy: usize,
}

impl Lanes {
    fn all_busy(count: usize) -> Result<Lanes, String> {
        Ok(Lanes { open: count, busy: count })
    }
}

/// Runs verified traffic both ways, and checks that no socket or descriptor is spare.
fn run_case(
    hosts: &Hosts,
    shapes: [Shape; 2],
    variables: &[(&str, &str)],
) -> Result<Lanes, String> {
    let carried = |rail| hosts.a.bytes_sent(rail) + hosts.b.bytes_sent(rail);
    let before = [0, 1, 2].map(carried);
    let mut nodes =
        [(&hosts.a, SERVER, shapes[0]), (&hosts.b, CLIENT, shapes[1])].map(|(host, id, shape)| {
            let names = ["UCX_MAX_RNDV_RAILS", "UCX_MAX_EAGER_RAILS", "UCX_MAX_RMA_RAILS"];
            let names = &names[..if cfg!(ucx_1_20) { 3 } else { 2 }];
            let rails = shape
                .rails
                .iter()
                .flat_map(|rails| names.iter().map(|&name| (name, rails.to_string())));
            let others = variables.iter().map(|&(name, value)| (name, value.to_owned()));
            start(host, id, shape.devices, &Vec::from_iter(rails.chain(others)))
        });
    acquaint(&mut nodes)?;
    let [server, client] = &mut nodes;
    let unconnected = [order(server, "descriptors")?, order(client, "descriptors")?];

    let devices = order(client, "transfer")?;
    assert_eq!(order(server, "transfer")?, devices, "{shapes:?}: the ends have different lanes");
    assert_eq!(order(server, "verify")?, "0", "the server dialled");
    order(client, "verify")?;
    let mut lanes = Lanes { open: devices.split(',').count(), busy: 0 };
    for rail in 0..3 {
        let is_lane = devices.contains(&format!("rail{rail}"));
        let is_busy = carried(rail) - before[usize::from(rail)] > 256 << 10;
        assert!(is_lane || !is_busy, "{shapes:?}: rail{rail} is no lane, but carried data");
        lanes.busy += usize::from(is_busy);
        for host in [&hosts.a, &hosts.b] {
            let sockets =
                host.connections().iter().filter(|c| *c.0.ip() == host.address(rail)).count();
            // Rail 0 also has the connection manager's socket.
            assert_eq!(
                sockets,
                usize::from(is_lane) + usize::from(rail == 0),
                "{shapes:?}: rail{rail}"
            );
        }
    }

    order(client, "disconnect")?;
    eventually(|| hosts.a.connections().is_empty() && hosts.b.connections().is_empty());
    eventually(|| nodes.each_mut().map(|node| order(node, "descriptors").unwrap()) == unconnected);
    Ok(lanes)
}

fn expect_nothing_unused(cases: [([Shape; 2], usize); 4]) {
    let hosts = Hosts::new(3);
    for (shapes, lanes) in cases {
        assert_eq!(run_case(&hosts, shapes, &[]), Lanes::all_busy(lanes), "{shapes:?}");
    }
}

#[test]
#[cfg_attr(not(ucx_1_16), ignore = "UCX before 1.16 cannot connect hosts that differ")]
#[cfg_attr(over_rdma, ignore = "its hosts are network namespaces, which have no card")]
fn hosts_with_different_numbers_of_devices_leave_nothing_unused() {
    let _deadline = deadline(120);
    if !was_node() {
        expect_nothing_unused(cases(false));
    }
}

#[test]
#[cfg_attr(not(ucx_1_16), ignore = "UCX before 1.16 cannot connect hosts that differ")]
#[cfg_attr(over_rdma, ignore = "its hosts are network namespaces, which have no card")]
fn hosts_with_different_numbers_of_rails_leave_nothing_unused() {
    let _deadline = deadline(120);
    if !was_node() {
        expect_nothing_unused(cases(true));
    }
}

#[test]
#[cfg_attr(not(ucx_1_22), ignore = "it describes the choice of lanes of UCX 1.22")]
#[cfg_attr(over_rdma, ignore = "its hosts are network namespaces, which have no card")]
fn hosts_that_both_have_fewer_rails_than_devices_keep_an_idle_lane() {
    let _deadline = deadline(120);
    if !was_node() {
        let shapes = [1, 2].map(|rails| Shape { devices: 3, rails: Some(rails) });
        assert_eq!(run_case(&Hosts::new(3), shapes, &[]), Ok(Lanes { open: 3, busy: 2 }));
    }
}

#[test]
#[cfg_attr(ucx_1_16, ignore = "only UCX before 1.16 has this fault")]
fn on_old_ucx_hosts_that_differ_get_an_error_whose_cure_works() {
    let _deadline = deadline(120);
    if was_node() {
        return;
    }
    let hosts = Hosts::new(3);
    for (shapes, lanes) in cases(false).into_iter().chain(cases(true)) {
        // With different devices, it depends on the order in which the kernel lists them.
        match run_case(&hosts, shapes, &[]) {
            found @ Ok(_) => {
                assert!(shapes[0].rails.is_none(), "{shapes:?} was not refused");
                assert_eq!(found, Lanes::all_busy(lanes), "{shapes:?}");
            }
            Err(error) => {
                println!("{shapes:?}: {error}");
                let words = ["rails differ", "UCX_CM_USE_ALL_DEVICES=n", "UCX 1.16 or later"];
                assert!(words.iter().all(|words| error.contains(words)), "{error}");
                let cure = [("UCX_CM_USE_ALL_DEVICES", "n")];
                assert_eq!(run_case(&hosts, shapes, &cure), Lanes::all_busy(1), "{shapes:?}");
            }
        }
    }
}

#[test]
#[cfg_attr(ucx_1_16, ignore = "only UCX before 1.16 has this fault")]
fn on_old_ucx_other_rails_than_the_default_work_if_all_hosts_have_them() {
    let _deadline = deadline(120);
    if !was_node() {
        let (hosts, shapes) = (Hosts::new(3), [Shape { devices: 3, rails: Some(3) }; 2]);
        assert!(run_case(&hosts, shapes, &[]).unwrap_err().contains("same_rails_everywhere"));
        assert_eq!(run_case(&hosts, shapes, &[(SAME_RAILS, "y")]), Lanes::all_busy(3));
    }
}

/// The kernel's own order differs between hosts, and lanes that are numbered by it can deadlock.
#[test]
fn every_host_lists_its_devices_by_name() {
    let _deadline = deadline(60);
    if let Some((_, mut parent)) = role() {
        let context = Context::builder().transports("tcp").build().unwrap();
        let devices = Vec::from_iter(context.transports().iter().map(|lane| lane.device()));
        return parent.send(devices.join(",").as_bytes());
    }
    let hosts = Hosts::new(6);
    for host in [&hosts.a, &hosts.b] {
        assert_eq!(recv_text(&mut host.spawn("lister").channel), host.devices(6));
    }
}

#[test]
#[cfg_attr(ucx_1_16, ignore = "UCX sorts them itself from 1.16")]
fn old_ucx_lists_them_in_another_order() {
    ucx_test_support::assert_fails_without(
        "device_order",
        "hosts::every_host_lists_its_devices_by_name",
    );
}

/// Sends, writes and reads without pause, and says when asked how the latest round went.
fn keep_trying(role: &str, parent: &mut Channel) {
    let settings = Mesh::builder()
        .silence_timeout(millis(400))
        .send_timeout(millis(400))
        .connect_timeout(millis(1000))
        .backoff(millis(10), millis(50));
    // The mesh's own deadlines, and a margin for a busy machine. TCP's would take minutes.
    let limit = Duration::from_secs(8);
    let Node { mesh, region: _region, peer, peers_region } =
        Node::start(role, &settings, parent).unwrap();
    let (mut latest, mut awaited) = (None, None);
    for round in 0.. {
        let send = mesh.send(peer, numbered(round, 100_000));
        let endpoint = mesh.endpoint(peer).wait_timeout(limit).expect("it ends in time");
        let rma = endpoint.and_then(|endpoint| {
            write_and_read(&endpoint.attach(&peers_region)?, round, 512 << (round % 11), limit)
        });
        let sent = send.wait_timeout(limit).expect("it ends in time").map_err(|failed| {
            assert!(
                [ErrorKind::PeerLost, ErrorKind::TimedOut].contains(&failed.kind()),
                "{failed:?}"
            );
            let kind = failed.kind();
            assert_eq!(number_of(&failed.into_buffer()), round);
            kind
        });
        while let Some(message) = mesh.try_recv() {
            let number = Some(number_of(message.data()));
            assert!(std::mem::replace(&mut latest, number) < number, "a repeat or a reordering");
        }

        let state = match (rma, sent) {
            (Ok(()), Ok(_)) => "flowing",
            (Err(_), Err(ErrorKind::TimedOut)) => "unable to dial",
            _ => "failing",
        };
        if awaited.take_if(|awaited| awaited == state).is_some() {
            parent.send(b"");
        }
        if parent.is_readable() {
            awaited = Some(recv_text(parent));
        }
    }
}

#[test]
#[cfg_attr(over_rdma, ignore = "its hosts are network namespaces, which have no card")]
fn traffic_resumes_each_time_a_cut_link_is_restored() {
    let _deadline = deadline(120);
    if let Some((role, mut parent)) = role() {
        return keep_trying(&role, &mut parent);
    }
    let hosts = Hosts::new(2);
    let devices = if cfg!(ucx_1_16) { 2 } else { 1 };
    let mut nodes = [start(&hosts.a, SERVER, 1, &[]), start(&hosts.b, CLIENT, devices, &[])];
    acquaint(&mut nodes).unwrap();
    let mut wait_until = |state: &str| {
        nodes.iter_mut().for_each(|node| node.channel.send(state.as_bytes()));
        nodes.iter_mut().for_each(|node| _ = node.channel.recv());
    };
    wait_until("flowing");
    for _ in 0..5 {
        hosts.cut(0);
        wait_until("unable to dial");
        hosts.restore(0);
        wait_until("flowing");
    }
    // One connection, which is one lane and the connection manager's socket.
    eventually(|| hosts.a.connections().len() == 2 && hosts.b.connections().len() == 2);
}
