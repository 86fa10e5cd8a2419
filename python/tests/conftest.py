"""`scripts/test python_` runs these tests, through crates/python/tests."""

from collections.abc import Iterator

import pytest

from sides import Elsewhere, Side


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LANEBENCH_INTERFACE", "lo")
    monkeypatch.setenv("LANEBENCH_TIMEOUT", "60")


@pytest.fixture
def near() -> Side:
    return Side("near")


@pytest.fixture
def far(near: Side) -> Iterator[Elsewhere]:
    """In another process, and added to `near`."""
    with Elsewhere("far") as far:
        near.agent.add_remote_agent(far.metadata())
        yield far
