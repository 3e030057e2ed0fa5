"""COCO box AP."""

from collections.abc import Sequence

import hotcoco
import numpy as np

from acgr.evaluation.baselines import Found
from acgr.recordings import Boxes

MAX_DETECTIONS = 100


def average_precision(
    truths: Sequence[Boxes], ignored: Sequence[np.ndarray], found: Sequence[Found], classes: int
) -> np.ndarray:
    """AP as (classes, 10), for IoU 0.50 to 0.95. NaN for a class with no true box."""
    images = np.arange(len(truths))
    truth = hotcoco.COCO.from_arrays(
        [{"id": image} for image in images.tolist()],
        [{"id": label, "name": str(label)} for label in range(classes)],
        np.repeat(images, [len(each.labels) for each in truths]),
        np.concatenate([each.labels for each in truths]),
        _corner_and_size([each.boxes for each in truths]),
        iscrowd=np.concatenate(ignored),
    )
    detections = np.column_stack(
        [
            np.repeat(images, [len(each.labels) for each in found]),
            _corner_and_size([each.boxes for each in found]),
            np.concatenate([each.scores for each in found]),
            np.concatenate([each.labels for each in found]),
        ]
    )
    scoring = hotcoco.COCOeval(truth, truth.load_res(detections), "bbox")
    scoring.params.area_rng, scoring.params.area_rng_lbl = [[0, 1e10]], ["all"]
    scoring.params.max_dets = [MAX_DETECTIONS]
    scoring.evaluate()
    scoring.accumulate()
    assert scoring.eval is not None
    precision = scoring.eval["precision"][..., 0, 0].mean(1).T
    return np.where(precision < 0, np.nan, precision)


def _corner_and_size(boxes: Sequence[np.ndarray]) -> np.ndarray:
    joined = np.concatenate(boxes).astype(np.float64)
    joined[:, 2:] -= joined[:, :2]
    return joined
