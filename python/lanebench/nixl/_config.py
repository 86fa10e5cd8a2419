"""An agent's configuration, and the environment variables that an unchanged program obeys."""

import math
import os
from collections.abc import Sequence
from datetime import timedelta
from enum import Enum

from ._bindings import DEFAULT_COMM_PORT


class nixl_thread_sync_t(Enum):
    """Any of them will do: an agent is always safe from several threads."""

    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


class nixl_agent_config:
    """`enable_prog_thread`, `num_threads` and `sync_mode` are kept, and change nothing."""

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Sequence[str] = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        if not isinstance(sync_mode, nixl_thread_sync_t | None):
            raise TypeError(f"sync_mode must be a nixl_thread_sync_t, not {sync_mode!r}")
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode


def variable(name: str) -> str | None:
    """An empty one counts as unset."""
    return os.environ.get(name, "").strip() or None


def nics() -> list[str]:
    return (variable("LANEBENCH_NICS") or "").replace(",", " ").split()


def timeout() -> timedelta:
    text = variable("LANEBENCH_TIMEOUT") or "10"
    try:
        seconds = float(text.removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not 0.001 <= seconds <= 86400:
        raise ValueError(f"LANEBENCH_TIMEOUT must be 0.001 to 86400 seconds, not {text!r}")
    return timedelta(seconds=seconds)


def telemetry(config: nixl_agent_config) -> bool:
    """NIXL's variable overrules the configuration, in either direction."""
    text = variable("NIXL_TELEMETRY_ENABLE")
    if text is None:
        return bool(config.capture_telemetry)
    return text.lower() in ("1", "y", "yes", "on", "true", "enable")
