"""Maps and ranges for the rows of a pandas frame."""

from captum_mip.tables._explainer import TableExplainer

__all__ = ["TableExplainer"]
