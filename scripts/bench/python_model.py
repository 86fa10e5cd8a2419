"""Moves pages between pinned memory and the GPU while a model runs in the same process.

python_class.py runs it. It prints a line of JSON for each direction, at its best setting.
Usage: python_model.py PACKAGE SETTINGS SECONDS
"""

import json
import statistics
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch

from python_cache import medians, new_agent, request, routes_of

PAGES, PAGE = 4096, 16 << 10
LAYERS, HIDDEN, INNER = 16, 4096, 14336
TOKENS = {"decode": 16, "prefill": 4096}
ROUNDS = 3


class Model:
    """A CUDA graph of 16 x (norm, product, SiLU, product back), in bf16."""

    def __init__(self, weights: list[tuple[Any, Any]], tokens: int, seconds: float) -> None:
        self.input = torch.randn(tokens, HIDDEN, dtype=torch.bfloat16, device="cuda")
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            self._forward(weights)
        with torch.cuda.graph(self.graph, stream=self.stream):
            self._forward(weights)
        self.steps = 3
        self.steps = max(3, round(seconds / self.step_time()))

    def _forward(self, weights: list[tuple[Any, Any]]) -> None:
        state, functions = self.input, torch.nn.functional
        for up, down in weights:
            state = functions.silu(functions.rms_norm(state, [HIDDEN]) @ up) @ down

    def step_time(self) -> float:
        began = time.perf_counter()
        with torch.cuda.stream(self.stream):
            for _ in range(self.steps):
                self.graph.replay()
        self.stream.synchronize()
        return (time.perf_counter() - began) / self.steps


def beside(move: Callable[[], None], work: Callable[[], Any]) -> tuple[Any, float]:
    """What `work` returns, and the GB/s of another thread that moves pages meanwhile."""
    ends, running, stop = [], threading.Event(), threading.Event()

    def keep_moving() -> None:
        try:
            while not stop.is_set():
                move()
                ends.append(time.perf_counter())
                running.set()
        finally:
            running.set()

    with ThreadPoolExecutor(1) as thread:
        moving = thread.submit(keep_moving)
        running.wait()
        try:
            began, outcome, ended = time.perf_counter(), work(), time.perf_counter()
        finally:
            stop.set()
        moving.result()
    moves = np.interp([began, ended], ends, range(len(ends)))
    return outcome, float(moves[1] - moves[0]) * PAGES * PAGE / (ended - began) / 1e9


def measure(move: Callable[[], None], models: dict[str, Model], seconds: float) -> dict[str, float]:
    figures = {"alone": beside(move, partial(time.sleep, seconds))[1]}
    for name, model in models.items():
        alone = model.step_time()
        slowed, figures[name] = beside(move, model.step_time)
        figures[f"{name} slowdown"] = slowed / alone
    return figures


def loopback(agent: Any, gpu: Any, host: Any) -> tuple[Any, Any]:
    """The GPU's pages as the local list, and the host's as the remote one."""
    agent.register_memory(host)
    agent.register_memory(gpu)
    rows = [np.array([[it.data_ptr(), PAGE, 0, PAGE, PAGES]], "u8") for it in (gpu, host)]
    local = agent.prep_xfer_dlist("NIXL_INIT_AGENT", rows[0], "VRAM")
    return local, agent.prep_xfer_dlist(agent.name, rows[1], "DRAM")


def main(package: str, settings: list[dict[str, str]], seconds: float) -> None:
    def weight(*shape: int) -> Any:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda") / shape[0] ** 0.5

    weights = [(weight(HIDDEN, INNER), weight(INNER, HIDDEN)) for _ in range(LAYERS)]
    models = {name: Model(weights, tokens, seconds) for name, tokens in TOKENS.items()}
    host = torch.zeros((PAGES, PAGE // 4), dtype=torch.int32, pin_memory=True)
    gpu, stream = host.to("cuda"), torch.cuda.Stream()
    agents = [new_agent(package, f"mover{at}", it) for at, it in enumerate(settings)]
    sides = [(agent, loopback(agent, gpu, host)) for agent in agents]
    ours, theirs = (np.random.default_rng(seed).permutation(PAGES) for seed in (1, 2))

    def copy(source: Any, destination: Any) -> None:
        with torch.cuda.stream(stream):
            destination.copy_(source, non_blocking=True)
        stream.synchronize()

    for direction, operation, ends in ("GPU", "READ", (host, gpu)), ("host", "WRITE", (gpu, host)):
        moves = [partial(request, it, operation, *lists, ours, theirs) for it, lists in sides]
        best = int(np.argmin(medians(seconds, *([move] for move in moves))))
        ends[0].random_()
        torch.cuda.synchronize()
        moves[best]()
        assert torch.equal(gpu.cpu()[ours], host[theirs]), "wrong pages arrived"
        ways = {"pages": moves[best], "copy": partial(copy, *ends)}
        rounds = [{way: measure(ways[way], models, seconds) for way in ways} for _ in range(ROUNDS)]
        result = {
            way: {name: statistics.median(it[way][name] for it in rounds) for name in figures}
            for way, figures in rounds[0].items()
        }
        facts = {"to": direction, "setting": settings[best], "routes": routes_of(agents[best])}
        print(json.dumps(facts | result), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), float(sys.argv[3]))
