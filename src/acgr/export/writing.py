"""Naming the output that could not be written."""

from collections.abc import Iterator
from contextlib import contextmanager

from acgr.errors import AcgrError
from acgr.files import PathLike


@contextmanager
def blaming(path: PathLike) -> Iterator[None]:
    """The system's error for a full disk names no file, and its others name the scratch file."""
    try:
        yield
    except OSError as error:
        raise AcgrError(f"{path}: cannot be written: {error.strerror or error}") from None
