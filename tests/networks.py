"""Small networks to train, above all on scikit-learn's public tables, standardised."""

from dataclasses import dataclass

import torch
from sklearn import datasets
from torch import Tensor, nn

LOADERS = {
    "breast-cancer": datasets.load_breast_cancer,
    "wine": datasets.load_wine,
    "digits": datasets.load_digits,
    "iris": datasets.load_iris,
}


@dataclass(frozen=True)
class Trained:
    """A network and the rows that it has not seen. The columns' means are zero."""

    model: nn.Module
    held_out: Tensor
    accuracy: float


def train(name: str, hidden: tuple[int, ...] = (64, 64), seed: int = 0) -> Trained:
    """``seed`` sets the split and the weights: 0 for reporting, others for tuning."""
    features, labels = map(torch.tensor, LOADERS[name](return_X_y=True))
    x = ((features - features.mean(dim=0)) / features.std(dim=0).clamp_min(1e-6)).float()
    torch.manual_seed(seed)
    test, learn = torch.randperm(len(x)).tensor_split([len(x) * 3 // 10])
    layers: list[nn.Module] = []
    for n_in, n_out in zip((x.shape[1], *hidden), (*hidden, int(labels.max()) + 1), strict=True):
        layers += [nn.Linear(n_in, n_out), nn.ReLU()]
    model = fit(nn.Sequential(*layers[:-1]), x[learn], labels[learn])
    accuracy = float((model(x[test]).argmax(dim=1) == labels[test]).float().mean())
    return Trained(model, x[test], accuracy)


class Reader(nn.Module):
    """An LSTM that sorts series of shape (N, steps, 1) into two classes."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 16, batch_first=True), nn.Linear(16, 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0][:, -1])


def fit(model: nn.Module, x: Tensor, y: Tensor, steps: int = 200) -> nn.Module:
    """Full-batch training: cross-entropy for integer labels, squared error otherwise."""
    loss = nn.functional.mse_loss if y.is_floating_point() else nn.functional.cross_entropy
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=1e-4)
    for _ in range(steps):
        loss(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()
