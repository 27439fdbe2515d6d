"""What a long-lived process pays. NIXL_CYCLES makes the second test longer."""

import os
import time

from helpers import OURS

CYCLES = int(os.environ.get("NIXL_CYCLES", "10000"))
PR_SET_THP_DISABLE = 41
CYCLE = """
def cycle(number):
    # Each range differs, so that anything kept for a range would add up.
    size = 1 + number % 4096
    registered = agent.register_memory([(memory.address + number // 4096, size, 0, "")], "DRAM")
    remote = agent.get_xfer_descs([(theirs, size, 0)], "DRAM")
    agent.get_agent_metadata()
    handle = agent.initialize_xfer("READ", registered.trim(), remote, "target")
    state = agent.transfer(handle)
    while state != "DONE":
        state = agent.check_xfer_state(handle)
    agent.deregister_memory(registered)
"""


def connected(start_peer):
    reader, target = start_peer(OURS), start_peer(OURS)
    metadata, (theirs, _, _) = target.serve("target", b"x" * 4096)
    reader.serve("reader", bytes(1 << 20))
    reader.run(f"{CYCLE}\nagent.add_remote_agent(metadata); cycle(7)", metadata=metadata, theirs=theirs)
    assert reader("memory.read()[:9]") == b"xxxxxxxx\0"
    return reader, target


def test_connected_agents_sleep_when_idle(start_peer):
    peers = connected(start_peer)
    time.sleep(0.5)
    before = [peer("time.process_time()") for peer in peers]
    time.sleep(3)
    assert max(peer("time.process_time()") - old for peer, old in zip(peers, before, strict=True)) < 0.03


def test_cycles_of_register_transfer_and_deregister_leave_memory_level(start_peer):
    reader, _ = connected(start_peer)
    # A huge page, which the kernel may hand out at any time, would look like a leak.
    assert reader("__import__('ctypes').CDLL(None).prctl(option, 1, 0, 0, 0)", option=PR_SET_THP_DISABLE) == 0

    def resident_bytes_after(numbers):
        reader.run("for number in numbers: cycle(number)", numbers=numbers)
        return reader("int(open('/proc/self/statm').read().split()[1]) * os.sysconf('SC_PAGESIZE')")

    warm, last = map(resident_bytes_after, [range(CYCLES // 5), range(CYCLES // 5, CYCLES)])
    print(f"{CYCLES} cycles: {warm} resident bytes after a fifth of them, {last} after all")
    assert last - warm < 256 << 10
