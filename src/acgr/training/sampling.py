"""Training batches. Each is a pure function of the seed, the step and the process, so a run resumes exactly."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from acgr.datasets import Clip, Dataset
from acgr.graph import Timing, Window, read_window
from acgr.graph.timing import MAX_FRAME_AGE
from acgr.recordings import Boxes
from acgr.recordings.events import between
from acgr.training.augmentation import Sample, augment
from acgr.training.recipe import Recipe

LATE_FRAME_DELAY = 100_000
MIN_CROP = 128
CROP_BOXES = 4


@dataclass(frozen=True)
class Batch:
    step: int
    samples: list[Sample]


class Batches(torch.utils.data.Dataset[Batch]):
    def __init__(self, dataset: Dataset, recipe: Recipe, timing: Timing, rank: int = 0) -> None:
        self._dataset, self._recipe, self._timing, self._rank = dataset, recipe, timing, rank
        self._instants = [self._labelled_instants(clip) for clip in dataset.clips]
        self._ends = np.cumsum([len(times) for times in self._instants])
        sensor = np.min([(clip.recording.width, clip.recording.height) for clip in dataset.clips], 0)
        width, height = np.minimum(recipe.augment.crop or self._room_for_boxes() or sensor, sensor).tolist()
        self.size = (width, height)

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self._recipe.seed, step, self._rank])
        samples = (self.sample(rng) for _ in range(self._recipe.batch_size))
        return Batch(step, [augment(sample, self._recipe.augment, self.size, rng) for sample in samples])

    def sample(self, rng: np.random.Generator) -> Sample:
        pick = rng.integers(self._ends[-1])
        number = int(np.searchsorted(self._ends, pick, side="right"))
        clip, times = self._dataset.clips[number], self._instants[number]
        recording, index = clip.recording, pick - self._ends[number] + len(times)
        shares = vars(self._recipe.sampling)
        case = [*shares, "between"][np.searchsorted(np.cumsum(list(shares.values())), rng.random(), side="right")]

        labelled = int(times[index])
        # Without events nothing tells a model that time has passed, so it learns the frame's own truth.
        if case in ("at_frame", "no_events") or not self._recipe.encoder.events:
            newest = recording.frame_before(labelled)
            t = int(recording.frame_times[newest]) if newest >= 0 else labelled
        else:
            t = int(rng.integers(labelled, times[index + 1])) if index + 1 < len(times) else labelled
        truth = self._truth(clip, t)
        if truth is None:
            t, truth = labelled, self._truth(clip, labelled)
        assert truth is not None

        longest_delay = {"late_frame": LATE_FRAME_DELAY, "stale_frame": MAX_FRAME_AGE}.get(case, 0)
        frame = recording.frame_before(t - int(rng.integers(longest_delay + 1)))
        if case == "no_frames":
            frame = -1
        if not self._recipe.encoder.events:
            frame = recording.frame_before(t)
        window = read_window(recording, t, self._timing, frame=frame)
        events_from = t if case == "no_events" and self._recipe.encoder.frames else clip.start
        return Sample(_since(window, clip.start, events_from), truth)

    def _labelled_instants(self, clip: Clip) -> np.ndarray:
        truth = clip.recording.labels if self._dataset.classes else clip.recording.depth
        assert truth is not None
        return truth.times[(truth.times >= clip.start) & (truth.times < clip.stop)]

    def _truth(self, clip: Clip, t: int) -> Boxes | np.ndarray | None:
        labels, depth = clip.recording.labels, clip.recording.depth
        if t < clip.start:
            return None
        if labels is not None and self._dataset.classes:
            return labels.at(t)
        assert depth is not None
        index = int(np.searchsorted(depth.times, t))
        return depth.read(index) if index < len(depth.times) and depth.times[index] == t else None

    def _room_for_boxes(self) -> int | None:
        """A crop's side that holds the larger boxes with their surroundings, in whole cells of the coarsest map."""
        if not self._dataset.classes:
            return None
        rows = [(clip, clip.recording.labels.rows) for clip in self._dataset.clips if clip.recording.labels]
        boxes = np.concatenate(
            [each["box"][(each["t"] >= clip.start) & (each["t"] < clip.stop)] for clip, each in rows]
        )
        large = np.percentile((boxes[:, 2:] - boxes[:, :2]).max(1), 95) if len(boxes) else 0
        return max(round(CROP_BOXES * large / 32) * 32, MIN_CROP)


def _since(window: Window, frames_from: int, events_from: int) -> Window:
    return replace(
        window,
        frame=window.frame if window.anchor - window.frame_age >= frames_from else None,
        events=between(window.events, events_from, None),
        past=tuple(_since(past, frames_from, events_from) for past in window.past),
    )
