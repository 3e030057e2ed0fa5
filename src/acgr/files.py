"""Writing files so that a failure never leaves half of one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from acgr.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, and move it onto `path` once the block has succeeded."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target}: is a folder; give a file name")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that would replace an input or another output."""
    taken = {Path(path).resolve(): "an input" for path in inputs if path is not None}
    for path in outputs:
        if path is None:
            continue
        resolved = Path(path).resolve()
        if resolved in taken:
            raise InputError(f"{path}: is also {taken[resolved]}; give another output path")
        taken[resolved] = "another output"


def check_new(path: PathLike, overwrite: bool) -> None:
    """For outputs that may hold work which cannot be redone, such as corrected labels."""
    if Path(path).is_file() and not overwrite:
        raise InputError(f"{path}: already exists; give another name or --overwrite")
