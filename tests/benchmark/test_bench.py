import json

import numpy as np
import pytest
from scenes import random_recording

from acgr.cli import main
from acgr.recordings import write_native
from acgr.streaming.latency import Latencies


def test_every_method_is_timed_and_agrees_with_the_reference(tmp_path):
    write_native(tmp_path / "r.h5", random_recording())
    work = ["--work", "encoder", "model", "event", "training"]
    assert main(["bench", str(tmp_path / "r.h5"), "--samples", "3", "--json", str(tmp_path / "b.json"), *work]) == 0
    results = json.loads((tmp_path / "b.json").read_text())["results"]
    assert [[row["calls"] for row in each["methods"]] for each in results] == [[28, 3, 3], [28, 3, 3], [3, 3], [4, 4]]
    for each in results:
        for row in each["methods"]:
            assert row["speed_up"] == pytest.approx(each["methods"][-1]["mean"] / row["mean"])
    assert all(0 < row["error"] < 1e-4 for each in results[:2] for row in each["methods"])


def test_latency_percentiles_are_within_a_bin_of_the_exact_ones():
    seconds, latencies = np.random.default_rng(0).lognormal(-5, 1, 5000), Latencies()
    for each in seconds:
        latencies.add(each)
    assert latencies.mean == pytest.approx(seconds.mean())
    for percent in (50, 99):
        exact = np.percentile(seconds, percent, method="inverted_cdf")
        assert latencies.percentile(percent) == pytest.approx(exact, rel=0.005)
