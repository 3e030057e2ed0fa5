"""The user's own recordings: one of any format, or a folder of native ones."""

from functools import partial
from pathlib import Path
from typing import Any

from acgr import recordings
from acgr.datasets.protocols import DEPTH_PROTOCOLS, LABELLED
from acgr.datasets.tree import Entry, Tree, visible
from acgr.recordings.frames import natural_order

PROTOCOLS = (LABELLED, *DEPTH_PROTOCOLS)
_SUFFIXES = (".h5", ".hdf5")


def one_recording(path: Path, options: dict[str, Any]) -> Tree:
    entry = Entry(path.stem, "train", partial(recordings.open, path, **options))
    return Tree(str(path), PROTOCOLS, [entry], published=False, held_out_is_test=True)


def find(root: Path) -> Tree | None:
    if (root / "events.txt").exists():
        return None
    folders = {split: root / split for split in ("train", "val", "test") if (root / split).is_dir()}
    entries, strays = [], [str(path) for path in visible(root.iterdir()) if folders and path.suffix in _SUFFIXES]
    for split, folder in (folders or {"train": root}).items():
        for path in sorted(visible(folder.iterdir()), key=lambda path: natural_order(path.name)):
            if path.suffix.lower() in _SUFFIXES:
                entries.append(Entry(path.stem, split, partial(recordings.open, path)))
            else:
                strays.append(str(path))
    if not entries:
        return None
    return Tree(str(root), PROTOCOLS, entries, strays, published=False, held_out_is_test=not folders)
