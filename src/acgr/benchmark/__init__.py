"""The sparse path beside dense recomputation, timed in one run."""

from acgr.benchmark.measure import Comparison, Measurement, hardware
from acgr.benchmark.workloads import compare_one_event, compare_streaming, compare_training

__all__ = ["Comparison", "Measurement", "compare_one_event", "compare_streaming", "compare_training", "hardware"]
