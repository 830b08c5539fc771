"""What keeps an embedding near another: the mean cosine as the lowest-scored parts are masked.

A sentence's partner is the nearest other one, and a photo's is its own mirror image.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from captum.attr import IntegratedGradients, LayerIntegratedGradients
from torch import Tensor
from torchvision.transforms.functional import normalize
from transformers import AutoModel, AutoTokenizer

from benchmarks import photos
from benchmarks.results import paired, print_table
from captum_mip import LayerMaximalInvariantPerturbation, MaximalInvariantPerturbation, patch_mask
from captum_mip.conditions import Similar

SHARES = torch.tensor([0.1, 0.3, 0.5, 0.7, 0.9])


@torch.no_grad()
def kept(cosine: Callable, x: Tensor, parts: Tensor, scores: Tensor, fill: float) -> float:
    """``parts`` gives each entry of ``x`` its place among the ``scores``."""
    masked = scores.argsort().argsort() < (SHARES[:, None] * len(scores)).round()
    return float(cosine(torch.where(masked[:, parts], fill, x)).mean())


def sentence_pairs(path: Path, count: int) -> Iterator[list[float]]:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model, tokenizer = AutoModel.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)
    lines = [line.split("\t")[0] for line in path.read_text().splitlines()]
    words = [
        tokenizer.encode(s, add_special_tokens=False, return_tensors="pt") for s in lines[:200]
    ]
    pad = tokenizer.pad_token_id

    def embed(ids: Tensor) -> Tensor:
        ends = [
            torch.full_like(ids[:, :1], i) for i in (tokenizer.cls_token_id, tokenizer.sep_token_id)
        ]
        return model(torch.cat([ends[0], ids, ends[1]], dim=1)).last_hidden_state.mean(dim=1)

    with torch.no_grad():
        vectors = torch.nn.functional.normalize(torch.cat([embed(ids) for ids in words]))
    nearest, partners = (vectors @ vectors.T).fill_diagonal_(-1).max(dim=1)
    for ids, near, to in zip(words[:count], nearest, vectors[partners], strict=False):

        def cosine(ids: Tensor, to: Tensor = to) -> Tensor:
            return torch.cosine_similarity(embed(ids), to[None])

        layer = model.get_input_embeddings()
        ours = LayerMaximalInvariantPerturbation(embed, layer, keep=Similar(0.8 * near, to))
        maps = (
            m.attribute(ids, baselines=pad) for m in (ours, LayerIntegratedGradients(cosine, layer))
        )
        yield [kept(cosine, ids, torch.arange(ids.shape[1]), s[0, 1:-1].sum(1), pad) for s in maps]


def photo_pairs(folder: Path, count: int) -> Iterator[list[float]]:
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()

    def embed(x: Tensor) -> Tensor:
        return model(normalize(x, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])).pooler_output

    for path in photos.photo_paths(argparse.Namespace(folder=folder, count=count, tuning=False)):
        x = photos.load_photo(path, 196)
        to, mask = embed(x.flip(3)).detach(), patch_mask(x)

        def cosine(x: Tensor, to: Tensor = to) -> Tensor:
            return torch.cosine_similarity(embed(x), to)

        ours = MaximalInvariantPerturbation(embed, keep=Similar(0.7, to))
        maps = (
            ours.attribute(x, feature_mask=mask, baselines=0.5),
            IntegratedGradients(cosine).attribute(x, baselines=0.5, internal_batch_size=5),
        )
        sums = (torch.bincount(mask.flatten(), each.flatten()) for each in maps)
        yield [kept(cosine, x, mask[0], scores, 0.5) for scores in sums]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="a file of sentences, or a folder of photos")
    parser.add_argument("--count", type=int, default=40)
    args = parser.parse_args()
    pairs = photo_pairs if args.path.is_dir() else sentence_pairs
    ours, theirs = torch.tensor(list(pairs(args.path, args.count))).T
    print_table(
        ["Pairs", "Ours", "IntegratedGradients"],
        [[len(ours), paired(ours, ours), paired(theirs, ours)]],
    )


if __name__ == "__main__":
    main()
