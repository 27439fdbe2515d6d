"""The servers and requests of scripts/vllm-check, which sets up what this needs."""

import argparse
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from typing import Any

START_SECONDS = 1500
REQUEST_SECONDS = 300
# The second fills more than one block of 128 tokens.
PROMPTS = [
    "The capital of France is",
    " ".join(f"Chapter {number} tells of a ship and its crew." for number in range(16)),
]
ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",
    "UCX_NET_DEVICES": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENGINE_READY_TIMEOUT_S": str(START_SECONDS),
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
FLAGS = """--served-model-name model --host 127.0.0.1 --dtype float32 --enforce-eager
    --max-model-len 512 --max-num-seqs 2 --max-num-batched-tokens 512 --no-enable-prefix-caching
    --kv-cache-memory-bytes 268435456 --gpu-memory-utilization 0.1""".split()

ports = itertools.count(18100, 10)
http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    """One `vllm serve`, which imports `nixl` from the folder that `package` names."""

    def __init__(self, options: argparse.Namespace, role: str, package: str) -> None:
        self.name = f"{role} on {package}"
        self.is_ours = package == "ours"
        self.port = next(ports)
        self.log = Path(options.logs, f"{role}-{package}.log")
        connector = {
            "kv_connector": "NixlConnector",
            "kv_role": {"prefill": "kv_producer", "decode": "kv_consumer"}[role],
            "kv_buffer_device": "cpu",
            "kv_load_failure_policy": "fail",
        }
        self.command = [str(Path(sys.executable).with_name("vllm")), "serve", options.model, *FLAGS]
        self.command += ["--port", str(self.port), "--kv-transfer-config", json.dumps(connector)]
        self.environment = {
            **os.environ,
            **ENVIRONMENT,
            "PYTHONPATH": getattr(options, package),
            "VLLM_NIXL_SIDE_CHANNEL_PORT": str(self.port + 1),
        }
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def kill(self) -> None:
        """Ends the server and its engine, which share a process group."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def await_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.request("health")
            except OSError:
                time.sleep(1)
            else:
                require(
                    ("ucx-nixl" in self.log.read_text()) == self.is_ours,
                    f"{self.name} has loaded the other package; see {self.log}",
                )
                return
        sys.exit(f"{self.name} did not start; see {self.log}")

    def request(self, path: str, body: dict[str, Any] | None = None) -> str:
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/{path}",
            json.dumps(body).encode() if body else None,
            {"Content-Type": "application/json"},
        )
        with http.open(request, timeout=REQUEST_SECONDS) as reply:
            return str(reply.read().decode())

    def complete(self, prompt: str, tokens: int, transfer: dict[str, Any] | None = None) -> Any:
        body = {"model": "model", "prompt": prompt, "max_tokens": tokens, "temperature": 0}
        return json.loads(self.request("v1/completions", body | {"kv_transfer_params": transfer}))

    def prefill(self, prompt: str) -> Any:
        return self.complete(prompt, 1, {"do_remote_decode": True, "do_remote_prefill": False})

    def prompt_tokens(self, source: str) -> int:
        pattern = rf'^vllm:prompt_tokens_by_source_total{{.*source="{source}".*}} (\S+)'
        counts = re.findall(pattern, self.request("metrics"), re.MULTILINE)
        require(bool(counts), f"{self.name} has no counter for {source}")
        return round(sum(map(float, counts)))


def require(holds: bool, failure: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {failure}")


def check(prefill: Server, decode: Server, remark: str = "") -> None:
    """Equal text alone would not show a transfer, since the decoder could compute the prompt itself."""
    prefill.await_ready()
    decode.await_ready()
    sources = ["external_kv_transfer", "local_compute"]
    before = [decode.prompt_tokens(source) for source in sources]
    tokens = 0
    for prompt in PROMPTS:
        expected = prefill.complete(prompt, 16)["choices"][0]["text"]
        prefilled = prefill.prefill(prompt)
        text = decode.complete(prompt, 16, prefilled["kv_transfer_params"])["choices"][0]["text"]
        require(text == expected, f"{decode.name} wrote {text!r}, not {expected!r}")
        tokens += prefilled["usage"]["prompt_tokens"]
    moved, computed = (decode.prompt_tokens(it) - old for it, old in zip(sources, before))
    summary = f"{prefill.name}, {decode.name}{remark}: {moved} of {tokens} prompt tokens came by transfer"
    require((moved, computed) == (tokens, 0), f"{summary}, and {computed} were computed")
    print(summary, flush=True)


def lose_prefill(prefill: Server, decode: Server) -> None:
    """Kills `prefill`, and then has `decode` try to read blocks that it held."""
    prefilled = prefill.prefill(PROMPTS[1])
    prefill.kill()
    try:
        reply = decode.complete(PROMPTS[1], 16, prefilled["kv_transfer_params"])
    except urllib.error.HTTPError as error:
        print(f"a request for a killed server's blocks fails with {error.code}", flush=True)
    else:
        sys.exit(f"FAILED: {decode.name} decoded from a killed server's blocks: {reply}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ["--model", "--ours", "--nixl", "--logs"]:
        parser.add_argument(flag, required=True)
    options = parser.parse_args()
    with ExitStack() as running:

        def start(role: str, package: str) -> Server:
            server = Server(options, role, package)
            running.callback(server.kill)
            return server

        prefill, decode = start("prefill", "ours"), start("decode", "ours")
        check(prefill, decode)
        lose_prefill(prefill, decode)
        prefill.start()
        nixls_prefill = start("prefill", "nixl")
        check(prefill, decode, ", after a kill and a restart")
        check(nixls_prefill, decode)
        nixls_prefill.kill()
        decode.kill()
        check(prefill, start("decode", "nixl"))
    print("verified")


if __name__ == "__main__":
    main()
