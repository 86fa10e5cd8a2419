"""The part of `nixl_agent` that names backends.

They are only names. Whichever a caller asks for, each peer gets the engine's best route.
"""

from collections.abc import Mapping, Sequence

from ._errors import error, unsupported
from .logging import get_logger

_MEMORY = ["DRAM_SEG", "VRAM_SEG"]
_PLUGINS = {"LIBFABRIC": _MEMORY, "POSIX": [*_MEMORY, "FILE_SEG"], "UCX": _MEMORY}
_NIXL_ONLY = "AZURE_BLOB GDS GDS_MT GPUNETIO GUSLI HF3FS INFINIA Mooncake OBJ UCCL".split()


class Backends:
    def __init__(self) -> None:
        self.plugin_list = list(_PLUGINS)
        self.backends: dict[str, int] = {}

    def get_plugin_list(self) -> list[str]:
        return self.plugin_list

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        return list(_PLUGINS.get(backend, []))

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        """None of NIXL's parameters has a meaning here."""
        return {}

    def get_backend_mem_types(self, backend: str) -> list[str]:
        return self.get_plugin_mem_types(backend) if backend in self.backends else []

    def get_backend_params(self, backend: str) -> dict[str, str]:
        return {}

    def create_backend(self, backend: str, initParams: Mapping[str, str] | None = None) -> None:
        _refuse_if_nixls(backend)
        if backend not in _PLUGINS:
            raise error("NotFound", f"{backend!r} is none of the backends {', '.join(_PLUGINS)}")
        if backend in self.backends:
            raise error("InvalidParam", f"the backend {backend} was created already")
        self.backends[backend] = len(self.backends) + 1

    def _create_configured(self, backends: Sequence[str]) -> None:
        """As in NIXL, a missing one is skipped. But an agent that is left with none is refused."""
        for backend in dict.fromkeys(backends):
            if backend in _PLUGINS:
                self.create_backend(backend)
            elif _PLUGINS.keys().isdisjoint(backends):
                _refuse_if_nixls(backend)
            if backend not in self.backends:
                get_logger("api").warning("lanebench.nixl does not have the backend %s", backend)

    def _check(self, backends: Sequence[str] | None) -> None:
        for backend in backends or ():
            if backend not in self.backends:
                _refuse_if_nixls(backend)
                raise KeyError(backend)


def _refuse_if_nixls(backend: str) -> None:
    if backend in _NIXL_ONLY:
        raise unsupported(f"the backend {backend}; it has {', '.join(_PLUGINS)}")
