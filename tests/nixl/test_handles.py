"""The life of a request, with peers that stop and die."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import NIXLS, OURS, Memory, finish, pattern, until
from nixl import _bindings as bindings
from nixl._api import nixl_agent

SIZE = 1 << 20


@pytest.fixture(params=[OURS, NIXLS])
def package(request):
    return request.param


class Reader:
    """An agent with a request to read a peer's memory. Over TCP that needs the peer to run."""

    def __init__(self, start_peer, package):
        self.content = pattern(1, SIZE)
        self.peer = start_peer(package, UCX_TLS="tcp")
        metadata, block = self.peer.serve("peer", self.content)
        self.agent, self.memory = nixl_agent("reader"), Memory("DRAM", bytes(SIZE))
        local = self.agent.register_memory([self.memory.range], "DRAM").trim()
        remote = self.agent.get_xfer_descs([block], "DRAM")
        self.handle = self.agent.initialize_xfer("READ", local, remote, self.agent.add_remote_agent(metadata))
        finish(self.agent, self.handle)
        self.memory.host[:] = 0

    def post_to_stopped_peer(self):
        self.peer.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.peer.process.pid, os.WSTOPPED)
        assert self.agent.transfer(self.handle, b"read") == "PROC"
        # Time for the read to go out, after which a cancel cannot take it back.
        time.sleep(0.5)

    def assert_nothing_lands(self):
        self.memory.host[:] = 7
        self.peer.process.send_signal(signal.SIGCONT)
        assert self.peer("time.sleep(0.3) or agent.get_new_notifs()") == {}
        assert np.all(self.memory.host == 7)


def is_released(reader):
    try:
        reader.agent.release_xfer_handle(reader.handle)
    except bindings.nixlRepostActiveError:
        return False
    return True


def test_an_active_request_is_not_reposted_nor_released_until_its_blocks_have_landed(start_peer, package):
    reader = Reader(start_peer, package)
    reader.post_to_stopped_peer()
    with pytest.raises(bindings.nixlRepostActiveError):
        reader.agent.transfer(reader.handle)
    assert not is_released(reader) and not is_released(reader)
    with pytest.raises(bindings.nixlCancelledError):
        reader.agent.check_xfer_state(reader.handle)
    reader.peer.process.send_signal(signal.SIGCONT)
    until(lambda: is_released(reader))
    reader.assert_nothing_lands()


def test_collecting_an_active_request_waits_for_its_blocks_and_lets_other_threads_run(start_peer):
    reader = Reader(start_peer, OURS)
    reader.post_to_stopped_peer()
    resuming = threading.Timer(1, reader.peer.process.send_signal, [signal.SIGCONT])
    resuming.start()
    del reader.handle
    gc.collect()
    reader.assert_nothing_lands()
    assert reader.agent.check_remote_metadata("peer")


def test_collecting_a_request_to_a_peer_that_stays_stopped_drops_the_peer(start_peer):
    reader = Reader(start_peer, OURS)
    reader.post_to_stopped_peer()
    del reader.handle
    gc.collect()
    assert not reader.agent.check_remote_metadata("peer")
    reader.assert_nothing_lands()


def test_a_killed_peer_fails_the_transfer_and_its_successor_serves(start_peer, package):
    reader = Reader(start_peer, package)
    reader.post_to_stopped_peer()
    reader.peer.kill()
    with pytest.raises(bindings.nixlRemoteDisconnectError, match="peer"):
        until(lambda: reader.agent.check_xfer_state(reader.handle) == "DONE")
    until(lambda: not reader.agent.check_remote_metadata("peer"))
    assert is_released(reader)

    metadata, block = start_peer(package).serve("peer", reader.content)
    local, remote = (reader.agent.get_xfer_descs([it], "DRAM") for it in (reader.memory.block, block))
    finish(reader.agent, reader.agent.initialize_xfer("READ", local, remote, reader.agent.add_remote_agent(metadata)))
    assert reader.memory.read() == reader.content


def test_eight_threads_share_one_agent(start_peer):
    content = pattern(2, SIZE)
    metadata, block = start_peer(OURS).serve("peer", content)
    agent = nixl_agent("shared")

    def read(_):
        memory = Memory("DRAM", bytes(SIZE))
        registered = agent.register_memory([memory.range], "DRAM")
        remote = agent.get_xfer_descs([block], "DRAM")
        finish(agent, agent.initialize_xfer("READ", registered.trim(), remote, agent.add_remote_agent(metadata)))
        agent.deregister_memory(registered)
        return memory.read() == content

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(read, range(200)))


def test_a_released_or_foreign_handle_is_an_error():
    agent, other = nixl_agent("one"), nixl_agent("other")
    memory = Memory("DRAM", bytes(16))
    agent.register_memory([memory.range], "DRAM")
    halves = [agent.get_xfer_descs([(memory.address + offset, 8, 0)], "DRAM") for offset in (0, 8)]
    handle = agent.initialize_xfer("WRITE", *halves, "one")
    with pytest.raises(bindings.nixlInvalidParamError):
        other.transfer(handle)
    handle.release()
    with pytest.raises(bindings.nixlInvalidParamError, match="released"):
        agent.transfer(handle)


def test_evenly_spaced_blocks_may_lie_in_different_registrations():
    agent, memory = nixl_agent("one"), Memory("DRAM", pattern(3, 4096))
    agent.register_memory([(memory.address + offset, 2048, 0, "") for offset in (0, 2048)], "DRAM")
    blocks = [(memory.address + 8 * index, 8, 0) for index in range(512)]
    local, remote = (agent.prep_xfer_dlist(name, blocks, "DRAM") for name in ("", "one"))
    finish(agent, agent.make_prepped_xfer("WRITE", local, [511], remote, [0]))
    assert memory.read()[:8] == pattern(3, 4096)[-8:]


def test_a_forked_child_can_drop_an_active_request_and_its_agent(start_peer):
    reader = Reader(start_peer, OURS)
    reader.post_to_stopped_peer()
    if (child := os.fork()) == 0:
        signal.alarm(10)
        del reader.handle, reader.agent
        gc.collect()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    reader.peer.process.send_signal(signal.SIGCONT)
    until(lambda: reader.agent.check_xfer_state(reader.handle) == "DONE")
    assert reader.memory.read() == reader.content
