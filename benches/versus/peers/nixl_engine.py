"""The cases that engine.rs describes, on NIXL's package or on ours.

With VERSUS_TIMED=post only making and posting a request is timed, and with VERSUS_TIMED=prepare,
preparing a whole cache's descriptors.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import time
from typing import Any

from nixl_baseline import counting, hear, nixl, np, obey, page_aligned, tell

LAYERS = 32
CACHE_BLOCKS = 800_000
TIMED = os.environ.get("VERSUS_TIMED")


def cuda(function: str, *arguments: Any) -> None:
    status = getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments)
    assert status == 0, f"{function} gave {status}"


class Layer:
    """A numpy array, or GPU memory with such an array to copy through."""

    def __init__(self, contents: Any, is_on_gpu: bool) -> None:
        self.array, self.is_on_gpu = page_aligned(contents), is_on_gpu
        self.address: int = self.array.ctypes.data
        if is_on_gpu:
            address, size = ctypes.c_uint64(), ctypes.c_size_t(contents.size)
            cuda("cuMemAlloc_v2", ctypes.byref(address), size)
            cuda("cuMemcpyHtoD_v2", address, ctypes.c_void_p(self.address), size)
            self.address = address.value

    def contents(self) -> Any:
        if self.is_on_gpu:
            to, size = ctypes.c_void_p(self.array.ctypes.data), ctypes.c_size_t(self.array.size)
            cuda("cuMemcpyDtoH_v2", to, ctypes.c_uint64(self.address), size)
        return self.array


def open_gpu() -> None:
    context = ctypes.c_void_p()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    cuda("cuCtxSetCurrent", context)


def initiate(agent: Any, make_request: Any, cache: Any, has_threads: bool) -> None:
    def transfers(count: int) -> float:
        start, posting = time.perf_counter(), 0.0
        for _ in range(count):
            before = time.perf_counter()
            request = make_request()
            state = agent.transfer(request)
            posting += time.perf_counter() - before
            while state == "PROC":
                if has_threads:
                    # Polling would take a core from the threads that copy.
                    time.sleep(50e-6)
                state = agent.check_xfer_state(request)
            assert state == "DONE"
            agent.release_xfer_handle(request)
        seconds = time.perf_counter() - start
        agent.send_notif("target", b"done")
        return posting if TIMED == "post" else seconds

    def preparations(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            agent.release_dlist_handle(agent.prep_xfer_dlist("target", agent.get_xfer_descs(cache, "DRAM")))
        seconds = time.perf_counter() - start
        agent.send_notif("target", b"done")
        return seconds

    transfers(1)
    obey(preparations if TIMED == "prepare" else transfers)


def cache_blocks(layers: Any, layer_bytes: int) -> Any:
    """Small blocks that fill the layers, in the array that vLLM passes."""
    count = CACHE_BLOCKS // LAYERS
    rows = np.zeros((CACHE_BLOCKS, 3), np.uint64)
    rows[:, 0] = (np.array(layers)[:, None] + np.arange(count) * (layer_bytes // count)).ravel()
    rows[:, 1] = layer_bytes // count
    return rows


def follow(agent: Any, has_work: bool) -> None:
    def until_done(_count: int) -> float:
        while not agent.get_new_notifs():
            if not has_work:
                time.sleep(0.001)
        return 0.0

    until_done(1)
    obey(until_done)


def main() -> None:
    name, operation, size = sys.argv[1], sys.argv[2].removeprefix("engine_").upper(), int(sys.argv[3])
    is_initiator = name == "initiator"
    on_gpu = [os.environ[f"VERSUS_{side}_PLACE"] == "gpu" for side in ("INITIATOR", "TARGET")]
    kinds, own = ["VRAM" if it else "DRAM" for it in on_gpu], int(not is_initiator)
    if on_gpu[own]:
        open_gpu()
    threads = int(os.environ.get("VERSUS_NIXL_THREADS", 0)) if is_initiator else 0
    agent = nixl.nixl_agent(name, nixl.nixl_agent_config(False, False, 0, num_threads=threads))

    picked = min((128 << 20) // size, 8192) // LAYERS
    slots = 2 * picked
    here, there = (np.arange(picked, dtype=np.int32) * step % slots for step in (2731, 1237))
    is_source, pattern = is_initiator == (operation == "WRITE"), counting(slots * size)
    layers = [Layer(pattern if is_source else np.ones_like(pattern), on_gpu[own]) for _ in range(LAYERS)]
    addresses = [layer.address for layer in layers]
    agent.register_memory(agent.get_reg_descs([(it, slots * size, 0, "") for it in addresses], kinds[own]))
    listed = struct.Struct(f"<{LAYERS}Q")
    tell(listed.pack(*addresses) + agent.get_agent_metadata())
    hello = hear()
    agent.add_remote_agent(hello[listed.size :])

    if is_initiator:
        sides = zip(("NIXL_INIT_AGENT", "target"), (addresses, listed.unpack_from(hello)), kinds, strict=True)
        ours, theirs = (
            agent.prep_xfer_dlist(side, [(it + slot * size, size, 0) for it in starts for slot in range(slots)], kind)
            for side, starts, kind in sides
        )
        firsts = np.arange(LAYERS, dtype=np.int32)[:, None] * slots
        all_here, all_there = (firsts + here).ravel(), (firsts + there).ravel()
        cache = cache_blocks(listed.unpack_from(hello), slots * size)
        initiate(
            agent, lambda: agent.make_prepped_xfer(operation, ours, all_here, theirs, all_there), cache, threads > 0
        )
    else:
        # Between host memory the initiator does all the copying, and needs both cores.
        follow(agent, has_work=any(on_gpu))
    to, origin = (here, there) if is_initiator else (there, here)
    expected = pattern.reshape(-1, size)[origin]
    is_right = is_source or all(np.array_equal(it.contents().reshape(-1, size)[to], expected) for it in layers)
    tell(b"verified" if is_right else b"wrong data")
    hear()


if __name__ == "__main__":
    main()
