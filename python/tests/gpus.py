"""Allocates as a framework does, through the library of `TEST_VENDOR` and without the engine."""

import functools
import os
import threading
from ctypes import CDLL, byref, c_size_t, c_uint32, c_void_p
from typing import Any

VENDOR = os.environ.get("TEST_VENDOR")
_SONAMES = {"cuda": "libcuda.so.1", "rocm": "libamdhip64.so.7", "level-zero": "libze_loader.so.1"}


@functools.cache
def _library() -> CDLL:
    # As in any serving process, there are threads before a driver is first used.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    return CDLL(_SONAMES[VENDOR])


def call(function: str, *arguments: Any) -> None:
    assert getattr(_library(), function)(*arguments) == 0, function


def make(function: str, *arguments: Any) -> c_void_p:
    """`...` stands for the output."""
    made = c_void_p()
    call(function, *(byref(made) if argument is ... else argument for argument in arguments))
    return made


def _ze_description(stype: int) -> Any:
    return (c_uint32 * 6)(stype)


@functools.cache
def _ze_context() -> tuple[c_void_p, list[c_void_p]]:
    call("zeInit", 1)
    driver, devices = make("zeDriverGet", byref(c_uint32(1)), ...), (c_void_p * 2)()
    call("zeDeviceGet", driver, byref(c_uint32(2)), devices)
    return make("zeContextCreate", driver, _ze_description(0xD), ...), [*map(c_void_p, devices)]


def allocate(gpu: int, size: int) -> int:
    if VENDOR == "cuda":
        call("cuInit", 0)
        call("cuCtxPushCurrent_v2", make("cuDevicePrimaryCtxRetain", ..., gpu))
        return make("cuMemAlloc_v2", ..., c_size_t(size)).value
    if VENDOR == "rocm":
        make("hipGetDeviceCount", ...)
        call("hipSetDevice", gpu)
        return make("hipMalloc", ..., c_size_t(size)).value
    (context, devices), sizes = _ze_context(), (c_size_t(size), c_size_t(0))
    return make("zeMemAllocDevice", context, _ze_description(0x15), *sizes, devices[gpu], ...).value


def free(address: int) -> None:
    if VENDOR == "level-zero":
        call("zeMemFree", _ze_context()[0], c_void_p(address))
    else:
        call({"cuda": "cuMemFree_v2", "rocm": "hipFree"}[VENDOR], c_void_p(address))


class Stream:
    """With the attributes of PyTorch's, on the GPU of the latest allocation."""

    def __init__(self, gpu: int) -> None:
        self._prefix, self.device = {"cuda": "cu", "rocm": "hip"}[VENDOR], f"{VENDOR}:{gpu}"
        create = {"cuda": "cuStreamCreate", "rocm": "hipStreamCreateWithFlags"}[VENDOR]
        self._handle = make(create, ..., 1)
        self.cuda_stream = self._handle.value

    def fill(self, address: int, byte: int, size: int) -> None:
        call(f"{self._prefix}MemsetD8Async", c_void_p(address), byte, c_size_t(size), self._handle)

    def close(self) -> None:
        call(f"{self._prefix}StreamSynchronize", self._handle)
        call({"cuda": "cuStreamDestroy_v2", "rocm": "hipStreamDestroy"}[VENDOR], self._handle)
