import pytest
import torch
from scenes import as_if_trained

from acgr.models.backends.dagr import Dagr, GraphLayer


@pytest.mark.parametrize("radius", [1, 2, 3])
def test_a_layer_is_spline_convolutions_on_the_nodes_edges(radius):
    torch.manual_seed(0)
    layer, occupied = as_if_trained(GraphLayer(5, 6, radius)).train(), torch.rand(7, 9) < 0.4
    maps, places = torch.rand(1, 5, 7, 9) * occupied, occupied.nonzero()
    targets, sources = ((places[:, None] - places).abs().amax(-1) <= radius).nonzero().T
    edges = torch.stack([sources, targets]), (places[sources] - places[targets]).flip(1) / (2 * radius) + 0.5
    nodes = maps[0][:, occupied].T
    hidden = layer.first.norm(layer.first.conv(nodes, *edges)).relu()
    around = layer.shortcut.norm(layer.shortcut.linear(nodes))
    expected = (layer.second.norm(layer.second.conv(hidden, *edges)) + around).relu()

    found = layer(maps, occupied[None, :, :, None])[0]
    torch.testing.assert_close(found[:, occupied].T, expected, atol=1e-4, rtol=1e-4)
    assert not found[:, ~occupied].any()


def test_the_last_pooling_averages_over_nodes_and_the_others_take_the_maximum():
    backend, inputs = Dagr([1], [2], 1, hidden=1, pooling=1), []
    for layer in backend.layers:
        layer.register_forward_hook(lambda _, given, __: inputs.append(given[0]) or given[0])
    maps = torch.zeros(1, 1, 8, 9)
    maps[0, 0, [0, 1, 3, 7], [0, 1, 3, 7]] = torch.tensor([1.0, 2, 3, 7])
    backend([maps], (18, 16), [])
    assert inputs[2][0, 0].tolist() == [[3, 0, 0], [0, 7, 0]]
    assert inputs[3][0, 0].tolist() == [[5, 0]]
