"""Compiling loops with Numba."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba


def _digest(package: Path) -> int:
    sources = (file.read_bytes() for file in sorted(package.rglob("*.py")))
    return zlib.crc32(b"".join(text for text in sources if b"acgr.compiled" in text or b"numba" in text))


_DIGEST = _digest(Path(__file__).parent)


def compiled(signatures: Any = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """With `signatures`, a function compiles on import. Without, a stream's warm-up must call it."""

    def compile_function(function: Callable[..., Any]) -> Any:
        # Numba's cache notices changes to the function's own file only, and not to the loops that it takes in.
        function.__qualname__ += f"_{_DIGEST:x}"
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
