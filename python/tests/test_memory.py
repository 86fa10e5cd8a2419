"""What can be registered, how long it lives, and what is refused."""

import gc
import mmap
import os
import pickle
import random
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from lanebench import nixl
from sides import PAGE, Side, finish, pattern, until


class OnlyDlpack:
    def __init__(self, array: np.ndarray) -> None:
        self.__dlpack__ = array.__dlpack__


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: [it], memoryview, OnlyDlpack])
def test_a_tensor_lives_until_it_is_deregistered(near: Side, wrap: Callable[..., Any]) -> None:
    array = np.zeros((3, PAGE // 8, 2), "f4")[1:2]
    alive, agent = weakref.ref(array), near.agent
    entries = list(agent.register_memory(wrap(array)))
    assert entries == [(array.ctypes.data, PAGE, 0, b"")]
    first_page = agent.get_xfer_descs(near.layers[0][0])
    handle = agent.initialize_xfer("READ", agent.get_xfer_descs(wrap(array)), first_page, "near")
    unreleased = agent.prep_xfer_dlist("", wrap(array)), agent.prep_xfer_dlist("near", wrap(array))
    del array
    finish(agent, handle)
    assert alive().tobytes() == pattern("near")[0].tobytes()

    agent.deregister_memory(agent.get_reg_descs(entries, "DRAM"))
    assert alive() is None
    with pytest.raises(nixl.nixlNotFoundError, match="deregistered"):
        agent.transfer(handle)
    with pytest.raises(nixl.nixlNotFoundError, match="deregistered"):
        agent.make_prepped_xfer("READ", unreleased[0], [0], unreleased[1], [0])


@pytest.mark.parametrize("wrap", [lambda it: it, OnlyDlpack])
def test_a_tensor_with_gaps_is_refused(near: Side, wrap: Callable[..., Any]) -> None:
    for array in np.zeros((4, 4)).T, np.zeros(8)[::2], np.zeros(8)[::-1]:
        assert near.agent.get_reg_descs(wrap(array)) is None
        with pytest.raises(TypeError, match="contiguous"):
            near.agent.register_memory(wrap(array))


def test_memory_that_python_relies_on_is_refused(near: Side) -> None:
    frozen = np.frombuffer(bytes(8), "u1")
    for buffer in b"constant", frozen, np.array([None]), np.zeros(1, [("a", "i8"), ("b", "O")]):
        with pytest.raises(TypeError, match="writable, and hold no Python objects"):
            near.agent.register_memory(buffer)
    assert near.agent.register_memory(np.zeros(1, [("Offset", "i8")]))[0][1] == 8


def test_addresses_must_be_writable_memory_and_a_list_is_all_or_nothing(near: Side) -> None:
    good = np.zeros(8, "u1")
    with mmap.mmap(-1, 4096, prot=mmap.PROT_READ) as fixed:
        read_only = np.frombuffer(fixed, "u1").ctypes.data
        for bad in (0, 8), (8, 8), (read_only, 8), (good.ctypes.data, 1 << 46), (2**64 - 1, 8):
            entries = [(good.ctypes.data, 8, 0, ""), (*bad, 0, "")]
            with pytest.raises(nixl.nixlInvalidParamError):
                near.agent.register_memory(entries, "DRAM")
    assert not near.agent.check_remote_metadata("near", near.agent.get_xfer_descs(good))
    with pytest.raises(nixl.nixlNotFoundError):
        near.agent.deregister_memory(near.agent.get_reg_descs([near.layers[0], good]))
    assert near.agent.check_remote_metadata("near", near.registered.trim())


def test_registrations_may_overlap_repeat_and_be_empty(near: Side) -> None:
    whole = np.zeros(100, "u1")
    parts = near.agent.register_memory([whole[10:20], whole[10:20], whole[:0]])
    known = near.agent.get_xfer_descs(whole[15:50])
    assert not near.agent.check_remote_metadata("near", known)
    near.agent.register_memory(whole)
    assert near.agent.check_remote_metadata("near", known)
    near.agent.deregister_memory(parts)
    assert near.agent.check_remote_metadata("near", known)


def test_pages_go_to_a_file_and_back(near: Side, tmp_path: Path) -> None:
    with open(tmp_path / "pages", "w+b") as file:
        stored = near.agent.register_memory([(PAGE, 2 * PAGE, file.fileno(), "")], "FILE")
        remote = near.agent.prep_xfer_dlist(
            "near", np.uint64([[PAGE, PAGE, file.fileno(), PAGE, 2]]), "FILE"
        )
        local = near.agent.prep_xfer_dlist("", *near.rows())
        finish(near.agent, near.agent.make_prepped_xfer("WRITE", local, [30, 2], remote, [1, 0]))
        assert file.read() == bytes(PAGE) + pattern("near")[[2, 30]].tobytes()
        finish(near.agent, near.agent.make_prepped_xfer("READ", local, [0], remote, [1]))
        assert np.array_equal(near.contents()[0], pattern("near")[30])
        near.agent.deregister_memory(stored)
    with pytest.raises(nixl.nixlInvalidParamError, match="Bad file descriptor"):
        near.agent.register_memory([(0, 1, 1 << 20, "")], "FILE")


def test_a_dropped_agent_leaves_no_thread_descriptor_or_tensor() -> None:
    def held() -> list[int]:
        gc.collect()
        return [len(os.listdir(f"/proc/self/{what}")) for what in ("fd", "task")]

    before = held()
    one, two = Side("one", enable_listen_thread=True, listen_port=0), Side("two")
    one.agent.add_remote_agent(two.metadata())
    finish(one.agent, handle := one.request("WRITE", "two", two, [0], [0]))
    layers = [weakref.ref(side.layers[0]) for side in (one, two)]
    del one, two
    handle.release()
    until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))
    assert [layer() for layer in layers] == [None, None]


def test_a_serialized_list_runs_no_code(near: Side) -> None:
    with pytest.raises(nixl.nixlMismatchError, match="getpid"):
        near.agent.deserialize_descs(pickle.dumps(os.getpid))


def test_what_is_missing_says_so(near: Side) -> None:
    for attempt in [
        lambda: near.agent.create_backend("GDS"),
        lambda: Side("configured", backends=["UCCL"]),
        lambda: Side("mixed", backends=["GDS", "UCX"]).call("get_new_notifs", ["GDS"]),
        lambda: near.agent.register_memory([(0, 1, 0, "key")], "OBJ"),
        lambda: near.agent.prep_mem_view(near.registered.trim()),
        lambda: near.agent.send_local_metadata(),
        lambda: near.agent.agent,
    ]:
        with pytest.raises(nixl.nixlNotSupportedError, match="^NIXL_ERR_NOT_SUPPORTED: "):
            attempt()


def test_wrong_arguments_raise_and_harm_nothing(near: Side) -> None:
    agent, other, chance = near.agent, Side("other"), random.Random(1)
    local, remote = near.lists("near", near)
    handle = agent.make_prepped_xfer("READ", local, [0], remote, [0])
    huge = np.full((2, 5), 2**64 - 1, "u8")
    endless = np.uint64([[near.cache[0][0], 1, 0, 0, 2**64 - 1]])
    values = [None, -1, 2**70, 1.5, "", "\udc80", b"\xff", [], [()], [(-1, 2, 3)], [[0]], object()]
    values += [
        huge,
        huge[:, :3],
        endless,
        np.zeros(()),
        *other.lists("other", other),
        remote,
        local,
    ]
    calls = {
        "prep_xfer_dlist": ["near", *near.rows()],
        "make_prepped_xfer": ["READ", local, [0], remote, [0], b""],
        "initialize_xfer": ["READ", near.cache.trim(), near.cache.trim(), "near", b""],
        "register_memory": [[(8, 8, 0, "")], "VRAM"],
        "add_remote_agent": [b""],
        "check_remote_metadata": ["near", None],
        "check_xfer_state": [handle],
        "transfer": [handle, b""],
        "send_notif": ["near", b""],
    }
    for method, good in calls.items():
        for _ in range(150):
            arguments = [chance.choice(values) if chance.random() < 0.4 else it for it in good]
            # A panic is no Exception.
            with suppress(Exception):
                getattr(agent, method)(*arguments)
    finish(agent, near.request("READ", "near", near, [0], [1]))
    assert np.array_equal(near.contents(), pattern("near")[[1, *range(1, 48)]])
