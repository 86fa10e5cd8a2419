"""Device memory, on the emulated driver of one vendor, which has two cards."""

from collections.abc import Iterator

import numpy as np
import pytest

import gpus
from lanebench.nixl import nixlInvalidParamError
from sides import PAGE, PAGES, Elsewhere, Side, finish, pattern, until


@pytest.fixture
def near() -> Iterator[Side]:
    side = Side("near", gpu=1)
    yield side
    side.free()


def test_pages_go_direct_between_the_gpus_of_two_processes(near: Side) -> None:
    with Elsewhere("far", gpu=1) as far:
        near.agent.add_remote_agent(far.metadata())
        finish(near.agent, near.request("WRITE", "far", far, [40, 3, 17], [0, 47, 20]))
        expected = pattern("far")
        expected[[0, 47, 20]] = pattern("near")[[40, 3, 17]]
        assert np.array_equal(far.contents(), expected)
        route = near.agent.get_routes()["far"]["WRITE VRAM to VRAM"]
        assert not route.staged and f"both buffers are on {gpus.VENDOR}:1" in route.reason
        far.free()


@pytest.mark.skipif(gpus.VENDOR == "level-zero", reason="its queues are waited for on the host")
def test_a_transfer_takes_its_place_in_a_stream(near: Side) -> None:
    """The emulated driver runs a stream's work only when something waits for it."""
    stream, source = gpus.Stream(1), near.cache[0][0]
    handle = near.request("WRITE", "near", near, [0], [1])
    stream.fill(source, 1, PAGE)
    near.agent.transfer(handle, stream=stream)
    stream.fill(source, 2, PAGE)
    stream.close()
    until(lambda: near.agent.check_xfer_state(handle) == "DONE")
    assert near.contents()[:2].tolist() == [[2] * PAGE, [1] * PAGE]


def test_an_address_must_be_the_kind_of_memory_that_it_claims(near: Side) -> None:
    device, host = near.cache[0][0], near.registered[0][0]
    for address, size, kind in [
        (host, PAGE, "VRAM"),
        (device, PAGES * PAGE + (1 << 30), "VRAM"),
        (device, PAGE, "DRAM"),
    ]:
        with pytest.raises(nixlInvalidParamError, match=f"{address:#x}"):
            near.agent.register_memory([(address, size, 0, "")], kind)
