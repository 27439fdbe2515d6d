"""Raw buffers, for tests and examples."""

import ctypes

_libc = ctypes.CDLL(None)
_libc.valloc.argtypes, _libc.valloc.restype = [ctypes.c_size_t], ctypes.c_void_p
_libc.free.argtypes, _libc.free.restype = [ctypes.c_void_p], None


def malloc_passthru(size: int) -> int:
    """The address of `size` new bytes. They start a page, as direct I/O needs."""
    address: int | None = _libc.valloc(size)
    if address is None:
        raise MemoryError(f"cannot allocate {size} bytes")
    return address


def free_passthru(address: int) -> None:
    """Frees what `malloc_passthru` gave."""
    _libc.free(address)


def ba_buf(address: int, size: int) -> None:
    """Fills a buffer with the byte 0xba."""
    ctypes.memset(address, 0xBA, size)


def verify_transfer(address: int, other: int, size: int) -> None:
    """Raises `AssertionError` unless two buffers are equal."""
    if ctypes.string_at(address, size) != ctypes.string_at(other, size):
        raise AssertionError(f"the {size} bytes at {address:#x} and at {other:#x} differ")
