"""NIXL's side of the agent cases, at its best: no progress thread, and a prepared request.

pair.rs describes how it is commanded.
"""

from __future__ import annotations

import importlib
import os
import socket
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

# Neither is installed where the types are checked.
np: Any = importlib.import_module("numpy")
nixl: Any = importlib.import_module(os.environ.get("VERSUS_PACKAGE", "nixl_cu12"))

BLOCKS = int(os.environ.get("VERSUS_BLOCKS", "1024"))
POOL_BYTES = 128 << 20
harness = socket.socket(fileno=0)


def tell(message: bytes) -> None:
    harness.sendall(struct.pack("<Q", len(message)) + message)


def hear() -> bytes:
    (length,) = struct.unpack("<Q", harness.recv(8, socket.MSG_WAITALL))
    return harness.recv(length, socket.MSG_WAITALL)


def obey(run: Callable[[int], float]) -> None:
    tell(os.environ.get("UCX_TLS", "NIXL's choice").encode())
    while count := struct.unpack("<Q", hear())[0]:
        tell(struct.pack("<d", run(count)))


def counting(size: int) -> Any:
    return np.resize(np.arange(251, dtype=np.uint8), size)


def page_aligned(contents: Any) -> Any:
    """Aligned as a pool of ours is. The kernel copies slowly between differing alignments."""
    room = np.empty(contents.size + 4096, np.uint8)
    pool = room[-room.ctypes.data % 4096 :][: contents.size]
    pool[:] = contents
    return pool


class Side:
    """An agent with a pool, which has loaded the other side."""

    def __init__(self, name: str, pool: Any) -> None:
        self.is_initiator = name == "initiator"
        self.other = "target" if self.is_initiator else "initiator"
        self.agent = nixl.nixl_agent(name, nixl.nixl_agent_config(False, False, 0, backends=["UCX"]))
        self.pool = pool = page_aligned(pool)
        region = self.agent.get_reg_descs([(pool.ctypes.data, pool.size, 0, "")], "DRAM")
        self.agent.register_memory(region)
        tell(struct.pack("<Q", pool.ctypes.data) + self.agent.get_agent_metadata())
        theirs = hear()
        (self.their_address,) = struct.unpack("<Q", theirs[:8])
        self.agent.add_remote_agent(theirs[8:])

    def next_notification(self) -> bytes:
        while not (arrived := self.agent.get_new_notifs()):
            pass
        return bytes(arrived[self.other][0])

    def round_trips(self, count: int) -> float:
        start = time.perf_counter()
        for number in range(count):
            message = number.to_bytes(8, "little")
            if self.is_initiator:
                self.agent.send_notif(self.other, message)
            assert self.next_notification() == message
            if not self.is_initiator:
                self.agent.send_notif(self.other, message)
        return time.perf_counter() - start

    def prepare(self, name: str, address: int, size: int) -> Any:
        blocks = [(address + offset, size, 0) for offset in range(0, POOL_BYTES, size)]
        return self.agent.prep_xfer_dlist(name, blocks, "DRAM")

    def transfers(self, request: Any, count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            state = self.agent.transfer(request)
            while state == "PROC":
                state = self.agent.check_xfer_state(request)
            assert state == "DONE"
        seconds = time.perf_counter() - start
        self.agent.send_notif(self.other, b"done")
        return seconds

    def serve_transfers(self, _count: int) -> float:
        assert self.next_notification() == b"done"
        return 0.0


def move_blocks(name: str, verb: str, size: int) -> tuple[Side, bool]:
    is_source = (name == "initiator") == (verb == "WRITE")
    side = Side(name, counting(POOL_BYTES) if is_source else np.ones(POOL_BYTES, np.uint8))
    here, there = (np.arange(BLOCKS, dtype=np.int32) * step % (POOL_BYTES // size) for step in (2731, 1237))
    if side.is_initiator:
        ours = side.prepare("NIXL_INIT_AGENT", side.pool.ctypes.data, size)
        theirs = side.prepare("target", side.their_address, size)
        request = side.agent.make_prepped_xfer(verb, ours, here, theirs, there)
        side.transfers(request, 1)
        obey(lambda count: side.transfers(request, count))
    else:
        side.serve_transfers(1)
        obey(side.serve_transfers)
    if is_source:
        return side, True
    to, origin = (here, there) if side.is_initiator else (there, here)
    expected = counting(POOL_BYTES).reshape(-1, size)[origin]
    return side, bool(np.array_equal(side.pool.reshape(-1, size)[to], expected))


def main() -> None:
    name, operation, size = sys.argv[1:]
    if operation == "agent_notify":
        side, is_right = Side(name, counting(8)), True
        obey(side.round_trips)
    else:
        side, is_right = move_blocks(name, operation.removeprefix("agent_").upper(), int(size))
    tell(b"verified" if is_right else b"wrong data")
    hear()


if __name__ == "__main__":
    main()
