"""One way in for every format."""

from pathlib import Path
from typing import Any

import numpy as np

from acgr.errors import InputError
from acgr.files import PathLike
from acgr.recordings.base import Recording
from acgr.recordings.options import OpenOptions
from acgr.recordings.sources import read_bytes
from acgr.recordings.stored import StoredRecording


def open(source: PathLike | np.ndarray, **options: Any) -> Recording:
    """Open a recording of any supported format. The keywords are the fields of `OpenOptions`."""
    settings = OpenOptions(**options)
    recording = _open_path(Path(str(source)), settings)
    if settings.labels:
        from acgr.recordings.label_files import read_labels

        recording.labels = read_labels(settings.labels, recording.frame_times, None, settings.label_classes)
    return recording


def _open_path(path: Path, options: OpenOptions) -> StoredRecording:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    head = read_bytes(path, 0, 4096)
    if head.startswith(b"#!AER-DAT4"):
        from acgr.recordings.aedat import open_aedat

        return open_aedat(path, options)
    from acgr.recordings import hdf5, mvsec, native

    file = hdf5.Hdf5File(path)
    with file.decoding():
        if file.root.attrs.get("format") == native.FORMAT:
            return native.open_native(file, options)
        return mvsec.open_mvsec(file, options) if "davis" in file.root else hdf5.open_dsec(file, options)
