"""Transfers between processes and hosts, and what becomes of them when a peer changes."""

import os
import random
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lanebench import nixl
from sides import LAYERS, PAGE, PAGES, Elsewhere, Side, finish, pattern, until


def test_any_list_names_the_blocks_that_it_would_if_expanded(near: Side) -> None:
    """Both sides are listed block by block, mostly at even strides, which are joined into rows."""
    chance, other = random.Random(1), Side("other", capture_telemetry=True)
    other.agent.add_remote_agent(near.metadata())
    source = pattern("near").reshape(LAYERS, -1)
    for _ in range(200):
        blocks, expected, end = [], [], 0
        for _ in range(chance.randint(1, 6)):
            layer, start = chance.randrange(LAYERS), chance.randrange(100)
            size, stride = chance.choice([8, 8, 24]), chance.choice([0, 4, 8, 24, 32])
            for offset in (start + step * stride for step in range(chance.randint(1, 9))):
                ours, theirs = other.cache[0][0] + end, near.cache[layer][0] + offset
                blocks.append([(ours, size, 0), (theirs, size, 0)])
                expected.append(source[layer, offset : offset + size])
                end += size
        ours, theirs = np.array(blocks, "u8").swapaxes(0, 1)
        order = chance.sample(range(len(blocks)), len(blocks))
        local = other.agent.prep_xfer_dlist("", ours, "DRAM")
        remote = other.agent.prep_xfer_dlist("near", theirs, "DRAM")
        lists = [other.agent.get_xfer_descs(side, "DRAM") for side in (ours, theirs)]
        for handle in (
            other.agent.make_prepped_xfer("READ", local, order, remote, order),
            other.agent.initialize_xfer("READ", *lists, "near"),
        ):
            other.layers[0][:] = 0
            finish(other.agent, handle)
            assert np.array_equal(other.layers[0].ravel()[:end], np.concatenate(expected))
            assert other.agent.get_xfer_telemetry(handle).totalBytes == end


@pytest.mark.parametrize(
    "indices",
    [
        *(np.array([5, 33], kind) for kind in ["i4", "u4", "i8", "u8", "i2", ">i4", ">i8"]),
        np.array([5, 0, 33])[::2],
        (5, np.int64(33)),
        range(5, 34, 28),
    ],
    ids=repr,
)
def test_indices_may_be_any_integers(near: Side, indices: object) -> None:
    finish(near.agent, near.request("READ", "near", near, [0, 1], indices))
    assert np.array_equal(near.contents()[:2], pattern("near")[[5, 33]])


@pytest.mark.parametrize("index", [-1, 1 << 32, (1 << 32) + 1, LAYERS * PAGES])
def test_an_index_never_wraps(near: Side, index: int) -> None:
    for indices in [index], np.array([index]):
        with pytest.raises(nixl.nixlInvalidParamError, match=str(index)):
            near.request("READ", "near", near, [0], indices)


def test_another_host_needs_no_setting(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("LANEBENCH_INTERFACE")
    near, enter = Side("near"), ["nsenter", f"--net={os.environ['TEST_FAR_HOST']}"]
    with Elsewhere("far", enter, enable_listen_thread=True) as far:
        near.agent.fetch_remote_metadata("far", "10.0.0.2")
        finish(near.agent, near.request("READ", "far", far, [1, 20], [47, 2], b"read"))
        assert np.array_equal(near.contents()[[1, 20]], pattern("far")[[47, 2]])
        assert until(lambda: far.call("get_new_notifs")) == {"near": [b"read"]}
        assert near.agent.get_routes()["far"]["READ DRAM to DRAM"].name.startswith("tcp/")


def test_the_variable_names_the_interface(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in "link1", " 10.0.1.1\n":
        monkeypatch.setenv("LANEBENCH_INTERFACE", name)
        assert b"10.0.1.1:" in Side("near").metadata()
    monkeypatch.setenv("LANEBENCH_INTERFACE", "link7")
    with pytest.raises(nixl.nixlInvalidParamError, match="link7.* link0, link1, lo"):
        Side("near")


@pytest.fixture
def over_tcp(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LANEBENCH_BACKEND", "tcp")


def test_a_post_goes_on_without_its_handle(over_tcp: None, near: Side, far: Elsewhere) -> None:
    handle = near.request("WRITE", "far", far, [4], [9], b"sent")
    with far.frozen():
        assert near.agent.transfer(handle) == "PROC"
        del handle
    assert until(lambda: far.call("get_new_notifs")) == {"near": [b"sent"]}
    assert np.array_equal(far.contents()[9], pattern("near")[4])


def test_a_transfer_in_flight_is_not_posted_again(
    over_tcp: None, near: Side, far: Elsewhere
) -> None:
    handle = near.request("READ", "far", far, [4], [9])
    with far.frozen():
        assert near.agent.transfer(handle) == "PROC"
        with pytest.raises(nixl.nixlRepostActiveError):
            near.agent.transfer(handle)
    until(lambda: near.agent.check_xfer_state(handle) == "DONE")
    assert np.array_equal(near.contents()[4], pattern("far")[9])


def test_a_release_waits_for_what_has_started_and_holds_up_no_other_post(
    over_tcp: None, near: Side, far: Elsewhere
) -> None:
    first, second = (near.request("READ", "far", far, [page], [9]) for page in (4, 5))
    with ThreadPoolExecutor(1) as thread:
        with far.frozen():
            assert near.agent.transfer(first) == "PROC"
            released = thread.submit(first.release)
            assert wait([released], 0.1).not_done
            assert near.agent.transfer(second) == "PROC" and not released.done()
        released.result()
    until(lambda: near.agent.check_xfer_state(second) == "DONE")
    assert np.array_equal(near.contents()[5], pattern("far")[9])


@pytest.mark.parametrize("end", ["release_xfer_handle", "remove_remote_agent"])
def test_nothing_lands_after_giving_up_on_a_frozen_peer(
    end: str, over_tcp: None, monkeypatch: pytest.MonkeyPatch
) -> None:
    with Elsewhere("far") as far:
        monkeypatch.setenv("LANEBENCH_TIMEOUT", "2")
        near = Side("near")
        near.agent.add_remote_agent(far.metadata())
        reads = [near.request("READ", "far", far, [page], [9]) for page in (4, 5)]
        with far.frozen():
            assert [near.agent.transfer(it) for it in reads] == ["PROC", "PROC"]
            near.call(end, reads[0] if end == "release_xfer_handle" else "far")
        with pytest.raises((nixl.nixlRemoteDisconnectError, nixl.nixlNotFoundError), match="far"):
            near.agent.check_xfer_state(reads[1])
        assert not near.agent.check_remote_metadata("far")
        near.agent.add_remote_agent(far.metadata())
        finish(near.agent, near.request("READ", "far", far, [0], [9]))
        expected = pattern("near")
        expected[0] = pattern("far")[9]
        assert np.array_equal(near.contents(), expected)


def test_a_stream_without_a_handle_is_ordered_on_the_host(
    over_tcp: None, near: Side, far: Elsewhere
) -> None:
    handle = near.request("WRITE", "far", far, [0], [9])
    stream = SimpleNamespace(synchronize=lambda: near.layers[0].fill(7))
    assert near.agent.transfer(handle, stream=stream) == "DONE"
    assert (far.contents()[9] == 7).all()
    with far.frozen():
        assert near.agent.transfer(handle, stream=stream, hold=False) == "PROC"
    with pytest.raises(TypeError, match="torch.cuda.Stream, not 1234"):
        near.agent.transfer(handle, stream=1234)


def test_a_notification_holds_a_mebibyte(near: Side, far: Elsewhere) -> None:
    longest = random.Random(1).randbytes(1 << 20)
    handle = near.request("WRITE", "far", far, [0], [1], b"kept")
    with pytest.raises(nixl.nixlInvalidParamError, match="at most 1048576 bytes"):
        near.agent.transfer(handle, longest + b"!")
    near.agent.send_notif("far", longest)
    near.agent.transfer(handle)
    until(lambda: len(far.call("update_notifs").get("near", [])) == 2)
    assert far.call("update_notifs") == {"near": [longest, b"kept"]}


@pytest.mark.parametrize("backend", ["ipc", "tcp"])
def test_transfers_complete_while_their_notifications_lie_unread(
    backend: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LANEBENCH_BACKEND", backend)
    near, messages = Side("near"), [b"%1000d" % number for number in range(3000)]
    with Elsewhere("far") as far:
        near.agent.add_remote_agent(far.metadata())
        lists = near.lists("far", far)
        for message in messages:
            handle = near.agent.make_prepped_xfer("WRITE", lists[0], [0], lists[1], [1], message)
            near.agent.transfer(handle)
        until(lambda: near.agent.check_xfer_state(handle) == "DONE")
        assert far.call("get_new_notifs") == {"near": messages}


def test_past_256_mebibytes_unread_the_sender_waits_and_nothing_is_lost(near: Side) -> None:
    other, longest = Side("other"), bytes(1 << 20)
    near.agent.add_remote_agent(other.metadata())
    handles = [near.request("WRITE", "other", other, [0], [1]) for _ in range(300)]
    for handle in handles[:256]:
        finish(near.agent, handle, notif_msg=longest)
    for handle in handles[256:]:
        near.agent.transfer(handle, longest)
    time.sleep(0.5)  # Long enough to see that something does not happen.
    assert near.agent.check_xfer_state(handles[-1]) == "PROC"

    counts = []

    def have_all_arrived() -> bool:
        counts.append(other.agent.get_new_notifs().get("near", []).count(longest))
        return sum(counts) == len(handles)

    until(have_all_arrived)
    until(lambda: near.agent.check_xfer_state(handles[-1]) == "DONE")


def sockets() -> set[str]:
    """By inode, since earlier agents may still be closing theirs."""
    found = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            found.add(os.readlink(descriptor))
    return {name for name in found if name.startswith("socket:")}


def test_meeting_a_frozen_peer_holds_up_no_other_thread(near: Side) -> None:
    with Elsewhere("far") as far, ThreadPoolExecutor(1) as handshakes:
        metadata, before = far.metadata(), sockets()
        with far.frozen():
            added = handshakes.submit(near.agent.add_remote_agent, metadata)
            until(lambda: sockets() - before)
            near.agent.deregister_memory(near.agent.register_memory(bytearray(8)))
            finish(near.agent, near.request("READ", "near", near, [0], [1]))
            assert not added.done()
        assert added.result() == b"far"


@pytest.mark.parametrize("backend", ["ipc", "tcp"])
def test_a_dead_peer_is_reported_and_can_be_replaced(
    backend: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("LANEBENCH_BACKEND", backend)
    near = Side("near")
    for _ in range(2):
        with Elsewhere("far") as far:
            near.agent.add_remote_agent(far.metadata())
            handle = near.request("READ", "far", far, [0], [1])
            finish(near.agent, handle)
            far.kill()
            with pytest.raises(nixl.nixlRemoteDisconnectError):
                finish(near.agent, handle)
            near.agent.release_xfer_handle(handle)
            assert not near.agent.check_remote_metadata("far")


def test_a_death_is_noticed_without_a_transfer_and_undoes_none_that_had_arrived(
    over_tcp: None, near: Side, far: Elsewhere
) -> None:
    read = near.request("READ", "far", far, [0], [1], b"read")
    with far.frozen():
        assert near.agent.transfer(read) == "PROC"
    until(lambda: far.call("get_new_notifs"))
    far.kill()
    until(lambda: not near.agent.check_remote_metadata("far"))
    assert near.agent.check_xfer_state(read) == "DONE"
    assert near.agent.query_xfer_route(read).name.startswith("tcp/")


def test_notifications_outlast_the_removal_of_their_receiver(
    over_tcp: None, near: Side, far: Elsewhere
) -> None:
    near.agent.send_notif("far", b"goodbye")
    near.agent.remove_remote_agent("far")
    assert until(lambda: far.call("get_new_notifs")) == {"near": [b"goodbye"]}


def test_memory_can_be_registered_anew_while_a_peer_holds_lists(near: Side) -> None:
    other = Side("other")
    near.agent.add_remote_agent(other.metadata())
    handle = near.request("WRITE", "other", other, [0], [1])
    other.free()
    with pytest.raises(nixl.nixlNotFoundError):
        near.agent.transfer(handle)
    other.agent.register_memory(other.cache)
    near.agent.add_remote_agent(other.metadata())
    finish(near.agent, near.request("WRITE", "other", other, [0], [2]))
    assert np.array_equal(other.contents()[1:3], [pattern("other")[1], pattern("near")[0]])


def test_partial_metadata_adds_up(near: Side) -> None:
    other = Side("other")
    layers = [other.agent.get_reg_descs(layer) for layer in other.layers]
    for count, layer in enumerate(layers, 1):
        near.agent.add_remote_agent(other.agent.get_partial_agent_metadata(layer))
        known = [near.agent.check_remote_metadata("other", it.trim()) for it in layers]
        assert known == [True] * count + [False] * (LAYERS - count)


def test_threads_share_an_agent_and_its_handles(near: Side, far: Elsewhere) -> None:
    agent, metadata, (local, remote) = near.agent, far.metadata(), near.lists("far", far)

    def post(page: int) -> nixl.nixl_xfer_handle:
        scratch = agent.register_memory(bytearray(PAGE))
        agent.add_remote_agent(metadata)
        handle = agent.make_prepped_xfer("READ", local, [page], remote, [page], str(page))
        agent.transfer(handle)
        agent.deregister_memory(scratch)
        return handle

    def end(handle: nixl.nixl_xfer_handle) -> None:
        until(lambda: agent.check_xfer_state(handle) == "DONE")
        handle.release()

    with ThreadPoolExecutor(4) as posting, ThreadPoolExecutor(2) as ending:
        list(ending.map(end, posting.map(post, range(LAYERS * PAGES))))
    assert np.array_equal(near.contents(), pattern("far"))
    assert sorted(map(int, far.call("get_new_notifs")["near"])) == list(range(LAYERS * PAGES))
