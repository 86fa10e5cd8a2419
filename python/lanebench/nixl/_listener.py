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


def _send(connection: socket.socket, message: bytes) -> None:
    connection.sendall(_GREETING + message)
    connection.shutdown(socket.SHUT_WR)


def _receive(connection: socket.socket, deadline: float) -> tuple[bytes, bytes]:
    received = bytearray()
    while _GREETING.startswith(received[: len(_GREETING)]) and len(received) <= _MOST_BYTES:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if chunk := connection.recv(1 << 20):
            received += chunk
        elif message := bytes(received[len(_GREETING) :]):
            return message[:1], message[1:]
        else:
            break
    raise ConnectionError("the other end is not lanebench.nixl, and both ends must be")


def ask(host: str, port: int, request: bytes, timeout: float, *, patient: bool = True) -> bytes:
    """If `patient`, a listener that is not there yet has until the time-out to appear."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            with socket.create_connection((host, port), timeout) as connection:
                _send(connection, request)
                outcome, answer = _receive(connection, time.monotonic() + timeout)
            break
        except OSError as cause:
            may_appear = patient and isinstance(cause, ConnectionRefusedError)
            if not may_appear or time.monotonic() > deadline:
                raise error("RemoteDisconnect", f"the listener at {host}:{port}: {cause}") from None
            time.sleep(0.1)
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
        get_logger("listener").info("MD listener is listening on port %d", port)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with self._server:
            while not self._stopped.is_set():
                try:
                    connection = self._server.accept()[0]
                    threading.Thread(target=self._serve, args=[connection], daemon=True).start()
                except (OSError, RuntimeError):
                    self._stopped.wait(0.1)  # Descriptors or threads may have run out.

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            request, payload = _receive(connection, time.monotonic() + self._timeout)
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
