"""Ways to get one figure."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


class Failed(Exception):
    """Something that should have worked did not."""


@dataclass
class Round:
    """One pass over a target. A row is run once, so its figure and its limit belong together."""

    lanebench: str
    duration: str
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)

    def row(self, flags: str) -> dict[str, Any]:
        """Words such as `UCX_TLS=tcp` are set in the environment."""
        if flags not in self.rows:
            variables = [word for word in flags.split() if word.startswith(("UCX_", "NIXL_"))]
            words = [word for word in flags.split() if word not in variables]
            command = ["env", *variables, self.lanebench, "run", *words]
            command += ["--duration", self.duration]
            done = subprocess.run([*command, "--json", "-"], capture_output=True, text=True)
            if done.returncode != 0:
                raise Failed(f"lanebench run {flags}\n{done.stderr}")
            (self.rows[flags],) = json.loads(done.stdout)["rows"]
        return self.rows[flags]


@dataclass(frozen=True)
class Measure:
    """Alternatives are each taken in every round, and the one with the best median counts."""

    alternatives: tuple[Callable[[Round], float], ...]
    unit: str = "GB/s"


def bandwidth(flags: str) -> Measure:
    return Measure((lambda this: float(this.row(flags)["bandwidth_gb_s"]),))


def decode_step(flags: str, field: str) -> Measure:
    return Measure((lambda this: float(this.row(flags)["beside_compute"][field]),), "ms")


def plain_copy(flags: str) -> Measure:
    return Measure((lambda this: float(this.row(flags)["limit_gb_s"]),))


def constant(value: float, unit: str) -> Measure:
    return Measure((lambda _: value,), unit)


def _loop_cost(this: Round) -> float:
    return float(subprocess.check_output([this.lanebench, "overhead"]))


def time_and_memory(this: Round, flags: str = "") -> tuple[float, float]:
    """Seconds from a run's start to its exit, and the MiB of its largest process."""
    began, command = time.monotonic(), [this.lanebench, "run", *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise Failed(f"lanebench run {flags}")
    return time.monotonic() - began, usage.ru_maxrss / 1024


def time_per_descriptor(flags: str, batch: int) -> Measure:
    def take(this: Round) -> float:
        row = this.row(f"{flags} --batch_size {batch}")
        return float(row["seconds"] / row["requests"]) / batch * 1e9

    return Measure((take,), "ns")


def memory_per_descriptor(flags: str, batch: int) -> Measure:
    """What the batch takes beyond one of two blocks, so that fixed costs drop out."""

    def take(this: Round) -> float:
        fixed, whole = (
            time_and_memory(this, f"{flags} --batch_size {count} --num_iter 2")[1]
            for count in (2, batch)
        )
        if whole <= fixed:
            raise Failed(f"the descriptors do not show in the peak memory of: {flags}")
        return (whole - fixed) * (1 << 20) / batch

    return Measure((take,), "B")


LOOP_COST = Measure((_loop_cost,), "ns")
DEFAULT_RUN_TIME = Measure((lambda this: time_and_memory(this)[0],), "s")
DEFAULT_RUN_MEMORY = Measure((lambda this: time_and_memory(this)[1],), "MiB")
