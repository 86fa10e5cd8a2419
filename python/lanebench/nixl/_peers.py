"""The part of `nixl_agent` that meets peers."""

from collections.abc import Sequence
from contextlib import suppress

from . import _listener
from ._bindings import DEFAULT_COMM_PORT
from ._errors import error, nixlRemoteDisconnectError, unsupported
from ._lists import nixlRegDList, nixlXferDList
from ._memory import Memory, blocks, registrations


def text(name: str | bytes) -> str:
    """`add_remote_agent` returns a name as bytes, and callers pass that on."""
    return name.decode() if isinstance(name, bytes) else name


class Peers(Memory):
    name: str
    _timeout: float

    def get_agent_metadata(self) -> bytes:
        """Whoever has these bytes can read and write all registered memory."""
        return self._core.metadata(None)

    def get_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Sequence[str] | None = None,
    ) -> bytes:
        """Names only these registrations. It always says how to connect."""
        self._check(backends)
        return self._core.metadata(registrations(descs, None)._table())

    def add_remote_agent(self, metadata: bytes) -> bytes:
        """Connects, and returns the peer's name. Repeat it to learn of new registrations."""
        return self._core.add_peer(metadata).encode()

    def remove_remote_agent(self, agent: str | bytes) -> None:
        """Cancels our transfers with it. Its own with us go on, as in NIXL."""
        self._core.remove_peer(text(agent))

    def check_remote_metadata(self, agent: str | bytes, descs: nixlXferDList | None = None) -> bool:
        """False also once the peer has gone."""
        table = None if descs is None else blocks(descs, None)._table()
        return self._core.knows(text(agent), table)

    def make_connection(
        self, remote_agent: str | bytes, backends: Sequence[str] | None = None
    ) -> None:
        """`add_remote_agent` has connected already."""
        self._check(backends)
        if not self.check_remote_metadata(remote_agent):
            raise error("NotFound", f"agent {text(remote_agent)!r} is unknown")

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        self._ask(ip_addr, port, _listener.LOAD + self.get_agent_metadata())

    def send_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Sequence[str] | None = None,
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        metadata = self.get_partial_agent_metadata(descs, inc_conn_info, backends)
        self._ask(ip_addr, port, _listener.LOAD + metadata)

    def fetch_remote_metadata(
        self,
        remote_agent: str | bytes,
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        found = self._core.add_peer(self._ask(ip_addr, port, _listener.FETCH))
        if found != text(remote_agent):
            raise error("NotFound", f"the agent at {ip_addr}:{port} is {found!r}")

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        # A peer that has gone has forgotten.
        with suppress(nixlRemoteDisconnectError):
            self._ask(ip_addr, port, _listener.FORGET + self.name.encode(), patient=False)

    def _ask(self, host: str, port: int, request: bytes, *, patient: bool = True) -> bytes:
        if not host:
            raise unsupported("a central store for metadata; give a listener's address")
        return _listener.ask(host, port, request, self._timeout, patient=patient)
