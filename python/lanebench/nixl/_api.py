"""`nixl_agent`: its life, transfers and notifications. Its base classes have the rest."""

import os
import weakref
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn, SupportsIndex

from .. import _core
from .._core import Route, nixl_prepped_dlist_handle, nixl_xfer_handle, nixlXferTelemetry
from . import _bindings as nixlBind
from . import _config, _streams
from ._bindings import DEFAULT_COMM_PORT
from ._config import nixl_agent_config, nixl_thread_sync_t
from ._errors import unsupported
from ._listener import Listener
from ._lists import is_table, nixlXferDList, packed
from ._memory import MEM_TYPES, blocks
from ._peers import Peers, text
from .logging import get_logger

__all__ = [
    "DEFAULT_COMM_PORT",
    "nixlBind",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]

nixl_backend_handle = int
_IS_WRITE = {"READ": False, "WRITE": True}
_log = get_logger("api")


class nixl_agent(Peers):
    """Any thread may call any method. Those that may take time release the GIL."""

    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
    ) -> None:
        if not agent_name:
            raise ValueError("an agent needs a name")
        super().__init__()
        config = nixl_conf or nixl_agent_config()
        wants_all = instantiate_all and not nixl_conf
        self._create_configured(self.plugin_list if wants_all else config.backends)
        interface, timeout = _config.variable("LANEBENCH_INTERFACE"), _config.timeout()
        self.name, self._timeout = text(agent_name), timeout.total_seconds()
        self.notifs: dict[str, list[bytes]] = {}
        self._core = _core.Agent(
            self.name,
            interface=interface,
            backend=_config.variable("LANEBENCH_BACKEND"),
            nics=_config.nics(),
            timeout=timeout,
            telemetry=_config.telemetry(config),
            on_route=_log_route,
        )
        address, listener = self._core.address(), None
        if config.enable_listen:
            listener = Listener(self._core, interface and address or "", config.port, self._timeout)
        # This also runs at exit, so that no thread of ours meets a library's destructors.
        weakref.finalize(self, _close, os.getpid(), self._core, listener)
        _log.info("agent %s listens on %s", self.name, address or "this host alone")

    @property
    def agent(self) -> NoReturn:
        nixlBind.nixlAgent()

    def prep_xfer_dlist(
        self,
        agent_name: str | bytes,
        xfer_list: Any,
        mem_type: str | None = None,
        backends: Sequence[str] | None = None,
    ) -> nixl_prepped_dlist_handle:
        """One side of many transfers: the local one for `NIXL_INIT_AGENT` or an empty name.

        An array of 5 columns (address, length, device, stride, count) is never expanded.
        """
        self._check(backends)
        name = text(agent_name)
        peer = None if name in ("", "NIXL_INIT_AGENT") else name
        if not is_table(xfer_list, 5):
            return self._core.prepare(peer, blocks(xfer_list, mem_type)._table(), False)
        if mem_type is None:
            raise ValueError("a strided list needs a mem_type")
        return self._core.prepare(peer, (MEM_TYPES[mem_type], packed(xfer_list, 5)), True)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Iterable[SupportsIndex],
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Iterable[SupportsIndex],
        notif_msg: bytes | str = b"",
        backends: Sequence[str] | None = None,
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        if backends:
            self._check(backends)
        write = _IS_WRITE[operation]
        return self._core.pages(
            write, local_xfer_side, local_indices, remote_xfer_side, remote_indices, notif_msg
        )

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: str | bytes,
        notif_msg: bytes | str = b"",
        backends: Sequence[str] | None = None,
    ) -> nixl_xfer_handle:
        self._check(backends)
        write = _IS_WRITE[operation]
        local, remote = blocks(local_descs, None)._table(), blocks(remote_descs, None)._table()
        return self._core.blocks(write, local, text(remote_agent), remote, notif_msg)

    def transfer(
        self,
        handle: nixl_xfer_handle,
        notif_msg: bytes | str = b"",
        *,
        stream: Any = None,
        hold: bool = True,
    ) -> str:
        """Starts it, and says `DONE` or `PROC`. It goes on without further calls.

        Not in NIXL: it begins after the work that `stream` has been given so far, and with `hold`,
        the stream's later work waits for it.
        """
        if stream is None:
            return "DONE" if nixl_xfer_handle._post(handle, notif_msg) else "PROC"
        raw = _streams.handle_of(stream)
        return "DONE" if nixl_xfer_handle._post_in_order(handle, notif_msg, raw, hold) else "PROC"

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        """`DONE` means that the bytes are at their destination. A failure is an exception."""
        return "DONE" if nixl_xfer_handle._poll(handle) else "PROC"

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        return nixl_xfer_handle._telemetry(handle)

    def estimate_xfer_cost(self, req_handle: nixl_xfer_handle) -> NoReturn:
        raise unsupported("estimates of a transfer's cost")

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        """The name by which the caller knows the backend. `query_xfer_route` has the real way."""
        if self.query_xfer_route(handle).name.startswith("posix/"):
            return "POSIX"
        return next((name for name in self.backends if name != "POSIX"), "UCX")

    def query_xfer_route(self, handle: nixl_xfer_handle) -> Route:
        """Not in NIXL. The way that this transfer takes, and why."""
        return nixl_xfer_handle._route(handle)

    def get_routes(self) -> dict[str, dict[str, Route]]:
        """Not in NIXL. For each peer, the route of its first `READ VRAM to VRAM`, and so on."""
        routes: dict[str, dict[str, Route]] = {}
        for peer, sort, route in self._core.routes():
            routes.setdefault(peer, {})[sort] = route
        return routes

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        """Cancels it, so that it touches our memory no more. If this raises, the handle stays."""
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    def send_notif(
        self, remote_agent_name: str | bytes, notif_msg: bytes | str, backend: str | None = None
    ) -> None:
        if backend is not None:
            self._check([backend])
        self._core.notify(text(remote_agent_name), notif_msg)

    def get_new_notifs(self, backends: Sequence[str] | None = None) -> dict[str, list[bytes]]:
        """By sender, without waiting. Each is returned once."""
        return self._receive({}, backends)

    def update_notifs(self, backends: Sequence[str] | None = None) -> dict[str, list[bytes]]:
        return self._receive(self.notifs, backends)

    def check_remote_xfer_done(
        self,
        remote_agent_name: str | bytes,
        lookup_tag: bytes,
        backends: Sequence[str] | None = None,
        tag_is_prefix: bool = True,
    ) -> bool:
        """Removes from `notifs` the first message that starts with, or else contains, the tag."""
        messages = self.update_notifs(backends).get(text(remote_agent_name), [])
        for message in messages.copy():
            if message.startswith(lookup_tag) if tag_is_prefix else lookup_tag in message:
                try:
                    messages.remove(message)
                except ValueError:
                    continue  # Another thread took it.
                return True
        return False

    def _receive(
        self, notifs: dict[str, list[bytes]], backends: Sequence[str] | None
    ) -> dict[str, list[bytes]]:
        self._check(backends)
        for sender, message in self._core.receive():
            notifs.setdefault(sender, []).append(message)
        return notifs


def _log_route(peer: str, sort: str, route: Route) -> None:
    _log.info("peer %s: %s goes by %s", peer, sort, route)


def _close(pid: int, agent: _core.Agent, listener: Listener | None) -> None:
    if listener is not None and pid == os.getpid():
        listener.stop()
    agent.close()
