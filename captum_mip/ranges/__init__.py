"""Boxes as tables."""

from captum_mip.ranges._table import RangeTable, range_table

__all__ = ["RangeTable", "range_table"]
