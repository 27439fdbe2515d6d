"""ucx-nixl: NIXL's Python interface, on the `ucx` crates. Start with `nixl._api.nixl_agent`.

`IMPLEMENTATION` tells this package from NIXL's, which has no such name.
"""

from . import _api as _api
from . import _bindings as _bindings
from . import _native, _pickling
from . import _utils as _utils
from . import logging as logging
from ._bindings import *  # noqa: F403
from ._utils import *  # noqa: F403
from .logging import get_logger as get_logger

# This comes last, since both layers have a `nixl_thread_sync_t` and NIXL gives the upper one.
from ._api import *  # type: ignore[assignment]  # noqa: F403

IMPLEMENTATION = "ucx-nixl"
UCX_VERSION = _native.UCX_VERSION
__version__ = _native.VERSION

_pickling.stand_in_for_missing_packages()
