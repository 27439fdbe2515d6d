"""Descriptor lists. They keep their numbers packed, as the compiled part reads them."""

from __future__ import annotations

import struct
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._constants import nixl_mem_t
from ._errors import nixlNotFoundError

Descriptor = tuple[Any, ...]
# A descriptor's address, length and device id.
ROW = struct.Struct("=3Q")


def as_bytes(text: str | bytes | bytearray) -> bytes:
    """NIXL takes text wherever it takes bytes."""
    return text.encode() if isinstance(text, str) else bytes(memoryview(text))


def rows_of(array: NDArray[Any], width: int) -> bytes:
    """The bytes of an array that has one descriptor of `width` numbers in each row."""
    if array.ndim != 2 or array.shape[1] != width or array.dtype not in (np.uint64, np.int64):
        raise ValueError(
            f"descriptors must be an Nx{width} array of uint64 or int64, "
            f"not {array.shape} of {array.dtype}"
        )
    return array.tobytes()


class DescriptorList:
    """Descriptors of one memory type, from a count of empty ones, tuples or an Nx3 array.

    As in NIXL it has no `len`, so an empty one is true.
    """

    # 4 if a descriptor also has metadata or an agent's name, which are its "extra".
    _width: ClassVar[int] = 3

    def __init__(
        self, type: nixl_mem_t, descs: int | list[Descriptor] | NDArray[Any] = 0, init_size: int = 0
    ) -> None:
        self._type = nixl_mem_t(type)
        self._rows: bytes | bytearray
        self._extras: list[bytes] = []
        if isinstance(descs, list):
            self._rows = _native.pack(descs, self._width)
            if self._width == 4:
                self._extras = [as_bytes(desc[3]) for desc in descs]
            return
        if isinstance(descs, np.ndarray):
            self._rows = rows_of(descs, 3)
        elif isinstance(descs, int):
            self._rows = bytes(ROW.size * (descs or init_size))
        else:
            raise TypeError("descriptors must be a list of tuples or a numpy array")
        if self._width == 4:
            self._extras = [b""] * self.descCount()

    def getType(self) -> nixl_mem_t:
        """The memory type."""
        return self._type

    def descCount(self) -> int:
        """The number of descriptors."""
        return len(self._rows) // ROW.size

    def isEmpty(self) -> bool:
        """Whether there are none."""
        return not self._rows

    def addDesc(self, desc: Descriptor) -> None:
        """Adds a descriptor at the end."""
        self._splice(self.descCount(), 0, [desc])

    append = addDesc

    def remDesc(self, index: int) -> None:
        """Removes the descriptor at `index`."""
        self._splice(self._checked(index), 1, [])

    def clear(self) -> None:
        """Removes all."""
        self._rows, self._extras = b"", []

    def index(self, desc: Descriptor) -> int:
        """The place of the first descriptor with that address, length and device id."""
        for index, row in enumerate(ROW.iter_unpack(self._rows)):
            if row == desc[:3]:
                return index
        raise nixlNotFoundError(f"the list has no descriptor {desc}")

    def print(self) -> None:
        """Writes the list to standard output."""
        print(self._type.name, *(self[index] for index in range(self.descCount())), sep="\n    ")

    def __getitem__(self, index: int) -> Descriptor:
        row = ROW.unpack_from(self._rows, self._checked(index) * ROW.size)
        return (*row, *self._extras[index : index + 1])

    def __setitem__(self, index: int, desc: Descriptor) -> None:
        self._splice(self._checked(index), 1, [desc])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._parts() == other._parts()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.descCount()} {self._type.name} descriptors>"

    def _parts(self) -> _native.Rows:
        return self._type, self._rows, self._extras

    def _checked(self, index: int) -> int:
        if not 0 <= index < self.descCount():
            raise IndexError(f"index {index} is outside a list of {self.descCount()} descriptors")
        return index

    def _splice(self, index: int, removed: int, descs: list[Descriptor]) -> None:
        new = type(self)(self._type, [desc[: self._width] for desc in descs])
        if isinstance(self._rows, bytes):
            self._rows = bytearray(self._rows)
        self._rows[index * ROW.size : (index + removed) * ROW.size] = new._rows
        self._extras[index : index + removed] = new._extras


class PicklableList(DescriptorList):
    """A list whose pickled state is NIXL's."""

    def __getstate__(self) -> bytes:
        return _native.serialize(self._parts(), self._width == 4)

    def __setstate__(self, state: bytes) -> None:
        code, self._rows, self._extras = _native.deserialize(state, self._width == 4)
        self._type = nixl_mem_t(code)


class nixlXferDList(PicklableList):
    """Blocks to transfer: `(address, length, device id)`."""

    # A pickle names this module, which NIXL has too.
    __module__ = "nixl._bindings"


class nixlRegDList(PicklableList):
    """Ranges to register: `(address, length, device id, metadata)`."""

    __module__ = "nixl._bindings"
    _width = 4

    def trim(self) -> nixlXferDList:
        """The same ranges without their metadata."""
        trimmed = nixlXferDList(self._type)
        trimmed._rows = bytes(self._rows)
        return trimmed


class nixlRemoteDList(DescriptorList):
    """Blocks of a view: `(address, length, device id, agent's name)`. "NULL_AGENT" is a gap."""

    _width = 4

    def __getitem__(self, index: int) -> Descriptor:
        *row, name = super().__getitem__(index)
        return (*row, name.decode())
