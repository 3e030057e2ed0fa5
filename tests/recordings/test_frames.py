import pickle

import av
import cv2
import numpy as np
import pytest
from event_files import random_images, write_video

import acgr
from acgr.recordings.frames import open_frames


@pytest.mark.parametrize(
    ("name", "codec", "reordered"),
    [
        ("a.mp4", "mpeg4", 2),
        ("a.mkv", "mpeg4", 2),
        ("a.avi", "mpeg4", 0),
        ("a.avi", "mpeg4", 2),
        ("a.ts", "mpeg2video", 2),
    ],
)
def test_random_access_equals_decoding_in_order(tmp_path, name, codec, reordered):
    images = [np.full((48, 64, 3), (6 * index, 90, 20), np.uint8) for index in range(40)]
    write_video(tmp_path / name, images, codec, "yuv420p", {"g": "7", "bf": str(reordered)})
    with av.open(str(tmp_path / name)) as container:
        expected = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    video = open_frames(tmp_path / name)
    assert np.array_equal(list(video), expected)
    assert video.times.tolist() == list(range(0, 40 * 40_000, 40_000))
    video = pickle.loads(pickle.dumps(video))
    for index in np.random.default_rng(0).permutation(40):
        assert np.array_equal(video[index], expected[index]), index


@pytest.mark.parametrize("names", [["9.png", "10.png", "11.PNG"], ["1.05.png", "1.25.png", "1.5.png"]])
def test_a_folder_is_read_in_natural_order_as_rgb(tmp_path, names):
    images = random_images(3)
    for name, image in zip(names, images, strict=True):
        cv2.imwrite(str(tmp_path / name), image[..., ::-1])
    (tmp_path / "._9.png").write_text("left by macOS")
    frames = open_frames(tmp_path)
    assert (frames.names, frames.times) == (tuple(names), None)
    assert np.array_equal(list(frames), images)


def test_bad_input(tmp_path):
    with pytest.raises(acgr.InputError, match="has no images"):
        open_frames(tmp_path)
    (tmp_path / "0.png").write_text("no picture")
    cv2.imwrite(str(tmp_path / "1.png"), np.ones((4, 4), np.uint16))
    for index, message in enumerate(["0.png: damaged", "1.png: .*8 bits"]):
        with pytest.raises(acgr.InputError, match=message):
            open_frames(tmp_path)[index]
    (tmp_path / "a.mp4").write_text("no video")
    with pytest.raises(acgr.InputError, match=r"a\.mp4: damaged or not a video"):
        open_frames(tmp_path / "a.mp4")
