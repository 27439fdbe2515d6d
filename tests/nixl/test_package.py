"""The package as a whole: its names, pickles, tensors and exit."""

import pickle
import subprocess
import sys
import types

import nixl
import numpy as np
import pytest
from helpers import NIXLS, OURS, STAGE, until
from nixl import _bindings as bindings
from nixl._api import nixl_agent, nixl_agent_config

PUBLIC = "sorted(name for name in dir({}) if not name.startswith('_'))"
PARAMETERS = """{
    f"{kind.__name__}.{name}": list(__import__("inspect").signature(method).parameters)
    for kind in (api.nixl_agent, api.nixl_agent_config) for name, method in vars(kind).items()
    if name == "__init__" or not name.startswith("_")
}"""


def test_it_has_nixls_names_and_parameters(start_peer):
    ours, nixls = start_peer(OURS), start_peer(NIXLS)
    assert ours(PARAMETERS) == nixls(PARAMETERS)
    assert len(ours(PUBLIC.format("api.nixl_agent"))) == 40
    for scope in ["", *(f".{it}" for it in "nixlAgent nixlXferDList nixlRegDList nixlRemoteDList".split())]:
        question = PUBLIC.format(f"bindings{scope}")
        assert set(nixls(question)) <= set(ours(question))
    errors = [name for name in dir(nixl) if name.startswith("nixl") and name.endswith("Error")]
    assert [getattr(bindings, name).__bases__ for name in errors] == [(Exception,)] * 12


@pytest.mark.parametrize("kind, descs", [("nixlXferDList", [(1, 2, 3)]), ("nixlRegDList", [(1, 2, 3, b"\0\xff")])])
def test_lists_pickle_to_and_from_nixl(start_peer, kind, descs):
    ours, peer = getattr(bindings, kind)(bindings.FILE_SEG, descs), start_peer(NIXLS)
    # As NIXL's own `nixl` package does.
    peer.run("sys.modules |= {'nixl': api, 'nixl._bindings': bindings}")
    peer.run("theirs = getattr(bindings, kind)(bindings.FILE_SEG, descs)", kind=kind, descs=descs)
    agent = nixl_agent("agent", nixl_agent_config(backends=[]))
    for data in [pickle.dumps(ours), agent.get_serialized_descs(ours)]:
        assert peer("pickle.loads(data) == theirs", data=data)
    pickled = peer("pickle.dumps(theirs)")
    assert agent.deserialize_descs(pickled) == ours

    # Where NIXL is not installed, plain `pickle` finds our classes under its name.
    without_nixl = f"import sys; sys.path = [it for it in sys.path if not it.endswith('/nixl')]; sys.path[:0] = [{STAGE!r}]"
    program = f"import numpy; {without_nixl}; import nixl, pickle; print(pickle.loads({pickled!r})[0])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == f"{descs[0]}\n"


def test_a_damaged_list_is_an_error():
    state = bindings.nixlXferDList(bindings.DRAM_SEG, [(1, 2, 3)]).__getstate__()
    for cut in range(len(state)):
        with pytest.raises(bindings.nixlMismatchError):
            bindings.nixlXferDList(bindings.DRAM_SEG).__setstate__(state[:cut])


class Tensor:
    """What the package asks of a torch tensor. scripts/vllm-check has real ones."""

    def __init__(self, address, gpu=-1, contiguous=True):
        self.device = gpu
        self.data_ptr, self.get_device, self.is_contiguous = (lambda: address), (lambda: gpu), (lambda: contiguous)
        self.numel, self.element_size = (lambda: 6), (lambda: 2)


def test_tensors_and_arrays_become_descriptors(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=Tensor))
    agent = nixl_agent("agent", nixl_agent_config(backends=[]))
    assert agent.get_reg_descs(Tensor(64)) == bindings.nixlRegDList(bindings.DRAM_SEG, [(64, 12, 0, "")])
    on_gpu = bindings.nixlXferDList(bindings.VRAM_SEG, [(64, 12, 3), (128, 12, 3)])
    assert agent.get_xfer_descs([Tensor(64, 3), Tensor(128, 3)]) == on_gpu
    assert agent.get_xfer_descs(np.array([[64, 128], [12, 12], [3, 3]]).T, "cuda") == on_gpu
    assert agent.get_xfer_descs([Tensor(64, 3), Tensor(128)]) is None
    assert agent.get_xfer_descs(Tensor(64, contiguous=False)) is None
    with pytest.raises(ValueError, match="float64"):
        agent.get_xfer_descs(np.zeros((2, 3)), "DRAM")


@pytest.mark.parametrize("ending", ["pass", "del agent", "sys.exit()", "agent.remove_remote_agent('listener'); del agent"])
def test_a_last_notification_arrives_and_the_exit_is_clean(ending):
    agent = nixl_agent("listener")
    program = f"""
import sys, threading, nixl
agent = nixl.nixl_agent("leaver")
def poll(other=nixl.nixl_agent("busy")):
    while True:
        other.get_new_notifs()
threading.Thread(target=poll, daemon=True).start()
agent.send_notif(agent.add_remote_agent({agent.get_agent_metadata()!r}), b"bye")
{ending}
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert until(agent.get_new_notifs) == {"leaver": [b"bye"]}
