"""NIXL's `nixl_agent`. A failure raises one of the exceptions in `nixl._bindings`.

Descriptors may be a list from `get_…_descs`, tuples, an Nx3 array of 64-bit integers, or torch
tensors. All but the first and last need a `mem_type`: "DRAM", "VRAM" or "FILE". `backends` names
some of the agent's, and by default means all.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _bindings as nixlBind
from . import _native, _pickling
from ._constants import DEFAULT_COMM_PORT as DEFAULT_COMM_PORT
from ._descriptors import MEM_TYPES, to_list, to_list_or_none
from ._handles import nixl_prepped_dlist_handle as nixl_prepped_dlist_handle
from ._handles import nixl_xfer_handle as nixl_xfer_handle
from ._lists import as_bytes, nixlRegDList, nixlRemoteDList, nixlXferDList
from .logging import get_logger

logger = get_logger(__name__)
nixl_backend_handle = int

_Text = str | bytes
_Indices = Sequence[int] | NDArray[Any]
_STATES = {nixlBind.NIXL_SUCCESS: "DONE", nixlBind.NIXL_IN_PROG: "PROC"}


class nixl_thread_sync_t(Enum):
    """How an agent locks. It has no effect: every agent may be called from any thread."""

    NIXL_THREAD_SYNC_NONE = nixlBind.NIXL_THREAD_SYNC_NONE
    NIXL_THREAD_SYNC_STRICT = nixlBind.NIXL_THREAD_SYNC_STRICT
    NIXL_THREAD_SYNC_RW = nixlBind.NIXL_THREAD_SYNC_RW
    NIXL_THREAD_SYNC_DEFAULT = nixlBind.NIXL_THREAD_SYNC_DEFAULT


class nixl_agent_config:
    """An agent's settings.

    The listener takes metadata on every interface. `num_threads` share large host copies, and 0
    leaves their number to the agent. `enable_prog_thread` and `sync_mode` have no effect.
    """

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Sequence[str] = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t, not {sync_mode!r}")
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode

    def _lowered(self) -> nixlBind.nixlAgentConfig:
        usual = "NIXL_THREAD_SYNC_STRICT" if self.enable_listen else "NIXL_THREAD_SYNC_NONE"
        return nixlBind.nixlAgentConfig(
            useProgThread=self.enable_pthread,
            useListenThread=self.enable_listen,
            listenPort=self.port,
            syncMode=(self.sync_mode or nixl_thread_sync_t[usual]).value,
            captureTelemetry=self.capture_telemetry,
        )


class nixl_agent:
    """Registers memory, and moves blocks between it and peers' memory or local files.

    It starts with the backends of `nixl_conf`. Without one that is UCX, or with `instantiate_all`
    every plug-in. It may be called from several threads at once.
    """

    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
    ) -> None:
        config = nixl_conf or nixl_agent_config()
        self.agent = nixlBind.nixlAgent(agent_name, config._lowered())
        self.name = agent_name
        self.plugin_list = self.agent.getAvailPlugins()
        self.backends: dict[str, nixl_backend_handle] = {}
        self.backend_mems: dict[str, list[str]] = {}
        self.backend_options: dict[str, dict[str, str]] = {}
        self.notifs: dict[str, list[bytes]] = {}
        self.nixl_mems = MEM_TYPES
        self.nixl_ops = {"READ": nixlBind.NIXL_READ, "WRITE": nixlBind.NIXL_WRITE}
        self._notifs_lock = threading.RLock()

        for backend in self.plugin_list if instantiate_all and not nixl_conf else config.backends:
            if self._has_plugin(backend):
                has_threads = backend == "UCX" and config.num_threads > 0
                self.create_backend(backend, {"num_threads": config.num_threads} if has_threads else {})
        logger.info(
            "agent %s runs on ucx-nixl %s with UCX %s", agent_name, _native.VERSION, _native.UCX_VERSION
        )

    # Backends

    def get_plugin_list(self) -> list[str]:
        """The names of the plug-ins."""
        return self.plugin_list

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        """A plug-in's parameters with their defaults, or none if it is missing."""
        return self.agent.getPluginParams(backend)[0] if self._has_plugin(backend) else {}

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        """A plug-in's memory types, or none if it is missing."""
        return self.agent.getPluginParams(backend)[1] if self._has_plugin(backend) else []

    def create_backend(self, backend: str, initParams: Mapping[str, object] | None = None) -> None:
        """Makes the backend of a plug-in, which can be done once."""
        handle = self.backends[backend] = self.agent.createBackend(backend, initParams or {})
        self.backend_options[backend], self.backend_mems[backend] = self.agent.getBackendParams(handle)

    def get_backend_params(self, backend: str) -> dict[str, str]:
        """The parameters that a backend was made with, or none if it was not made."""
        return self.backend_options.get(backend, {})

    def get_backend_mem_types(self, backend: str) -> list[str]:
        """A backend's memory types, or none if it was not made."""
        return self.backend_mems.get(backend, [])

    # Descriptors

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList | Any:
        """A list of blocks. For unfit descriptors it logs why and returns None."""
        return to_list_or_none(nixlXferDList, descs, mem_type)

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList | Any:
        """The same for ranges to register, whose tuples end with their metadata."""
        return to_list_or_none(nixlRegDList, descs, mem_type)

    def get_remote_descs(self, descs: Any, mem_type: str | None = None) -> nixlRemoteDList | Any:
        """The same for the blocks of a view, whose tuples end with an agent's name."""
        return to_list_or_none(nixlRemoteDList, descs, mem_type)

    def get_serialized_descs(self, descs: object) -> bytes:
        """A list as a pickle, which NIXL can read too."""
        return _pickling.dumps(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> Any:
        """The list in a pickle, ours or NIXL's. A pickle can run code, so trust its sender."""
        return _pickling.loads(serialized_descs)

    # Memory

    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixlRegDList:
        """Registers ranges, and returns the list to deregister them by. Keep the memory alive."""
        descs = to_list(nixlRegDList, reg_list, mem_type)
        self.agent.registerMem(descs, self._handles(backends))
        return descs

    def deregister_memory(self, dereg_list: nixlRegDList, backends: Sequence[str] = ()) -> None:
        """Ends one registration of each range. It does not stop peers that have the metadata."""
        self.agent.deregisterMem(dereg_list, self._handles(backends))

    def query_memory(
        self, reg_list: Any, backend: str, mem_type: str | None = None
    ) -> list[dict[str, str] | None]:
        """The size, mode and time of the file that each descriptor's metadata names, or None."""
        if backend not in self.backends:
            raise ValueError(f"the agent has no backend {backend!r}, only {list(self.backends)}")
        return self.agent.queryMem(to_list(nixlRegDList, reg_list, mem_type), self.backends[backend])

    def prep_mem_view(
        self, dlist: nixlXferDList | nixlRemoteDList, *, backends: Sequence[str] | None = None
    ) -> int:
        """Makes a view of local or remote GPU blocks, and returns the address that a kernel takes."""
        return self.agent.prepMemView(dlist, self._handles(backends or ()))

    def release_mem_view(self, mvh: int) -> None:
        """Frees a view that no kernel uses any more."""
        self.agent.releaseMemView(mvh)

    # Transfers

    def prep_xfer_dlist(
        self, agent_name: _Text, xfer_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixl_prepped_dlist_handle:
        """Checks an agent's blocks once, to pick from by index. "" or "NIXL_INIT_AGENT" is the local side.

        A row of an Nx5 array is a run of blocks: address, length, device id, stride and count.
        """
        name = "" if agent_name == "NIXL_INIT_AGENT" else agent_name
        blocks: tuple[Any, ...]
        if isinstance(xfer_list, np.ndarray) and xfer_list.shape[1:] == (5,):
            if mem_type is None:
                raise ValueError("give a mem_type for strided descriptors")
            blocks = (MEM_TYPES[mem_type], xfer_list)
        else:
            blocks = (to_list(nixlXferDList, xfer_list, mem_type),)
        handle = self.agent.prepXferDlist(name, *blocks, self._handles(backends))
        return nixl_prepped_dlist_handle(self.agent, handle)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: _Indices,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: _Indices,
        notif_msg: _Text = b"",
        backends: Sequence[str] = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        """A "READ" or "WRITE" that pairs the blocks of two prepared lists by index."""
        handle = self.agent.makeXferReq(
            self.nixl_ops[operation],
            local_xfer_side._handle,
            local_indices,
            remote_xfer_side._handle,
            remote_indices,
            notif_msg,
            self._handles(backends),
            skip_desc_merge,
        )
        return nixl_xfer_handle(self.agent, handle)

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: _Text,
        notif_msg: _Text = b"",
        backends: Sequence[str] = (),
    ) -> nixl_xfer_handle:
        """A "READ" or "WRITE" that pairs the blocks of two lists in order."""
        op, handles = self.nixl_ops[operation], self._handles(backends)
        handle = self.agent.createXferReq(op, local_descs, remote_descs, remote_agent, notif_msg, handles)
        return nixl_xfer_handle(self.agent, handle)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: _Text = b"") -> str:
        """Starts the transfer, and returns "DONE" or "PROC". A message replaces the request's own."""
        return _STATES[self.agent.postXferReq(handle._handle, notif_msg)]

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        """Returns "DONE" or "PROC". The transfer goes on whether or not anyone asks."""
        return _STATES[self.agent.getXferStatus(handle._handle)]

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlBind.nixlXferTelemetry:
        """The figures of a finished transfer. They are all 0 while it is under way."""
        return self.agent.getXferTelemetry(handle._handle)

    def estimate_xfer_cost(self, req_handle: nixl_xfer_handle) -> tuple[int, int, str]:
        """Microseconds at the rate of the agent's last transfer, a margin as large, and the method."""
        duration, margin, _ = self.agent.estimateXferCost(req_handle._handle)
        return duration, margin, "ANALYTICAL_BACKEND"

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        """The name of the backend that carries the request."""
        names = {backend: name for name, backend in self.backends.items()}
        return names[self.agent.queryXferBackend(handle._handle)]

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        """See `nixl_xfer_handle.release`."""
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        """See `nixl_prepped_dlist_handle.release`."""
        handle.release()

    # Notifications

    def send_notif(self, remote_agent_name: _Text, notif_msg: _Text, backend: str | None = None) -> None:
        """Sends a message to a loaded peer, or to this agent. It does not wait."""
        self.agent.genNotif(remote_agent_name, notif_msg, self._handles([backend] if backend else ()))

    def get_new_notifs(self, backends: Sequence[str] = ()) -> dict[str, list[bytes]]:
        """Takes the messages that have arrived, by sender."""
        return self.agent.getNotifs({}, self._handles(backends))

    def update_notifs(self, backends: Sequence[str] = ()) -> dict[str, list[bytes]]:
        """Adds the messages that have arrived to `notifs`, and returns that."""
        with self._notifs_lock:
            self.notifs = self.agent.getNotifs(self.notifs, self._handles(backends))
            return self.notifs

    def check_remote_xfer_done(
        self,
        remote_agent_name: _Text,
        lookup_tag: _Text,
        backends: Sequence[str] = (),
        tag_is_prefix: bool = True,
    ) -> bool:
        """Takes from `notifs` the peer's first message that starts with the tag, or else holds it."""
        tag, sender = as_bytes(lookup_tag), as_bytes(remote_agent_name).decode()
        with self._notifs_lock:
            messages = self.update_notifs(backends).get(sender, [])
            for message in messages:
                if message.startswith(tag) if tag_is_prefix else tag in message:
                    messages.remove(message)
                    return True
        return False

    # Metadata

    def get_agent_metadata(self) -> bytes:
        """How to reach this agent and its memory. Whoever has it can read and write this process."""
        return self.agent.getLocalMD()

    def get_partial_agent_metadata(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Sequence[str] = ()
    ) -> bytes:
        """Metadata for some registered ranges. For none, it says only how to reach this agent."""
        return self.agent.getLocalPartialMD(descs, inc_conn_info, self._handles(backends))

    def add_remote_agent(self, metadata: bytes) -> Any:
        """Loads a peer's metadata, and returns its name: as in NIXL, in bytes."""
        return self.agent.loadRemoteMD(metadata)

    def remove_remote_agent(self, agent: _Text) -> None:
        """Forgets a peer, if it is known. Its lists and requests stop working."""
        self.agent.invalidateRemoteMD(agent)

    def check_remote_metadata(self, agent: _Text, descs: nixlXferDList | None = None) -> bool:
        """Whether a peer is loaded and not lost, and has registered `descs`."""
        blocks = descs or nixlXferDList(nixlBind.DRAM_SEG)
        return self.agent.checkRemoteMD(agent, blocks) == nixlBind.NIXL_SUCCESS

    def make_connection(self, remote_agent: _Text, backends: Sequence[str] = ()) -> None:
        """Waits for the connection to a loaded peer, which the first transfer would otherwise do."""
        self.agent.makeConnection(remote_agent, self._handles(backends))

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        """Sends the metadata to a peer's listener, or without an address to etcd.

        This and the next three return at once, take effect in order, and log a later failure.
        """
        self.agent.sendLocalMD(ip_addr, port)

    def send_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Sequence[str] = (),
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        """Sends partial metadata. In etcd it needs a label."""
        self.agent.sendLocalPartialMD(descs, inc_conn_info, self._handles(backends), ip_addr, port, label)

    def fetch_remote_metadata(
        self, remote_agent: _Text, ip_addr: str = "", port: int = DEFAULT_COMM_PORT, label: str = ""
    ) -> None:
        """Fetches and loads a peer's metadata. `check_remote_metadata` tells when it is there."""
        self.agent.fetchRemoteMD(remote_agent, ip_addr, port, label)

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        """Has a peer, or etcd, forget this agent."""
        self.agent.invalidateLocalMD(ip_addr, port)

    def _handles(self, backends: Sequence[str]) -> list[nixl_backend_handle]:
        return [self.backends[name] for name in backends]

    def _has_plugin(self, name: str) -> bool:
        if name not in self.plugin_list:
            logger.warning("ucx-nixl has no plug-in %s, only %s", name, " and ".join(self.plugin_list))
        return name in self.plugin_list
