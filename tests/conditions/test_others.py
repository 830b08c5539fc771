"""The highest few classes, embeddings and detections."""

import pytest
import torch
from captum.attr import NoiseTunnel
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

from captum_mip import MaximalInvariantPerturbation as MIP
from captum_mip import patch_mask
from captum_mip.conditions import Similar, TopK
from examples.detection import keep_detection
from tests.helpers import assert_same_map, attribute, seeded


def test_top_k_lets_the_strongest_others_pass():
    x = torch.tensor([[3.0, 4.0, 2.5, 1.0, 0.0]])
    found = MIP(lambda z: z.softmax(1), keep=TopK(3)).explain(x, 0, delta=9.0)
    assert found.guarantee == ("proved",) and found.upper[0, 1:3].tolist() == [13, 11.5]
    assert found.lower[0, 0] >= found.upper[0, 3:].max() > 1


def test_top_one_is_the_class_and_a_k_without_rivals_is_named(digits):
    model, x = digits[0], digits[1][:3]
    assert torch.equal(MIP(model, keep=TopK(1)).attribute(x), attribute(model, x))
    with pytest.raises(ValueError, match="k must be less than the 10 classes"):
        MIP(model, keep=TopK(10)).attribute(x)


def test_a_similar_box_keeps_the_cosine(wine):
    encoder, x = wine[0][:3], wine[1][:2]
    found = MIP(encoder, keep=Similar(0.95)).explain(x)
    points = found.lower.lerp(found.upper, (seeded(5000, 2, 13) > 0).float())
    cosines = torch.cosine_similarity(encoder(points), encoder(x), dim=-1).amin(dim=0)
    assert found.guarantee == ("tested",) * 2 and (cosines >= 0.95).all() and (cosines < 0.99).all()


def test_each_example_may_have_its_own_vector_also_in_a_tunnel(wine):
    encoder, x = wine[0][:3], wine[1][:2]
    to = encoder(x + 0.3).detach()
    mip = MIP(encoder, keep=Similar(0.5, to))
    assert_same_map(mip.attribute(x)[1:], MIP(encoder, keep=Similar(0.5, to[1])).attribute(x[1:]))
    assert_same_map(NoiseTunnel(mip).attribute(x, nt_samples=3, stdevs=0.0), mip.attribute(x))
    with pytest.raises(ValueError, match="one vector of 64 values"):
        MIP(encoder, keep=Similar(0.5, to[:, :9])).attribute(x)


def test_a_detection_in_torchvisions_list_of_dicts_gets_a_map():
    """The detector is untrained, as its weights are on no hub: only the plumbing is shown."""
    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3, score_thresh=0.0)
    x = torch.rand(2, 3, 64, 64)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    with torch.no_grad():
        model(x, [{"boxes": torch.tensor([[8.0, 8, 40, 40]]), "labels": torch.tensor([1])}] * 2)
    mip = MIP(model.eval(), keep=keep_detection(score=0.2))
    scores = mip.attribute(x[:1], feature_mask=patch_mask(x, 16), n_samples=2)
    assert scores.max() == 1 and len(scores.unique()) == 16
