import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

import acgr
from acgr.models.resnet import ResNet, start_from_imagenet


@pytest.mark.parametrize("depth", [18, 50])
@torch.no_grad()
def test_a_resnet_with_torchvisions_weights_gives_its_features(depth, tmp_path):
    torch.manual_seed(0)
    theirs = torchvision.models.get_model(f"resnet{depth}")
    theirs(torch.randn(2, 3, 40, 40))
    save_file(theirs.eval().state_dict(), tmp_path / "resnet.safetensors")
    whole, cut = both = nn.ModuleList([ResNet(depth), ResNet(depth, stages=2, stem=False)]).eval()
    start_from_imagenet(both, str(tmp_path / "resnet.safetensors"))

    images = torch.rand(1, 3, 37, 29)
    normalised = torchvision.transforms.functional.normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    maps = whole(images)
    torch.testing.assert_close(maps[-1], nn.Sequential(*list(theirs.children())[:-2])(normalised), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(cut(maps[0]), maps[:3])
    assert [each.shape[1:3] for each in maps] == [
        (channels, -(-37 // stride)) for channels, stride in zip(whole.channels, whole.strides, strict=True)
    ]


def test_weights_that_do_not_fit_are_refused(tmp_path):
    file, resnet = tmp_path / "resnet.safetensors", ResNet(18, stages=1)
    with pytest.raises(acgr.InputError, match=r"resnet\.safetensors: cannot be read"):
        start_from_imagenet(resnet, str(file))
    save_file({"conv1.weight": torch.zeros(3)}, file)
    with pytest.raises(acgr.InputError, match=r"has no conv1\.weight of shape \[64, 3, 7, 7\]"):
        start_from_imagenet(resnet, str(file))
    with pytest.raises(acgr.InputError, match="has no ResNet"):
        start_from_imagenet(acgr.create("nano", ["car"]), str(file))
