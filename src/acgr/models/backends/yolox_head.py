"""The anchor-free head of YOLOX (Ge et al., 2021): its layers, its loss and its non-maximum suppression."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from acgr.compiled import compiled
from acgr.models.backends.base import PRIOR_LOGIT, Backend
from acgr.models.backends.simota import assign, paired_iou
from acgr.models.backends.suppression import MAX_LOG_SIZE, detect
from acgr.models.blocks import ConvBlock, Streamed
from acgr.models.results import Detections
from acgr.ops.changed import TrackedConv
from acgr.ops.lanes import LANES, load_part, store
from acgr.recordings import Boxes

IOU_WEIGHT = 5.0
_HOST = torch.device("cpu")


class Candidates(NamedTuple):
    """One box per cell of every scale, before suppression."""

    raw: Tensor
    """(B, A, 5 + classes): offset from the cell's centre and log size, in strides; objectness and class logits."""
    centres: Tensor
    strides: Tensor

    def boxes(self) -> Tensor:
        middle = self.centres + self.raw[..., :2] * self.strides
        half = self.raw[..., 2:4].clamp(max=MAX_LOG_SIZE).exp() * (self.strides / 2)
        return torch.cat([middle - half, middle + half], -1)


class YoloxDetector(Backend):
    """A back end whose outputs are `Candidates`."""

    task = "detection"

    def loss(self, outputs: Candidates, truths: Sequence[Boxes]) -> dict[str, Tensor]:
        return detection_loss(outputs, truths)

    def result(self, outputs: Candidates, sensor: tuple[int, int], score_threshold: float) -> Detections:
        raw, centres, strides = outputs
        return Detections(
            *detect(
                raw.numpy(force=True), centres.numpy(force=True), strides.numpy(force=True), *sensor, score_threshold
            )
        )


class Branches(Streamed):
    """One scale's separate paths to the box and to the class: a `block(inputs, outputs)` and a convolution each."""

    def __init__(
        self, block: Callable[[int, int], nn.Module], width: int, class_width: int, classes: int, side: int = 1
    ) -> None:
        super().__init__()
        output = partial(nn.Conv2d, kernel_size=side, padding=side // 2)
        self.box_block, self.box = block(width, width), output(width, 5)
        self.class_block, self.label = block(width, class_width), output(class_width, classes)
        for logits in (self.box.get_parameter("bias")[4:], self.label.get_parameter("bias")):
            nn.init.constant_(logits, PRIOR_LOGIT)
        self.joined: tuple[TrackedConv, TrackedConv] | None = None

    def ready_for_cpu(self) -> None:
        """Two paths of plain blocks run as one wide one, since a small convolution costs little more than its call."""
        if isinstance(self.box_block, ConvBlock) and isinstance(self.class_block, ConvBlock):
            blocks, outputs = (self.box_block.conv, self.class_block.conv), (self.box, self.label)
            first, last = (torch.cat([conv.get_parameter("bias") for conv in pair]) for pair in (blocks, outputs))
            self.joined = (
                TrackedConv(torch.cat([conv.weight for conv in blocks]), first, relu=True),
                TrackedConv(torch.block_diag(*(conv.weight.flatten(1) for conv in outputs))[..., None, None], last),
            )

    def forward(self, *inputs: Any) -> Tensor:
        """(B, h, w, 5 + classes), from what the blocks take."""
        if self.joined is not None:
            return self.joined[1](self.joined[0](inputs[0])).permute(0, 2, 3, 1)
        outputs = self.box(self.box_block(*inputs)), self.label(self.class_block(*inputs))
        return torch.cat([output.permute(0, 2, 3, 1) for output in outputs], -1)


class YoloxHead(nn.Module):
    """A light head for maps of one width."""

    def __init__(self, width: int, strides: Sequence[int], classes: int) -> None:
        super().__init__()
        self.strides = tuple(strides)
        self.scales = nn.ModuleList(Branches(ConvBlock, width, width // 2, classes) for _ in strides)

    def forward(self, maps: Sequence[Tensor]) -> Candidates:
        outputs = [branches(scale) for branches, scale in zip(self.scales, maps, strict=True)]
        return gather_candidates(outputs, self.strides)


def gather_planes(planes: Sequence[np.ndarray], strides: tuple[int, ...]) -> Candidates:
    """`gather_candidates` for one sample's host arrays."""
    return Candidates(
        torch.from_numpy(_joined(*planes)), *_cells(tuple(plane.shape[:2] for plane in planes), strides, _HOST)
    )


@compiled()
def _joined(*planes: np.ndarray) -> np.ndarray:
    at = 0
    for plane in planes:
        at += plane.size
    raw, at = np.empty((1, at // planes[0].shape[2], planes[0].shape[2]), np.float32), 0
    for plane in planes:
        for first in range(0, plane.size, LANES):
            store(raw, at + first, load_part(plane, first, plane.size - first), plane.size - first)
        at += plane.size
    return raw


def gather_candidates(outputs: Sequence[Tensor], strides: tuple[int, ...]) -> Candidates:
    """Join what the `Branches` of the scales gave."""
    raw = torch.cat([scale.flatten(1, 2) for scale in outputs], 1).float()
    return Candidates(raw, *_cells(tuple(scale.shape[1:3] for scale in outputs), strides, raw.device))


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # Cached tensors may meet training later.
def _cells(sizes: tuple[torch.Size, ...], strides: tuple[int, ...], device: torch.device) -> tuple[Tensor, Tensor]:
    count = partial(torch.arange, dtype=torch.float32, device=device)
    grids = [torch.cartesian_prod(*map(count, size)).flip(1) + 0.5 for size in sizes]
    steps = torch.cat([grid.new_full((len(grid), 1), stride) for grid, stride in zip(grids, strides, strict=True)])
    return torch.cat(grids) * steps, steps


def detection_loss(candidates: Candidates, truths: Sequence[Boxes]) -> dict[str, Tensor]:
    raw, boxes = candidates.raw, candidates.boxes()
    true_boxes, true_labels = (torch.from_numpy(array).to(raw.device) for array in _pad(truths))
    matches, quality = assign(boxes, raw[..., 4:], candidates.centres, candidates.strides, true_boxes, true_labels)
    positive = matches >= 0
    samples, cells = positive.nonzero(as_tuple=True)
    matched, chosen = true_boxes[samples, matches[positive]], raw[positive]
    strides = candidates.strides[cells]
    offsets = ((matched[:, :2] + matched[:, 2:]) / 2 - candidates.centres[cells]) / strides
    log_sizes = ((matched[:, 2:] - matched[:, :2]) / strides).clamp(min=1e-3).log()
    classes = F.one_hot(true_labels[samples, matches[positive]], raw.shape[-1] - 5) * quality[positive][:, None]
    terms = {
        "iou": IOU_WEIGHT * (1 - paired_iou(boxes[positive], matched) ** 2).sum(),
        "l1": F.l1_loss(chosen[:, :4], torch.cat([offsets, log_sizes], 1), reduction="sum"),
        "objectness": F.binary_cross_entropy_with_logits(raw[..., 4], positive.float(), reduction="sum"),
        "class": F.binary_cross_entropy_with_logits(chosen[:, 5:], classes, reduction="sum"),
    }
    return {name: term / max(len(cells), 1) for name, term in terms.items()}


def _pad(truths: Sequence[Boxes]) -> tuple[np.ndarray, np.ndarray]:
    most = max(1, *(len(truth.labels) for truth in truths))
    boxes, labels = np.zeros((len(truths), most, 4), np.float32), np.full((len(truths), most), -1, np.int64)
    for sample, truth in enumerate(truths):
        boxes[sample, : len(truth.labels)], labels[sample, : len(truth.labels)] = truth.boxes, truth.labels
    return boxes, labels
