"""Writing files so that a failure never leaves half of one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from acgr.errors import AcgrError, InputError

PathLike = str | os.PathLike[str]


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """Name an output that cannot be written. The system names no file for a full disk, and else the scratch file."""
    try:
        yield
    except OSError as error:
        if error.filename is not None and ".partial" not in str(error.filename):
            raise
        raise AcgrError(f"{path}: cannot be written: {error.strerror or error}") from None


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, and move it onto `path` once the block has succeeded."""
    target = Path(path)
    _refuse_folder(target)
    if file := next(filter(Path.is_file, target.parents), None):
        raise InputError(f"{target}: cannot be written: {file} is a file")
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.stem}.{os.getpid()}.partial{target.suffix}")
    try:
        with blaming(target):
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse an output that would replace an input or another output."""
    taken = {Path(path).resolve(): "an input" for path in inputs if path is not None}
    folders = [path for path in taken if path.is_dir()]
    for path in outputs:
        if path is None:
            continue
        resolved = Path(path).resolve()
        if resolved not in taken:
            _refuse_folder(path)
        # Any file that an input folder already holds may be a part of the recording.
        if resolved in taken or (resolved.is_file() and any(map(resolved.is_relative_to, folders))):
            raise InputError(f"{path}: is also {taken.get(resolved, 'an input')}; give another output path")
        taken[resolved] = "another output"


def _refuse_folder(path: PathLike) -> None:
    if Path(path).is_dir():
        raise InputError(f"{path}: is a folder; give a file name")


def check_new(path: PathLike, overwrite: bool) -> None:
    """For outputs that may hold work which cannot be redone, such as corrected labels."""
    if Path(path).is_file() and not overwrite:
        raise InputError(f"{path}: already exists; give another name or --overwrite")
