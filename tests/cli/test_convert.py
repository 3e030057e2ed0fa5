import event_files as files
import numpy as np
import pytest

import acgr
from acgr.cli import main

EVENTS = files.random_events()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files.write_text("a.csv", EVENTS)
    return tmp_path


def test_events_video_and_labels_become_one_file(folder):
    images = files.random_images(3)
    files.write_video("a.mkv", images)
    (folder / "gt.txt").write_text("2,1,5,5,20,20\n")
    pairing = "--frames a.mkv --offset 1000000 --labels gt.txt --label-classes car --condition night"
    assert main(f"convert a.csv --size 64x48 --out a.h5 {pairing}".split()) == 0
    recording = acgr.open("a.h5")
    files.assert_same(recording.events(), EVENTS)
    assert np.array_equal(recording.frame(2), images[2])
    assert (recording.labels.classes, recording.condition) == (("car",), "night")
    assert recording.labels.at(1_040_000).boxes.tolist() == [[5, 5, 25, 25]]


def test_nothing_is_replaced_unasked(folder, capsys):
    (folder / "a.h5").write_text("old")
    command = ["convert", "a.csv", "--size", "64x48", "--out", "a.h5"]
    assert main(command) == 1
    assert (folder / "a.h5").read_text() == "old"
    assert main([*command, "--overwrite"]) == 0
    assert main(["convert", "a.h5", "--out", "a.h5", "--overwrite"]) == 1
    assert "is also an input" in capsys.readouterr().err
