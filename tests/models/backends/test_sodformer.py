from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scenes import narrow
from small_models import create_small
from transformers.loss.loss_deformable_detr import DeformableDetrHungarianMatcher, DeformableDetrImageLoss
from transformers.models.deformable_detr.modeling_deformable_detr import DeformableDetrMultiscaleDeformableAttention

from acgr.models.backends.attention import DeformableAttention, SelfAttention
from acgr.models.backends.matching import matching_loss
from acgr.models.backends.proposals import Proposals
from acgr.recordings import Boxes


def assert_same_with_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    upstream = torch.randn_like(found)
    gradients = (torch.autograd.grad(each, inputs, upstream, materialize_grads=True) for each in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("shapes", "on_cells"), [([(7, 5), (4, 3), (1, 2)], False), ([(3, 4)], False), ([(8, 4), (4, 2)], True)]
)
def test_deformable_attention_agrees_with_transformers(shapes, on_cells):
    """Training starts with samples exactly on cells, where the gradient is one-sided."""
    torch.manual_seed(0)
    config = SimpleNamespace(d_model=24, num_feature_levels=len(shapes), disable_custom_kernels=True)
    theirs = DeformableDetrMultiscaleDeformableAttention(config, num_heads=3, n_points=4)
    ours = DeformableAttention(24, heads=3, levels=len(shapes), points=4)
    ours.offsets, ours.shares = theirs.sampling_offsets, theirs.attention_weights
    ours.value, ours.output = theirs.value_proj, theirs.output_proj
    references = torch.randint(8, (9, 2)) / 8 if on_cells else torch.rand(9, 2)
    if on_cells:
        ours.offsets.weight.data.zero_()
        ours.offsets.bias.data.random_(-2, 3)
    queries, sources, references = inputs = [
        each.requires_grad_()
        for each in (torch.randn(2, 9, 24), torch.randn(2, sum(h * w for h, w in shapes), 24), references)
    ]
    expected, _ = theirs(
        queries,
        encoder_hidden_states=sources,
        reference_points=references[:, None].expand(2, -1, len(shapes), -1),
        spatial_shapes=torch.tensor(shapes),
        spatial_shapes_list=shapes,
    )
    assert_same_with_gradients(ours(queries, references, sources, shapes), expected, [*inputs, *ours.parameters()])


@pytest.mark.parametrize("offset", [torch.nan, torch.inf, -torch.inf, 3e9, -3e9])
def test_offsets_that_have_diverged_read_nothing_outside_the_values(offset):
    attention = DeformableAttention(8, heads=2, levels=1, points=2)
    attention.offsets.bias.data.fill_(offset)
    found = attention(torch.randn(1, 3, 8), torch.rand(3, 2), torch.randn(1, 6, 8), [(2, 3)])
    assert (found == 0).all() if np.isfinite(offset) else found.isnan().all()


def test_self_attention_agrees_with_pytorch():
    torch.manual_seed(0)
    ours, theirs = SelfAttention(12, 3), torch.nn.MultiheadAttention(12, 3, batch_first=True)
    theirs.in_proj_weight.data = torch.cat([part.weight for part in (ours.query, ours.key, ours.value)])
    theirs.out_proj = ours.output
    queries, values = torch.randn(2, 2, 7, 12)
    torch.testing.assert_close(ours(queries, values), theirs(queries, queries, values)[0])


@pytest.mark.parametrize("counts", [(3, 0, 5), (0, 0), (1,), (14, 2)])
def test_the_matching_loss_agrees_with_transformers(counts):
    torch.manual_seed(sum(counts))
    logits = (3 * torch.randn(3, len(counts), 11, 4)).requires_grad_()
    boxes = torch.rand(3, len(counts), 11, 4).requires_grad_()
    targets = [{"boxes": 0.1 + 0.5 * torch.rand(n, 4), "class_labels": torch.randint(4, (n,))} for n in counts]
    truths = []
    for target in targets:
        centres, sides = np.hsplit(target["boxes"].numpy() * np.float32([346, 260] * 2), 2)
        labels = target["class_labels"].numpy()
        truths.append(Boxes(np.hstack([centres - sides / 2, centres + sides / 2]), labels, labels))

    matcher = DeformableDetrHungarianMatcher(class_cost=2, bbox_cost=5, giou_cost=2)
    layers = [{"logits": each, "pred_boxes": box} for each, box in zip(logits, boxes, strict=True)]
    theirs = DeformableDetrImageLoss(matcher, 4, 0.25, ["labels", "boxes"])(
        {**layers[-1], "auxiliary_outputs": layers[:-1]}, targets
    )
    expected = [
        weight * sum(value for name, value in theirs.items() if name.startswith(term))
        for term, weight in (("loss_ce", 2), ("loss_bbox", 5), ("loss_giou", 2))
    ]
    found = matching_loss(Proposals(logits, boxes, (346, 260)), truths)
    assert_same_with_gradients(torch.stack(list(found.values())), torch.stack(expected), [logits, boxes])


def test_outputs_that_have_diverged_give_a_loss_that_says_so():
    proposals = Proposals(torch.full((1, 1, 5, 2), torch.nan), torch.full((1, 1, 5, 4), torch.nan), (10, 10))
    truth = Boxes(np.float32([[1, 1, 5, 5], [2, 2, 4, 4]]), np.arange(2), np.arange(2))
    assert sum(matching_loss(proposals, [truth]).values()).isnan()


def test_the_answer_uses_each_of_the_eight_memories():
    backend = create_small("sodformer", narrow()).backend.eval()
    maps = [torch.rand(1, 8, 30, 40)]
    memories = [backend.remember([torch.rand(1, 8, 30, 40)], (80, 60)) for _ in range(backend.memory)]
    gradients = torch.autograd.grad(backend(maps, (80, 60), memories).logits.sum(), memories)
    assert [bool(gradient.any()) for gradient in gradients] == [True] * 8


def test_the_result_is_in_pixels_best_first_and_not_suppressed():
    backend = create_small("sodformer", narrow()).backend
    scores = torch.tensor([[0.4, 0.9], [0.1, 0.8], [0.2, 0.2]])
    boxes = torch.tensor([[0.5, 0.5, 0.2, 0.4], [0.9, 0.5, 0.4, 0.4], [0.5, 0.5, 1, 1]])
    found = backend.result(Proposals(scores.logit()[None, None], boxes[None, None], (100, 50)), (100, 50), 0.3)
    np.testing.assert_allclose(found.boxes, [[40, 15, 60, 35], [70, 15, 100, 35], [40, 15, 60, 35]], rtol=1e-5)
    np.testing.assert_allclose(found.scores, [0.9, 0.8, 0.4], rtol=1e-5)
    assert found.labels.tolist() == [1, 1, 0]
