import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from acgr.models.backends.simota import assign
from acgr.models.backends.yolox_head import YoloxDetector, detection_loss, gather_candidates
from acgr.recordings import Boxes

GRIDS, STRIDES, CLASSES = [(5, 7), (3, 4)], (8, 16), 3


def random_case(seed, counts):
    rng = np.random.default_rng(seed)
    outputs = [torch.tensor(rng.normal(0.3, 0.5, (len(counts), *grid, 5 + CLASSES))) for grid in GRIDS]
    truths = []
    for count in counts:
        centres, halves = rng.uniform(0, [56, 40], (count, 2)), rng.uniform(2, 12, (count, 2))
        boxes = np.hstack([centres - halves, centres + halves]).astype(np.float32)
        truths.append(Boxes(boxes, rng.integers(CLASSES, size=count), np.arange(count)))
    return outputs, truths


def cells_of(outputs, sample):
    """Each candidate's cell centre, stride, raw output and box."""
    cells = []
    for scale, stride in zip(outputs, STRIDES, strict=True):
        for row, column in np.ndindex(scale.shape[1:3]):
            raw, centre = scale[sample, row, column].numpy(), np.array([column + 0.5, row + 0.5]) * stride
            middle, half = centre + raw[:2] * stride, np.exp(raw[2:4]) * stride / 2
            cells.append((centre, stride, raw, np.r_[middle - half, middle + half]))
    return cells


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def cross_entropy(probabilities, targets):
    return -np.sum(targets * np.log(probabilities) + (1 - targets) * np.log(1 - probabilities))


def looped_simota(cells, truth):
    """The true box and the IoU of each matched candidate."""
    claims = {}
    for number, (box, label) in enumerate(zip(truth.boxes, truth.labels, strict=True)):
        options = []
        for index, (centre, stride, raw, found) in enumerate(cells):
            if (abs((box[:2] + box[2:]) / 2 - centre) < 1.5 * stride).all():
                iou = float(box_iou(torch.tensor(box).double()[None], torch.tensor(found)[None]))
                cost = cross_entropy(np.sqrt(sigmoid(raw[4]) * sigmoid(raw[5:])), np.eye(CLASSES)[label])
                options.append((cost - 3 * math.log(iou + 1e-8), index, iou))
        wanted = max(int(sum(sorted(iou for *_, iou in options)[-10:])), 1)
        for cost, index, iou in sorted(options)[:wanted]:
            claims.setdefault(index, []).append((cost, number, iou))
    return {index: min(rivals)[1:] for index, rivals in claims.items()}


@given(st.integers(0, 10_000), st.integers(1, 9))
def test_simota_agrees_with_loops(seed, count):
    outputs, [truth] = random_case(seed, [count])
    candidates = gather_candidates(outputs, STRIDES)
    # One row of padding, which lies where it could be matched.
    boxes, labels = torch.tensor(np.vstack([truth.boxes, [8, 8, 24, 24]])).float(), torch.tensor([*truth.labels, -1])
    matches, ious = assign(candidates.boxes(), candidates.raw[..., 4:], *candidates[1:], boxes[None], labels[None])
    expected = looped_simota(cells_of(outputs, 0), truth)
    assert (matches[0] >= 0).nonzero()[:, 0].tolist() == sorted(expected)
    for index, match in expected.items():
        assert (int(matches[0, index]), float(ious[0, index])) == pytest.approx(match, abs=1e-5)


@pytest.mark.parametrize("counts", [(4, 0, 7), (1,), (0, 0)])
def test_the_loss_agrees_with_loops(counts):
    outputs, truths = random_case(1, counts)
    sums, positives = dict.fromkeys(["iou", "l1", "objectness", "class"], 0), 0
    for sample, truth in enumerate(truths):
        cells = cells_of(outputs, sample)
        matches = looped_simota(cells, truth)
        positives += len(matches)
        for index, (centre, stride, raw, _) in enumerate(cells):
            sums["objectness"] += cross_entropy(sigmoid(raw[4]), index in matches)
            if index in matches:
                number, iou = matches[index]
                low, high = truth.boxes[number].reshape(2, 2)
                sums["iou"] += 5 * (1 - iou**2)
                sums["l1"] += abs(
                    raw[:4] - np.r_[((low + high) / 2 - centre) / stride, np.log((high - low) / stride)]
                ).sum()
                sums["class"] += cross_entropy(sigmoid(raw[5:]), iou * np.eye(CLASSES)[truth.labels[number]])
    found = detection_loss(gather_candidates(outputs, STRIDES), truths)
    assert {name: float(term) * max(positives, 1) for name, term in found.items()} == pytest.approx(sums, rel=1e-4)


def test_decoding_suppresses_within_a_class_and_clips_to_the_sensor():
    raw = torch.full((1, 3, 4, 7), -30.0)
    for row, column, shift, objectness, label in [
        (1, 1, 0, 0.9, 0),
        (1, 2, -1, 0.8, 0),
        (1, 0, 1, 0.7, 1),
        (2, 3, 0, 0.6, 0),
        (0, 0, 0, 0.2, 0),
    ]:
        raw[0, row, column, :5] = torch.tensor([shift, 0, math.log(2), 0, math.log(objectness / (1 - objectness))])
        raw[0, row, column, 5 + label] = 30
    found = YoloxDetector().result(gather_candidates([raw], (8,)), (30, 22), 0.3)
    np.testing.assert_allclose(found.boxes, [[4, 8, 20, 16], [4, 8, 20, 16], [20, 16, 30, 22]], rtol=1e-5)
    np.testing.assert_allclose(found.scores, [0.9, 0.7, 0.6], rtol=1e-5)
    assert found.labels.tolist() == [0, 1, 0]
