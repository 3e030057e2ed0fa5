"""NumPy's .npy files."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from acgr.recordings.damage import decoding

NPY_MAGIC = b"\x93NUMPY"


def map_npy(path: Path) -> np.ndarray:
    """Map the array without reading it. Arrays of Python objects, which would need unpickling, are refused."""
    with decoding(path, "a .npy array", ValueError, TypeError, SyntaxError, TokenError, OverflowError, EOFError):
        return np.lib.format.open_memmap(path, "r")
