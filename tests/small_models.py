"""Each back end at a size that tests can train."""

import torch

import acgr
from acgr.models.backends import BACKENDS

CLASSES = ("car", "person")
SIZES = {
    "yolox-s": {"width": 0.0625},
    "dagr-s": {"hidden": 16, "pooling": 2},
    "sodformer": {
        "resnet": 18,
        "resnet_width": 4,
        "hidden": 32,
        "heads": 2,
        "feedforward": 32,
        "layers": 2,
        "queries": 8,
        "token_stride": 16,
    },
}


def create_small(name, encoder, classes=CLASSES, **sizes):
    torch.manual_seed(0)
    classes = classes if BACKENDS[name].task == "detection" else ()
    return acgr.create(name, classes, encoder, SIZES.get(name, {}) | sizes)
