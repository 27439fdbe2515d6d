"""An unmodified NIXL agent that does what a Rust test tells it.

Standard input is a socket. Each message on it is a 64-bit length and JSON: a method of `Peer`
with its arguments one way, and `{"value": ...}` or `{"error": ...}` the other. Bytes are hex.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import socket
import struct
import time
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from nixl_cu12 import nixl_agent, nixl_agent_config

Block = tuple[int, int, int]
PATIENCE_S = 120.0 if "TEST_RDMA_GUEST" in os.environ else 30.0
PAUSE_S = 0.0005
NOBODY = 65534


def cuda(function: str, *arguments: Any) -> None:
    status = getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments)
    assert status == 0, f"{function} gave {status}"


class Peer:
    """One NIXL agent. Without its progress thread, which spins, `progress` stands in."""

    def __init__(self) -> None:
        self.agent: Any = None
        self.buffers: dict[int, Any] = {}
        # Room for a copy of each GPU buffer, by its address.
        self.on_gpu: dict[int, Any] = {}
        self.inbox: list[tuple[str, str]] = []

    def start(self, name: str, progress_thread: bool, listen: bool) -> int:
        """Makes a new agent, and returns its listener's port."""
        port = 0
        if listen:
            # NIXL listens on every interface.
            is_isolated = os.listdir("/sys/class/net") == ["lo"]
            assert is_isolated or "TEST_RDMA_DEVICE" in os.environ, "needs a loopback-only namespace"
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
        self.agent = None
        config = nixl_agent_config(progress_thread, listen, port, backends=["UCX"])
        self.agent = nixl_agent(name, config)
        return port

    def become_another_user(self) -> None:
        """Call it after a first `start`, which loads the files that only this user may read."""
        self.agent = None
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)

    def progress(self) -> None:
        if self.agent is not None:
            for sender, messages in self.agent.get_new_notifs().items():
                self.inbox += [(sender, message.hex()) for message in messages]

    def echo_a_notification(self) -> None:
        """Does what the example's server does, once."""
        self.wait_until("a notification", lambda: bool(self.inbox))
        sender, message = self.inbox.pop()
        self.wait_until("its sender's metadata", lambda: self.agent.check_remote_metadata(sender))
        self.agent.send_notif(sender, bytes.fromhex(message))

    def wait_until(self, what: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_S
        while not is_done():
            if time.monotonic() > deadline:
                raise TimeoutError(what)
            self.progress()
            time.sleep(PAUSE_S)

    def register(self, size: int) -> int:
        """Registers bytes whose value is their offset modulo 251, and returns their address."""
        buffer = np.resize(np.arange(251, dtype=np.uint8), size)
        self.buffers[buffer.ctypes.data] = buffer
        self.agent.register_memory(self.region(buffer.ctypes.data))
        return int(buffer.ctypes.data)

    def allocate_gpu(self, size: int, ordinal: int) -> int:
        """As `register`, on a GPU."""
        context, address = ctypes.c_void_p(), ctypes.c_uint64()
        cuda("cuInit", 0)
        cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), ordinal)
        cuda("cuCtxSetCurrent", context)
        cuda("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
        buffer = self.on_gpu[address.value] = np.resize(np.arange(251, dtype=np.uint8), size)
        cuda("cuMemcpyHtoD_v2", address, ctypes.c_void_p(buffer.ctypes.data), ctypes.c_size_t(size))
        region = self.agent.get_reg_descs([(address.value, size, ordinal, "")], "VRAM")
        self.agent.register_memory(region)
        return address.value

    def free_gpu(self, address: int) -> None:
        size = self.on_gpu.pop(address).size
        self.agent.deregister_memory(self.agent.get_reg_descs([(address, size, 0, "")], "VRAM"))
        cuda("cuMemFree_v2", ctypes.c_uint64(address))

    def region(self, address: int) -> Any:
        return self.agent.get_reg_descs([(address, self.buffers[address].size, 0, "")], "DRAM")

    def deregister(self, address: int) -> None:
        self.agent.deregister_memory(self.region(address))

    def checksum(self, address: int) -> int:
        if (buffer := self.on_gpu.get(address)) is None:
            return zlib.crc32(self.buffers[address])
        to, size = ctypes.c_void_p(buffer.ctypes.data), ctypes.c_size_t(buffer.size)
        cuda("cuMemcpyDtoH_v2", to, ctypes.c_uint64(address), size)
        return zlib.crc32(buffer)

    def metadata(self) -> str:
        return str(self.agent.get_agent_metadata().hex())

    def partial_metadata(self, address: int, with_connection: bool) -> str:
        blob = self.agent.get_partial_agent_metadata(self.region(address), with_connection)
        return str(blob.hex())

    def load(self, blob: str) -> str:
        return bytes(self.agent.add_remote_agent(bytes.fromhex(blob))).decode()

    def call(self, method: str, *arguments: Any) -> None:
        """Calls a method of NIXL's agent that takes plain values."""
        getattr(self.agent, method)(*arguments)

    def publish_partial(self, address: int, label: str) -> None:
        self.agent.send_partial_agent_metadata(self.region(address), True, label=label)

    def wait_known(self, name: str, blocks: list[Block], known: bool) -> None:
        descs = self.descs(blocks) if blocks else None
        self.wait_until(name, lambda: self.agent.check_remote_metadata(name, descs) == known)

    def descs(self, blocks: list[Block]) -> Any:
        return self.agent.get_xfer_descs([tuple(block) for block in blocks], "DRAM")

    def transfer(
        self, operation: str, local: list[Block], remote: str, name: str, message: str
    ) -> None:
        """Transfers to or from the blocks of a list that Rust pickled."""
        theirs = self.agent.deserialize_descs(bytes.fromhex(remote))
        handle = self.agent.initialize_xfer(
            operation, self.descs(local), theirs, name, bytes.fromhex(message)
        )
        self.agent.transfer(handle)
        self.wait_until("a transfer", lambda: self.agent.check_xfer_state(handle) != "PROC")
        assert self.agent.check_xfer_state(handle) == "DONE"
        handle.release()

    def notify(self, name: str, message: str) -> None:
        self.agent.send_notif(name, bytes.fromhex(message))

    def next_notification(self) -> tuple[str, str]:
        self.wait_until("a notification", lambda: bool(self.inbox))
        return self.inbox.pop(0)

    def pickle(self, blocks: list[Block]) -> str:
        return str(self.agent.get_serialized_descs(self.descs(blocks)).hex())

    def repickle(self, blob: str) -> str:
        """Loads a pickled list, and pickles it as NIXL does."""
        descs = self.agent.deserialize_descs(bytes.fromhex(blob))
        return str(self.agent.get_serialized_descs(descs).hex())


def main() -> None:
    channel = socket.socket(fileno=0)
    peer = Peer()
    while True:
        while not select.select([channel], [], [], PAUSE_S)[0]:
            peer.progress()
        prefix = channel.recv(8, socket.MSG_WAITALL)
        if not prefix:
            return
        request = channel.recv(struct.unpack("<Q", prefix)[0], socket.MSG_WAITALL)
        method, *arguments = json.loads(request)
        try:
            outcome = {"value": getattr(peer, method)(*arguments)}
        except Exception as error:
            outcome = {"error": repr(error)}
        reply = json.dumps(outcome).encode()
        channel.sendall(struct.pack("<Q", len(reply)) + reply)


if __name__ == "__main__":
    main()
