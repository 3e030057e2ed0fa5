"""Depth in colour."""

import cv2
import numpy as np

from acgr.errors import InputError
from acgr.rendering.canvas import enlarge, enlargement, with_caption


def draw_depth(
    depth: np.ndarray, caption: str = "", scale: int | None = None, near: float = 2.0, far: float = 80.0
) -> np.ndarray:
    """Draw (H, W) metres as RGB uint8, from yellow at `near` to dark blue at `far`; unknown depth is black.

    The colour scale is logarithmic and does not depend on the values, so pictures can be compared. `caption` and
    `scale` are as in `draw_scene`.
    """
    depth = np.asarray(depth, np.float32)
    if depth.ndim != 2 or not depth.size:
        raise InputError(f"depth: expected an array of shape (height, width), got {depth.shape}")
    if not 0 < near < far < np.inf:
        raise InputError(f"depth: expected 0 < near < far, got {near} and {far}")
    known = depth > 0
    nearness = np.log(far / np.where(known, depth, far).clip(near, far)) / np.log(far / near)
    coloured = cv2.applyColorMap(np.rint(255 * nearness).astype(np.uint8), cv2.COLORMAP_PLASMA)
    image = cv2.cvtColor(coloured, cv2.COLOR_BGR2RGB)
    image[~known] = 0
    return with_caption(enlarge(image, enlargement((depth.shape[1], depth.shape[0]), scale)), caption)
