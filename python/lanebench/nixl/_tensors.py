"""Finds the memory of PyTorch tensors, buffers such as NumPy's arrays, and DLPack's producers."""

import re
import sys
from typing import Any, NamedTuple

from .. import _core
from ._lists import Row, nixl_mem_t


class Unusable(TypeError):
    """Why something gives no descriptors."""


class Memory(NamedTuple):
    mem_type: nixl_mem_t
    row: Row
    owner: object
    """Keeps it allocated."""


def memory_of(tensor: Any) -> Memory | None:
    """None if it is no kind of tensor."""
    found: tuple[int, int, int | None] | None
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        device = None if tensor.is_cpu else max(tensor.get_device(), 0)
        found = (tensor.data_ptr(), tensor.nbytes, device) if tensor.is_contiguous() else None
        # The tensor itself may be given other memory.
        owner = tensor.untyped_storage()
    elif (owner := _view_of(tensor)) is not None:
        # A transfer would overwrite what Python takes for constant, or its pointers.
        if owner.readonly or "O" in re.sub(":[^:]*:", "", owner.format):
            raise Unusable("a buffer must be writable, and hold no Python objects")
        found = (_core.address_of(owner), owner.nbytes, None) if owner.c_contiguous else None
    elif hasattr(tensor, "__dlpack__"):
        owner = tensor.__dlpack__()
        found = _core.read_dlpack(owner)
    else:
        return None
    if found is None:
        raise Unusable("a tensor must be contiguous")
    address, length, device = found
    mem_type = nixl_mem_t.DRAM_SEG if device is None else nixl_mem_t.VRAM_SEG
    return Memory(mem_type, (address, length, device or 0), owner)


def _view_of(tensor: Any) -> memoryview | None:
    try:
        return memoryview(tensor)
    except (TypeError, ValueError, BufferError):
        return None


def memories_of(tensors: Any) -> list[Memory]:
    """Of one tensor or a list of them, all in one kind of memory."""
    listed = tensors if isinstance(tensors, list | tuple) else [tensors]
    memories = [memory for tensor in listed if (memory := memory_of(tensor))]
    if len(memories) != len(listed):
        raise Unusable("descriptors are tuples, an array of them, or tensors")
    if len({memory.mem_type for memory in memories}) != 1:
        raise Unusable("a list needs tensors, either all on the host or all on devices")
    return memories
