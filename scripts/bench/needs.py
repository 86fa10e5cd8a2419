"""What a target needs beyond the lanebench binary."""

import functools
import json
import shutil
import subprocess

PACKAGES = {"ucx_perftest": "ucx-utils", "fio": "fio", "tc": "iproute2"}


@functools.cache
def missing(need: str, lanebench: str) -> str | None:
    """Why `need` is not there, if it is not. It is a provider, backend, worker or program."""
    if need in PACKAGES:
        return None if shutil.which(need) else f"no {need}; Debian has it in {PACKAGES[need]}"
    if need == "nixl":
        command = [lanebench, "run", "--worker_type", need, "--block_size", "1", "--num_iter", "1"]
        trial = subprocess.run(command, capture_output=True, text=True)
        return trial.stderr.strip() if trial.returncode != 0 else None
    found = _inventory(lanebench).get(need.lower())
    return None if found else f"no {need}; see `lanebench devices`"


@functools.cache
def _inventory(lanebench: str) -> dict[str, bool]:
    command = [lanebench, "devices", "--json", "-"]
    devices = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    entries = devices["providers"] + devices["backends"]
    return {entry["name"].lower(): entry["available"] for entry in entries}
