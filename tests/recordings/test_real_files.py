"""Real recordings and labels, against figures that other readers gave."""

import aedat
import numpy as np
import pytest
from event_files import assert_same

import acgr
from acgr.errors import InputWarning
from acgr.recordings.frames import open_frames
from acgr.recordings.label_files import read_labels

PEDRO = {"size": "346x260", "columns": "t,x,y,p", "time_unit": "us"}
# Size, events, positive, first t, last t, sum of x, sum of y, frames.
RECORDINGS = {
    "davis346_traffic.aedat4": (346, 260, 78830, 41257, 1589163147368868, 1589163149728813, 14861513, 15061593, 59),
    "slider_depth": (240, 180, 50000, 21147, 3811, 174156, 5741863, 5095686, 6),
    "events/no_frames.aedat4": (320, 240, 111954, 55023, 1605537493718345, 1605537494308262, 18342405, 15105898, 0),
    "events/evt2.raw": (640, 480, 521252, 185861, 913716224, 913812095, 128979953, 216346680, 0),
    "events/evt3.raw": (1280, 720, 219596, 115532, 11718656, 11727457, 159113225, 85638051, 0),
    "events/ncars.dat": (120, 100, 2009, 1350, 0, 99952, 93457, 40463, 0),
    "pedro/frame0000092.npy": (346, 260, 11136, 5348, 1672932751826207, 1672932751866207, 1821879, 1624830, 0),
}
OPTIONS = {"events/ncars.dat": {"size": "120x100"}, "pedro/frame0000092.npy": PEDRO}


@pytest.mark.parametrize("name", RECORDINGS)
def test_recording(data, name):
    recording = acgr.open(data / name, **OPTIONS.get(name, {}))
    events = recording.events()
    sums = events["x"].sum(), events["y"].sum()
    counts = recording.width, recording.height, len(events), events["p"].sum()
    assert (*counts, *recording.event_span, *sums, len(recording.frame_times)) == RECORDINGS[name]
    assert (np.diff(events["t"]) >= 0).all()
    assert tuple(events["t"][[0, -1]]) == recording.event_span


def test_what_a_file_does_not_state_is_asked_for(data):
    with pytest.raises(acgr.InputError, match="--size"):
        acgr.open(data / "events/ncars.dat")
    with pytest.raises(acgr.InputError, match=r"--size.*--columns.*--time-unit"):
        acgr.open(data / "pedro/frame0000092.npy")


def test_aedat_equals_the_aedat_package_up_to_a_cut(data, tmp_path):
    whole = data / "davis346_traffic.aedat4"
    packets = list(aedat.Decoder(whole))
    events = np.concatenate([packet["events"] for packet in packets if "events" in packet])
    frames = [packet["frame"] for packet in packets if "frame" in packet]
    (tmp_path / "cut.aedat4").write_bytes(whole.read_bytes()[:3_000_000])
    with pytest.warns(InputWarning, match="cut short"):
        cut = acgr.open(tmp_path / "cut.aedat4")
    assert 25 < len(cut.frame_times) < 32
    assert len(cut.events()) > 30_000
    for recording in (acgr.open(whole), cut):
        found = recording.events()
        expected = events[: len(found)]
        assert_same(found, {"t": expected["t"], "x": expected["x"], "y": expected["y"], "p": expected["on"]})
        for index, t in enumerate(recording.frame_times):
            assert t == frames[index]["t"]
            assert np.array_equal(recording.frame(index), frames[index]["pixels"])


@pytest.mark.parametrize(("sequence", "count"), [("zurich_city_09_a", 7899), ("zurich_city_09_b", 3192)])
def test_dsec_labels(data, sequence, count):
    path = data / "dsec" / sequence / "tracks.npy"
    labels, raw = read_labels(path), np.load(path)
    assert len(labels.rows) == count
    np.testing.assert_allclose(labels.rows["box"][:, 3], raw["y"] + raw["h"], rtol=1e-6)
    assert np.array_equal(labels.rows["track"], raw["track_id"])
    assert np.isin(labels.times, np.loadtxt(path.with_name("timestamps.txt"), np.int64)).all()


def test_pets(data):
    video = open_frames(data / "pets09/video.avi")
    labels = read_labels(data / "pets09/gt.txt", video.times, classes=["person"])
    assert (len(video), video[0].shape) == (795, (576, 768, 3))
    assert np.array_equal(labels.times, video.times[:600])
    np.testing.assert_allclose(labels.at(0).boxes[0], [499.2, 157.69, 530.23, 232.86], rtol=1e-6)
