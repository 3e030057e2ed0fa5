import json
import shutil

import numpy as np
import pytest
from fake_models import Fake
from miniatures import pku_box, write_pku

from acgr import InputError
from acgr.datasets import DataConfig, load
from acgr.errors import InputWarning
from acgr.evaluation import evaluate, list_queries

NAME = "001_test_normal"


def one(root):
    return load(DataConfig(str(root), sequences=[NAME]), "test")


def test_each_scenario_is_scored_and_a_frame_off_shows(tmp_path):
    for name in (NAME, "002_test_low_light", "003_test_motion_blur", "001_train_normal"):
        write_pku(tmp_path, name)
    (tmp_path / "aps_frames/test/normal" / NAME).mkdir(parents=True)
    with pytest.warns(InputWarning, match="only 3 of 44 sequences"):
        dataset = load(DataConfig(str(tmp_path)), "test")

    def answer(recording, t, frame):
        assert len(recording.events(t - 40_000, t)) == 40
        shown = int(recording.frame(frame).max()) + (recording.condition == "low_light")
        return (np.trunc(pku_box(shown)), [2]) if frame < 3 else ([], [])

    report = evaluate(Fake(("car", "pedestrian", "two-wheeler"), answer), dataset)
    scores = {name: row["mAP"] for name, row in report.conditions.items()}
    assert scores == pytest.approx({"normal": 1, "low_light": 0, "motion_blur": 1})
    assert (report.overall["queries"], report.split) == (12, "test (only 3 of 44 sequences)")


def test_another_arrangement_of_the_folders_reads_the_same(tmp_path):
    video, folder = write_pku(tmp_path / "tidy", NAME)
    shutil.copytree(folder, tmp_path / "flat/labels" / NAME)
    shutil.copy(video, tmp_path / "flat")
    tidy, flat = (one(tmp_path / name).clips[0].recording for name in ("tidy", "flat"))
    assert flat.condition == "normal"
    np.testing.assert_array_equal(flat.labels.rows, tidy.labels.rows)
    shutil.copy(video, tmp_path / "flat/labels")
    with pytest.raises(InputError, match="is also at"):
        one(tmp_path / "flat")


def test_boxes_are_clamped_and_oddities_reported(tmp_path):
    _, folder = write_pku(tmp_path, NAME)
    corners = [[[-5.5, 250], [9.9, 300]], [[30, 30], [20, 40]], [[350, 0], [360, 9]]]
    shapes = [{"label": 1, "points": points} for points in corners]
    (folder / "1.json").write_text(json.dumps({"shapes": shapes}), encoding="utf-8-sig")
    shutil.copy(folder / "2.json", folder / "2 (1).json")
    with pytest.warns(InputWarning, match=r"2 \(1\)\.json"), pytest.warns(InputWarning, match="reversed corners"):
        queries = list_queries(one(tmp_path))
    assert [query.truth.boxes.tolist() for query in queries[:2]] == [[[0, 250, 9, 260]], [[25, 20, 65, 60]]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("0.json", "{}", "should count from 1"),
        ("2.json", '{"shapes": [', r"2\.json: damaged"),
        ("2.json", '{"shapes": [{"label": "car", "points": [[0, 0], [1, 1]]}]}', r"2\.json: damaged .*'car'"),
        ("2.json", '{"shapes": [{"label": 3, "points": [[0, 0], [1, 1]]}]}', r"2\.json: has class 3"),
        ("2.json", '{"shapes": [{"label": 1, "points": [[0, 0], [1, NaN]]}]}', r"2\.json: damaged"),
    ],
)
def test_bad_annotations_are_named(tmp_path, name, text, message):
    (write_pku(tmp_path, NAME)[1] / name).write_text(text)
    with pytest.raises(InputError, match=message):
        one(tmp_path)


@pytest.mark.parametrize("part", ["raw", "annotations"])
def test_half_a_sequence_is_an_error(tmp_path, part):
    write_pku(tmp_path, NAME)
    shutil.rmtree(tmp_path / part)
    with pytest.raises(InputError, match=f"{part}/test/normal/{NAME}.*: is missing"):
        one(tmp_path)
