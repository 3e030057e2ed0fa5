import cv2
import event_files as files
import numpy as np
import pytest

import acgr

TIMES = [1_000_100, 1_040_100, 1_080_100]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Events, and frames of twice the sensor's size with one white, labelled square."""
    monkeypatch.chdir(tmp_path)
    files.write_evt3(tmp_path / "a.raw", files.random_events(), triggers=TIMES)
    images = np.zeros((3, 96, 128, 3), np.uint8)
    images[:, 20:40, 60:100] = 255
    files.write_video("a.mkv", images)
    (tmp_path / "images").mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(f"images/{index}.png", image)
    (tmp_path / "gt.txt").write_text("2,1,60,20,40,20,1,-1,-1,-1\n")
    (tmp_path / "h.txt").write_text("0.5 0 2.75\n0 0.5 -0.25\n0 0 1\n")
    return tmp_path


@pytest.mark.parametrize(
    ("options", "box"),
    [
        ({"frames": "images", "timestamps": "triggers", "scale_frames": True}, [30, 10, 50, 20]),
        ({"frames": "a.mkv", "offset": TIMES[0], "homography": "h.txt"}, [33, 10, 53, 20]),
    ],
)
def test_frames_and_labels_land_on_the_same_sensor_pixels(options, box):
    recording = acgr.open("a.raw", labels="gt.txt", **options)
    assert recording.frame_times.tolist() == TIMES
    rows, columns = np.nonzero(recording.frame(1)[..., 0] > 127)
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == box
    assert recording.labels.at(TIMES[1]).boxes.tolist() == [box]


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("1000100\n1040100\n1080100", "us"),
        ("\ufeffframe;Time [ms]\r\n0;1000,1\r\n1;1040,1\r\n2;1080,1\r\n", None),
        ("frame,t_us\nn/a,1000100\n1,1040100\n2,1080100\n", None),
        ("0.png 1.0001\n1.png 1.0401\n2.png 1.0801\n", "s"),
        ("#timestamp [ns],filename\n1000100000,0.png\n1040100000,1.png\n1080100000,2.png\n", None),
    ],
)
def test_timestamp_files(folder, text, unit):
    (folder / "t.txt").write_bytes(text.encode())
    recording = acgr.open("a.raw", frames="images", scale_frames=True, timestamps="t.txt", timestamps_unit=unit)
    assert recording.frame_times.tolist() == TIMES


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {"frames": "images"}, "give --timestamps"),
        ("", {"frames": "a.mkv"}, "128x96 but the sensor is 64x48; give --homography"),
        ("", {"frames": "a.mkv", "scale_frames": True}, "share no time.*--offset"),
        ("", {"offset": 5}, "give --frames"),
        ("1\n2\n3\n", {"frames": "images", "timestamps": "t.txt"}, "--timestamps-unit"),
        ("t_s\n1\n2\n", {"frames": "images", "timestamps": "t.txt"}, "3 frames, but t.txt has 2 times"),
        ("t_s\n1\n3\n2\n", {"frames": "images", "timestamps": "t.txt"}, "must increase"),
        ("1 2\n3 4\n5 6\n", {"frames": "images", "timestamps": "t.txt"}, "2 columns of numbers"),
        ("1 0 0\n0 1 0\n", {"frames": "a.mkv", "homography": "t.txt"}, "t.txt: expected an invertible 3x3"),
    ],
)
def test_the_missing_option_is_named(folder, text, options, message):
    (folder / "t.txt").write_text(text)
    with pytest.raises(acgr.InputError, match=message):
        acgr.open("a.raw", **options)
