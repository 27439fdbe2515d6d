"""Memory, waiting and peers. Run as a program, this is a peer: it evaluates what its parent sends."""

import ctypes
import importlib
import os
import pickle
import subprocess
import sys
import time

import numpy as np

STAGE = os.environ["TEST_NIXL_STAGE"]
ON_GPU = [f"{STAGE}/with-simulated-gpu"]
OURS, NIXLS = "nixl", "nixl_cu12"


def until(check, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.0005)
    return result


def finish(agent, handle, message=b""):
    assert agent.transfer(handle, message) in ("DONE", "PROC")
    until(lambda: agent.check_xfer_state(handle) == "DONE")


def pattern(seed, size):
    return np.random.default_rng(seed).bytes(size)


def cuda(function, *arguments):
    status = getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments)
    assert status == 0, f"{function} gave {status}"


def use_gpu():
    """Makes GPU 0 current, as torch does."""
    context = ctypes.c_void_p()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    cuda("cuCtxSetCurrent", context)


class Memory:
    """A buffer on the host, or on the simulated GPU."""

    def __init__(self, kind, content):
        self.kind, self.size = kind, len(content)
        self.host = np.frombuffer(content, np.uint8).copy()
        self.address = self.host.ctypes.data
        if kind == "VRAM":
            address = ctypes.c_uint64()
            cuda("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(self.size))
            cuda("cuMemcpyHtoD_v2", address, ctypes.c_void_p(self.address), ctypes.c_size_t(self.size))
            self.address = address.value
        self.range = (self.address, self.size, 0, "")
        self.block = (self.address, self.size, 0)

    def read(self):
        if self.kind == "VRAM":
            to = ctypes.c_void_p(self.host.ctypes.data)
            cuda("cuMemcpyDtoH_v2", to, ctypes.c_uint64(self.address), ctypes.c_size_t(self.size))
        return self.host.tobytes()

    def free(self):
        if self.kind == "VRAM":
            cuda("cuMemFree_v2", ctypes.c_uint64(self.address))


class Peer:
    """A process that has `api`, `bindings` and this module's names."""

    def __init__(self, package, on_gpu=False, **variables):
        environment = os.environ | variables
        if package == NIXLS:
            runtime = f"{os.environ['TEST_NIXL_DIR']}/nvidia/cuda_runtime/lib"
            environment["LD_LIBRARY_PATH"] = runtime
        command = [*(ON_GPU if on_gpu else []), sys.executable, __file__, package]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        if on_gpu:
            self("use_gpu()")

    def __call__(self, expression, **names):
        """The expression's value there. `names` and assignments by `:=` are kept for later ones."""
        pickle.dump((expression, names), self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def run(self, statements, **names):
        self("exec(statements, globals())", statements=statements, **names)

    def serve(self, name, content, kind="DRAM"):
        """Makes `agent` there with `memory` registered, and returns its metadata and that block."""
        self.run(
            "agent = api.nixl_agent(name); memory = Memory(kind, content); agent.register_memory([memory.range], kind)",
            name=name, kind=kind, content=content,
        )  # fmt: skip
        return self("agent.get_agent_metadata(), memory.block")

    def kill(self):
        self.process.kill()
        self.process.communicate()


if __name__ == "__main__":
    # Logs go to standard output, so answers need another descriptor.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    api = importlib.import_module(f"{sys.argv[1]}._api")
    bindings = importlib.import_module(f"{sys.argv[1]}._bindings")
    while sys.stdin.buffer.peek():
        expression, names = pickle.load(sys.stdin.buffer)
        globals().update(names)
        pickle.dump(eval(expression), answers)
        answers.flush()
