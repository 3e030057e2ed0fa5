"""Studies: variants of one recipe, trained, scored, timed and set side by side."""

from acgr.study.plan import Study, read_study
from acgr.study.runner import Runner

__all__ = ["Runner", "Study", "read_study"]
