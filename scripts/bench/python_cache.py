"""Times requests between the caches of two processes, through one `nixl_agent` class.

python_class.py runs it. It prints a line of JSON for each setting and size.
"""

import argparse
import importlib
import itertools
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

VARIANTS = 8
"""How many different requests take turns."""


def new_agent(package: str, name: str, setting: dict[str, str]) -> Any:
    api = importlib.import_module(f"{package}._api")
    agent = api.nixl_agent(name, api.nixl_agent_config(backends=[]))
    agent.create_backend("UCX", setting)
    return agent


def routes_of(agent: Any) -> list[str]:
    """NIXL tells none."""
    peers = agent.get_routes().values() if hasattr(agent, "get_routes") else []
    return [str(route) for routes in peers for route in routes.values()]


class Cache:
    """One allocation for each layer: NumPy's arrays, or PyTorch's tensors on a device."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.torch: Any = options.device and importlib.import_module("torch")
        shape = (options.pages, options.page_bytes // 4)
        self.layers = [self.zeros(shape) for _ in range(options.layers)]
        self.mem_type = "DRAM" if options.device in (None, "cpu") else "VRAM"
        if self.mem_type == "VRAM" and "expandable" in os.environ["PYTORCH_CUDA_ALLOC_CONF"]:
            assert all(segment["is_expandable"] for segment in self.torch.cuda.memory_snapshot())

    def zeros(self, shape: Sequence[int]) -> Any:
        if not self.torch:
            return np.full(shape, 0, "i4")
        return self.torch.zeros(shape, dtype=self.torch.int32, device=self.options.device)

    def wait(self) -> None:
        if self.mem_type == "VRAM":
            self.torch.cuda.synchronize()

    def fill(self, numbered: bool) -> None:
        """Each page with its number from 1, or else with zeros."""
        for at, layer in enumerate(self.layers):
            column = (np.arange(len(layer), dtype="i4")[:, None] + at * len(layer) + 1) * numbered
            layer[:] = self.torch.from_numpy(column).to(layer.device) if self.torch else column
        self.wait()

    def numbers(self) -> list[int]:
        """What each page is filled with, or -1 if that is not one number."""
        pages = [(it[:, 0].tolist(), (it == it[:, :1]).all(1).tolist()) for it in self.layers]
        return [n if even else -1 for layer in pages for n, even in zip(*layer, strict=True)]

    def join(self, name: str, setting: dict[str, str]) -> tuple[Any, Any]:
        """A new agent with the cache registered, and the cache's strided rows."""
        agent = new_agent(self.options.package, name, setting)
        starts = [it.data_ptr() if self.torch else it.ctypes.data for it in self.layers]
        page, pages = self.options.page_bytes, self.options.pages
        agent.register_memory([(at, page * pages, 0, "") for at in starts], self.mem_type)
        return agent, np.array([(at, page, 0, page, pages) for at in starts], "u8")

    def shuffled(self, count: int, chance: np.random.Generator) -> Any:
        """The indices of `count` pages: the same ones in each layer, as far as they go."""
        layers, pages = self.options.layers, self.options.pages
        picked = chance.permutation(pages)[: -(-count // layers)]
        return (np.arange(layers)[:, None] * pages + picked).ravel()[:count]


def serve(options: argparse.Namespace, pipe: Connection) -> None:
    cache = Cache(options)
    cache.wait()
    while (setting := pipe.recv()) is not None:
        agent, rows = cache.join("target", setting)
        pipe.send((agent.get_agent_metadata(), rows))
        while pipe.recv():
            numbers = cache.numbers()
            cache.fill(False)
            pipe.send(numbers)
        del agent


def medians(seconds: float, *sides: Sequence[Callable[[], None]]) -> list[float]:
    """The time of one call, for each side. They take turns, so that a noisy moment harms all."""
    times: list[list[float]] = [[] for _ in sides]
    turns = [itertools.cycle(side) for side in sides]
    end = time.perf_counter() + seconds * len(sides)
    while not times[0] or time.perf_counter() < end:
        for calls, taken in zip(turns, times, strict=True):
            turn_ends = time.perf_counter() + seconds / 5
            for call in calls:
                began = time.perf_counter()
                call()
                ended = time.perf_counter()
                taken.append(ended - began)
                if ended > turn_ends:
                    break
    return [statistics.median(taken) for taken in times]


def request(agent: Any, operation: str, local: Any, remote: Any, ours: Any, theirs: Any) -> None:
    handle = agent.make_prepped_xfer(operation, local, ours, remote, theirs)
    state = agent.transfer(handle)
    while state == "PROC":
        state = agent.check_xfer_state(handle)
    agent.release_xfer_handle(handle)


def copies(cache: Cache, pools: Any, size: int) -> list[Callable[[], None]]:
    """Contiguous copies of `size` bytes, which touch as much memory as the requests do."""
    wait = cache.torch.cuda.synchronize if cache.mem_type == "VRAM" else cache.wait

    def copy(source: Any, destination: Any) -> None:
        destination.copy_(source)
        wait()

    windows = zip(*(pool.split(size // 4) for pool in pools), strict=True)
    return [partial(copy, *pair) for pair in itertools.islice(windows, VARIANTS)]


def measure(cache: Cache, pools: Any, setting: dict[str, str], pipe: Connection) -> None:
    options, chance = cache.options, np.random.default_rng(1)
    pipe.send(setting)
    agent, rows = cache.join("initiator", setting)
    metadata, their_rows = pipe.recv()
    local = agent.prep_xfer_dlist("NIXL_INIT_AGENT", rows, cache.mem_type)
    remote = agent.prep_xfer_dlist(agent.add_remote_agent(metadata), their_rows, cache.mem_type)
    for count in options.counts:
        pairs = [[cache.shuffled(count, chance) for _ in "ab"] for _ in range(VARIANTS)]
        requests = [partial(request, agent, "WRITE", local, remote, *pair) for pair in pairs]
        requests[0]()
        pipe.send(True)
        expected = np.zeros(options.layers * options.pages, int)
        expected[pairs[0][1]] = pairs[0][0] + 1
        assert pipe.recv() == expected.tolist(), "wrong pages arrived"

        yardstick = [copies(cache, pools, count * options.page_bytes)] if pools else []
        times = medians(options.seconds, requests, *yardstick)
        result = {"count": count, "setting": setting, "times": times, "routes": routes_of(agent)}
        print(json.dumps(result), flush=True)
        pipe.send(True)
        pipe.recv()
    local.release()
    remote.release()
    agent.remove_remote_agent("target")
    pipe.send(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package")
    parser.add_argument("settings", type=json.loads, help="a list of backend parameters")
    parser.add_argument("--device")
    parser.add_argument("--beside_copy", action="store_true")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--counts", type=int, nargs="+", required=True)
    for size in "--layers", "--pages", "--page_bytes":
        parser.add_argument(size, type=int, required=True)
    options = parser.parse_args()

    pipe, theirs = multiprocessing.Pipe()
    target = multiprocessing.get_context("spawn").Process(target=serve, args=(options, theirs))
    target.daemon = True
    target.start()
    theirs.close()
    cache = Cache(options)
    words = options.layers * options.pages * options.page_bytes // 4
    pools = [cache.zeros([words]) for _ in "ab"] if options.beside_copy else None
    cache.fill(True)
    for setting in options.settings:
        measure(cache, pools, setting, pipe)
    pipe.send(None)
    target.join()


if __name__ == "__main__":
    main()
