"""The set loss of Deformable DETR (Zhu et al., 2021): each true box is matched to one query, at every decoder layer."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_convert, generalized_box_iou, generalized_box_iou_loss, sigmoid_focal_loss

from acgr.models.backends.proposals import Proposals, corners
from acgr.recordings import Boxes

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0


def matching_loss(proposals: Proposals, truths: Sequence[Boxes]) -> dict[str, Tensor]:
    logits, boxes, sensor = proposals
    targets, found, wanted = torch.zeros_like(logits), [], []
    layers = torch.arange(len(logits), device=logits.device)[:, None]
    for sample, truth in enumerate(truths):
        true_boxes = box_convert(boxes.new_tensor(truth.boxes / np.tile(sensor, 2)), "xyxy", "cxcywh")
        labels = layers.new_tensor(truth.labels)
        queries, matches = _match(logits[:, sample], boxes[:, sample], true_boxes, labels)
        targets[layers, sample, queries, labels[matches]] = 1
        found.append(boxes[layers, sample, queries])
        wanted.append(true_boxes[matches])
    chosen, matched = torch.cat(found, 1), torch.cat(wanted, 1)
    terms = {
        "class": CLASS_WEIGHT * sigmoid_focal_loss(logits, targets, reduction="sum"),
        "l1": L1_WEIGHT * F.l1_loss(chosen, matched, reduction="sum"),
        "giou": GIOU_WEIGHT * generalized_box_iou_loss(corners(chosen), corners(matched), reduction="sum"),
    }
    return {name: term / max(sum(len(truth.labels) for truth in truths), 1) for name, term in terms.items()}


@torch.no_grad()
def _match(logits: Tensor, boxes: Tensor, true_boxes: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
    """The queries and the true boxes that one sample's cheapest matchings pair, both (L, pairs)."""
    scores, flat = logits.flatten(0, 1)[:, labels], boxes.flatten(0, 1)
    present, absent = (sigmoid_focal_loss(scores, torch.full_like(scores, target)) for target in (1, 0))
    costs = (
        CLASS_WEIGHT * (present - absent)
        + L1_WEIGHT * torch.cdist(flat, true_boxes, p=1)
        - GIOU_WEIGHT * generalized_box_iou(corners(flat), corners(true_boxes))
    )
    # The solver refuses NaN. A run that has diverged is stopped by its loss, with a clear message.
    pairs = [linear_sum_assignment(layer) for layer in costs.nan_to_num().unflatten(0, logits.shape[:2]).cpu().numpy()]
    return labels.new_tensor(np.array(pairs)).unbind(1)
