"""Runs the library that argument 1 names, and checks that it leaves its host as it was."""

import _ctypes
import ctypes
import signal
import sys
from pathlib import Path


def caught_signals() -> set[int]:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return {
        number for number in range(1, signal.SIGSYS) if int(status["SigCgt"], 16) >> number - 1 & 1
    }


before = caught_signals()
library = ctypes.CDLL(sys.argv[1])
result = library.run()
_ctypes.dlclose(library._handle)
is_mapped = Path(sys.argv[1]).name in Path("/proc/self/maps").read_text()
assert is_mapped or result, "the library was unloaded while UCX points into it"
assert caught_signals() == before, f"UCX kept the signals {caught_signals() - before}"
assert not ctypes.CDLL(None).getenv(b"UCX_DEBUG_SIGNO"), "the library changed the environment"
sys.exit(result)
