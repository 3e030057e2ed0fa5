"""The size, lettering and caption that all pictures share."""

from collections.abc import Sequence

import cv2
import numpy as np

from acgr.errors import InputError

Colour = tuple[int, int, int]

LEGIBLE_SIDE = 640
MAX_SCALE = 16
CAPTION_HEIGHT = 28
BAR_COLOUR = (24, 24, 24)
FONT = cv2.FONT_HERSHEY_SIMPLEX
_CAPTION_SIZE = 0.55
_CAPTION_MARGIN = 8


def enlargement(size: tuple[int, int], scale: int | None) -> int:
    """`scale`, or else the smallest whole factor that makes the picture large enough for its lettering."""
    if scale is None:
        return min(-(-LEGIBLE_SIDE // max(size)), MAX_SCALE)
    if scale not in range(1, MAX_SCALE + 1):
        raise InputError(f"scale: expected a whole number from 1 to {MAX_SCALE}, got {scale}")
    return int(scale)


def enlarge(image: np.ndarray, scale: int) -> np.ndarray:
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)


def with_caption(image: np.ndarray, caption: str) -> np.ndarray:
    """Add a bar below the picture, unless the caption is empty. A long caption is shrunk to fit."""
    if not caption:
        return image
    image = cv2.copyMakeBorder(image, 0, CAPTION_HEIGHT, 0, 0, cv2.BORDER_CONSTANT, value=BAR_COLOUR)
    (needed, _), _ = cv2.getTextSize(caption, FONT, _CAPTION_SIZE, 1)
    room = image.shape[1] - 2 * _CAPTION_MARGIN
    text_size = _CAPTION_SIZE * float(np.clip(room / max(needed, 1), 0.5, 1))
    corner = (_CAPTION_MARGIN, image.shape[0] - _CAPTION_MARGIN - 1)
    cv2.putText(image, caption, corner, FONT, text_size, (240, 240, 240), 1, cv2.LINE_AA)
    return image


def side_by_side(images: Sequence[np.ndarray], gap: int = 4) -> np.ndarray:
    """Join RGB pictures from left to right, aligned at the top."""
    height = max(len(image) for image in images)
    panels = [
        cv2.copyMakeBorder(image, 0, height - len(image), gap if index else 0, 0, cv2.BORDER_CONSTANT, value=BAR_COLOUR)
        for index, image in enumerate(images)
    ]
    return np.hstack(panels)
