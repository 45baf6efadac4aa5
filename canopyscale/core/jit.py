"""How every numba kernel is compiled."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a function as a serial, GIL-free kernel that is cached on disk.

    Use as `@kernel`, or with further numba options as `@kernel(inline="always")`. Division by
    zero follows NumPy, because Python's check would keep loops from vectorising.
    """
    if function is None:
        return partial(kernel, **options)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # nowhere to write: each process compiles for itself
        compiled.enable_caching()
    return compiled
