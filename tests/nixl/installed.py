"""Checks the wheel in an environment that has nothing else. Its UCX has neither CUDA nor RDMA."""

import os
import pathlib
import subprocess
import sys

import nixl

assert nixl.IMPLEMENTATION == "ucx-nixl" and nixl.UCX_VERSION == "1.22.0"
assert "torch" not in sys.modules
package = pathlib.Path(nixl.__file__).parent
assert package.is_relative_to(sys.prefix)
assert (package / "py.typed").exists() and (package / "_native.pyi").exists()


def complaints(devices):
    """What making an agent says on a host with these files in /dev."""
    script = """mount -t tmpfs none /dev && mount -t tmpfs none /sys/class &&
        mkdir /dev/shm /dev/infiniband /sys/class/net &&
        for device in $0; do touch /dev/$device; done && exec "$@" """
    program = "import nixl; agent = nixl.nixl_agent('agent')"
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, devices, sys.executable, "-c", program]
    environment = os.environ | {"NIXL_LOG_LEVEL": "FATAL", "UCX_NET_DEVICES": "all", "UCX_TLS": "self,shm"}
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stderr


assert complaints("") == ""
for devices, word in [("nvidiactl", "a GPU"), ("infiniband/uverbs0", "an RDMA card")]:
    said = complaints(devices)
    assert word in said and "UCX_DIR" in said, said
print("the installed wheel works")
