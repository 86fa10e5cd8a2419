"""The speed targets of `lanebench.nixl`, beside NIXL's own class where that is installed."""

import functools
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from measures import Failed
from table import Line, figure

NIXL = next(filter(find_spec, ["nixl_cu13", "nixl_cu12"]), None)
UNCHECKED = {"ucx_error_handling_mode": "none"}
NIXL_SETTINGS = [{}, UNCHECKED, {"num_threads": "4"}, {"num_threads": "8"}]
BATCHED = {"NIXL_UCX_SGL_ENABLE": "1"}
ENVIRONMENT = {
    "LANEBENCH_INTERFACE": "lo",
    "NIXL_LOG_LEVEL": "ERROR",
    "PYTORCH_CUDA_ALLOC_CONF": "",
    "UCX_MODULES": "^efa",
    "UCX_NET_DEVICES": "lo",
}
SECONDS = 0.25
"""For each figure."""
PROMPTS = {32 * tokens // 8: tokens for tokens in (16, 128, 1024, 8192)}
"""By their pages. One of 32 KiB holds the keys or the values of 16 tokens, in one of 32 layers."""


def run(script: str, *arguments: object, ours: bool, **variables: str) -> list[dict[str, Any]]:
    """What it printed. NIXL may fail at some setting, and then counts as far as it came."""
    command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
    environment = {**os.environ, **ENVIRONMENT, **variables}
    done = subprocess.run(["timeout", "100", *command], env=environment, capture_output=True)
    if done.returncode != 0:
        failure = f"{variables} {command[1:]}\n{done.stderr.decode()[-2000:]}"
        if ours:
            raise Failed(failure)
        print(f"NIXL failed: {failure}", file=sys.stderr)
    results = [json.loads(line) for line in done.stdout.splitlines() if line.startswith(b"{")]
    for route in dict.fromkeys(route for result in results for route in result["routes"]):
        print(f"route: {route}", file=sys.stderr)
    return results


def requests(words: str, batched: bool, **variables: str) -> Iterator[Any]:
    """For each size: our result, and NIXL's time at the best of its settings, with those."""
    flags = ["--seconds", SECONDS, *words.split()]
    beside = ["--beside_copy"] * ("--device" in flags)
    ours = run("python_cache.py", "lanebench.nixl", [{}], *flags, *beside, ours=True, **variables)
    theirs = []
    for extra in ([{}, BATCHED] if batched else [{}]) if NIXL else []:
        arguments = NIXL, json.dumps(NIXL_SETTINGS), *flags
        results = run("python_cache.py", *arguments, ours=False, **variables, **extra)
        theirs += [(it["count"], it["times"][0], it["setting"] | extra) for it in results]
    for result in ours:
        rivals = [it[1:] for it in theirs if it[0] == result["count"]]
        yield result, min(rivals, key=lambda rival: rival[0], default=None)


def against(case: str, ours: float, name: str, theirs: float, least: float | None) -> Line:
    sides = f"{figure(ours * 1e6)} µs", f"{name} {figure(theirs * 1e6)}"
    return Line(case, *sides, theirs / ours, least)


def named(setting: dict[str, str]) -> str:
    return f"NIXL ({', '.join(map('='.join, setting.items())) or 'default'})"


def on_the_host() -> Iterator[Line]:
    cases = {61 * 128: ("61 layers x 128 pages of 2 KiB", 2.0), 1: ("one page", 1.0)}
    flags = f"--layers 61 --pages 512 --page_bytes 2048 --counts {' '.join(map(str, cases))}"
    for ours, best in requests(flags, batched=False):
        if not best:
            raise Failed("NIXL ran at none of its settings")
        case, least = cases[ours["count"]]
        yield against(case, ours["times"][0], named(best[1]), best[0], least)


def kv_cache(expandable: bool) -> Iterator[Line]:
    flags = f"--layers 32 --pages {max(PROMPTS) // 16} --page_bytes 32768 --device cuda"
    flags += f" --counts {' '.join(map(str, PROMPTS))}"
    allocator = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"} if expandable else {}
    for ours, best in requests(flags, not expandable, **allocator):
        case, (time, copy) = f"{PROMPTS[ours['count']]} tokens", ours["times"]
        yield against(case, time, "plain copy", copy, 0.75)
        if best:
            yield against(case, time, named(best[1]), best[0], None)


def beside_a_model() -> Iterator[Line]:
    results = run("python_model.py", "lanebench.nixl", [{}], SECONDS, ours=True)
    settings = json.dumps(NIXL_SETTINGS)
    theirs = run("python_model.py", NIXL, settings, SECONDS, ours=False) if NIXL else []
    for result, rival in itertools.zip_longest(results, theirs):
        ours, copy = result["pages"], result["copy"]
        for load, least, most in (
            ("alone", 0.85, None),
            ("decode", 0.8, 1.12),
            ("prefill", 0.7, 1.2),
        ):
            case, limit = f"to the {result['to']}, {load}", copy["alone"]
            speed = ours[load]
            yield Line(case, f"{speed:.1f} GB/s", f"copy alone {limit:.1f}", speed / limit, least)
            others = {"a copy": copy}
            if rival:
                others["NIXL"] = best = rival["pages"]
                name = f"{named(rival['setting'])} {best[load]:.1f}"
                yield Line(case, f"{speed:.1f} GB/s", name, speed / best[load])
            if most:
                key = f"{load} slowdown"
                notes = "; ".join(f"beside {who}: {it[key]:.2f}" for who, it in others.items())
                case = f"{case}, time of a step"
                yield Line(case, "", f"model alone ({notes})", ours[key], most=most)


def no_package(*names: str) -> str | None:
    lacking = [name for name in ("lanebench", "numpy", *names) if not find_spec(name)]
    return f"this Python has no package {lacking[0]}" if lacking else None


@functools.cache
def no_gpu() -> str | None:
    if why := no_package("torch"):
        return why
    probe = [sys.executable, "-c", "import torch; exit(not torch.cuda.is_available())"]
    return "PyTorch finds no NVIDIA GPU" if subprocess.call(probe) else None


ALL: dict[str, tuple[Callable[[], Iterator[Line]], Callable[[], str | None]]] = {
    "K1": (lambda: kv_cache(expandable=False), no_gpu),
    "K2": (lambda: kv_cache(expandable=True), no_gpu),
    "K3": (beside_a_model, no_gpu),
    "P1": (on_the_host, lambda: no_package(NIXL or "nixl_cu13")),
}
"""How each is measured, and why it cannot be."""
