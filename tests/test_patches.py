import pytest
import torch

from captum_mip import patch_mask


@pytest.mark.parametrize(
    "shape, options, n_groups",
    [
        ((2, 3, 224, 224), {}, 196),
        ((2, 3, 224, 224), {"size": 8, "per_channel": True}, 2352),
        ((1, 3, 20, 30), {"size": (10, 5)}, 12),
        ((1, 1, 8, 8), {}, 64),
        ((4, 2, 100), {"size": 10}, 10),
        ((4, 100), {"size": 25}, 4),
        ((1, 2, 8, 8, 8), {"size": 4}, 8),
        ((1, 3, 5, 5), {"size": 50}, 1),
    ],
)
def test_patches_of_equal_size_cover_the_input(shape, options, n_groups):
    mask = patch_mask(torch.empty(shape), **options)
    assert mask.shape == (1, *shape[1:])
    assert mask.flatten().bincount().tolist() == [mask.numel() // n_groups] * n_groups


@pytest.mark.parametrize("side", range(17, 70))
def test_a_remainder_is_spread(side):
    ids = patch_mask(torch.empty(1, 1, side), 16).flatten()
    assert ids.bincount().max() - ids.bincount().min() <= 1 and (ids.diff() >= 0).all()


@pytest.mark.parametrize(
    "images, size, name",
    [
        (torch.empty(5), 2, "images"),
        ([[1.0]], 2, "images"),
        *((torch.empty(1, 1, 4, 4), size, "size") for size in (0, 1.5, (2, 2, 2))),
    ],
)
def test_bad_arguments_are_named(images, size, name):
    with pytest.raises((TypeError, ValueError), match=name):
        patch_mask(images, size)
