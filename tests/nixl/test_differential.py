"""The same random programs on NIXL and on us. NIXL_PROGRAMS and NIXL_FIRST_SEED run others."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

COUNT = int(os.environ.get("NIXL_PROGRAMS", "30"))


def run(package):
    script = Path(__file__).with_name("random_programs.py")
    command = [sys.executable, script, package, os.environ.get("NIXL_FIRST_SEED", "0"), str(COUNT)]
    quiet = os.environ | {"NIXL_LOG_LEVEL": "FATAL"}
    done = subprocess.run(command, env=quiet, stdout=subprocess.PIPE, check=True, timeout=60 + 8 * COUNT)
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.timeout(0)
def test_random_programs_give_what_they_give_on_nixl():
    nixls, ours = run("nixl_cu12"), run("nixl")
    differences = []
    for seed, steps in nixls.items():
        pairs = enumerate(zip(steps, ours[seed], strict=True))
        differences += [f"seed {seed}, step {at}: NIXL {a}, we {b}" for at, (a, b) in pairs if a != b][:1]
    assert not differences, "\n".join(differences)

    # Equal results would mean little if the programs got nowhere.
    text = json.dumps(ours)
    seen = collections.Counter({word: text.count(word) for word in ["posted", "POSIX", "again"]})
    for error in ["NotFound", "InvalidParam", "Mismatch", "NotPosted", "NoTelemetry", "Backend"]:
        seen[error] = text.count(f"nixl{error}Error")
    assert min(seen.values()) > 0, seen
    assert "TimeoutError" not in text
