"""Exchanges metadata over TCP: one request and one answer for each connection.

A message is a byte that says what it is, and a payload that lasts until the sender shuts down.
"""

import socket
import threading
import time
from contextlib import suppress

from .. import _core
from ._errors import error
from .logging import get_logger

LOAD, FETCH, FORGET = b"L", b"F", b"X"
_DONE, _FAILED = b"+", b"-"
_GREETING = b"lanebench.nixl 1\n"
_MOST_BYTES = 64 << 20
_REMEDY = "both ends must be lanebench's, so start it with `python -m lanebench.nixl` too"
_log = get_logger("listener")


class _Stranger(ConnectionError):
    """The other end said something that is not ours."""


def _send(connection: socket.socket, message: bytes) -> None:
    connection.sendall(_GREETING + message)
    connection.shutdown(socket.SHUT_WR)


def _receive(connection: socket.socket, deadline: float) -> tuple[bytes, bytes]:
    received = bytearray()
    while len(received) <= _MOST_BYTES:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        received += (chunk := connection.recv(1 << 20))
        if not _GREETING.startswith(received[: len(_GREETING)]):
            raise _Stranger("it is not lanebench.nixl")
        if not chunk:
            if message := bytes(received[len(_GREETING) :]):
                return message[:1], message[1:]
            raise ConnectionError("it hung up")
    raise ConnectionError(f"it sent more than {_MOST_BYTES} bytes")


def _connect(host: str, port: int, timeout: float, patient: bool) -> socket.socket:
    deadline = time.monotonic() + timeout
    while True:
        try:
            return socket.create_connection((host, port), timeout)
        except OSError as cause:
            may_appear = patient and isinstance(cause, ConnectionRefusedError)
            if not may_appear or time.monotonic() > deadline:
                raise error("RemoteDisconnect", f"the listener at {host}:{port}: {cause}") from None
            time.sleep(0.1)


def ask(host: str, port: int, request: bytes, timeout: float, *, patient: bool = True) -> bytes:
    """If `patient`, a listener that is not there yet has until the time-out to appear."""
    with _connect(host, port, timeout, patient) as connection:
        try:
            _send(connection, request)
            outcome, answer = _receive(connection, time.monotonic() + timeout)
        except OSError as cause:
            # NIXL's listener hangs up, just as one of ours does when it dies.
            why = f"the listener at {host}:{port}: {cause}; if it is NIXL's: {_REMEDY}"
            raise error("RemoteDisconnect", why) from None
    if outcome != _DONE:
        why = answer.decode(errors="replace")
        raise error("Backend", f"the listener at {host}:{port} failed: {why}")
    return answer


class Listener:
    def __init__(self, agent: _core.Agent, host: str, port: int, timeout: float) -> None:
        self._agent, self._timeout, self._stopped = agent, timeout, threading.Event()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._server = socket.create_server(
                (host, port), family=family, backlog=socket.SOMAXCONN
            )
        except OSError as cause:
            raise error("Backend", f"cannot listen on port {port}: {cause}") from None
        # Scripts that ask for port 0 look for NIXL's words.
        port = self._server.getsockname()[1]
        _log.info("MD listener is listening on port %d", port)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with self._server:
            while not self._stopped.is_set():
                try:
                    caller = self._server.accept()
                    threading.Thread(target=self._serve, args=caller, daemon=True).start()
                except (OSError, RuntimeError):
                    self._stopped.wait(0.1)  # Descriptors or threads may have run out.

    def _serve(self, connection: socket.socket, address: tuple[str, int]) -> None:
        with connection, suppress(OSError):
            try:
                request, payload = _receive(connection, time.monotonic() + self._timeout)
            except _Stranger as cause:
                # NIXL reads no answer, so nobody else can say this.
                _log.error("a caller at %s: %s; if it is NIXL: %s", address[0], cause, _REMEDY)
                return
            try:
                answer = _DONE + self._answer(request, payload)
            except Exception as failure:
                answer = _FAILED + str(failure).encode()
            connection.settimeout(self._timeout)
            _send(connection, answer)

    def _answer(self, request: bytes, payload: bytes) -> bytes:
        if request == LOAD:
            self._agent.add_peer(payload)
        elif request == FORGET:
            self._agent.remove_peer(payload.decode())
        elif request == FETCH:
            return self._agent.metadata(None)
        else:
            raise ValueError(f"unknown request {request!r}")
        return b""

    def stop(self) -> None:
        """Frees the port. It must not wait, since the collector may call it on our own thread."""
        self._stopped.set()
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
