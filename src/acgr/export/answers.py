"""Files of a stream's answers. Each writer is a context manager that yields `write(t, result)`."""

import csv
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from acgr.files import PathLike, atomic_write

Write = Callable[[int, Any], None]
DEPTH_FORMAT_VERSION = 1


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else name


@contextmanager
def csv_writer(path: PathLike, classes: Sequence[str]) -> Iterator[Write]:
    names = [_as_text(name) for name in classes]
    with atomic_write(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["t", "x1", "y1", "x2", "y2", "score", "class"])

        def write(t: int, found: Any) -> None:
            for box, score, label in zip(found.boxes.tolist(), found.scores.tolist(), found.labels, strict=True):
                table.writerow([t, *(f"{side:.2f}" for side in box), f"{score:.4f}", names[label]])

        yield write


@contextmanager
def depth_writer(path: PathLike) -> Iterator[Write]:
    """An .npz with one float32 (H, W) array of metres per answer, named by its time, and `version`."""
    with atomic_write(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:

        def add(name: object, array: Any) -> None:
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)

        add("version", DEPTH_FORMAT_VERSION)
        yield lambda t, result: add(t, result.depth)
