import math

import numpy as np
import pytest
import torch

from acgr.models.backends.depth import DepthDecoder

loss = DepthDecoder((8, 8, 8), (2, 8, 32), 0).loss
TRUTH = np.random.default_rng(0).uniform(2, 80, (2, 19, 23)).astype(np.float32)


@pytest.mark.parametrize("factor", [1, 2, 0.1])
def test_a_wrong_scale_costs_its_logarithm(factor):
    terms = loss(torch.tensor(TRUTH * factor).log(), TRUTH)
    assert float(terms["log_depth"]) == pytest.approx(abs(math.log(factor)), abs=1e-5)
    assert float(terms["gradient"]) == pytest.approx(0, abs=1e-5)


def test_a_ramp_of_errors_costs_its_slope_at_each_step():
    terms = loss(torch.tensor(TRUTH).log() + 0.1 * torch.arange(23), TRUTH)
    assert float(terms["gradient"]) == pytest.approx(0.25 * 0.1 * (1 + 2 + 4 + 8) / 8, rel=1e-4)


@pytest.mark.parametrize("unknown", [np.nan, np.inf, 0, -1])
def test_unknown_truth_counts_as_if_cut_away(unknown):
    truth, outputs = TRUTH.copy(), torch.tensor(TRUTH[::-1].copy()).log().requires_grad_()
    truth[:, 12:] = unknown
    terms = loss(outputs, truth)
    torch.testing.assert_close(terms, loss(outputs[:, :12], truth[:, :12]))
    sum(terms.values()).backward()
    assert outputs.grad[:, :12].all()
    assert not outputs.grad[:, 12:].any()
