"""The progress bar that every command shows."""

import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def track(iterable: Iterable[Item], total: int | None, description: str) -> Iterator[Item]:
    """Yield the items behind a bar on stderr, which vanishes at the end. Silent when stderr is no terminal."""
    if not sys.stderr.isatty():
        yield from iterable
        return

    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        # Redirected, the command's own output would land on stderr when stdout is a pipe.
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        yield from bar.track(iterable, total, description=description, update_period=0.25)
