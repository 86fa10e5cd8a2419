"""NIXL at its best."""

import functools
import sys

from measures import Failed, Measure, Round

PROBE = "50ms"

CHOICES = [
    ["--backend_param ucx_error_handling_mode=none"],
    ["--progress_threads 4", "--progress_threads 8"],
    ["NIXL_UCX_SGL_ENABLE=1"],
]
"""What its experts change. One of each list may be added to the default."""


@functools.cache
def best_settings(lanebench: str, flags: str) -> str:
    """Keeps each choice that works and is faster than those before, by one short probe each."""

    def probe(settings: str) -> float:
        try:
            row = Round(lanebench, PROBE).row(f"{flags} {settings}")
        except Failed:
            return 0
        return float(row["bandwidth_gb_s"])

    speed, best = probe(""), ""
    for options in CHOICES:
        tried = [f"{best} {option}".strip() for option in options]
        speed, best = max((speed, best), *((probe(it), it) for it in tried), key=lambda it: it[0])
    print(f"NIXL takes {best or 'its default'} for {flags.strip()}", file=sys.stderr)
    return best


def bandwidth(flags: str) -> Measure:
    """It gets prepared lists, which let it merge."""
    flags += " --worker_type nixl --prepared_xfer"

    def take(this: Round) -> float:
        return float(this.row(f"{flags} {best_settings(this.lanebench, flags)}")["bandwidth_gb_s"])

    return Measure((take,))
