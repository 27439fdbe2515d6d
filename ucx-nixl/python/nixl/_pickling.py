"""Lets pickled lists pass between this package and NIXL, whose classes are in other modules."""

from __future__ import annotations

import importlib.util
import io
import os
import pickle
import sys
from typing import Any

# NIXL's `nixl` package forwards to one of these, and its pickles name that one.
NIXLS_PACKAGES = ("nixl_cu12", "nixl_cu13", "nixl_rocm")


class Unpickler(pickle.Unpickler):
    """Makes our lists from NIXL's pickles, also where NIXL is installed."""

    def find_class(self, module: str, name: str) -> Any:
        package, dot, rest = module.partition(".")
        return super().find_class(f"nixl{dot}{rest}" if package in NIXLS_PACKAGES else module, name)


def loads(data: bytes) -> Any:
    """As `pickle.loads`."""
    return Unpickler(io.BytesIO(data)).load()


def dumps(descs: object) -> bytes:
    """A pickle that names `nixl._bindings`, or the package in `UCX_NIXL_PEER_PACKAGE`."""
    package = os.environ.get("UCX_NIXL_PEER_PACKAGE") or "nixl"
    # In protocol 3 a class's name is plain text at the start, which no length or frame counts.
    start = b"\x80\x03c%s._bindings\n"
    data = pickle.dumps(descs, protocol=3)
    if data.startswith(start % b"nixl"):
        return start % package.encode() + data.removeprefix(start % b"nixl")
    return data


def stand_in_for_missing_packages() -> None:
    """Answers to NIXL's own names, for `pickle.loads` and for programs that import those."""
    for package in NIXLS_PACKAGES:
        if package not in sys.modules and importlib.util.find_spec(package) is None:
            for part in ("", "._api", "._bindings", "._utils", ".logging"):
                sys.modules[package + part] = sys.modules["nixl" + part]
