import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scenes import relative_error

from acgr.ops import changed, chunked, product
from acgr.ops.changed import TrackedConv

pytestmark = pytest.mark.skipif(not product.has_onednn(torch.ones(1)), reason="needs oneDNN")
DTYPES = [dtype for dtype in (torch.float32, torch.bfloat16) if product.has_onednn(torch.ones(1, dtype=dtype))]


@given(
    seed=st.integers(0, 1000),
    size=st.tuples(st.integers(1, 40), st.integers(1, 40)),
    side=st.sampled_from([1, 3, 5, 7]),
    stride=st.sampled_from([1, 2]),
    relu=st.booleans(),
    dtype=st.sampled_from(DTYPES),
    few=st.sampled_from([0, 20_000, 10**9]),
)
def test_any_sequence_of_inputs_gives_their_convolutions(seed, size, side, stride, relu, dtype, few):
    torch.manual_seed(seed)
    weight, bias, maps = (torch.randn(shape).to(dtype) for shape in [(5, 3, side, side), 5, (1, 3, *size)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(changed, "FEW_PRODUCTS", few)
        patch.setattr(product, "FEW_PRODUCTS", few)
        patch.setattr(chunked, "CHUNK_BYTES_PER_THREAD", 1)
        conv = TrackedConv(weight, bias, stride, relu)
        for share in [0, 0, 0.002, 0.02, 1, 0.005, 1, 1, 1, *np.random.default_rng(seed).choice([0, 0.003], 8)]:
            maps += torch.rand(maps.shape) < share
            expected = F.conv2d(maps.double(), weight.double(), bias.double(), stride, side // 2)
            found = conv(maps)
            tolerance = 1e-5 if dtype == torch.float32 else 1e-2
            torch.testing.assert_close(found.double(), expected.relu() if relu else expected, rtol=tolerance, atol=1e-3)
            found.fill_(7)


def test_work_follows_the_changes_and_resumes_after_a_burst(monkeypatch):
    torch.manual_seed(0)
    weight, maps, computed = torch.randn(16, 16, 5, 5), torch.randn(1, 16, 40, 40), []
    update, whole = TrackedConv._update, TrackedConv._whole
    monkeypatch.setattr(TrackedConv, "_update", lambda *given: computed.append(len(given[-1])) or update(*given))
    monkeypatch.setattr(TrackedConv, "_whole", lambda *given: computed.append(1600) or whole(*given))
    conv = TrackedConv(weight, None)
    for everything in [False] * 3 + [True] * 40 + [False] * 20:
        maps[..., 0, 10] += 1
        maps += everything
        found = conv(maps)
    assert computed[:4] == [1600, 15, 15, 1600]
    assert computed[-2:] == [15, 15]
    assert relative_error(found, F.conv2d(maps, weight, padding=2)) < 1e-5
