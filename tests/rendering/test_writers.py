import av
import numpy as np
import pytest
from PIL import Image

from acgr import InputError
from acgr.rendering import VideoWriter, write_picture


def plain(colour, shape=(33, 47)):
    return np.full((*shape, 3), colour, np.uint8)


def write_video(path, pictures, fps=25):
    with VideoWriter(path, fps) as video:
        for picture in pictures:
            video.add(picture)


@pytest.mark.parametrize("shape", [(33, 47), (32, 48), (1, 1)])
def test_video_keeps_colours_order_and_rate_in_a_form_for_browsers(tmp_path, monkeypatch, shape):
    monkeypatch.chdir(tmp_path)
    colours = [(220, 30, 30), (30, 220, 30), (30, 30, 220)] * 3
    write_video("12:30 é.mp4", [plain(colour, shape) for colour in colours], 12.5)
    (path,) = tmp_path.iterdir()
    with av.open(str(path)) as video:
        frames = list(video.decode(video=0))
        assert (video.streams[0].codec_context.name, frames[0].format.name) == ("h264", "yuv420p")
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(9) / 12.5)
    np.testing.assert_allclose([frame.to_ndarray(format="rgb24")[-1, -1] for frame in frames], colours, atol=8)
    assert path.read_bytes().index(b"moov") < path.read_bytes().index(b"mdat")


@pytest.mark.parametrize(
    ("pictures", "cause"),
    [([], "no picture"), ([plain(0), plain(0, (8, 9))], "9x8 follows 47x33"), ([np.zeros((4, 4, 3))], "uint8")],
)
def test_a_failed_video_leaves_the_old_file(tmp_path, pictures, cause):
    path = tmp_path / "a.mp4"
    path.write_text("old")
    with pytest.raises(InputError, match=cause):
        write_video(path, pictures)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "fps"), [("a.gif", 25), ("a.mp4", 0), ("a.mp4", float("nan"))])
def test_bad_video_settings_are_refused_at_once(name, fps):
    with pytest.raises(InputError, match=name):
        VideoWriter(name, fps)


def test_pictures_are_rgb(tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    write_picture(tmp_path / "new" / "é.PNG", picture)
    with Image.open(tmp_path / "new" / "é.PNG") as saved:
        np.testing.assert_array_equal(saved, picture)
    with pytest.raises(InputError, match=r"a\.txt"):
        write_picture(tmp_path / "a.txt", picture)
