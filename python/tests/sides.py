"""One end of a transfer: an agent with a cache of several layers, here or in another process."""

import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import numpy as np

import gpus
from lanebench.nixl import nixl_agent, nixl_agent_config, nixl_xfer_handle

LAYERS, PAGES, PAGE = 3, 16, 256


def until(condition: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 60
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return outcome


def finish(agent: nixl_agent, handle: nixl_xfer_handle, **keywords: Any) -> None:
    agent.transfer(handle, **keywords)
    until(lambda: agent.check_xfer_state(handle) == "DONE")


def pattern(name: str) -> np.ndarray:
    """What a side's cache holds at first, page by page."""
    return np.random.default_rng(list(name.encode())).integers(0, 256, (LAYERS * PAGES, PAGE), "u1")


class Side:
    def __init__(self, name: str, gpu: int | None = None, **config: Any) -> None:
        self.agent = nixl_agent(name, nixl_agent_config(**config))
        self.layers = [layer.copy() for layer in np.split(pattern(name), LAYERS)]
        self.registered = self.agent.register_memory(self.layers)
        self.cache = self.registered
        if gpu is not None:
            # The number that callers give a device need not be ours.
            blocks = [(gpus.allocate(gpu, PAGES * PAGE), PAGES * PAGE, 7, "") for _ in self.layers]
            self.cache = self.agent.register_memory(blocks, "VRAM")
            self._copy("WRITE")

    def _copy(self, operation: str) -> None:
        host, cache = self.registered.trim(), self.cache.trim()
        finish(self.agent, self.agent.initialize_xfer(operation, host, cache, self.agent.name))

    def contents(self) -> np.ndarray:
        if self.cache is not self.registered:
            self._copy("READ")
        return np.concatenate(self.layers)

    def rows(self) -> tuple[np.ndarray, str]:
        """The last arguments of `prep_xfer_dlist`."""
        rows = [(address, PAGE, device, PAGE, PAGES) for address, _, device, _ in self.cache]
        return np.array(rows, "u8"), self.cache.getType().name.removesuffix("_SEG")

    def lists(self, peer: str, other: Any) -> tuple[Any, Any]:
        prepare = self.agent.prep_xfer_dlist
        return prepare("", *self.rows()), prepare(peer, *other.rows())

    def request(self, operation: str, peer: str, other: Any, *pages: Any) -> nixl_xfer_handle:
        """`pages` are ours, theirs, and perhaps a notification."""
        ours, theirs = self.lists(peer, other)
        return self.agent.make_prepped_xfer(operation, ours, pages[0], theirs, *pages[1:])

    def metadata(self) -> bytes:
        return self.agent.get_agent_metadata()

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self.agent, method)(*arguments)

    def free(self) -> None:
        self.agent.deregister_memory(self.cache)
        if self.cache is not self.registered:
            for address, *_ in self.cache:
                gpus.free(address)


class Elsewhere:
    """A `Side` in another process, which `prefix` starts."""

    def __init__(self, name: str, prefix: Sequence[str] = (), **options: Any) -> None:
        command, pipe = [*prefix, sys.executable, __file__], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe)
        self._ask((name, options))

    def _ask(self, question: object) -> Any:
        pickle.dump(question, self.process.stdin)
        self.process.stdin.flush()
        answer = pickle.load(self.process.stdout)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._ask((method, arguments))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        was_killed = self.process.returncode is not None
        self.process.communicate(timeout=60)
        assert was_killed or self.process.returncode == 0

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


def _serve() -> None:
    name, options = pickle.load(sys.stdin.buffer)
    side, answer = Side(name, **options), None
    with suppress(EOFError):
        while True:
            pickle.dump(answer, sys.stdout.buffer)
            sys.stdout.flush()
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = getattr(side, method)(*arguments)
            except Exception as failure:
                answer = failure


if __name__ == "__main__":
    _serve()
