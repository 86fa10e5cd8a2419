"""Measures the speed targets of `lanebench.nixl`, beside NIXL's own class where that is installed.

P1 needs NumPy, and K1 to K3 need PyTorch and an NVIDIA GPU. Exits with 1 if a target is missed or
one of our runs fails. Use an otherwise idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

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
TOKENS_IN_A_PAGE = 8
"""A page of 32 KiB holds the keys or the values of 16 tokens, in one of 32 layers."""


class Line(NamedTuple):
    case: str
    ours: str
    against: str
    ratio: float
    least: float | None = None
    most: float | None = None


def run(script: str, *arguments: object, ours: bool, **variables: str) -> list[dict[str, Any]]:
    """What it printed. NIXL may fail at some setting, and then counts as far as it came."""
    command = [sys.executable, str(Path(__file__).with_name(script)), *map(str, arguments)]
    environment = {**os.environ, **ENVIRONMENT, **variables}
    done = subprocess.run(["timeout", "100", *command], env=environment, capture_output=True)
    if done.returncode != 0:
        print(f"failed: {variables} {command[1:]}\n{done.stderr.decode()[-2000:]}", file=sys.stderr)
        if ours:
            sys.exit(1)
    results = [json.loads(line) for line in done.stdout.splitlines() if line.startswith(b"{")]
    for route in dict.fromkeys(route for result in results for route in result["routes"]):
        print(f"route: {route}", file=sys.stderr)
    return results


def requests(flags: list[str], nixl: bool, batched: bool, **variables: str) -> Iterator[Any]:
    """For each size: our result, and NIXL's line at the best of its settings."""
    beside = ["--beside_copy"] * ("--device" in flags)
    ours = run("python_cache.py", "lanebench.nixl", [{}], *flags, *beside, ours=True, **variables)
    theirs = []
    for extra in ([{}, BATCHED] if batched else [{}]) if nixl else []:
        arguments = NIXL, json.dumps(NIXL_SETTINGS), *flags
        results = run("python_cache.py", *arguments, ours=False, **variables, **extra)
        theirs += [(it["count"], it["times"][0], it["setting"] | extra) for it in results]
    for result in ours:
        rivals = [it[1:] for it in theirs if it[0] == result["count"]]
        yield result, min(rivals, key=lambda rival: rival[0], default=None)


def against(case: str, ours: float, name: str, theirs: float, least: float | None) -> Line:
    return Line(case, f"{ours * 1e6:.1f} µs", f"{name} {theirs * 1e6:.1f}", theirs / ours, least)


def named(setting: dict[str, str]) -> str:
    return f"NIXL ({', '.join(map('='.join, setting.items())) or 'default'})"


def on_the_host(options: argparse.Namespace) -> Iterator[Line]:
    cases = {61 * 128: ("61 layers x 128 pages of 2 KiB", 2.0), 1: ("one page", 1.0)}
    flags = f"--layers 61 --pages 512 --page_bytes 2048 --seconds {options.seconds} --counts"
    for ours, best in requests([*flags.split(), *map(str, cases)], options.nixl, batched=False):
        case, least = cases[ours["count"]]
        if best:
            yield against(case, ours["times"][0], named(best[1]), best[0], least)
        else:
            print(f"{case}: {ours['times'][0] * 1e6:.1f} µs, and no NIXL", file=sys.stderr)


def kv_cache(options: argparse.Namespace, expandable: bool) -> Iterator[Line]:
    counts = {32 * tokens // TOKENS_IN_A_PAGE: tokens for tokens in options.tokens}
    flags = f"--layers 32 --pages {max(counts) // 16} --page_bytes 32768 --device {options.device}"
    flags += f" --seconds {options.seconds} --counts {' '.join(map(str, counts))}"
    allocator = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"} if expandable else {}
    for ours, best in requests(flags.split(), options.nixl, not expandable, **allocator):
        case, (time, copy) = f"{counts[ours['count']]} tokens", ours["times"]
        yield against(case, time, "contiguous copy", copy, 0.75)
        if best:
            yield against(case, time, named(best[1]), best[0], None)


def beside_a_model(options: argparse.Namespace) -> Iterator[Line]:
    for result in run("python_model.py", options.seconds, ours=True):
        ours, copy = result["ours"], result["copy"]
        for load, least, most in (
            ("alone", 0.85, None),
            ("decode", 0.8, 1.12),
            ("prefill", 0.7, 1.2),
        ):
            case, limit = f"to the {result['to']}, {load}", copy["alone"]
            speed = ours[load]
            yield Line(case, f"{speed:.1f} GB/s", f"copy alone {limit:.1f}", speed / limit, least)
            if most:
                slowed, by_copy = ours[f"{load} slowdown"], copy[f"{load} slowdown"]
                note = f"model alone (beside a copy: {by_copy:.2f})"
                yield Line(f"{case}, time of a step", "", note, slowed, most=most)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="targets, or their first letters; default all")
    parser.add_argument("--seconds", type=float, default=0.25, help="for each figure")
    parser.add_argument("--tokens", type=int, nargs="+", default=[16, 128, 1024, 8192])
    parser.add_argument("--device", default="cuda", help="for K1 and K2")
    parser.add_argument("--no_nixl", dest="nixl", action="store_false", default=bool(NIXL))
    options = parser.parse_args()
    targets = {
        "K1": kv_cache(options, expandable=False),
        "K2": kv_cache(options, expandable=True),
        "K3": beside_a_model(options),
        "P1": on_the_host(options),
    }
    chosen = [name for name in targets if name.startswith(tuple(options.names) or "")]
    if not chosen:
        parser.error(f"the targets are {' '.join(targets)}")

    print("| Target | Case | lanebench | Against | Ratio | Goal |\n|---|---|---|---|---|---|")
    all_met = True
    for name in chosen:
        for case, ours, theirs, ratio, least, most in targets[name]:
            goal = f"≥ {least:g}" if least else f"≤ {most:g}" if most else ""
            if not (least or 0) <= ratio <= (most or ratio):
                goal, all_met = f"{goal}, **missed**", False
            print(f"| {name} | {case} | {ours} | {theirs} | {ratio:.2f} | {goal} |", flush=True)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
