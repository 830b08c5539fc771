"""What must stay true of a model's output, written as margins that must stay non-negative."""

from captum_mip.conditions._base import Condition, Origin, ScoreCondition
from captum_mip.conditions._classes import TopK
from captum_mip.conditions._similar import Similar

__all__ = ["Condition", "Origin", "ScoreCondition", "Similar", "TopK"]
