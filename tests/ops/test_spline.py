import numpy as np
import pytest
import torch
from scipy.interpolate import RegularGridInterpolator

from acgr import SplineConv


def test_output_and_gradients_equal_torch_spline_conv(data):
    stored = {name: torch.from_numpy(value) for name, value in np.load(data / "spline_conv.npz").items()}
    conv = SplineConv(*stored["weight"].shape[1:], dim=2, kernel_size=5, aggr="add", root_weight=False, bias=False)
    conv.double().load_state_dict({"weight": stored["weight"]})
    x = stored["x"].requires_grad_()
    out = conv(x, stored["edge_index"], stored["edge_attr"])
    out.backward(stored["grad_out"])
    for name, found in {"out": out, "grad_x": x.grad, "grad_weight": conv.weight.grad}.items():
        torch.testing.assert_close(found, stored[name], rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("is_open", [True, False])
def test_the_mean_over_interpolated_matrices_on_a_bipartite_graph(is_open):
    torch.manual_seed(0)
    conv = SplineConv((3, 2), 4, dim=3, kernel_size=[2, 3, 4], is_open_spline=is_open).double()
    torch.nn.init.normal_(conv.bias)
    sources, targets = torch.randn(6, 3).double(), torch.randn(5, 2).double()
    edges = torch.stack([torch.randint(6, (20,)), torch.randint(4, (20,))])
    attributes = torch.rand(20, 3).double()
    attributes[:2] = torch.tensor([[0, 1, 0], [1, 1, 1]])

    grid = conv.weight.detach().numpy().reshape(4, 3, 2, 3, 4).transpose(2, 1, 0, 3, 4)
    grid = grid if is_open else np.pad(grid, [(0, 1)] * 3 + [(0, 0)] * 2, "wrap")
    matrices = RegularGridInterpolator([np.linspace(0, 1, side) for side in grid.shape[:3]], grid)(attributes.numpy())
    expected = (conv.lin(targets) + conv.bias).detach()
    for (source, target), matrix in zip(edges.T, matrices, strict=True):
        expected[target] += sources[source] @ torch.from_numpy(matrix) / (edges[1] == target).sum()
    torch.testing.assert_close(conv((sources, targets), edges, attributes), expected)


def test_another_degree_is_refused():
    with pytest.raises(ValueError, match="degree 1"):
        SplineConv(2, 2, dim=2, kernel_size=5, degree=2)
