"""Weights that carry their own configuration, class names and format version."""

from dataclasses import asdict
from pathlib import Path

import torch

from acgr.devices import pick_device
from acgr.errors import InputError
from acgr.files import PathLike
from acgr.models.config import EncoderConfig
from acgr.models.model import Model, create
from acgr.tensor_files import TensorFormat

WEIGHTS = TensorFormat("weights", version=1)
WEIGHTS_NAME = "weights.safetensors"


def save(model: Model, path: PathLike) -> None:
    WEIGHTS.write(path, model.state_dict(), {"origin": model.origin, **asdict(model.config)})


def weights_file(path: PathLike) -> Path:
    return Path(path) / WEIGHTS_NAME if Path(path).is_dir() else Path(path)


def load(path: PathLike, device: str | torch.device | None = None) -> Model:
    """The model in a weights file or a training run's folder, on `device` or the best one here."""
    file = weights_file(path)
    if not file.is_file():
        raise InputError(f"{file}: there are no weights here; `acgr train` makes them")
    with WEIGHTS.read(file) as (tensors, description):
        encoder = EncoderConfig(**description["encoder"])
        model = create(description["name"], description["classes"], encoder, description.get("backend"))
        model.origin = description["origin"]
        model.load_state_dict(tensors)
    return model.to(pick_device(device)).eval()
