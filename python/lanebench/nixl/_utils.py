"""Raw memory, for NIXL's tests and examples."""

import ctypes

__all__ = ["ba_buf", "free_passthru", "malloc_passthru", "verify_transfer"]

_libc = ctypes.CDLL(None)
_libc.valloc.argtypes, _libc.valloc.restype = [ctypes.c_size_t], ctypes.c_size_t
_libc.free.argtypes, _libc.free.restype = [ctypes.c_size_t], None


def malloc_passthru(size: int) -> int:
    """Aligned to a page."""
    return int(_libc.valloc(size))


def free_passthru(address: int) -> None:
    _libc.free(address)


def ba_buf(address: int, size: int) -> None:
    ctypes.memset(address, 0xBA, size)


def verify_transfer(first: int, second: int, size: int) -> None:
    if ctypes.string_at(first, size) != ctypes.string_at(second, size):
        raise AssertionError(f"the {size} bytes at {first:#x} and {second:#x} differ")
