"""The handles that `nixl_agent` returns. Each releases itself when it is collected."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._bindings import nixlAgent


class Handle:
    """A number that one agent knows."""

    __slots__ = ("_agent", "_handle", "_released")

    def __init__(self, agent: nixlAgent, value: int) -> None:
        self._agent, self._handle, self._released = agent, value, False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._handle:#x}, released={self._released})"


class nixl_prepped_dlist_handle(Handle):
    """A prepared list."""

    __slots__ = ()

    def release(self) -> None:
        """Frees the list. Requests that were made from it stay usable."""
        self._agent._drop_list(self._handle)
        self._released = True

    def __del__(self) -> None:
        self.release()


class nixl_xfer_handle(Handle):
    """A request. Collecting an active one blocks until no more of its blocks can land."""

    __slots__ = ()

    def release(self) -> None:
        """Cancels a transfer under way, and frees the request.

        If blocks may still land after a second, this raises `nixlRepostActiveError`. Keep the
        memory then, and call it again.
        """
        if not self._released:
            self._agent.releaseXferReq(self._handle)
            self._released = True

    def __del__(self) -> None:
        self._agent._drop_request(self._handle)
