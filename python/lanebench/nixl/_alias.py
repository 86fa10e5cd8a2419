"""Gives the package a second name, for the modules in `_shadow`."""

import sys


def alias(name: str) -> None:
    for suffix in "", "._api", "._bindings", "._utils", ".logging":
        sys.modules[name + suffix] = sys.modules[f"{__package__}{suffix}"]
