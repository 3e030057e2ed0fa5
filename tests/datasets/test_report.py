import json

import pytest
from fake_models import gliding
from miniatures import DSEC_START, dsec_tracks, write_dsec, write_mvsec, write_pku

from acgr.datasets.report import describe
from acgr.recordings import write_native


def test_other_paths_are_no_data_set(data, tmp_path):
    assert describe(tmp_path) is None
    assert describe(data / "slider_depth") is None
    assert describe(data / "davis346_traffic.aedat4") is None


def test_dsec_counts_gaps_clipped_boxes_and_files(tmp_path):
    times = [DSEC_START + 50_000 * index for index in (0, 1, 2, 4, 5)]
    rows = [(times[0], -3, 0, 20, 20, 2, 1), (times[0], 0, 0, 20, 20, 0, 2), (times[1], 650, 0, 9, 9, 2, 3)]
    write_dsec(tmp_path / "train/zurich_city_16_a", times, dsec_tracks(rows))
    (write_dsec(tmp_path / "test/thun_01_a") / "events/left/events.h5").write_bytes(b"")
    (tmp_path / "train/zurich_city_17").mkdir()
    report = json.loads(json.dumps(describe(tmp_path)))
    val = report["splits"].pop("val")
    assert (report["dataset"], report["splits"]) == ("DSEC-Detection", {})
    assert [val[key] for key in ("sequences", "frames", "frame_gaps", "boxes", "clipped_boxes")] == [1, 5, 1, 3, 2]
    assert (val["classes"]["car"], val["sampled_event_rate"]) == (2, pytest.approx(1000))
    assert report["sequences"][0]["frame_rate"] == 20
    assert len(report["missing"]) == 58
    assert report["stray"] == [str(tmp_path / "train/zurich_city_17")]
    assert report["problems"] == [f"{tmp_path}/test/thun_01_a/events/left/events.h5: the file is empty"]


def test_pku_strays_and_shortfall(tmp_path):
    (write_pku(tmp_path, "007_val_low_light")[1] / "126 (1).json").touch()
    report = describe(tmp_path)
    assert report["splits"]["val"]["classes"] == {"car": 0, "pedestrian": 0, "two-wheeler": 3}
    assert "43 of the 44 val sequences" in report["missing"]
    assert "126 (1).json" in report["problems"][0]


def test_mvsec_does_not_miss_its_optional_nights(tmp_path):
    write_mvsec(tmp_path, "outdoor_day1")
    report = describe(tmp_path)
    assert (report["splits"]["test"]["depth_maps"], len(report["missing"])) == (3, 4)


def test_a_folder_of_own_recordings(tmp_path):
    for name in "ab":
        write_native(tmp_path / f"{name}.h5", gliding())
    assert describe(tmp_path)["splits"]["all"]["boxes"] == 60
