"""Pipelines shaped like Captum's tutorials, with the class name changed and ``baselines`` kept."""

import pytest
import skimage.data
import timm
import torch
from captum.attr import NoiseTunnel
from captum.attr import visualization as viz
from sklearn.datasets import load_diabetes
from torch import nn
from torchvision.transforms import functional as transforms
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from captum_mip import LayerMaximalInvariantPerturbation, MaximalInvariantPerturbation
from tests.helpers import seeded
from tests.networks import fit


def test_survival_with_sigmoid_layers_a_softmax_and_a_fixed_target():
    """As for the Titanic, on made-up passengers whose first column decides."""
    x = (seeded(300, 6) > 0).float()
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 8), nn.Sigmoid(), nn.Linear(8, 2), nn.Softmax(dim=1))
    fit(model, x, x[:, 0].long())
    with pytest.warns(UserWarning, match="ranks? what supports"):
        scores = MaximalInvariantPerturbation(model).attribute(x.requires_grad_(), target=1)
    assert scores.mean(dim=0).argmax() == 0


def test_a_regression_with_the_training_rows_as_baselines():
    """As for house prices, on scikit-learn's diabetes table."""
    data = load_diabetes()
    x, y = (torch.tensor((v - v.mean(0)) / v.std(0)).float() for v in (data.data, data.target))
    torch.manual_seed(0)
    model = fit(nn.Sequential(nn.Linear(10, 8), nn.ReLU(), nn.Linear(8, 1)), x, y[:, None], 60)
    mip = MaximalInvariantPerturbation(model)
    for scores in (
        mip.attribute(x[:90], baselines=x[90:]),
        NoiseTunnel(mip).attribute(x[:90], stdevs=0.1),
    ):
        order = [data.feature_names[i] for i in scores.mean(dim=0).argsort(descending=True)]
        assert "bmi" in order[:2] and "age" not in order[:4]


def test_a_normalised_photo_with_two_reference_images():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    photo = transforms.resize(transforms.to_tensor(skimage.data.chelsea()), [128, 128])
    x = transforms.normalize(transforms.pad(photo, [0, 0, 128, 0], 0.5), 0.45, 0.225)[None]
    label = model(x).softmax(dim=1).topk(1).indices.squeeze_()
    mip = MaximalInvariantPerturbation(model)
    scores = mip.attribute(x, baselines=torch.cat([x * 0, x * 1]), target=label)
    assert scores[..., :128].mean() > 2 * scores[..., 128:].mean()
    _, ax = viz.visualize_image_attr(
        scores[0].permute(1, 2, 0).numpy(), sign="positive", use_pyplot=False
    )
    assert ax.images[0].get_array().std() > 0


def test_question_answering_with_a_maximum_over_positions():
    name = "distilbert/distilbert-base-cased-distilled-squad"
    model, tokenizer = (
        AutoModelForQuestionAnswering.from_pretrained(name).eval(),
        AutoTokenizer.from_pretrained(name),
    )
    batch = tokenizer("Who wrote it?", "It was written by Anna last winter.", return_tensors="pt")
    ids = batch["input_ids"]
    reference = ids.where(torch.isin(ids, torch.tensor(tokenizer.all_special_ids)), 0)

    def forward(ids, mask=None, position=0):
        return model(ids, attention_mask=mask)[position].max(1).values

    mip = LayerMaximalInvariantPerturbation(forward, model.distilbert.embeddings)
    scores = mip.attribute(
        inputs=ids, baselines=reference, additional_forward_args=(batch["attention_mask"], 0)
    )
    tokens = tokenizer.convert_ids_to_tokens(ids[0, scores.sum(dim=-1)[0].topk(3).indices])
    assert {"Who", "Anna"} & set(tokens) and not scores[0, 0].any()
