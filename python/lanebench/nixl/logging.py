"""Loggers below `nixl`. They write to standard error, at the level in `NIXL_LOG_LEVEL`."""

import logging
import os

_LEVELS = logging.getLevelNamesMapping() | {"TRACE": logging.DEBUG}


def get_logger(name: str) -> logging.Logger:
    root = logging.getLogger("nixl")
    if not root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s lanebench %(levelname)s %(message)s"))
        root.addHandler(handler)
        root.setLevel(_LEVELS.get(os.environ.get("NIXL_LOG_LEVEL", "").upper(), logging.INFO))
        root.propagate = False
    return root.getChild(name.lstrip("_"))
