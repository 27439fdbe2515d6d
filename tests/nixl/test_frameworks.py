"""The calls that frameworks make, between processes: on our package, and with NIXL at either end."""

import numpy as np
import pytest
from helpers import NIXLS, OURS, pattern

PAGE, PAGES = 4096, 64
SIZE = PAGE * PAGES

pytestmark = [
    pytest.mark.parametrize("packages", [(OURS, OURS), (OURS, NIXLS), (NIXLS, OURS)], ids="-".join),
    pytest.mark.parametrize("kind", ["DRAM", "VRAM"]),
]


@pytest.fixture
def pair(start_peer, packages, kind):
    # NIXL's `nixl` package, which would forward that name, is not installed beside it here.
    peers = [start_peer(it, on_gpu=kind == "VRAM", UCX_NIXL_PEER_PACKAGE=NIXLS) for it in packages]
    for peer, name in zip(peers, ["initiator", "target"], strict=True):
        peer("None", kind=kind, name=name, PAGE=PAGE, PAGES=PAGES, SIZE=SIZE)
    return peers


def moved(source, source_pages, destination_pages):
    expected = np.zeros((PAGES, PAGE), np.uint8)
    expected[destination_pages] = np.frombuffer(source, np.uint8).reshape(PAGES, PAGE)[source_pages]
    return expected.tobytes()


def test_vllm_reads_blocks_from_several_threads(pair):
    decode, prefill = pair
    content = pattern(1, SIZE)
    metadata, (theirs, _, _) = prefill.serve("target", content, decode("kind"))
    decode.run("""
from concurrent.futures import ThreadPoolExecutor
agent = api.nixl_agent(name, api.nixl_agent_config(num_threads=4, capture_telemetry=True))
memory = Memory(kind, bytes(SIZE))
agent.register_memory(agent.get_reg_descs([memory.range], kind), backends=["UCX"])
def prepare(name, base):
    rows = np.array([(base + page * PAGE, PAGE, 0) for page in range(PAGES)], np.uint64)
    return agent.prep_xfer_dlist(name, agent.get_xfer_descs(rows, kind))
local = prepare("NIXL_INIT_AGENT", memory.address)
with ThreadPoolExecutor(1) as handshakes:
    peer = handshakes.submit(agent.add_remote_agent, metadata).result()
remote = prepare(peer, theirs)
handle = agent.make_prepped_xfer("READ", local, np.array([0, 1, 2, 40]), remote, np.array([8, 9, 10, 3]), notif_msg=b"request:1")
finish(agent, handle)
figures = agent.get_xfer_telemetry(handle)
agent.release_xfer_handle(handle)
""", metadata=metadata, theirs=theirs)  # fmt: skip
    assert decode("memory.read()") == moved(content, [8, 9, 10, 3], [0, 1, 2, 40])
    assert decode("figures.totalBytes, figures.descCount") == (4 * PAGE, 2)
    assert decode("figures.xferDuration >= figures.postDuration > 0")
    assert prefill("until(agent.get_new_notifs)") == {"initiator": [b"request:1"]}


def test_sglang_writes_strided_runs(pair):
    prefill, decode = pair
    content = pattern(2, SIZE)
    for peer, threads, data in [(prefill, 8, content), (decode, 0, bytes(SIZE))]:
        peer.run("""
strict = api.nixl_thread_sync_t.NIXL_THREAD_SYNC_STRICT
agent = api.nixl_agent(name, api.nixl_agent_config(backends=[], num_threads=threads, sync_mode=strict))
assert "UCX" in agent.get_plugin_list()
agent.create_backend("UCX", {"num_threads": str(threads)})
memory = Memory(kind, data)
assert agent.register_memory([memory.range], kind)
""", threads=threads, data=data)  # fmt: skip
    prefill.run("""
agent.add_remote_agent(metadata)
assert agent.check_remote_metadata("target")
def layers(base):
    return np.array([(base + layer * SIZE // 2, PAGE, 0, PAGE, PAGES // 2) for layer in range(2)], np.uint64)
local = agent.prep_xfer_dlist("", layers(memory.address), kind)
remote = agent.prep_xfer_dlist("target", layers(theirs), kind)
handle = agent.make_prepped_xfer("WRITE", local, np.array([1, 33], np.int32), remote, np.array([5, 37], np.int32), "7_kv_0".encode("ascii"))
assert local and remote and handle
finish(agent, handle)
blocks = [agent.get_xfer_descs([(base + 63 * PAGE, PAGE, 0)], kind) for base in (memory.address, theirs)]
finish(agent, agent.initialize_xfer("WRITE", *blocks, "target", b"7_aux"))
del handle, local, remote
""", metadata=decode("agent.get_agent_metadata()"), theirs=decode("memory.address"))  # fmt: skip
    assert decode("until(lambda: agent.check_remote_xfer_done('initiator', b'7_aux'))")
    assert decode("until(lambda: agent.check_remote_xfer_done('initiator', b'7_kv'))")
    assert decode("memory.read()") == moved(content, [1, 33, 63], [5, 37, 63])


def test_lmcache_exchanges_pickled_lists_of_pages(pair):
    sender, receiver = pair
    content = pattern(3, SIZE)
    for peer, rank, data in [(sender, 2, content), (receiver, 5, bytes(SIZE))]:
        peer.run("""
agent = api.nixl_agent(name, api.nixl_agent_config(backends=["UCX"]))
memory = Memory(kind, data)
mem_type, device = ("cpu", rank) if kind == "DRAM" else ("cuda", 0)
agent.register_memory(agent.get_reg_descs([(memory.address, SIZE, device, "")], mem_type=mem_type))
pages = agent.get_xfer_descs([(memory.address + page * PAGE, PAGE, device) for page in range(PAGES)], mem_type=mem_type)
local = agent.prep_xfer_dlist("", pages, mem_type=mem_type)
""", rank=rank, data=data)  # fmt: skip
    sender.run("""
peer = agent.add_remote_agent(metadata)
remote = agent.prep_xfer_dlist(peer, agent.deserialize_descs(pickled))
handle = agent.make_prepped_xfer("WRITE", local, [3, 4, 20], remote, [0, 9, 10])
finish(agent, handle)
agent.release_xfer_handle(handle)
agent.release_dlist_handle(remote)
""", metadata=receiver("agent.get_agent_metadata()"), pickled=receiver("agent.get_serialized_descs(pages)"))  # fmt: skip
    assert receiver("memory.read()") == moved(content, [3, 4, 20], [0, 9, 10])


def test_ray_registers_and_frees_each_object(pair):
    reader, owner = pair
    for peer in pair:
        peer.run("agent = api.nixl_agent(name); mem_type = {'DRAM': 'cpu', 'VRAM': 'cuda'}[kind]")
    for number in range(10):
        content = pattern(number, SIZE)
        owner.run("""
memory = Memory(kind, content)
registered = agent.register_memory([memory.range], mem_type)
""", content=content)  # fmt: skip
        reader.run("""
remote = agent.deserialize_descs(pickled)
memory = Memory(kind, bytes(sum(remote[index][1] for index in range(remote.descCount()))))
registered = agent.register_memory([memory.range], mem_type)
peer = agent.add_remote_agent(metadata)
active = {agent.initialize_xfer("READ", registered.trim(), remote, peer, b"UUID")}
for handle in active:
    finish(agent, handle)
    agent.release_xfer_handle(handle)
agent.remove_remote_agent(peer)
""", metadata=owner("agent.get_agent_metadata()"), pickled=owner("agent.get_serialized_descs(registered.trim())"))  # fmt: skip
        assert reader("memory.read()") == content
        for peer in pair:
            peer.run("agent.deregister_memory(registered); memory.free()")
