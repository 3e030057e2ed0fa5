"""Defaults and limits, apart from the code so that `acgr label --help` imports nothing heavy."""

DEFAULT_MODEL = "facebook/detr-resnet-50"
DEFAULT_THRESHOLD = 0.9
INPUT_SIZES = range(64, 2049)
