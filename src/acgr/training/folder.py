"""A run's folder: its recipe, checkpoint, weights and scores."""

import json
from pathlib import Path
from typing import Any

import yaml
from torch import Tensor

from acgr.errors import InputError
from acgr.files import PathLike, atomic_write
from acgr.models.weights import WEIGHTS_NAME
from acgr.tensor_files import TensorFormat

CHECKPOINT = TensorFormat("checkpoint", version=1)
# These may change on resuming: the data may have moved, and the rest does not affect the weights.
_FREE_SETTINGS = ("path", "labels", "init", "checkpoint_every", "validate_every", "validation_queries")


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.recipe, self.checkpoint = self.path / "recipe.yaml", self.path / "checkpoint.safetensors"
        self.weights, self.scores = self.path / WEIGHTS_NAME, self.path / "scores.json"

    def check(self, settings: dict[str, Any], resume: bool) -> None:
        """Refuse to replace another run, or to continue one as something else."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: is a file; a run needs a folder")
        if not resume and any(file.exists() for file in (self.recipe, self.checkpoint, self.weights)):
            raise InputError(f"{self.path}: already holds a run; give another --out, or --resume to continue it")
        if self.weights.exists() and not self.checkpoint.exists():
            raise InputError(f"{self.path}: has weights but no checkpoint to resume; start a new run with --init")
        if self.checkpoint.exists():
            with CHECKPOINT.read(self.checkpoint) as (_, description):
                for name, value in _plain(settings).items():
                    if name not in _FREE_SETTINGS and description["settings"].get(name, value) != value:
                        raise InputError(f"was made with {name} = {description['settings'][name]}, not {value}")

    def begin(self, settings: dict[str, Any]) -> None:
        for left_by_a_killed_run in self.path.glob(".*.partial.*"):
            left_by_a_killed_run.unlink()
        with atomic_write(self.recipe) as scratch:
            scratch.write_text(yaml.safe_dump(_plain(settings), sort_keys=False), "utf-8")

    def write_checkpoint(self, tensors: dict[str, Tensor], step: int, settings: dict[str, Any]) -> None:
        CHECKPOINT.write(self.checkpoint, tensors, {"step": step, "settings": settings})

    def write_scores(self, scores: dict[str, Any]) -> None:
        with atomic_write(self.scores) as scratch:
            scratch.write_text(json.dumps(scores, indent=2) + "\n")


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """With lists for tuples, as the settings come back from a file."""
    return json.loads(json.dumps(settings))
