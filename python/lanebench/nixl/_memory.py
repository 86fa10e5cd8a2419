"""The part of `nixl_agent` that describes and registers memory."""

import os
import pickle
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import _core
from ._backends import Backends
from ._errors import unsupported
from ._lists import is_table, nixl_mem_t, nixlRegDList, nixlXferDList, unpickled
from ._tensors import Unusable, memories_of
from .logging import get_logger

MEM_TYPES = {
    "DRAM": nixl_mem_t.DRAM_SEG,
    "VRAM": nixl_mem_t.VRAM_SEG,
    "FILE": nixl_mem_t.FILE_SEG,
    "BLOCK": nixl_mem_t.BLK_SEG,
    "OBJ": nixl_mem_t.OBJ_SEG,
    "cpu": nixl_mem_t.DRAM_SEG,
    "cuda": nixl_mem_t.VRAM_SEG,
}
_log = get_logger("api")


def _type_of_numbers(descs: Any, mem_type: str | None, width: int) -> nixl_mem_t | None:
    """The kind of memory if `descs` are addresses, and None if they may be tensors."""
    if isinstance(descs, list | tuple):
        if not descs or not isinstance(descs[0], tuple):
            return None
        if len(descs[0]) != width:
            raise Unusable(f"a descriptor is a tuple of {width}, not of {len(descs[0])}")
    elif not hasattr(descs, "__array_interface__"):
        return None
    elif mem_type is None and not (is_table(descs, 3, 5) and descs.dtype.str[1:] in ("u8", "i8")):
        return None
    elif not is_table(descs, 3):
        raise Unusable("an array of descriptors has 3 columns, and one of data takes no mem_type")
    if mem_type is None:
        raise Unusable("addresses need a mem_type")
    return MEM_TYPES[mem_type]


def registrations(descs: Any, mem_type: str | None) -> nixlRegDList:
    if isinstance(descs, nixlRegDList):
        return descs
    if (kind := _type_of_numbers(descs, mem_type, 4)) is not None:
        return nixlRegDList(kind, descs)
    kinds, rows, owners = zip(*memories_of(descs), strict=True)
    return nixlRegDList._owning(kinds[0], rows, list(owners))


def blocks(descs: Any, mem_type: str | None) -> nixlXferDList:
    if isinstance(descs, nixlXferDList):
        return descs
    if (kind := _type_of_numbers(descs, mem_type, 3)) is not None:
        return nixlXferDList(kind, descs)
    kinds, rows, _ = zip(*memories_of(descs), strict=True)
    return nixlXferDList(kinds[0], rows)


class Memory(Backends):
    _core: _core.Agent
    nixl_mems = MEM_TYPES

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList | None:
        """From 4-tuples, an array of 3 columns, or tensors. None, and a log, for a wrong shape."""
        try:
            return registrations(descs, mem_type)
        except Unusable as why:
            _log.error("get_reg_descs: %s", why)
            return None

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList | None:
        """From 3-tuples, an array of 3 columns, or tensors. None, and a log, for a wrong shape."""
        try:
            return blocks(descs, mem_type)
        except Unusable as why:
            _log.error("get_xfer_descs: %s", why)
            return None

    def get_serialized_descs(self, descs: nixlRegDList | nixlXferDList) -> bytes:
        return pickle.dumps(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> Any:
        return unpickled(serialized_descs)

    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Sequence[str] | None = None
    ) -> nixlRegDList:
        """Tensors are kept alive until they are deregistered. Plain addresses must stay valid."""
        self._check(backends)
        descs = registrations(reg_list, mem_type)
        self._core.register(descs._table(), descs._owners)
        return descs

    def deregister_memory(
        self, dereg_list: nixlRegDList, backends: Sequence[str] | None = None
    ) -> None:
        """Returns once no transfer and no peer touches the memory any more."""
        self._check(backends)
        self._core.deregister(registrations(dereg_list, None)._table())

    def query_memory(
        self, reg_list: Any, backend: str, mem_type: str | None = None
    ) -> list[dict[str, str] | None]:
        """For each entry, facts about the file that its string names, or None if there is none."""
        descs = registrations(reg_list, mem_type)
        if backend not in self.backends:
            raise ValueError(f"the backend {backend!r} was not created")
        if backend != "POSIX":
            raise unsupported(f"query_memory for {backend}")
        return [_facts_of(path) for *_, path in descs]

    def get_remote_descs(self, *arguments: object, **keywords: object) -> NoReturn:
        raise unsupported("memory views, for transfers that GPU code starts")

    prep_mem_view = release_mem_view = get_remote_descs


def _facts_of(path: bytes) -> dict[str, str] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return {
        "size": str(status.st_size),
        "mode": str(status.st_mode),
        "mtime": str(int(status.st_mtime)),
    }
