"""Small trees in the published layouts of DSEC-Detection, PKU-DAVIS-SOD and MVSEC, written without acgr."""

import json
import shutil

import cv2
import dv_processing as dv
import h5py
import hdf5plugin
import numpy as np

TRACK_TYPES = {"t": "u8", **dict.fromkeys("xywh", "f4"), "class_id": "u1", "class_confidence": "f4", "track_id": "u4"}
DSEC_START = 52_000_000_000
DSEC_TEST = [
    *("thun_01_a", "thun_01_b", "thun_02_a", "interlaken_00_a", "interlaken_00_b", "interlaken_01_a"),
    *(f"zurich_city_{part}" for part in ("12_a", "13_a", "13_b", "14_a", "14_b", "14_c", "15_a")),
]
MVSEC_START = 1_506_117_898


def dsec_tracks(rows):
    """`rows` are (t, x, y, w, h, class, track)."""
    return np.array([(*row[:6], 1, row[6]) for row in rows], list(TRACK_TYPES.items()))


def write_dsec(folder, times=None, tracks=None, events=None):
    """Frame i has brightness 10 i. By default a car passes through four frames. `events` are rows of t, x, y, p."""
    times = DSEC_START + 50_000 * np.arange(4) if times is None else times
    if tracks is None:
        tracks = dsec_tracks([(t, 20 * i, 100, 60, 40, 2, 5) for i, t in enumerate(times)])
    if events is None:
        events = np.array([(t, 7, 9, 1) for t in range(times[0] - 20_000, times[-1], 1000)])
    for part in ("events/left", "images/left/distorted", "object_detections/left"):
        (folder / part).mkdir(parents=True)
    with h5py.File(folder / "events/left/events.h5", "w") as file:
        file["t_offset"] = offset = events[0, 0] - 123
        columns = events - [offset, 0, 0, 0]
        for name, column, dtype in zip("txyp", columns.T, ("u4", "u2", "u2", "u1"), strict=True):
            file.create_dataset(f"events/{name}", data=column.astype(dtype), **hdf5plugin.Blosc("zstd", 1, 2))
        file["ms_to_idx"] = np.searchsorted(columns[:, 0], np.arange(0, columns[-1, 0] + 1, 1000)).astype("u8")
    np.savetxt(folder / "images/timestamps.txt", times, "%d")
    np.save(folder / "object_detections/left/tracks.npy", tracks)
    for index in range(len(times)):
        image = np.full((480, 640, 3), 10 * index % 256, np.uint8)
        cv2.imwrite(str(folder / f"images/left/distorted/{index:06}.png"), image)
    return folder


def write_dsec_test_split(root):
    first = write_dsec(root / "test" / DSEC_TEST[0])
    for name in DSEC_TEST[1:]:
        shutil.copytree(first, root / "test" / name)
    return root


def pku_box(frame):
    return [[10.9 + 15 * frame, 20.2], [50.9 + 15 * frame, 60.7]]


def write_pku(root, name, frames=4):
    """A two-wheeler is in every frame but the last, which has no annotation file. Returns the two paths."""
    _, split, scene = name.split("_", 2)
    video, folder = root / "raw" / split / scene / f"{name}.aedat4", root / "annotations" / split / scene / name
    video.parent.mkdir(parents=True, exist_ok=True)
    folder.mkdir(parents=True)
    writer = dv.io.MonoCameraWriter(str(video), dv.io.MonoCameraWriter.DAVISConfig("DAVIS346", (346, 260)))
    for frame in range(frames):
        t, events = 1_600_000_000_000_000 + 40_000 * frame, dv.EventStore()
        for before in range(40_000, 0, -1000):
            events.push_back(t - before, 5, 6, True)
        writer.writeEvents(events)
        writer.writeFrame(dv.Frame(t, np.full((260, 346, 3), frame, np.uint8)))
        if frame < frames - 1:
            shape = {"lable" if frame % 2 else "label": "2", "points": pku_box(frame)}
            (folder / f"{frame + 1}.json").write_text(json.dumps({"shapes": [shape]}))
    del writer
    return video, folder


def mvsec_depth(index):
    depth = np.full((260, 346), 5.0 * (index + 1), np.float32)
    depth[:100] = np.nan
    return depth


def write_mvsec(folder, name, maps=3):
    """Frames at 40 Hz, and depth at 20 Hz, 10 ms after every other frame."""
    folder.mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / f"{name}_data.hdf5", "w") as file:
        file["davis/left/events"] = [(3, 4, MVSEC_START + ms / 1000, ms % 2 * 2 - 1) for ms in range(50 * maps)]
        file["davis/left/image_raw"] = np.zeros((2 * maps, 260, 346), np.uint8)
        file["davis/left/image_raw_ts"] = MVSEC_START + 0.025 * np.arange(2 * maps)
    with h5py.File(folder / f"{name}_gt.hdf5", "w") as file:
        for view, factor in (("raw", 1), ("rect", 2)):
            file[f"davis/left/depth_image_{view}"] = [factor * mvsec_depth(index) for index in range(maps)]
            file[f"davis/left/depth_image_{view}_ts"] = MVSEC_START + 0.01 + 0.05 * np.arange(maps)
