"""Compiling loops with Numba."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(signatures: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """With `signatures`, a function compiles on import, and so never in the middle of a stream."""

    def compile_function(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(signatures, cache=True, nogil=True, **options)(function)
        except RuntimeError:
            # Numba refuses to cache where no folder is writable, as in many containers.
            return numba.njit(signatures, nogil=True, **options)(function)

    return compile_function


def inner(function: Callable[..., Any]) -> Any:
    """A part of a compiled function that allocates and raises nothing. It counts no references, which threads share."""
    options: Any = {
        "_nrt": False,
        "error_model": "numpy",
        "forceinline": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
    }
    return numba.njit(**options)(function)
