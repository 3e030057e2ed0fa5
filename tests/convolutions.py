"""Random arguments for the sparse convolution, and its comparison with the dense form."""

import torch
from scenes import random_recording, relative_error

from acgr.graph import Timing, Window, build_graph, read_window
from acgr.ops import dense_conv, sparse_conv


def random_arguments(
    inputs, outputs, radius=2, frames=True, continued=False, events=150, device="cpu", dtype=torch.float32
):
    torch.manual_seed(0)
    timing, device = Timing(), torch.device(device)
    if continued:
        stream = random_recording(0, 13, 9, events, span=(0, 15_000))
        earlier = build_graph([Window(13, 9, 0, stream.events(None, 5000))], timing, radius, device)
        graph = build_graph([Window(13, 9, 0, stream.events(5000))], timing, radius, device, earlier)
        assert graph.continued
    else:
        windows = [read_window(random_recording(seed, 13, 9, events), 100_000, timing) for seed in (0, 1)]
        graph = build_graph(windows, timing, radius, device)
    planes = torch.nn.functional.pad(torch.randn(len(graph.index), *graph.size, inputs), (0, 0, *[radius] * 4))
    side = 2 * radius + 1
    tensors = [
        torch.randn(len(graph.cells), inputs),
        torch.randn(inputs),
        planes,
        torch.randn(side, side, inputs, outputs),
    ]
    tensors = [tensor.to(device, dtype).requires_grad_() for tensor in tensors]
    return (*tensors[:2], tensors[2] if frames else None, tensors[3], graph.index, graph.cells, len(graph.counts))


def assert_sparse_equals_dense(arguments, tolerance):
    radius = len(arguments[3]) // 2
    exact = [None if each is None else each.detach().double().requires_grad_() for each in arguments[:4]]
    results = []
    for convolve, tensors in ((sparse_conv, arguments[:4]), (dense_conv, exact)):
        out = convolve(*tensors, *arguments[4:])
        out.backward(torch.randn(out.shape, generator=torch.Generator().manual_seed(1)).to(out))
        events, gain, frames, weight = (None if each is None else each.grad for each in tensors)
        results.append({"out": out, "events": events, "gain": gain, "weight": weight})
        if frames is not None:
            results[-1]["frames"] = frames[:, radius:-radius, radius:-radius]
    for name, expected in results[1].items():
        assert relative_error(results[0][name], expected) < tolerance, name
