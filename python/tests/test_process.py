"""The launcher, the listener, forks and exits."""

import socket
import subprocess
import sys
import threading
import tomllib
from pathlib import Path

import pytest

from lanebench import nixl
from sides import Side

LAUNCH = ["-m", "lanebench.nixl"]


def python(*arguments: str) -> subprocess.CompletedProcess[str]:
    command, here = [sys.executable, *arguments], Path(__file__).parent
    return subprocess.run(command, capture_output=True, text=True, cwd=here, timeout=120)


def test_the_launcher_reaches_children_and_nothing_else_shadows_nixl() -> None:
    child = (
        "import nixl_rocm._bindings, nixl.logging; from nixl._api import nixl_agent as it;"
        "import lanebench.nixl; assert it is lanebench.nixl.nixl_agent is nixl.nixl_agent; exit(7)"
    )
    parent = f"import subprocess, sys; exit(subprocess.call([sys.executable, '-c', {child!r}]))"
    assert python(*LAUNCH, sys.executable, "-c", parent).returncode == 7
    assert "No module named 'nixl'" in python("-c", "import lanebench.nixl, nixl").stderr


def test_the_launcher_says_what_is_wrong() -> None:
    nothing, script = python(*LAUNCH), python(*LAUNCH, "sides.py")
    assert (nothing.returncode, nothing.stderr[:6]) == (2, "usage:")
    assert script.returncode == 127 and "put `python` before a script" in script.stderr


def test_the_example_in_the_manual_runs() -> None:
    page = (Path(__file__).parents[2] / "docs/python.md").read_text()
    done = python("-c", page.split("```python\n")[1].split("```")[0])
    assert done.returncode == 0, done.stderr


def test_each_peers_route_is_logged_once() -> None:
    code = (
        "import sides; it = sides.Side('a'); [it.request('READ', 'a', it, [0], [1]) for _ in 'ab']"
    )
    assert python("-c", code).stderr.count("peer a: READ DRAM to DRAM goes by ipc/memcpy (") == 1


def test_a_listener_names_the_port_that_it_was_given() -> None:
    code = "import sides; it = sides.Side('a', enable_listen_thread=True, listen_port=0); input()"
    command, pipe = [sys.executable, "-c", code], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdin=pipe, stderr=pipe) as far:
        port = next(line for line in far.stderr if b"listening on port" in line).split()[-1]
        Side("near").agent.fetch_remote_metadata("a", "127.0.0.1", int(port))
        far.communicate(b"\n")


def test_the_interpreter_exits_while_threads_transfer() -> None:
    done = python(
        "-c",
        """if True:
        import sides, threading, contextlib
        one, two = sides.Side("one", enable_listen_thread=True, listen_port=0), sides.Side("two")
        one.agent.add_remote_agent(two.metadata())
        busy = threading.Barrier(4)
        def transfer():
            sides.finish(one.agent, one.request("WRITE", "two", two, [0], [1]))
        def work():
            transfer(), busy.wait()
            while True:
                with contextlib.suppress(Exception):
                    transfer()
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        busy.wait()
        """,
    )
    assert done.returncode == 0 and "Error" not in done.stderr, done.stderr


def test_a_forked_child_leaves_its_parents_agent_alone_and_makes_its_own() -> None:
    done = python(
        "-c",
        """if True:
        import os, sides, pytest, lanebench.nixl as nixl
        one, two = sides.Side("one", enable_listen_thread=True, listen_port=0), sides.Side("two")
        one.agent.add_remote_agent(two.metadata())
        handle = one.request("WRITE", "two", two, [0], [1])
        if os.fork() == 0:
            with pytest.raises(nixl.nixlNotAllowedError, match="fork"):
                one.agent.transfer(handle)
            own = sides.Side("own")
            sides.finish(own.agent, own.request("READ", "own", own, [0], [1]))
        else:
            assert os.wait()[1] == 0
            sides.finish(one.agent, handle)
            assert (two.contents()[1] == one.contents()[0]).all()
        """,
    )
    assert done.returncode == 0, done.stderr


def test_a_listener_survives_a_stranger_and_its_port_is_taken(near: Side) -> None:
    far = Side("far", enable_listen_thread=True, listen_port=18890)
    with socket.create_connection(("127.0.0.1", 18890)) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert stranger.recv(1) == b""
    with pytest.raises(nixl.nixlNotFoundError, match="is 'far'"):
        near.agent.fetch_remote_metadata("another", "127.0.0.1", 18890)
    near.agent.send_partial_agent_metadata(near.cache, ip_addr="127.0.0.1", port=18890)
    assert far.agent.check_remote_metadata("near", near.cache.trim())
    with pytest.raises(nixl.nixlBackendError, match="port 18890"):
        Side("second", enable_listen_thread=True, listen_port=18890)
    del far
    heir = Side("heir", enable_listen_thread=True, listen_port=18890)
    near.agent.fetch_remote_metadata("heir", "127.0.0.1", 18890)
    assert near.agent.check_remote_metadata("heir", heir.cache.trim())


def test_a_listener_of_another_kind_is_named(near: Side) -> None:
    def answer(server: socket.socket) -> None:
        with server.accept()[0] as connection, connection.makefile("rb") as request:
            request.read()
            connection.sendall(b"something else")

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, args=[server]).start()
        with pytest.raises(nixl.nixlRemoteDisconnectError, match="is not lanebench.nixl"):
            near.agent.fetch_remote_metadata("far", *server.getsockname())


@pytest.mark.parametrize("text", ["0", "-1", "nan", "1e99", "1,5", "5m"])
def test_a_wrong_timeout_is_quoted(text: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LANEBENCH_TIMEOUT", text)
    with pytest.raises(ValueError, match=f"LANEBENCH_TIMEOUT .* '{text}'"):
        Side("near")


def test_the_package_has_the_version_of_the_crates() -> None:
    root = Path(__file__).parents[2]
    python, rust = (
        tomllib.loads((root / it).read_text()) for it in ("pyproject.toml", "Cargo.toml")
    )
    assert python["project"]["version"] == rust["workspace"]["package"]["version"]
