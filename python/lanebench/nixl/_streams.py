"""Finds the vendor's handle in a framework's stream."""

import sys
from typing import Any


def handle_of(stream: Any) -> tuple[str, int] | None:
    """The device and the handle. A stream that has none is waited for here, on the host."""
    if hasattr(stream, "cuda_stream"):
        device, torch = str(stream.device), sys.modules.get("torch")
        # PyTorch calls AMD's GPUs `cuda` too.
        if torch is not None and torch.version.hip:
            device = device.replace("cuda", "rocm")
        return device, stream.cuda_stream
    # A bare number is refused, since a wrong one would crash the driver.
    if not hasattr(stream, "synchronize"):
        raise TypeError(f"stream must be an object such as torch.cuda.Stream, not {stream!r}")
    stream.synchronize()
    return None
