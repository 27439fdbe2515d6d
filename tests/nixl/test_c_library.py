"""libnixl_capi.so, called as C would. nixl-sys's own tests move no bytes to another process."""

import ctypes
import subprocess
from ctypes import byref, c_bool, c_char_p, c_int, c_size_t, c_void_p

from helpers import NIXLS, STAGE, Memory, pattern, until

LIBRARY = f"{STAGE}/libnixl_capi.so"
library = ctypes.CDLL(LIBRARY)
DRAM, FILE, READ, WRITE = 0, 4, 0, 1
IN_PROGRESS, INVALID_PARAM, INVALID_STATE, NO_TELEMETRY, NOT_FOUND = 1, -1, -3, -5, -6
SIZE = 1 << 20


def status(name, *arguments):
    return getattr(library, f"nixl_capi_{name}")(*(c_size_t(it) if isinstance(it, int) else it for it in arguments))


def call(name, *arguments):
    assert status(name, *arguments) == 0, name


def make(name, *arguments, then=()):
    handle = c_void_p()
    call(name, *arguments, byref(handle), *then)
    return handle


def descs(kind, mem_type, block):
    handle = make(f"create_{kind}_dlist", mem_type)
    call(f"{kind}_dlist_add_desc", handle, *block, *((None, 0) if kind == "reg" else ()))
    return handle


def test_all_104_functions_are_there_and_refuse_null_pointers():
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True).split()
    names = {it.removeprefix("nixl_capi_") for it in symbols if it.startswith("nixl_capi_")}
    assert len(names) == 104
    assert {name: status(name, *[0] * 10) for name in names - {"is_stub"}} == dict.fromkeys(names - {"is_stub"}, INVALID_PARAM)
    library.nixl_capi_is_stub.restype = c_bool
    assert library.nixl_capi_is_stub() is False


def test_blocks_move_to_nixl_to_a_file_and_back(start_peer, tmp_path):
    agent = make("create_agent", b"c")
    for plugin in (b"UCX", b"POSIX"):
        call("destroy_backend", make("create_backend", agent, plugin, make("create_params")))
    content, peer = pattern(1, SIZE), start_peer(NIXLS)
    source, middle, last = (Memory("DRAM", it) for it in (content, bytes(SIZE), bytes(SIZE)))
    for memory in (source, middle, last):
        call("register_mem", agent, descs("reg", DRAM, memory.block), None)

    metadata, theirs = peer.serve("nixl", bytes(SIZE))
    assert status("check_remote_md", agent, b"nixl", None) == NOT_FOUND
    name = c_char_p()
    call("load_remote_md", agent, metadata, len(metadata), byref(name))
    assert name.value == b"nixl"
    ctypes.CDLL(None).free(name)

    def move(op, memory, remote_type, remote_block, target, options=None):
        sides = [(b"", DRAM, memory.block), (target, remote_type, remote_block)]
        local, remote = (make("prep_xfer_dlist", agent, it[0], descs("xfer", *it[1:]), then=[None]) for it in sides)
        first = byref(c_int(0))
        request = make("make_xfer_req", agent, op, local, first, 1, remote, first, 1, then=[options])
        assert status("post_xfer_req", agent, request, None) in (0, IN_PROGRESS)
        until(lambda: status("get_xfer_status", agent, request) != IN_PROGRESS)
        call("get_xfer_status", agent, request)
        assert status("get_xfer_telemetry", agent, request, (c_size_t * 5)()) == NO_TELEMETRY
        assert status("destroy_xfer_req", request) == INVALID_STATE
        call("release_xfer_req", agent, request)
        call("destroy_xfer_req", request)
        return local, remote

    options = make("create_opt_args")
    call("opt_args_set_notif_msg", options, b"a\0b", 3)
    call("opt_args_set_has_notif", options, 1)
    lists = [*move(WRITE, source, DRAM, theirs, b"nixl", options)]
    assert peer("until(agent.get_new_notifs), memory.read()") == ({"c": [b"a\0b"]}, content)
    lists += move(READ, middle, DRAM, theirs, b"nixl")

    with open(tmp_path / "blocks", "w+b") as file:
        block = (4096, SIZE, file.fileno())
        call("register_mem", agent, descs("reg", FILE, block), None)
        lists += move(WRITE, middle, FILE, block, b"c")
        assert file.read() == bytes(4096) + content
        lists += move(READ, last, FILE, block, b"c")
    assert last.read() == content

    # Old releases of nixl-sys pass this name unterminated, and any release can free a list late.
    call("invalidate_remote_md", agent, b"nixl\xff\xfe")
    call("destroy_agent", agent)
    for prepared in lists:
        call("release_xfer_dlist_handle", agent, prepared)
