"""Backends' parameters, files, views, and metadata over sockets and etcd."""

import contextlib
import os
import socket
import subprocess

import pytest
from helpers import NIXLS, OURS, Memory, finish, pattern, until
from nixl import _bindings as bindings
from nixl._api import nixl_agent, nixl_agent_config


def agent_with(**params):
    agent = nixl_agent("agent", nixl_agent_config(backends=[]))
    agent.create_backend("UCX", params)
    return agent


@pytest.mark.parametrize(
    "params, cause",
    [
        ({"num_threads": "many"}, "must be a number"),
        ({"ucx_error_handling_mode": "some"}, "peer or none"),
        ({"engine_config": "SEG_SIZE=large"}, "SEG_SIZE"),
        ({"engine_config": "UCX_TLS=tcp,self, KEEPALIVE_INTERVAL=soon"}, "KEEPALIVE_INTERVAL"),
    ],
)
def test_a_wrong_parameter_is_named(params, cause):
    with pytest.raises(bindings.nixlBackendError, match=cause):
        agent_with(**params)


def test_parameters_reach_ucx_or_are_said_to_have_no_effect(capfd, monkeypatch):
    sizes = [len(agent_with(**it).get_agent_metadata()) for it in ({}, {"engine_config": "TLS=self,tcp"})]
    assert sizes[1] < sizes[0]
    assert "no effect" not in capfd.readouterr().err

    monkeypatch.delenv("UCX_NET_DEVICES")
    with pytest.raises(bindings.nixlBackendError, match="no_such_card"):
        agent_with(ucx_devices="no_such_card")
    assert agent_with(num_workers=4, ucx_devices="lo").get_backend_params("UCX")["num_workers"] == "4"
    assert "num_workers=4 has no effect" in capfd.readouterr().err


def test_the_error_mode_none_reaches_nixl_in_that_mode(start_peer):
    params, peer = {"ucx_error_handling_mode": "none"}, start_peer(NIXLS)
    peer.run("agent = api.nixl_agent('peer', api.nixl_agent_config(backends=[]))")
    peer("agent.create_backend('UCX', params)", params=params)
    agent = agent_with(**params)
    agent.send_notif(agent.add_remote_agent(peer("agent.get_agent_metadata()")), "hello")
    assert peer("until(agent.get_new_notifs)") == {"agent": [b"hello"]}


def test_a_file_is_opened_by_path_and_reading_past_its_end_fails(tmp_path):
    agent = nixl_agent("agent", nixl_agent_config(backends=["POSIX"]))
    memory, path = Memory("DRAM", pattern(1, 20 << 20)), tmp_path / "blocks"
    local = agent.register_memory([memory.range], "DRAM").trim()
    with pytest.raises(bindings.nixlBackendError, match="blocks"):
        agent.register_memory([(0, 0, 1000, f"rw:{path}")], "FILE")
    registered = agent.register_memory([(0, 0, 1000, f"rw,create:{path}")], "FILE")

    def request(op, offset):
        return agent.initialize_xfer(op, local, agent.get_xfer_descs([(offset, memory.size, 1000)], "FILE"), "agent")

    write = request("WRITE", 5)
    finish(agent, write)
    assert path.read_bytes() == bytes(5) + memory.read()
    with pytest.raises(bindings.nixlBackendError, match="the file ends"):
        finish(agent, request("READ", 6))
    agent.deregister_memory(registered)
    with pytest.raises(bindings.nixlNotFoundError, match="deregistered"):
        agent.transfer(write)


def test_two_files_by_path_cannot_share_a_device_id(tmp_path):
    agent = nixl_agent("agent", nixl_agent_config(backends=["POSIX"]))
    first, second = ((offset, 8, 1000, f"rw,create:{tmp_path}/{offset}") for offset in (64, 0))
    with pytest.raises(bindings.nixlBackendError, match="device id"):
        agent.register_memory([first, second], "FILE")
    agent.register_memory([first], "FILE")
    with pytest.raises(bindings.nixlBackendError, match="device id"):
        agent.register_memory([second], "FILE")


def test_a_descriptor_that_is_reused_after_the_post_does_not_redirect_a_write(tmp_path):
    agent, memory = nixl_agent("agent", nixl_agent_config(backends=["POSIX"])), Memory("DRAM", bytes(64 << 20))
    agent.register_memory([memory.range], "DRAM")
    with open(tmp_path / "long", "wb") as long, open(tmp_path / "short", "wb") as short:
        files = [(0, memory.size, long.fileno()), (0, 8, short.fileno())]
        agent.register_memory([(*it, "") for it in files], "FILE")
        local = agent.get_xfer_descs([(memory.address, it[1], 0) for it in files], "DRAM")
        write = agent.initialize_xfer("WRITE", local, agent.get_xfer_descs(files, "FILE"), "agent")
        with open(tmp_path / "other", "wb") as other:
            agent.transfer(write)
            os.dup2(other.fileno(), short.fileno())
        # On a fast disk the write may have got there first.
        with contextlib.suppress(bindings.nixlBackendError):
            until(lambda: agent.check_xfer_state(write) == "DONE")
    assert (tmp_path / "other").read_bytes() == b""


def test_an_estimate_follows_the_size():
    agent, memory = nixl_agent("agent"), Memory("DRAM", bytes(2 << 20))
    agent.register_memory([memory.range], "DRAM")

    def estimate(size):
        blocks = [agent.get_xfer_descs([(memory.address + at, size, 0)], "DRAM") for at in (0, 1 << 20)]
        return agent.estimate_xfer_cost(agent.initialize_xfer("READ", *blocks, "agent"))[0]

    assert 0 < estimate(8) < estimate(1 << 20)


def test_views_are_made_where_a_gpu_is_current(start_peer):
    first, second = start_peer(OURS, on_gpu=True), start_peer(OURS, on_gpu=True)
    first.serve("first", bytes(4096), "VRAM")
    metadata, block = second.serve("second", bytes(4096), "VRAM")
    first.run("""
agent.add_remote_agent(metadata)
local = agent.prep_mem_view(agent.get_xfer_descs([memory.block], "VRAM"))
remote = agent.prep_mem_view(agent.get_remote_descs([(0, 0, 0, "NULL_AGENT"), (*block, "second")], "VRAM"))
""", metadata=metadata, block=block)  # fmt: skip
    assert first("0 != local != remote != 0")
    first("agent.release_mem_view(local), agent.release_mem_view(remote)")

    agent = nixl_agent("without a GPU")
    with pytest.raises(bindings.nixlNotSupportedError, match="GPU"):
        agent.prep_mem_view(agent.get_xfer_descs([block], "VRAM"))


@pytest.mark.parametrize("package, port", [(OURS, 18000), (NIXLS, 18010)])
def test_metadata_travels_by_socket_in_both_directions(start_peer, package, port):
    peer = start_peer(package)
    peer.run("agent = api.nixl_agent('peer', api.nixl_agent_config(True, True, port))", port=port)
    agent = nixl_agent("agent", nixl_agent_config(True, True, port + 1))
    agent.fetch_remote_metadata("peer", "localhost", port)
    agent.send_local_metadata("127.0.0.1", port)
    until(lambda: agent.check_remote_metadata("peer"))
    assert peer("until(lambda: agent.check_remote_metadata('agent'))")
    agent.invalidate_local_metadata("127.0.0.1", port)
    assert peer("until(lambda: not agent.check_remote_metadata('agent'))")
    peer("agent.invalidate_local_metadata('127.0.0.1', port + 1)")
    until(lambda: not agent.check_remote_metadata("peer"))


def test_a_metadata_call_returns_at_once_and_logs_its_failure(capfd):
    agent = nixl_agent("agent")
    agent.send_local_metadata("127.0.0.1", 1)
    until(lambda: "could not send metadata" in capfd.readouterr().err)
    with pytest.raises(bindings.nixlNotSupportedError, match="NIXL_ETCD_ENDPOINTS"):
        agent.send_local_metadata()


def test_fetches_from_a_silent_host_neither_pile_up_nor_delay_others():
    peer, agent = nixl_agent("peer", nixl_agent_config(True, True, 18030)), nixl_agent("agent")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for _ in range(1000):
            agent.fetch_remote_metadata("silent", *silent.getsockname())
        agent.fetch_remote_metadata(peer.name, "127.0.0.1", 18030)
        until(lambda: agent.check_remote_metadata("peer"), seconds=5)
        silent.settimeout(1)
        dials = 0
        with contextlib.suppress(TimeoutError):
            while True:
                silent.accept()[0].close()
                dials += 1
        assert 1 <= dials < 20


def test_metadata_travels_through_etcd(tmp_path, monkeypatch):
    url, peers = "http://127.0.0.1:18020", "http://127.0.0.1:18021"
    flags = ["--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peers]
    with subprocess.Popen(["etcd", "--data-dir", tmp_path, *flags], stderr=subprocess.PIPE) as etcd:
        try:
            assert any(b"ready to serve" in line for line in etcd.stderr)
            monkeypatch.setenv("NIXL_ETCD_ENDPOINTS", url)
            one, other, memory = nixl_agent("one"), nixl_agent("other"), Memory("DRAM", os.urandom(8))
            other.fetch_remote_metadata("one")
            one.send_local_metadata()
            until(lambda: other.check_remote_metadata("one"))
            registered = one.register_memory([memory.range], "DRAM")
            one.send_partial_agent_metadata(registered, label="late")
            other.fetch_remote_metadata("one", label="late")
            until(lambda: other.check_remote_metadata("one", registered.trim()))
            one.invalidate_local_metadata()
            until(lambda: not other.check_remote_metadata("one"))
        finally:
            etcd.kill()
