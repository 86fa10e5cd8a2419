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
            variables = [word for word in flags.split() if word.startswith("UCX_")]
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


def bandwidth(*alternatives: str) -> Measure:
    def of(flags: str) -> Callable[[Round], float]:
        return lambda this: float(this.row(flags)["bandwidth_gb_s"])

    return Measure(tuple(map(of, alternatives)))


def plain_copy(flags: str) -> Measure:
    return Measure((lambda this: float(this.row(flags)["limit_gb_s"]),))


def constant(value: float, unit: str) -> Measure:
    return Measure((lambda _: value,), unit)


def _loop_cost(this: Round) -> float:
    return float(subprocess.check_output([this.lanebench, "overhead"]))


def _default_run(this: Round) -> tuple[float, float]:
    """Seconds from start to exit, and the MiB of the largest process."""
    began = time.monotonic()
    with subprocess.Popen([this.lanebench, "run"], stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise Failed("lanebench run")
    return time.monotonic() - began, usage.ru_maxrss / 1024


LOOP_COST = Measure((_loop_cost,), "ns")
DEFAULT_RUN_TIME = Measure((lambda this: _default_run(this)[0],), "s")
DEFAULT_RUN_MEMORY = Measure((lambda this: _default_run(this)[1],), "MiB")
