"""The masking test on tables (fill: the mean) and on text (fill: the padding token).

The fill is every method's baseline.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
from captum.attr import FeatureAblation, IntegratedGradients, LayerIntegratedGradients
from torch import Tensor

from benchmarks import text
from benchmarks.results import paired, print_table, source_hash, stored
from captum_mip import LayerMaximalInvariantPerturbation, MaximalInvariantPerturbation
from captum_mip.metrics import masking_curve
from tests import networks

METHODS = ["ours", "IntegratedGradients", "FeatureAblation"]


def on_table(name: str, seed: int, method: str) -> Tensor:
    trained = networks.train(name, seed=seed)
    model, x = trained.model, trained.held_out
    kind = (MaximalInvariantPerturbation, IntegratedGradients, FeatureAblation)[
        METHODS.index(method)
    ]
    scores = kind(model).attribute(x, baselines=0.0, target=model(x).argmax(dim=1))
    return masking_curve(model, x, scores, fill=0)


def on_sentence(model: text.Sentiment, sentence: str, method: str) -> Tensor:
    """The first and last token are special, and are never masked."""
    ids, pad = model.encode([sentence])[0], model.tokenizer.pad_token_id
    forward, words = model.between(ids), ids[:, 1:-1]
    with torch.no_grad():
        target = model(ids).argmax(dim=1)
    if method == "FeatureAblation":
        scores = FeatureAblation(forward).attribute(words, pad, target, perturbations_per_eval=16)
    else:
        kind = LayerMaximalInvariantPerturbation if method == "ours" else LayerIntegratedGradients
        scores = kind(forward, model.embedding).attribute(words, baselines=pad, target=target)
        scores = scores.sum(dim=-1)[:, 1:-1]
    return masking_curve(forward, words, scores, fill=pad)


def row(name: str, curves: list[Tensor]) -> list[object]:
    means = [changed.double().mean(dim=1) for changed in curves]
    return [name, len(means[0]), *(paired(mean, means[0]) for mean in means)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    text.add_arguments(parser)
    args = parser.parse_args()
    rows = [
        row(name, [on_table(name, int(args.tuning), method) for method in METHODS])
        for name in ("breast-cancer", "wine", "digits")
    ]
    model, curves = text.Sentiment(), []
    for method in METHODS:
        folder = Path("text", method + f"-{source_hash()}" * (method == "ours"))
        found = [
            stored(f"{folder}/{index}", partial(on_sentence, model, sentence, method))
            for index, sentence in text.sentences(args).items()
        ]
        curves.append(torch.cat(found))
    print_table(["Data", "Cases", *METHODS], [*rows, row("sentences", curves)])


if __name__ == "__main__":
    main()
