"""The real NIXL as a judge. It is in the directory `TEST_REAL_NIXL`."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lanebench import nixl
from lanebench.nixl import nixlMismatchError, nixlRemoteDisconnectError
from sides import Side, until

TRANSCRIPT = str(Path(__file__).with_name("transcript.py"))
REAL = {"UCX_NET_DEVICES": "lo", "UCX_MODULES": "^efa", "NIXL_LOG_LEVEL": "FATAL"}


def environment_of(*, real: bool) -> dict[str, str]:
    return os.environ | (REAL | {"PYTHONPATH": os.environ["TEST_REAL_NIXL"]} if real else {})


def printed(*arguments: str, real: bool) -> list[str]:
    command, environment = [sys.executable, *arguments], environment_of(real=real)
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


def test_meeting_its_listener_names_the_remedy_in_both_directions(
    caplog: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(logging.getLogger("nixl"), "propagate", True)
    near = Side("near", enable_listen_thread=True, listen_port=18891)
    code = (
        "from nixl_cu12 import *; it = nixl_agent('a', nixl_agent_config(True, True, 18892));"
        "it.send_local_metadata('127.0.0.1', 18891); input()"
    )
    command, environment = [sys.executable, "-c", code], environment_of(real=True)
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE) as real:
        until(lambda: "both ends must be lanebench's" in caplog.text)
        with pytest.raises(nixlRemoteDisconnectError, match="both ends must be lanebench's"):
            near.agent.fetch_remote_metadata("a", "127.0.0.1", 18892)
        real.communicate(b"\n")


def test_nothing_is_public_but_its_names_and_the_additions(near: Side) -> None:
    listing = (
        "from nixl_cu12 import _api, _bindings, _utils, logging; it = _api.nixl_agent('a');"
        "print('seen', *(n for m in (_api, _bindings, _utils, logging, it) for n in dir(m)))"
    )
    ours = {name for it in (nixl, near.agent) for name in dir(it) if name[0] != "_"}
    theirs = printed("-c", listing, real=True)[0].split()
    assert ours.difference(theirs) == {"get_routes", "query_xfer_route"}
