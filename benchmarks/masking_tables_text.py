"""The masking test on tables (fill: the mean) and on text (fill: the padding token)."""

import argparse

import torch
from captum.attr import IntegratedGradients, LayerIntegratedGradients
from torch import Tensor

from benchmarks import text
from benchmarks.results import paired, print_table
from captum_mip import LayerMaximalInvariantPerturbation, MaximalInvariantPerturbation
from captum_mip.metrics import masking_curve
from tests import networks

METHODS = ["ours", "IntegratedGradients, absolute", "IntegratedGradients, signed", "random"]


def on_table(name: str, seed: int) -> list[Tensor]:
    trained = networks.train(name, seed=seed)
    model, x = trained.model, trained.held_out
    signed = IntegratedGradients(model).attribute(x, target=model(x).argmax(dim=1))
    maps = (
        MaximalInvariantPerturbation(model).attribute(x),
        signed.abs(),
        signed,
        torch.rand_like(x),
    )
    return [masking_curve(model, x, scores, fill=0) for scores in maps]


def on_sentence(model: text.Sentiment, sentence: str) -> list[Tensor]:
    """The first and last token are special, and are never masked."""
    ids, pad = model.encode([sentence])[0], model.tokenizer.pad_token_id

    def framed(words: Tensor) -> Tensor:
        ends = ids.expand(len(words), -1)
        return torch.cat([ends[:, :1], words, ends[:, -1:]], dim=1)

    words, target = ids[:, 1:-1], model(ids).argmax(dim=1)
    ours = LayerMaximalInvariantPerturbation(model, model.embedding).attribute(ids).sum(dim=-1)
    integrated = LayerIntegratedGradients(model, model.embedding)
    signed = integrated.attribute(ids, framed(torch.full_like(words, pad)), target).sum(dim=-1)
    return [
        masking_curve(lambda z: model(framed(z)), words, scores[:, 1:-1], fill=pad)
        for scores in (ours, signed.abs(), signed, torch.rand_like(ours))
    ]


def row(name: str, curves: list[Tensor]) -> list[object]:
    means = [changed.double().mean(dim=1) for changed in curves]
    return [name, len(means[0]), *(paired(mean, means[0]) for mean in means)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="other networks and sentences")
    args = parser.parse_args()
    names = ("breast-cancer", "wine", "digits")
    rows = [row(name, on_table(name, seed=int(args.tuning))) for name in names]
    model = text.Sentiment()
    found = [on_sentence(model, sentence) for sentence in text.sentences(args.tuning)]
    rows.append(row("sentences", [torch.cat(curves) for curves in zip(*found, strict=True)]))
    print_table(["Data", "Cases", *METHODS], rows)


if __name__ == "__main__":
    main()
