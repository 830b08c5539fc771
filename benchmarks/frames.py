"""TableExplainer and ``gradients=False`` on the German credit and Titanic tables.

The folder holds credit.csv and titanic.csv.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from captum.attr import KernelShap, Lime
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import Tensor, nn
from xgboost import XGBClassifier

from benchmarks import text
from benchmarks.results import RESULTS, paired, print_table
from captum_mip import MaximalInvariantPerturbation, RangeTable, TableExplainer, plots
from captum_mip.metrics import masking_curve
from tests.networks import fit

LABELS = {"credit": "default", "titanic": "Survived"}


def load(folder: Path, name: str, tuning: bool) -> tuple[pd.DataFrame, pd.Series, pd.DataFrame]:
    """Rows and labels to learn from, and rows to explain. Every fourth of those is for tuning."""
    frame = pd.read_csv(folder / f"{name}.csv").sample(frac=1, random_state=0)
    labels = frame.pop(LABELS[name])
    rest = frame[600:]
    return (
        frame[:600],
        (labels == labels.max())[:600],
        rest[(np.arange(len(rest)) % 4 == 0) == tuning],
    )


def words(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude="number"))


def trees(kind: str, learn: pd.DataFrame, labels: pd.Series) -> Callable:
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    last = RandomForestClassifier(random_state=0) if kind == "forest" else XGBClassifier()
    first = make_column_transformer((encoder, words(learn)), remainder="passthrough")
    return make_pipeline(first, last).fit(learn, labels).predict_proba


def network(
    learn: pd.DataFrame, labels: pd.Series, rows: pd.DataFrame
) -> tuple[TableExplainer, pd.DataFrame]:
    """An explainer of a network on one-hot columns, and the rows in those columns."""
    both = pd.concat([learn, rows])
    both = pd.get_dummies(both.fillna(learn.mode().iloc[0]))
    x = torch.tensor(both[: len(learn)].to_numpy(float)).float()
    mean, std = x.mean(dim=0), x.std(dim=0).clamp_min(0.3)
    torch.manual_seed(0)
    layers = nn.Linear(x.shape[1], 32), nn.ReLU(), nn.Linear(32, 2)
    model = fit(nn.Sequential(*layers), (x - mean) / std, torch.tensor(labels.to_numpy(int)), 30)
    model.register_forward_pre_hook(lambda _, args: (args[0] - mean) / std)
    one_hot = {name: [c for c in both if c.startswith(f"{name}_")] for name in words(learn)}
    return TableExplainer(model, both[: len(learn)], one_hot), both[len(learn) :]


def audit(model: Callable, learn: pd.DataFrame, table: RangeTable) -> tuple[float, float]:
    """The share of 20,000 fresh points of another class, and the mean cover of the columns."""
    rng, points, covers = np.random.default_rng(1), {}, []
    for name, entry in table.to_frame().iterrows():
        seen = learn[name].dropna()
        if entry.allowed is not None:
            points[name] = rng.choice(np.array(entry.allowed, dtype=object), 20_000)
            covers.append(seen.isin(entry.allowed).mean())
        else:
            is_whole = seen.dtype.kind == "i"
            points[name] = entry.lower + rng.random(20_000) * (entry.upper - entry.lower + is_whole)
            points[name] = np.floor(points[name]) if is_whole else points[name]
            covers.append(seen.between(entry.lower, entry.upper).mean())
    return (model(pd.DataFrame(points)).argmax(axis=1) != table.target).mean(), np.mean(covers)


def ranges(args: argparse.Namespace) -> None:
    lines = []
    for name in LABELS:
        learn, labels, rows = load(args.folder, name, args.tuning)
        rows = rows[: args.count]
        for kind in ("forest", "xgboost", "network"):
            if kind == "network":
                explainer, own = network(learn, labels, rows)
            else:
                model = trees(kind, learn, labels)
                explainer, own = TableExplainer(model, learn), rows
            start = time.perf_counter()
            tables = explainer.explain(own)
            seconds = (time.perf_counter() - start) / len(own)
            plots.plot_ranges(tables[0])
            plt.savefig(RESULTS / f"ranges-{name}-{kind}.png", dpi=75)
            if kind == "network":
                kept = [sum(table.guarantee == "proved" for table in tables), ""]
            else:
                shares, covers = np.array([audit(model, learn, table) for table in tables]).T
                kept = [(shares <= 0.001).sum(), f"{covers.mean():.2f}"]
            lines.append([name, kind, len(own), *kept, f"{seconds:.2f}"])
    print_table(["Table", "Model", "Rows", "Kept or proved", "Cover", "Seconds a row"], lines)


def beside_peers(forward: Callable, x: Tensor, baseline: Tensor | int) -> Tensor:
    """[methods, examples, 2]: class changes and seconds, at the evaluations that ours took."""
    counts, found = [], []

    def counted(z: Tensor) -> Tensor:
        counts.append(len(z))
        return forward(z)

    target, options = forward(x).argmax(dim=1), {}
    for method in (
        MaximalInvariantPerturbation(counted, gradients=False),
        KernelShap(forward),
        Lime(forward),
    ):
        method.attribute(x[:1], baselines=baseline, target=target[:1], n_samples=2)  # Warms up.
        counts.clear()
        torch.manual_seed(0)
        start = time.perf_counter()
        scores = method.attribute(x, baselines=baseline, target=target, **options)
        seconds = (time.perf_counter() - start) / len(x)
        options = options or dict.fromkeys(
            ["n_samples", "perturbations_per_eval"], -(-sum(counts) // len(x))
        )
        changes = masking_curve(forward, x, scores, fill=baseline).double().mean(dim=1)
        found.append(torch.stack([changes, torch.full_like(changes, seconds)], dim=1))
    return torch.stack(found)


def line(name: str, found: Tensor) -> list[object]:
    changes = list(found[..., 0])
    seconds = " / ".join(f"{each:.3f}" for each in found[..., 1].mean(dim=1))
    return [name, found.shape[1], *(paired(each, changes[0]) for each in changes), seconds]


def chances(model: RandomForestClassifier | XGBClassifier, x: Tensor) -> Tensor:
    return torch.from_numpy(model.predict_proba(x.numpy())).float()


def maps(args: argparse.Namespace) -> None:
    """Categories are codes here, and the baseline is each column's median or mode."""
    lines = []
    for name in LABELS:
        learn, labels, rows = load(args.folder, name, args.tuning)
        both = pd.concat([learn, rows[: args.count]]).fillna(learn.mode().iloc[0])
        both = both.assign(**{word: both[word].factorize()[0] for word in words(learn)})
        x = torch.tensor(both.to_numpy(float))
        is_word = torch.tensor(both.columns.isin(words(learn)))
        baseline = x.mode(dim=0).values.where(is_word, x.median(dim=0).values)[None]
        for model in (RandomForestClassifier(random_state=0), XGBClassifier()):
            model.fit(x[:600].numpy(), labels)
            forward = partial(chances, model)
            lines.append(
                line(f"{name}, {type(model).__name__}", beside_peers(forward, x[600:], baseline))
            )
    print_table(["Data", "Cases", "Ours", "KernelShap", "Lime", "Seconds a case"], lines)


@torch.no_grad()
def sentences(args: argparse.Namespace) -> None:
    model, found = text.Sentiment(), []
    args.sentences = args.folder
    for sentence in text.sentences(args).values():
        ids = model.encode([sentence])[0]
        found.append(beside_peers(model.between(ids), ids[:, 1:-1], model.tokenizer.pad_token_id))
    header = ["Data", "Cases", "Ours", "KernelShap", "Lime", "Seconds a case"]
    print_table(header, [line("SST-2 token ids", torch.cat(found, dim=1))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = {part.__name__: part for part in (ranges, maps, sentences)}
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, help="for sentences, their file")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--tuning", action="store_true")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", module="captum")
    parts[args.part](args)


if __name__ == "__main__":
    main()
