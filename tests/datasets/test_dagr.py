import pickle
import shutil
from collections import defaultdict

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from miniatures import DSEC_START, dsec_tracks, write_dsec

from acgr.datasets import DataConfig, load


def half_scale(root):
    return load(DataConfig(str(root), protocol="dagr", sequences=["thun_01_a"]), "test").clips[0].recording


def busy_corner(seed):
    """A second of events on a few pixels either side of the crop, with a long silence in the middle."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.integers(0, 600_000, 4000))
    t[2000:] += 450_000
    return np.column_stack([DSEC_START + t, *rng.integers([634, 426, 0], [640, 432, 2], (4000, 3)).T])


def downsampled(events):
    sums, passed = defaultdict(float), []
    for t, x, y, p in events.tolist():
        sign = 1 if p else -1
        sums[x // 2, y // 2] += sign / 4
        if abs(sums[x // 2, y // 2]) >= 1:
            sums[x // 2, y // 2] -= sign
            passed.append((t, x // 2, y // 2, p))
    return [event for event in passed if event[2] < 215]


def test_any_window_equals_that_of_one_pass_over_the_sequence(tmp_path):
    write_dsec(tmp_path / "test/thun_01_a", events=busy_corner(0))
    recording, expected = half_scale(tmp_path), downsampled(busy_corner(0))
    assert len(expected) > 100

    @given(st.integers(-100_000, 1_200_000), st.integers(0, 500_000))
    def check(start, length):
        start, copy = DSEC_START + start, pickle.loads(pickle.dumps(recording))
        assert copy.events(start, start + length).tolist() == [e for e in expected if start <= e[0] < start + length]

    check()
    assert recording.events().tolist() == expected


def test_a_replaced_event_file_does_not_meet_the_old_sums(tmp_path):
    for seed in (0, 1):
        folder = write_dsec(tmp_path / "test/thun_01_a", events=busy_corner(seed))
        assert half_scale(tmp_path).events().tolist() == downsampled(busy_corner(seed))
        shutil.rmtree(folder)


def test_frames_are_cropped_before_they_are_halved(tmp_path):
    folder = write_dsec(tmp_path / "test/thun_01_a")
    image = np.zeros((480, 640, 3), np.uint8)
    image[430:], image[400:420, 100:140, 2] = 255, 255
    cv2.imwrite(str(folder / "images/left/distorted/000000.png"), image)
    expected = np.zeros((215, 320, 3), np.uint8)
    expected[200:210, 50:70, 0] = 255
    np.testing.assert_allclose(half_scale(tmp_path).frame(0).astype(int), expected, atol=2)


def test_the_size_filter_is_strict_and_follows_the_clamp(tmp_path):
    sizes = [(0, 20, 100), (0, 21, 21), (0, 21, 22), (408, 100, 100), (406, 100, 100)]
    rows = [(DSEC_START, 0, y, width, height, 3, track) for track, (y, width, height) in enumerate(sizes)]
    write_dsec(tmp_path / "test/thun_01_a", tracks=dsec_tracks(rows))
    kept = half_scale(tmp_path).labels.at(DSEC_START)
    assert kept.boxes.tolist() == [[0, 0, 10.5, 11], [0, 203, 50, 214]]
