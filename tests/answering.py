"""A small detector, its input and its one-shot answers, for the tests of prediction and its outputs."""

import os

import numpy as np
from event_files import SIZE
from scenes import as_if_trained, narrow, random_recording
from small_models import CLASSES, create_small

from acgr.recordings import ArrayRecording


def small_model(name="nano", classes=CLASSES, **encoder):
    """One whose boxes depend on its input, and pass the default threshold in part."""
    model = as_if_trained(create_small(name, narrow(**encoder), classes))
    for key, tensor in model.state_dict().items():
        if key.endswith((".box.bias", ".label.bias")):
            tensor.fill_(0.3)
        elif key.endswith("conv.weight"):
            tensor.mul_(2)
    return model


def small_recording(length=200_000, frame_times=(0, 40_000, 80_000, 120_000, 160_000)):
    return random_recording(0, *SIZE, events=length // 50, frame_times=frame_times, span=(1, length))


def events_only(recording):
    return ArrayRecording(recording.events(), recording.width, recording.height)


def assert_same_boxes(boxes, expected, tolerance=0.011):
    """The order is left open, because scores may tie to rounding."""
    boxes = np.reshape(boxes, (-1, 4))
    assert len(boxes) == len(expected) > 0
    assert np.abs(boxes[:, None] - expected.boxes).max(2).min(0).max() < tolerance


def fill_disk_for(path):
    """Make the scratch file of this output a device that is always full."""
    path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}").symlink_to("/dev/full")
