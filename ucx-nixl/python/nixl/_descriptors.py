"""Makes descriptor lists from tuples, numpy arrays and torch tensors."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

import numpy as np

from ._constants import nixl_mem_t
from ._lists import DescriptorList
from .logging import get_logger

logger = get_logger(__name__)
_List = TypeVar("_List", bound=DescriptorList)

MEM_TYPES = {
    "DRAM": nixl_mem_t.DRAM_SEG,
    "VRAM": nixl_mem_t.VRAM_SEG,
    "FILE": nixl_mem_t.FILE_SEG,
    "BLOCK": nixl_mem_t.BLK_SEG,
    "OBJ": nixl_mem_t.OBJ_SEG,
    "cpu": nixl_mem_t.DRAM_SEG,
    "cuda": nixl_mem_t.VRAM_SEG,
}


def to_list(kind: type[_List], descs: Any, mem_type: str | None) -> _List:
    """`descs` as a `kind`. Tensors know their own memory type."""
    if isinstance(descs, kind):
        return descs
    if isinstance(descs, DescriptorList):
        raise TypeError(f"this needs a {kind.__name__}, not a {type(descs).__name__}")
    if _is_tensor(descs):
        return _from_tensors(kind, [descs])
    if isinstance(descs, np.ndarray):
        fits = descs.ndim == 2 and descs.shape[1] == 3
    elif len(descs) > 0 and _is_tensor(descs[0]):
        return _from_tensors(kind, descs)
    else:
        descs = list(descs)
        fits = not descs or (isinstance(descs[0], tuple) and len(descs[0]) == kind._width)
    if not fits:
        raise TypeError(f"descriptors must be tensors, tuples of {kind._width} or an Nx3 array")
    if mem_type is None:
        raise TypeError("give a mem_type for descriptors that are not tensors")
    return kind(MEM_TYPES[mem_type], descs)


def to_list_or_none(kind: type[_List], descs: Any, mem_type: str | None) -> _List | None:
    """NIXL's `get_…_descs` log such a failure rather than raise it."""
    try:
        return to_list(kind, descs, mem_type)
    except TypeError as error:
        logger.error("%s", error)
        return None


def _is_tensor(value: object) -> bool:
    # A program that has tensors has imported torch, so this package never needs to.
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _from_tensors(kind: type[_List], tensors: Any) -> _List:
    first = tensors[0]
    if not all(tensor.is_contiguous() and tensor.device == first.device for tensor in tensors):
        raise TypeError("tensors must be contiguous, and on one device")
    gpu = first.get_device()
    rows = [(it.data_ptr(), it.numel() * it.element_size(), max(gpu, 0)) for it in tensors]
    return kind(MEM_TYPES["DRAM" if gpu < 0 else "VRAM"], np.array(rows, dtype=np.uint64))
