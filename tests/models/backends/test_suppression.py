import numpy as np
import pytest
import torch

from acgr.models.backends.yolox_head import Candidates, detect


def candidates(*rows):
    """Boxes of 20x20 from (left, score, class) rows."""
    raw = torch.full((1, len(rows), 7), -20.0)
    for index, (left, score, label) in enumerate(rows):
        raw[0, index, :5] = torch.tensor([left + 10, 10, np.log(20), np.log(20), np.log(score / (1 - score))])
        raw[0, index, 5 + label] = 20
    return Candidates(raw, torch.zeros(len(rows), 2), torch.ones(len(rows), 1))


def test_duplicates_go_and_overlapping_boxes_sink():
    # Their IoUs with the first: 19/21, 15/25, 10/30, and 1 in another class.
    crowd = candidates((20, 0.9, 0), (21, 0.8, 0), (15, 0.7, 0), (30, 0.6, 0), (20, 0.5, 1))
    found = detect(crowd, (100, 100), 0.001)
    assert found.boxes[:, 0] == pytest.approx([20, 30, 20, 15], abs=1e-4)
    assert found.scores == pytest.approx([0.9, 0.6, 0.5, 0.7 * 0.4**2], abs=1e-5)
    assert found.labels.tolist() == [0, 0, 1, 0]
    assert len(detect(crowd, (100, 100), 0.3)) == 3
    assert detect(crowd, (100, 100), 0.95).boxes.shape == (0, 4)
