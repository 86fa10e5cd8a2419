"""NIXL's exceptions. A message starts with NIXL's name for the status, and then gives the cause."""

import re

__all__ = [
    "nixlBackendError",
    "nixlCancelledError",
    "nixlInvalidParamError",
    "nixlMismatchError",
    "nixlNoTelemetryError",
    "nixlNotAllowedError",
    "nixlNotFoundError",
    "nixlNotPostedError",
    "nixlNotSupportedError",
    "nixlRemoteDisconnectError",
    "nixlRepostActiveError",
    "nixlUnknownError",
]


class nixlBackendError(Exception): ...


class nixlCancelledError(Exception): ...


class nixlInvalidParamError(Exception): ...


class nixlMismatchError(Exception): ...


class nixlNoTelemetryError(Exception): ...


class nixlNotAllowedError(Exception): ...


class nixlNotFoundError(Exception): ...


class nixlNotPostedError(Exception): ...


class nixlNotSupportedError(Exception): ...


class nixlRemoteDisconnectError(Exception): ...


class nixlRepostActiveError(Exception): ...


class nixlUnknownError(Exception): ...


def error(status: str, cause: str) -> Exception:
    """`status` is the middle of a class's name, such as `NotFound`."""
    kind: type[Exception] = globals()[f"nixl{status}Error"]
    words = re.sub("([A-Z])", r"_\1", status).upper()
    return kind(f"NIXL_ERR{words}: {cause}")


def unsupported(what: str) -> Exception:
    return error("NotSupported", f"lanebench.nixl does not have {what}")
