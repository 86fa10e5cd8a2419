"""What callers take from NIXL's compiled module."""

import typing as _typing

from .._core import nixlXferTelemetry as nixlXferTelemetry
from ._errors import *  # noqa: F403
from ._errors import unsupported as _unsupported
from ._lists import nixl_mem_t as nixl_mem_t
from ._lists import nixlRegDList as nixlRegDList
from ._lists import nixlXferDList as nixlXferDList

DRAM_SEG = nixl_mem_t.DRAM_SEG
VRAM_SEG = nixl_mem_t.VRAM_SEG
BLK_SEG = nixl_mem_t.BLK_SEG
OBJ_SEG = nixl_mem_t.OBJ_SEG
FILE_SEG = nixl_mem_t.FILE_SEG

DEFAULT_COMM_PORT = 8888
NIXL_INIT_AGENT = ""
HAVE_UCX_GPU_DEVICE_API = False


def nixlAgent(*arguments: object, **keywords: object) -> _typing.NoReturn:
    raise _unsupported("the raw binding below nixl_agent")


nixlAgentConfig = nixlRemoteDList = nixlAgent
