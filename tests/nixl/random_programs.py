"""Runs seeded programs, right and wrong, on one package, and prints what each step gave as JSON.

usage: random_programs.py PACKAGE FIRST_SEED COUNT

A program avoids only what is undefined in NIXL, such as using a handle after its release, and the
differences that docs/nixl.md lists.
"""

import importlib
import json
import os
import pprint
import random
import sys
import tempfile
import time
import zlib

import numpy as np

api = importlib.import_module(f"{sys.argv[1]}._api")
bindings = importlib.import_module(f"{sys.argv[1]}._bindings")

BLOCK, BLOCKS, BUFFERS, STEPS = 256, 32, 3, 120
FILE_BYTES = BLOCK * BLOCKS


def until(check):
    deadline = time.monotonic() + 30
    while not (result := check()):
        if time.monotonic() > deadline:
            raise TimeoutError
    return result


class Side:
    """An agent, its memory and its handles."""

    def __init__(self, name, rng):
        self.name = name
        backends = rng.choice([["UCX"], ["UCX", "POSIX"]])
        config = api.nixl_agent_config(capture_telemetry=rng.random() < 0.7, backends=backends)
        self.agent = api.nixl_agent(name, config)
        # The buffers adjoin, so that a block can straddle two registrations.
        self.memory = np.frombuffer(rng.randbytes(BUFFERS * BLOCKS * BLOCK), np.uint8).copy()
        self.file = tempfile.TemporaryFile(buffering=0)
        self.file.write(rng.randbytes(FILE_BYTES))
        self.registered = set()
        self.requests = []

    def address(self, buffer, block=0):
        return self.memory.ctypes.data + (buffer * BLOCKS + block) * BLOCK

    def ranges(self, buffers):
        return [(self.address(buffer), BLOCKS * BLOCK, 0, "") for buffer in buffers]

    def release_all(self):
        while self.requests:
            self.agent.release_xfer_handle(self.requests.pop())

    def checksum(self):
        return zlib.crc32(self.memory.tobytes() + os.pread(self.file.fileno(), 2 * FILE_BYTES, 0))


class Program:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.sides = [Side("one", self.rng), Side("two", self.rng)]
        self.notes = []

    def run(self):
        weights = {
            self.register: 5, self.deregister: 1, self.load: 6, self.load_partial: 1, self.remove: 1,
            self.load_damaged: 1, self.check: 2, self.plain_request: 6, self.prepared_request: 6,
            self.file_request: 3, self.post: 12, self.ask: 4, self.release: 1, self.notify: 2,
            self.misuse_backends: 1, self.edit_list: 2,
        }  # fmt: skip
        record = []
        for step in [self.register] * 8 + [self.load] * 3 + self.rng.choices(list(weights), weights.values(), k=STEPS):
            self.rng.shuffle(self.sides)
            self.notes = []
            # A step's own generator keeps later steps the same, wherever this one ends.
            rng = random.Random(self.rng.random())
            outcome = self.attempt(lambda: step(rng, *self.sides))
            sums = [side.checksum() for side in self.sides]
            record.append([step.__name__, repr(self.notes), pprint.pformat(outcome, width=10**6), sums])
        for side in self.sides:
            side.release_all()
        return record

    def attempt(self, call):
        try:
            return call()
        except Exception as error:
            return type(error).__name__

    def register(self, rng, own, _):
        new = [buffer for buffer in range(BUFFERS) if buffer not in own.registered and rng.random() < 0.7]
        mem_type = rng.choice(["DRAM"] * 12 + ["cpu", "OBJ", "BLOCK", "dram"])
        self.notes += [new, mem_type]
        if new:
            count = own.agent.register_memory(own.ranges(new), mem_type).descCount()
            own.registered.update(new)
            return count

    def deregister(self, rng, own, other):
        buffer = rng.randrange(BUFFERS)
        own.release_all()
        other.release_all()
        other.agent.remove_remote_agent(own.name)
        own.agent.deregister_memory(own.agent.get_reg_descs(own.ranges([buffer]), "DRAM"))
        own.registered.remove(buffer)

    def load(self, _, own, other):
        return own.agent.add_remote_agent(other.agent.get_agent_metadata())

    def load_partial(self, rng, own, other):
        if not other.registered:
            return None
        descs = bindings.nixlRegDList(bindings.DRAM_SEG, other.ranges(rng.sample(range(BUFFERS), rng.randrange(3))))
        blob = other.agent.get_partial_agent_metadata(descs, True, ["UCX"])
        return own.agent.add_remote_agent(blob)

    def load_damaged(self, rng, own, _):
        blob = own.agent.get_agent_metadata()
        return own.agent.add_remote_agent(rng.choice([blob, blob[:5], b"no metadata at all", b""]))

    def remove(self, rng, own, other):
        name = rng.choice([other.name, other.name, "nobody"])
        outcome = [own.agent.remove_remote_agent(name)]
        outcome += [self.attempt(lambda: self.finish(own, it, b"")) for it in own.requests[:1]]
        own.release_all()
        return outcome

    def check(self, rng, own, other):
        name = rng.choice([other.name, other.name, "nobody"])
        descs = own.agent.get_xfer_descs(self.blocks(rng, other, rng.randrange(BUFFERS), 2), "DRAM")
        known = own.agent.check_remote_metadata(name), own.agent.check_remote_metadata(name, descs)
        return known, self.attempt(lambda: own.agent.make_connection(name))

    def blocks(self, rng, side, buffer, count):
        """Distinct blocks, of which one is sometimes wrong."""
        start = rng.randrange(BLOCKS - count + 1)
        picked = rng.choice([range(start, start + count), rng.sample(range(BLOCKS), count)])
        blocks = [(side.address(buffer, block), BLOCK, 0) for block in picked]
        if rng.random() < 0.08:
            blocks[-1] = rng.choice([
                (blocks[-1][0], BLOCK, 7),
                (blocks[-1][0], BLOCK - 1, 0),
                (side.address(buffer + 1) - 1, BLOCK, 0),
                (8, BLOCK, 0),
            ])  # fmt: skip
        return rng.choice([blocks, np.array(blocks, np.uint64), np.array(blocks, np.int64)])

    def ends(self, rng, own, other):
        """The target, its name, and a buffer on each side, which differ within one agent."""
        target = own if rng.random() < 0.2 else other
        name = "nobody" if rng.random() < 0.04 else target.name
        return target, name, *rng.sample(range(BUFFERS), 2)

    def keep(self, own, request, target, message):
        own.requests.append(Request(request, target, message))
        return own.agent.query_xfer_backend(request)

    def plain_request(self, rng, own, other):
        target, name, here, there = self.ends(rng, own, other)
        count, message = rng.randint(1, 12), rng.choice([b"", rng.randbytes(5)])
        local = own.agent.get_xfer_descs(self.blocks(rng, own, here, count), "DRAM")
        remote = own.agent.get_xfer_descs(self.blocks(rng, target, there, count + (rng.random() < 0.05)), "DRAM")
        op = rng.choice(["READ", "WRITE"] * 10 + ["COPY"])
        # Within one agent NIXL may pick POSIX, and then fail.
        backends = ["UCX"] if target is own else []
        return self.keep(own, own.agent.initialize_xfer(op, local, remote, name, message, backends), target, message)

    def prepared_request(self, rng, own, other):
        target, name, here, there = self.ends(rng, own, other)

        def prepare(name, side, buffer):
            strided = np.array([[side.address(buffer), BLOCK, 0, 2 * BLOCK, 16]], np.uint64)
            whole = [(side.address(buffer, block), BLOCK, 0) for block in range(BLOCKS)]
            descs = rng.choice([strided, whole, self.blocks(rng, side, buffer, 16)])
            return own.agent.prep_xfer_dlist(name, descs, "DRAM", ["UCX"])

        def indices(count):
            picked = rng.choice([list(range(count)), rng.sample(range(16), count)])
            if rng.random() < 0.06:
                picked = rng.choice([[], [*picked, 15], [-1, *picked[1:]], [BLOCKS, *picked[1:]]])
            return rng.choice([picked, np.array(picked, np.int32), np.array(picked, np.int64)])

        lists = [prepare(rng.choice(["", "NIXL_INIT_AGENT"]), own, here), prepare(name, target, there)]
        if rng.random() < 0.04:
            lists.reverse()
        count, message = rng.randint(1, 12), rng.choice([b"", rng.randbytes(5)])
        op, skip_merge = rng.choice(["READ", "WRITE"]), rng.random() < 0.3
        request = own.agent.make_prepped_xfer(
            op, lists[0], indices(count), lists[1], indices(count), message, skip_desc_merge=skip_merge
        )
        for handle in lists:
            own.agent.release_dlist_handle(handle)
        return self.keep(own, request, target, message)

    def file_request(self, rng, own, other):
        fd, count = own.file.fileno(), rng.randint(1, 6)
        registered = own.agent.register_memory([(0, rng.choice([0, FILE_BYTES]), fd, "")], "FILE")
        try:
            offsets = rng.sample(range(BLOCKS), count)
            memory = own.agent.get_xfer_descs(self.blocks(rng, own, rng.randrange(BUFFERS), count), "DRAM")
            file = own.agent.get_xfer_descs([(BLOCK * it, BLOCK, fd + (rng.random() < 0.03)) for it in offsets], "FILE")
            name, message = rng.choice([own.name] * 9 + [other.name]), rng.choice([b""] * 9 + [b"note"])
            ends = (file, memory) if not message and rng.random() < 0.1 else (memory, file)
            handle = own.agent.initialize_xfer(rng.choice(["READ", "WRITE"]), *ends, name, message)
            outcome = own.agent.query_xfer_backend(handle), self.finish(own, Request(handle, own, b""), b"")
            own.agent.release_xfer_handle(handle)
            return outcome
        finally:
            own.agent.deregister_memory(registered)

    def finish(self, own, request, message):
        assert own.agent.transfer(request.handle, message) in ("DONE", "PROC")
        until(lambda: own.agent.check_xfer_state(request.handle) == "DONE")
        request.message = message or request.message
        return until(request.target.agent.get_new_notifs) if request.message else None

    def post(self, rng, own, _):
        if own.requests:
            return "posted", self.finish(own, rng.choice(own.requests), rng.choice([b"", b"", b"again"]))

    def ask(self, rng, own, _):
        if own.requests:
            handle = rng.choice(own.requests).handle
            self.notes.append(self.attempt(lambda: own.agent.check_xfer_state(handle)))
            figures = own.agent.get_xfer_telemetry(handle)
            return figures.totalBytes, 0 < figures.postDuration + 1 <= figures.xferDuration + 1

    def release(self, rng, own, _):
        if own.requests:
            request = own.requests.pop(rng.randrange(len(own.requests)))
            return [own.agent.release_xfer_handle(request.handle) for _ in range(2)]

    def notify(self, rng, own, other):
        target, name, *_ = self.ends(rng, own, other)
        message = rng.choice([rng.randbytes(rng.choice([1, 100, 4000])), "text"])
        own.agent.send_notif(name, message)
        return {name: list(map(zlib.crc32, it)) for name, it in until(target.agent.get_new_notifs).items()}

    def misuse_backends(self, rng, own, _):
        agent, descs = own.agent, own.ranges([0])
        self.notes.append(choice := rng.randrange(9))
        return [
            lambda: agent.create_backend("UCX"),
            lambda: agent.create_backend("NO_SUCH"),
            lambda: agent.get_plugin_params("NO_SUCH"),
            lambda: [(agent.get_plugin_params(it), sorted(agent.get_plugin_mem_types(it))) for it in ("UCX", "POSIX")],
            lambda: agent.register_memory(descs, "DRAM", ["NO_SUCH"]),
            lambda: agent.register_memory(descs),
            lambda: agent.query_memory(descs, "UCX", "DRAM"),
            lambda: agent.query_memory([(0, 0, 0, sys.executable), (0, 0, 0, "/no/such")], "POSIX", "FILE"),
            lambda: agent.get_new_notifs(["POSIX"]),
        ][choice]()

    def edit_list(self, rng, own, _):
        def desc():
            return (rng.randrange(4), rng.randrange(2), 0, rng.randbytes(2))[:width]

        kind, width = rng.choice([(bindings.nixlXferDList, 3), (bindings.nixlRegDList, 4)])
        descs = kind(rng.choice([bindings.DRAM_SEG, bindings.VRAM_SEG, bindings.FILE_SEG]), [desc(), desc()])
        for _ in range(6):
            self.notes.append(self.attempt(rng.choice([
                lambda: descs.addDesc(desc()),
                lambda: descs.remDesc(rng.randrange(4)),
                lambda: descs.index(desc()),
                lambda: descs[0] if not descs.isEmpty() else descs.clear(),
                lambda: (descs.descCount(), descs.getType().name, bool(descs)),
            ])))  # fmt: skip
        return descs.__getstate__(), own.agent.deserialize_descs(own.agent.get_serialized_descs(descs)) == descs


class Request:
    """A handle, with who is notified of what."""

    def __init__(self, handle, target, message):
        self.handle, self.target, self.message = handle, target, message

    def release(self):
        self.handle.release()


first, count = map(int, sys.argv[2:])
print(json.dumps({seed: Program(seed).run() for seed in range(first, first + count)}), flush=True)
# NIXL's wheel crashes in a library's destructor.
os._exit(0)
