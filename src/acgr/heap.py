"""Keeping freed memory for the next array."""

import numpy as np


def keep_freed_memory() -> None:
    """Once glibc has freed a block this large it keeps such memory, so arrays of a few MiB cause no page faults."""
    np.empty(31 << 20, np.uint8)
