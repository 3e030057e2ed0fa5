import pytest
import torch

import acgr
from acgr.models.backends import BACKENDS


def test_yolox_s_has_the_published_parameters_without_its_stem():
    backend = BACKENDS["yolox-s"]([32], [2], 80)
    stem = 12 * 32 * 3 * 3 + 2 * 32
    assert sum(each.numel() for each in backend.parameters()) == 8_968_255 - stem


def test_dagr_s_has_about_the_published_lattices():
    candidates = BACKENDS["dagr-s"]([32], [2], 2)([torch.rand(1, 32, 108, 160)], (320, 215), [])
    assert candidates.raw.shape == (1, 14 * 9 + 7 * 5, 7)


@torch.no_grad()
def test_sodformer_has_the_published_tokens_and_queries():
    with torch.device("meta"):
        backend, maps = BACKENDS["sodformer"]([32], [2], 3), [torch.empty(1, 32, 176, 234)]
        memory = backend.remember(maps, (468, 352))
        assert memory.shape == (1, 6, 8, 256)
        assert backend(maps, (468, 352), [memory] * 8).logits.shape == (6, 1, 300, 3)


@pytest.mark.parametrize(
    ("name", "size", "value"),
    [
        ("yolox-s", "width", 0),
        ("yolox-s", "hidden", 3),
        ("dagr-s", "hidden", 0.5),
        ("dagr-s", "pooling", 0),
        ("sodformer", "heads", 7),
        ("sodformer", "token_stride", 4),
        ("sodformer", "memory", -1),
        ("sodformer", "dropout", 1),
    ],
)
def test_a_bad_size_is_named(name, size, value):
    with pytest.raises(acgr.InputError, match=size):
        acgr.create(name, ["car"], backend={size: value})
