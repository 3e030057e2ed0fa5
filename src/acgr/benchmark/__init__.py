"""The stream and the sparse path beside their baselines, timed in one run."""

from acgr.benchmark.measure import Comparison, Measurement, hardware
from acgr.benchmark.simulated import random_recording
from acgr.benchmark.workloads import Bench

__all__ = ["Bench", "Comparison", "Measurement", "hardware", "random_recording"]
