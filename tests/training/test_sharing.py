import numpy as np
import pytest
import torch
from scenes import random_recording

from acgr.graph import Timing, read_window
from acgr.training.sharing import load_in_workers


def full(_):
    raise RuntimeError("unable to allocate shared memory")


def owner(array):
    while (below := getattr(array, "base", getattr(array, "obj", None))) is not None:
        array = below
    return array


@pytest.mark.parametrize("room", [True, False])
def test_batches_arrive_whole(room, monkeypatch):
    if not room:
        monkeypatch.setattr(torch.UntypedStorage, "_new_shared", full)
    recording = random_recording(events=5000)
    batches = [[read_window(recording, t, Timing()) for t in times] for times in ([31_000, 99_000], [-5], [80_000])]
    arrived = list(load_in_workers(batches, range(3), 2))
    for found, expected in zip(arrived, batches, strict=True):
        np.testing.assert_equal(list(map(vars, found)), list(map(vars, expected)))
    block = owner(arrived[0][1].events)
    assert (isinstance(block, torch.Tensor) and block.is_shared()) == room
