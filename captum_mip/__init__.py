"""Maximally invariant perturbations (Hara et al., arXiv 1806.07004) for Captum."""

from captum_mip import conditions, metrics, plots
from captum_mip._api.attribution import MaximalInvariantPerturbation
from captum_mip._api.explanation import Explanation
from captum_mip._api.layer import LayerMaximalInvariantPerturbation
from captum_mip._api.options import Options
from captum_mip.llm import LLMMaximalInvariantPerturbation
from captum_mip.patches import patch_mask
from captum_mip.ranges import RangeTable, range_table
from captum_mip.tables import TableExplainer

__all__ = [
    "Explanation",
    "LLMMaximalInvariantPerturbation",
    "LayerMaximalInvariantPerturbation",
    "MaximalInvariantPerturbation",
    "Options",
    "RangeTable",
    "TableExplainer",
    "conditions",
    "metrics",
    "patch_mask",
    "plots",
    "range_table",
]
