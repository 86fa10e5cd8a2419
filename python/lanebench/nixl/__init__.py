"""NIXL's `nixl_agent`, on lanebench's engine. Both ends of a transfer must use it.

`python -m lanebench.nixl COMMAND...` runs a program so that `import nixl` gives this package.
"""

from . import _api, _bindings, _utils, logging  # noqa: F401
from ._api import *  # noqa: F403
from ._bindings import *  # noqa: F403
from ._utils import *  # noqa: F403
from .logging import get_logger as get_logger
