"""Weights as safetensors that carry their own configuration."""

import json
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialise

from acgr.devices import pick_device
from acgr.errors import InputError
from acgr.files import PathLike, atomic_write
from acgr.models.config import EncoderConfig
from acgr.models.model import Model, create

FORMAT_VERSION = 1
WEIGHTS_NAME = "weights.safetensors"
METADATA_KEY = "acgr"


def save(model: Model, path: PathLike) -> None:
    description = {"version": FORMAT_VERSION, "origin": model.origin, **asdict(model.config)}
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    with atomic_write(path) as scratch:
        scratch.write_bytes(serialise(tensors, {METADATA_KEY: json.dumps(description)}))


def load(path: PathLike, device: str | torch.device | None = None) -> Model:
    """The model in a weights file or a training run's folder, on `device` or the best one here."""
    file = Path(path) / WEIGHTS_NAME if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"{file}: no such weights; `acgr train` makes them")
    try:
        with safe_open(file, "pt") as stored:
            metadata = stored.metadata() or {}
            if METADATA_KEY not in metadata:
                raise InputError("a safetensors file, but not of an acgr model")
            description = json.loads(metadata[METADATA_KEY])
            if description["version"] > FORMAT_VERSION:
                raise InputError(f"format version {description['version']} is newer than this acgr reads; upgrade it")
            model = create(description["name"], description["classes"], EncoderConfig(**description["encoder"]))
            model.origin = description["origin"]
            model.load_state_dict({name: stored.get_tensor(name) for name in stored.keys()})  # noqa: SIM118
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{file}: damaged, or not acgr weights ({' '.join(str(error).split())[:200]})") from None
    if not all(tensor.isfinite().all() for tensor in model.state_dict().values()):
        raise InputError(f"{file}: damaged: it holds weights that are not finite")
    return model.to(pick_device(device)).eval()
