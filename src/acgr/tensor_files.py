"""Safetensors files with a versioned JSON description: the container of weights and of checkpoints."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from acgr.errors import AcgrError, InputError
from acgr.files import PathLike, atomic_write


class TensorFormat(NamedTuple):
    kind: str
    version: int

    def write(self, path: PathLike, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
        metadata = {f"acgr.{self.kind}": json.dumps({"version": self.version, **description})}
        if not _finite(tensors):
            raise AcgrError(f"{path}: was not written, because the {self.kind} would hold numbers that are not finite")
        with atomic_write(path) as scratch:
            scratch.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata))

    @contextmanager
    def read(self, path: Path) -> Iterator[tuple[dict[str, Tensor], dict[str, Any]]]:
        """Yield the tensors and the description. If the block cannot make sense of them, the file is at fault."""
        try:
            with safe_open(path, "pt") as stored:
                text = (stored.metadata() or {}).get(f"acgr.{self.kind}")
                if text is None:
                    raise InputError(f"is a safetensors file, but holds no acgr {self.kind}")
                description = json.loads(text)
                if (version := description["version"]) > self.version:
                    raise InputError(f"has format version {version}, newer than this acgr reads; upgrade acgr")
                tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            if not _finite(tensors):
                raise InputError("is damaged: it holds numbers that are not finite")
            yield tensors, description
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{path}: is damaged, or holds no acgr {self.kind} ({cause})") from None


def _finite(tensors: Mapping[str, Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors.values())
