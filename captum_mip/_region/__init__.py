"""The input, its groups, and how far each feature reaches."""

from captum_mip._region.groups import Groups
from captum_mip._region.layout import Layout, Tensors, has_integers
from captum_mip._region.region import Region

__all__ = ["Groups", "Layout", "Region", "Tensors", "has_integers"]
