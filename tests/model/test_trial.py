"""What an example is, and that the model is one function."""

import copy
import threading
import warnings
from collections import OrderedDict, UserDict
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from captum_mip import LayerMaximalInvariantPerturbation
from captum_mip import MaximalInvariantPerturbation as MIP
from tests.helpers import Recorder, assert_same_map, attribute, explain, seeded

torch.manual_seed(0)
LSTM = nn.LSTM(4, 5).eval()
NETS = {"net": nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))}


@pytest.mark.parametrize("steps", [7, 3, 1])
@pytest.mark.parametrize("target", [None, 1])
def test_one_logit_for_each_series_is_not_read_as_classes(steps, target):
    def model(z):
        return LSTM(z)[0][-1].sum(dim=1)

    x = seeded(steps, 3, 4)
    with pytest.raises(ValueError, match="batch dimension first"):
        attribute(model, x, target)
    picked = MIP(model, threshold=0).attribute(x, 1)
    assert picked[:, 1].any() and not picked[:, [0, 2]].any()
    assert attribute(lambda z: model(z.transpose(0, 1)), x.transpose(0, 1)).amax((1, 2)).all()


def test_graphs_in_one_batch_are_not_read_as_classes():
    def model(z, graph):
        return torch.zeros(3).index_add(0, graph, z.sum(dim=1))

    with pytest.raises(ValueError, match="pick one with target"):
        attribute(model, seeded(6, 2), additional_forward_args=torch.tensor([0, 0, 1, 1, 2, 2]))


def test_classes_of_a_squeezed_example_stay_classes(wine):
    model, x = wine[0], wine[1][:1]
    assert_same_map(attribute(lambda z: model(z).squeeze(), x), attribute(model, x))


@pytest.mark.parametrize("offset", [0.0, 1000.0])
@pytest.mark.parametrize("cut", [torch.clone, torch.detach])
@pytest.mark.parametrize("x", [seeded(4, 3), seeded(1, 3).repeat(4, 1)], ids=["distinct", "equal"])
def test_examples_that_act_on_each_other_are_noticed(offset, cut, x):
    with pytest.raises(ValueError, match="not independent examples"):
        attribute(lambda z: z - cut(z.mean(dim=0)) + offset + torch.arange(3) / 2, x)


def test_copies_of_one_example_do_not_act_on_each_other(wine):
    model, x = wine[0], wine[1][:1]
    found = attribute(lambda z: model(z / z.abs().max()), x)
    assert_same_map(found, attribute(lambda z: model(z / z.abs().amax(1, keepdim=True)), x))


@pytest.mark.parametrize("lengths", [[7, 5], [7, 6, 2]])
def test_a_model_may_pack_sorted_sequences(lengths):
    def model(z, lengths):
        return LSTM(pack_padded_sequence(z, lengths, batch_first=True))[1][0][0]

    x, lengths = seeded(len(lengths), 7, 4), torch.tensor(lengths)
    scores = attribute(model, x, additional_forward_args=lengths).sum(dim=-1)
    assert torch.equal(scores > 0, torch.arange(7) < lengths[:, None])
    with pytest.raises(TypeError, match="layer before the packing"):
        LayerMaximalInvariantPerturbation(model, LSTM).attribute(x, additional_forward_args=lengths)


@pytest.mark.parametrize("kind", [OrderedDict, UserDict])
def test_any_mapping_among_the_arguments_is_split(digits, kind):
    recorder = Recorder(lambda z, extra: digits[0](z * extra["gain"]))
    extra = kind(gain=torch.ones(40, 1))
    attribute(recorder, digits[1][:40], additional_forward_args=extra, internal_batch_size=16)
    assert max(map(len, recorder.batches)) == 16


def test_a_module_is_found_by_running_and_the_warning_points_at_the_caller():
    net, x = NETS["net"], seeded(4, 5)
    before = copy.deepcopy(net).eval()
    with pytest.warns(UserWarning, match="training mode") as caught:
        found = attribute(lambda z: torch.cat([NETS["net"](part) for part in z.split(64)]), x)
    assert caught[0].filename == __file__
    assert_same_map(found, attribute(before, x))
    assert net.training and not nn.modules.module._global_forward_pre_hooks
    torch.testing.assert_close(net.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_a_module_that_does_not_run_is_left_alone():
    idle, modes = nn.Dropout(), []
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        attribute(lambda z: modes.append(idle.training) or z, seeded(2, 3))
    assert all(modes)


def with_cache(z, cache):
    cache.keys.append(z.detach())
    return z * len(cache.keys)


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize("model", [lambda z, _: z + 0.01 * torch.randn_like(z), with_cache])
def test_two_equal_calls_that_disagree_end_in_a_message(model, count):
    with pytest.raises(ValueError, match="Two equal calls.*samples.*cache"):
        attribute(model, seeded(count, 3), additional_forward_args=SimpleNamespace(keys=[]))


def test_a_call_leaves_other_threads_their_random_numbers():
    draws = []

    def model(z):
        thread = threading.Thread(target=lambda: draws.append(float(torch.rand(1))))
        thread.start()
        thread.join()
        return z

    for _ in range(3):
        attribute(model, seeded(2, 3))
    assert len(set(draws)) == len(draws)


@pytest.mark.parametrize("cast", [lambda c: c.long(), lambda c: (c - 1).round().int()])
def test_category_codes_are_named_and_may_be_frozen(cast):
    table = seeded(5, 3)
    recorder = Recorder(lambda z: table[cast(z[:, 1])] + z[:, [0, 2, 0]])
    x = torch.tensor([[0.3, 4.0, 1.5], [0.1, 1.0, -1.0]])
    with pytest.raises(ValueError, match=r"features \[1\].*scale of zero"):
        attribute(recorder, x)
    assert explain(recorder, x, scale=[1, 0, 1]).attributions.any()
    assert set(recorder.points[:, 1].tolist()) == {1, 4}
