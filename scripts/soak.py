"""Keeps one row of `lanebench run` going, and fails if its processes grow.

Every request is built anew, from memory that is registered anew, and is notified. Further
arguments go to `lanebench run`, and choose the path.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

CHURN = (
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


def census(pid: int) -> dict[str, int]:
    """Summed over a process and its descendants."""
    counts = dict.fromkeys(SLACK, 0)
    for process in family(pid):
        counts["processes"] += 1
        status = (process / "status").read_text()
        counts["KiB resident"] += int(status.partition("VmRSS:")[2].split()[0])
        counts["descriptors"] += len(list((process / "fd").iterdir()))
        counts["threads"] += len(list((process / "task").iterdir()))
        counts["mappings"] += len((process / "maps").read_text().splitlines())
    return counts


def watch(run: subprocess.Popen[bytes], seconds: int) -> list[dict[str, int]]:
    """A census each second of the timed phase, which takes the run's last `seconds`."""
    samples = {}
    while run.poll() is None:
        # A process or a thread may end while it is being counted.
        with contextlib.suppress(OSError, IndexError):
            samples[time.monotonic()] = census(run.pid)
        time.sleep(1)
    end = time.monotonic()
    return [counts for at, counts in samples.items() if end - seconds + 5 < at < end - 5]


def typical(samples: list[dict[str, int]]) -> dict[str, int]:
    return {name: statistics.median_low(sample[name] for sample in samples) for name in SLACK}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--lanebench", default="target/release/lanebench", metavar="PATH")
    parser.add_argument("--seconds", type=int, default=600, help="of the timed phase")
    options, flags = parser.parse_known_args()
    if options.seconds < 30:
        parser.error("--seconds must be 30 or more")
    command = [options.lanebench, "run", *CHURN.split(), *flags, "--json", "-"]
    with subprocess.Popen(
        [*command, f"--duration={options.seconds}s"], stdout=subprocess.PIPE
    ) as run:
        samples = watch(run, options.seconds)
        result = run.communicate()[0]
    if run.returncode != 0:
        return run.returncode
    (row,) = json.loads(result)["rows"]
    print(f"{row['route']['name']}: {row['requests']} requests, verified: {row['verified']}")
    first, last = typical(samples[:9]), typical(samples[-9:])
    if last["processes"] < 2:
        sys.exit("the ranks were not counted; the kernel must list /proc/PID/task/TID/children")
    for name in SLACK:
        print(f"{name}: {first[name]} at first, {last[name]} at last")
    return int(any(last[name] > first[name] + slack for name, slack in SLACK.items()))


if __name__ == "__main__":
    sys.exit(main())
