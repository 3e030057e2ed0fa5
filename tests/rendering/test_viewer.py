from collections import defaultdict

import numpy as np
import pytest
from answering import small_model, small_recording
from rerun.chunk import RrdReader

from acgr.export.outputs import view_writer
from acgr.streaming import Answer

RECORDING = small_recording()
TIMES = [30_000, 35_000, 52_000]


def saved(model, path):
    """What the file holds, by entity and component, then by microsecond."""
    with view_writer(path, model, RECORDING) as write:
        for t in TIMES:
            write(Answer(t, model.predict(RECORDING, t), 0.004))
    held = defaultdict(dict)
    for chunk in RrdReader(path).stream():
        if not chunk.is_static:
            batch = chunk.to_record_batch()
            times = batch["sensor_time"].cast("int64").to_numpy() // 1000
            for name in batch.schema.names:
                if ":" in name:
                    held[chunk.entity_path, name.split(":")[1]].update(zip(times, batch[name].to_pylist(), strict=True))
    return held


def test_a_detector(tmp_path):
    model, t = small_model(), TIMES[-1]
    held, found = saved(model, tmp_path / "view.rrd"), model.predict(RECORDING, t)
    frames = {t: bytes(buffer[0]) for t, buffer in held["/sensor/frame", "buffer"].items()}
    assert frames == {30_000: RECORDING.frame(0).tobytes(), 52_000: RECORDING.frame(1).tobytes()}
    assert held["/latency_ms", "scalars"] == {t: [4] for t in TIMES}
    middles, halves = (np.array(held["/sensor/boxes", name][t]) for name in ("centers", "half_sizes"))
    np.testing.assert_allclose(np.hstack([middles - halves, middles + halves]), found.boxes, atol=1e-4)
    assert held["/sensor/boxes", "labels"][t][0] == f"{model.classes[found.labels[0]]} {found.scores[0]:.2f}"

    events = RECORDING.events(t - 10_000, t).tolist()
    assert held["/sensor/events", "positions"][t] == [[x + 0.5, y + 0.5] for _, x, y, _ in events]
    assert held["/sensor/events", "colors"][t] == [0xFF3232FF if p else 0x286EFFFF for *_, p in events]
    nodes = held["/graph/nodes", "positions"]
    assert list(nodes) == [30_000, 52_000]
    voxels = {(x | 1, y | 1, time // 5000 * 5 - 37.5) for time, x, y, _ in RECORDING.events(None, t).tolist()}
    assert sorted(map(tuple, np.round(nodes[t], 3).tolist())) == sorted(voxels)


def test_depth_from_a_front_end_without_a_graph(tmp_path):
    model = small_model("depth", front_end="voxel-grid")
    held = saved(model, tmp_path / "view.rrd")
    depth = np.frombuffer(bytes(held["/depth", "buffer"][TIMES[1]][0]), np.float32)
    assert depth == pytest.approx(model.predict(RECORDING, TIMES[1]).depth.ravel())
    assert ("/graph/nodes", "positions") not in held
