"""Keeps one row of `lanebench run` going, and fails if its processes grow.

Every request is built anew, from memory that is registered anew, and is notified. Further
arguments go to `lanebench run`, and choose the path.

With --churn it watches a server whose 64 peers freeze, die and come back instead: the engine's
example of that name.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

REBUILT = (
    "--block_size 4K --batch_size 64 --layout scattered --total_buffer_size 16M "
    "--pipeline_depth 4 --recreate_xfer --reregister_mem --notify --warmup_iter 1"
)
# How much each count may grow. The allocator's heaps settle slowly, and mappings come and go.
SLACK = {"processes": 0, "KiB resident": 1024, "descriptors": 2, "threads": 0, "mappings": 4}


def family(pid: int) -> Iterator[Path]:
    process = Path(f"/proc/{pid}")
    yield process
    for children in process.glob("task/*/children"):
        for child in children.read_text().split():
            yield from family(int(child))


def alone(pid: int) -> Iterator[Path]:
    yield Path(f"/proc/{pid}")


def census(processes: Iterator[Path]) -> dict[str, int]:
    counts = dict.fromkeys(SLACK, 0)
    for process in processes:
        counts["processes"] += 1
        status = (process / "status").read_text()
        counts["KiB resident"] += int(status.partition("VmRSS:")[2].split()[0])
        counts["descriptors"] += len(list((process / "fd").iterdir()))
        counts["threads"] += len(list((process / "task").iterdir()))
        counts["mappings"] += len((process / "maps").read_text().splitlines())
    return counts


def watch(
    command: list[str], seconds: int, whom: Callable[[int], Iterator[Path]]
) -> tuple[str, list[dict[str, int]]]:
    """The output, and a census each second of the timed phase: the command's last `seconds`."""
    samples = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        while run.poll() is None:
            # A process or a thread may end while it is being counted.
            with contextlib.suppress(OSError, IndexError):
                samples[time.monotonic()] = census(whom(run.pid))
            time.sleep(1)
        output, end = run.communicate()[0], time.monotonic()
    if run.returncode != 0:
        sys.exit(run.returncode)
    return output, [counts for at, counts in samples.items() if end - seconds + 5 < at < end - 5]


def typical(samples: list[dict[str, int]]) -> dict[str, int]:
    return {name: statistics.median_low(sample[name] for sample in samples) for name in SLACK}


def soak_row(lanebench: str, flags: list[str], seconds: int) -> list[dict[str, int]]:
    command = [lanebench, "run", *REBUILT.split(), *flags, "--json", "-", f"--duration={seconds}s"]
    result, samples = watch(command, seconds, family)
    (row,) = json.loads(result)["rows"]
    print(f"{row['route']['name']}: {row['requests']} requests, verified: {row['verified']}")
    if typical(samples)["processes"] < 2:
        sys.exit("the ranks were not counted; the kernel must list /proc/PID/task/TID/children")
    return samples


def soak_churn(lanebench: str, backend: str, seconds: int) -> list[dict[str, int]]:
    example = Path(lanebench).parent / "examples" / "churn"
    if not example.exists():
        sys.exit(f"there is no {example}; run `cargo build --release --example churn`")
    summary, samples = watch([str(example), str(seconds), backend], seconds, alone)
    print(summary, end="")
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--lanebench", default="target/release/lanebench", metavar="PATH")
    parser.add_argument("--seconds", type=int, default=600, help="of the timed phase")
    parser.add_argument("--churn", metavar="BACKEND")
    options, flags = parser.parse_known_args()
    if options.seconds < 30:
        parser.error("--seconds must be 30 or more")
    if options.churn and flags:
        parser.error("--churn takes no flags of `lanebench run`")
    if options.churn:
        samples = soak_churn(options.lanebench, options.churn, options.seconds)
    else:
        samples = soak_row(options.lanebench, flags, options.seconds)
    first, last = typical(samples[:9]), typical(samples[-9:])
    for name in SLACK:
        print(f"{name}: {first[name]} at first, {last[name]} at last")
    return int(any(last[name] > first[name] + slack for name, slack in SLACK.items()))


if __name__ == "__main__":
    sys.exit(main())
