"""Device memory, on the emulated driver of one vendor, which has two cards."""

from collections.abc import Iterator

import numpy as np
import pytest

import gpus
from lanebench.nixl import nixlInvalidParamError
from sides import PAGE, PAGES, Elsewhere, Side, finish, pattern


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


def test_an_address_must_be_the_kind_of_memory_that_it_claims(near: Side) -> None:
    device, host = near.cache[0][0], near.registered[0][0]
    for address, size, kind in [
        (host, PAGE, "VRAM"),
        (device, PAGES * PAGE + (1 << 30), "VRAM"),
        (device, PAGE, "DRAM"),
    ]:
        with pytest.raises(nixlInvalidParamError, match=f"{address:#x}"):
            near.agent.register_memory([(address, size, 0, "")], kind)
