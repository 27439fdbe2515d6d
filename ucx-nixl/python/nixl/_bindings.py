"""NIXL's low-level interface, in which handles are numbers. `nixl._api` describes each call."""

from __future__ import annotations

import atexit
import itertools
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._constants import *  # noqa: F403
from ._constants import DEFAULT_COMM_PORT, nixl_cost_t, nixl_mem_t, nixl_status_t
from ._constants import nixl_thread_sync_t, nixl_xfer_op_t
from ._errors import *  # noqa: F403
from ._errors import nixlInvalidParamError
from ._lists import as_bytes, rows_of
from ._lists import nixlRegDList as nixlRegDList
from ._lists import nixlRemoteDList as nixlRemoteDList
from ._lists import nixlXferDList as nixlXferDList

HAVE_UCX_GPU_DEVICE_API = tuple(map(int, _native.UCX_VERSION.split("."))) >= (1, 21)

_Text = str | bytes
_Indices = Sequence[int] | NDArray[Any]
_Held = TypeVar("_Held")
_SUCCESS, _IN_PROGRESS = nixl_status_t.NIXL_SUCCESS, nixl_status_t.NIXL_IN_PROG

# No number is used twice, so a handle that is released, or another agent's, is always noticed.
_handles = itertools.count(1)
_agents: weakref.WeakSet[nixlAgent] = weakref.WeakSet()


@dataclass
class nixlAgentConfig:
    """An agent's settings. Only the listener's and `captureTelemetry` have an effect."""

    useProgThread: bool = False
    useListenThread: bool = False
    listenPort: int = DEFAULT_COMM_PORT
    syncMode: nixl_thread_sync_t = nixl_thread_sync_t.NIXL_THREAD_SYNC_NONE
    numWorkers: int = 1
    pthrDelay: int = 0
    lthrDelay: int = 100000
    captureTelemetry: bool = False
    etcdWatchTimeout: timedelta = timedelta(seconds=10)


@dataclass(frozen=True)
class nixlXferTelemetry:
    """A finished transfer's figures. Times are in microseconds, and the start is monotonic."""

    startTime: int = 0
    postDuration: int = 0
    xferDuration: int = 0
    totalBytes: int = 0
    descCount: int = 0


class nixlAgent:
    """An agent. It may be called from several threads at once."""

    def __init__(self, name: _Text, config: nixlAgentConfig) -> None:
        if not name:
            raise ValueError("an agent needs a name")
        port = config.listenPort if config.useListenThread else None
        self._native = _native.Agent(_as_text(name), port, bool(config.captureTelemetry))
        self._lists: dict[int, _native.PreparedList] = {}
        self._requests: dict[int, _native.Request] = {}
        self._views: dict[int, _native.View] = {}
        _agents.add(self)

    def getAvailPlugins(self) -> list[str]:
        return _native.plugins()

    def getPluginParams(self, plugin: str) -> tuple[dict[str, str], list[str]]:
        params, codes = _native.plugin(plugin)
        return params, [nixl_mem_t(code).name for code in codes]

    def createBackend(self, plugin: str, params: Mapping[str, object]) -> int:
        return self._native.create_backend(plugin, {key: str(it) for key, it in params.items()})

    def getBackendParams(self, backend: int) -> tuple[dict[str, str], list[str]]:
        params, codes = self._native.backend_params(backend)
        return params, [nixl_mem_t(code).name for code in codes]

    def registerMem(self, descs: nixlRegDList, backends: Sequence[int] = ()) -> nixl_status_t:
        self._native.register(_parts(descs, nixlRegDList), backends)
        return _SUCCESS

    def deregisterMem(self, descs: nixlRegDList, backends: Sequence[int] = ()) -> nixl_status_t:
        self._native.deregister(_parts(descs, nixlRegDList), backends)
        return _SUCCESS

    def queryMem(self, descs: nixlRegDList, backend: int) -> list[dict[str, str] | None]:
        return self._native.query(_parts(descs, nixlRegDList), backend)

    def prepXferDlist(
        self,
        agent_name: _Text | nixlXferDList = "",
        *rest: Any,
        descs: Any = None,
        mem_type: nixl_mem_t | None = None,
        backend: Sequence[int] = (),
    ) -> int:
        """Takes `(name, list)`, `(list)` for the local side, or `(name, memory type, Nx5 array)`.

        Backends may follow each.
        """
        given = [agent_name, *rest, *(it for it in (mem_type, descs) if it is not None)]
        name = "" if isinstance(agent_name, nixlXferDList) else _as_text(given.pop(0))
        is_strided = isinstance(given[0], nixl_mem_t)
        if is_strided:
            code, rows = given.pop(0), rows_of(given.pop(0), 5)
        else:
            code, packed, _ = _parts(given.pop(0), nixlXferDList)
            rows = bytes(packed)
        handles = given[0] if given else backend
        return _keep(self._lists, self._native.prepare(name, code, rows, is_strided, handles))

    def releasedDlistH(self, handle: int) -> nixl_status_t:
        _find(self._lists, handle)
        self._drop_list(handle)
        return _SUCCESS

    def makeXferReq(
        self,
        operation: nixl_xfer_op_t,
        local_side: int,
        local_indices: _Indices,
        remote_side: int,
        remote_indices: _Indices,
        notif_msg: _Text = b"",
        backend: Sequence[int] = (),
        skip_desc_merg: bool = False,
    ) -> int:
        request = self._native.make_request(
            (_find(self._lists, local_side), _packed(local_indices)),
            (_find(self._lists, remote_side), _packed(remote_indices)),
            _options(operation, notif_msg, backend, bool(skip_desc_merg)),
        )
        return _keep(self._requests, request)

    def createXferReq(
        self,
        operation: nixl_xfer_op_t,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: _Text,
        notif_msg: _Text = b"",
        backend: Sequence[int] = (),
    ) -> int:
        request = self._native.create_request(
            _parts(local_descs, nixlXferDList),
            _parts(remote_descs, nixlXferDList),
            _as_text(remote_agent),
            _options(operation, notif_msg, backend, False),
        )
        return _keep(self._requests, request)

    def estimateXferCost(self, req_handle: int) -> tuple[int, int, int]:
        micros = _find(self._requests, req_handle).estimate()
        return micros, micros, nixl_cost_t.NIXL_COST_ANALYTICAL_BACKEND

    def postXferReq(self, reqh: int, notif_msg: _Text = b"") -> nixl_status_t:
        return _SUCCESS if _find(self._requests, reqh).post(as_bytes(notif_msg)) else _IN_PROGRESS

    def getXferStatus(self, reqh: int) -> nixl_status_t:
        return _SUCCESS if _find(self._requests, reqh).is_done() else _IN_PROGRESS

    def getXferTelemetry(self, reqh: int) -> nixlXferTelemetry:
        return nixlXferTelemetry(*_find(self._requests, reqh).telemetry())

    def queryXferBackend(self, reqh: int) -> int:
        return _find(self._requests, reqh).backend()

    def releaseXferReq(self, reqh: int) -> nixl_status_t:
        _find(self._requests, reqh).release()
        self._drop_request(reqh)
        return _SUCCESS

    def prepMemView(self, dlist: nixlXferDList | nixlRemoteDList, backends: Sequence[int] = ()) -> int:
        is_remote = isinstance(dlist, nixlRemoteDList)
        rows = _parts(dlist, nixlRemoteDList if is_remote else nixlXferDList)
        view = self._native.view(rows, is_remote, backends)
        self._views[view.handle] = view
        return view.handle

    def releaseMemView(self, mvh: int) -> None:
        _find(self._views, mvh)
        self._views.pop(mvh, None)

    def getNotifs(
        self, notif_map: Mapping[str, Sequence[bytes]], backends: Sequence[int] = ()
    ) -> dict[str, list[bytes]]:
        merged = {sender: list(messages) for sender, messages in notif_map.items()}
        for sender, message in self._native.notifications(backends):
            merged.setdefault(sender, []).append(message)
        return merged

    def genNotif(self, remote_agent: _Text, msg: _Text, backends: Sequence[int] = ()) -> nixl_status_t:
        self._native.notify(_as_text(remote_agent), as_bytes(msg), backends)
        return _SUCCESS

    def getLocalMD(self) -> bytes:
        return self._native.metadata()

    def getLocalPartialMD(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Sequence[int] = ()
    ) -> bytes:
        rows = _parts(descs, nixlRegDList)
        return self._native.partial_metadata(rows, bool(inc_conn_info), backends)

    def loadRemoteMD(self, metadata: bytes) -> bytes:
        return self._native.load_metadata(as_bytes(metadata)).encode()

    def invalidateRemoteMD(self, remote_agent: _Text) -> nixl_status_t:
        self._native.forget_peer(_as_text(remote_agent))
        return _SUCCESS

    def checkRemoteMD(self, remote_agent: _Text, descs: nixlXferDList) -> nixl_status_t:
        is_known = self._native.knows(_as_text(remote_agent), _parts(descs, nixlXferDList))
        return _SUCCESS if is_known else nixl_status_t.NIXL_ERR_NOT_FOUND

    def makeConnection(self, remote_agent: _Text, backends: Sequence[int] = ()) -> nixl_status_t:
        self._native.connect(_as_text(remote_agent), backends)
        return _SUCCESS

    def sendLocalMD(self, ip_addr: str = "", port: int = 0) -> None:
        self._native.send_metadata((ip_addr, port, ""))

    def sendLocalPartialMD(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Sequence[int] = (),
        ip_addr: str = "",
        port: int = 0,
        label: str = "",
    ) -> None:
        rows = _parts(descs, nixlRegDList)
        self._native.send_partial_metadata(rows, bool(inc_conn_info), backends, (ip_addr, port, label))

    def fetchRemoteMD(
        self, remote_agent: _Text, ip_addr: str = "", port: int = 0, label: str = ""
    ) -> None:
        self._native.fetch_metadata(_as_text(remote_agent), (ip_addr, port, label))

    def invalidateLocalMD(self, ip_addr: str = "", port: int = 0) -> None:
        self._native.withdraw_metadata((ip_addr, port, ""))

    def _drop_request(self, handle: int) -> None:
        """Unlike a release this cannot fail: it waits until no more of the blocks can land."""
        self._requests.pop(handle, None)

    def _drop_list(self, handle: int) -> None:
        self._lists.pop(handle, None)


def _as_text(name: _Text) -> str:
    return name.decode() if isinstance(name, bytes) else name


def _parts(descs: Any, wanted: type[Any]) -> _native.Rows:
    if not isinstance(descs, wanted):
        raise TypeError(f"this needs a {wanted.__name__}, not {descs!r}")
    rows: _native.Rows = descs._parts()
    return rows


def _packed(indices: _Indices) -> bytes | Sequence[int]:
    if not isinstance(indices, np.ndarray):
        return indices
    if indices.ndim != 1:
        raise ValueError(f"indices must have one dimension, not the shape {indices.shape}")
    return indices.astype(np.int64, copy=False).tobytes()


def _options(
    operation: nixl_xfer_op_t, message: _Text, backends: Sequence[int], skip_merge: bool
) -> _native.RequestOptions:
    is_write = nixl_xfer_op_t(operation) is nixl_xfer_op_t.NIXL_WRITE
    return is_write, as_bytes(message), backends, skip_merge


def _keep(table: dict[int, _Held], held: _Held) -> int:
    handle = next(_handles)
    table[handle] = held
    return handle


def _find(table: dict[int, _Held], handle: int) -> _Held:
    try:
        return table[handle]
    except KeyError:
        raise nixlInvalidParamError("the handle is released, or is another agent's") from None


@atexit.register
def _flush_agents() -> None:
    """Python need not destroy an agent before it exits, and its last messages would then be lost."""
    for agent in list(_agents):
        agent._native.flush()


os.register_at_fork(after_in_child=_agents.clear)
