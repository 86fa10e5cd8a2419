"""The real NIXL as a judge. It is in the directory `TEST_REAL_NIXL`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from lanebench.nixl import nixlMismatchError
from sides import Side

TRANSCRIPT = str(Path(__file__).with_name("transcript.py"))
REAL = {"UCX_NET_DEVICES": "lo", "UCX_MODULES": "^efa", "NIXL_LOG_LEVEL": "FATAL"}


def printed(*arguments: str, real: bool) -> list[str]:
    changes = REAL | {"PYTHONPATH": os.environ["TEST_REAL_NIXL"]} if real else {}
    command, environment = [sys.executable, *arguments], os.environ | changes
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return [line[5:] for line in done.stdout.splitlines() if line.startswith("seen ")]


def test_one_script_sees_the_same_of_both() -> None:
    listing = (
        "from nixl_cu12 import *; print('seen', *(n for n in vars(nixl_agent) if n[0] != '_'))"
    )
    methods = printed("-c", listing, real=True)[0].split()
    theirs = printed(TRANSCRIPT, "nixl_cu12", *methods, real=True)
    ours = printed("-m", "lanebench.nixl", sys.executable, TRANSCRIPT, "nixl", *methods, real=False)
    assert len(methods) >= 39 and len(theirs) > 70
    assert ours == theirs


def test_its_metadata_is_refused_with_the_remedy(near: Side) -> None:
    export = "from nixl_cu12 import *; print('seen', nixl_agent('a').get_agent_metadata().hex())"
    with pytest.raises(nixlMismatchError, match="both ends must be lanebench's"):
        near.agent.add_remote_agent(bytes.fromhex(printed("-c", export, real=True)[0]))
