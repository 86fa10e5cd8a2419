"""What a target needs beyond the lanebench binary."""

import functools
import json
import shutil
import subprocess


@functools.cache
def missing(need: str, lanebench: str) -> str | None:
    """Why `need` is not there, or None if it is. It names a provider, backend or program."""
    if need == "ucx_perftest":
        return None if shutil.which(need) else f"no {need}; Debian has it in ucx-utils"
    found = _inventory(lanebench).get(need.lower())
    return None if found else f"no {need}; see `lanebench devices`"


@functools.cache
def _inventory(lanebench: str) -> dict[str, bool]:
    command = [lanebench, "devices", "--json", "-"]
    devices = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    entries = devices["providers"] + devices["backends"]
    return {entry["name"].lower(): entry["available"] for entry in entries}
