import pytest
import torch
from convolutions import assert_sparse_equals_dense, random_arguments

from acgr.ops import chunked, gathering, sparse_conv


@pytest.mark.parametrize(
    "case", [{}, {"frames": False}, {"continued": True}, {"radius": 1}, {"radius": 3}, {"events": 0}, {"events": 4000}]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["Numba", "PyTorch"])
def test_values_and_gradients_in_many_chunks(case, dtype, monkeypatch, threads):
    monkeypatch.setattr(gathering, "CHUNK_BYTES_PER_THREAD", 20_000)
    monkeypatch.setattr(chunked, "CHUNK_BYTES", 20_000)
    assert_sparse_equals_dense(random_arguments(7, 5, dtype=dtype, **case), 1e-5)


def test_bfloat16(threads):
    assert_sparse_equals_dense(random_arguments(40, 32, dtype=torch.bfloat16), 2e-2)


@pytest.mark.parametrize("place", [1, 2, 3])
def test_inputs_that_do_not_fit_are_refused(place):
    arguments = list(random_arguments(8, 4))
    for wrong in (arguments[place].bfloat16(), random_arguments(6, 4)[place]):
        with pytest.raises(ValueError, match=r"float32, with 8 channels"):
            sparse_conv(*arguments[:place], wrong, *arguments[place + 1 :])


def test_the_operator_is_registered_correctly():
    report = torch.library.opcheck(torch.ops.acgr.sparse_conv.default, random_arguments(8, 4, continued=True))
    assert set(report.values()) == {"SUCCESS"}
