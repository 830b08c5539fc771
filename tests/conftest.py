"""Small networks, really trained on scikit-learn's data, shared by the tests."""

import matplotlib
import pytest
import torch
from sklearn import datasets
from torch import nn

from tests.networks import fit, train

matplotlib.use("agg")


@pytest.fixture(scope="session")
def digits():
    """64 features and 10 classes."""
    trained = train("digits", seed=1)
    return trained.model, trained.held_out


@pytest.fixture(scope="session")
def wine():
    """13 features and 3 classes."""
    trained = train("wine", seed=1)
    return trained.model, trained.held_out


@pytest.fixture(scope="session")
def cancer():
    """30 features and 2 classes."""
    trained = train("breast-cancer", seed=1)
    return trained.model, trained.held_out


@pytest.fixture(scope="session")
def many_classes():
    """64 features and 40 classes: each digit, in four grades of ink."""
    x, y = map(torch.tensor, datasets.load_digits(return_X_y=True))
    x = x.float() / 16
    grade = x.sum(dim=1).argsort().argsort() * 4 // len(x)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 48), nn.Tanh(), nn.Linear(48, 40))
    return fit(model, x, 4 * y + grade), x


@pytest.fixture(scope="session")
def cnn():
    """Digits as images of shape (1, 8, 8)."""
    x, y = map(torch.tensor, datasets.load_digits(return_X_y=True))
    x = x.float().view(-1, 1, 8, 8) / 16
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 6, 3), nn.ReLU(), nn.Flatten(), nn.Linear(216, 10))
    return fit(model, x[:500], y[:500], steps=80), x[500:]


@pytest.fixture(params=["cancer", "wine", "digits", "many_classes"])
def table(request):
    """Each way of spending the default budget, with a few rows."""
    model, x = request.getfixturevalue(request.param)
    return model, x[:4]
