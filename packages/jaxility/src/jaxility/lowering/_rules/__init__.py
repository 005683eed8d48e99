"""The rules, a module for each category. Importing one registers it."""

from jaxility.lowering._registry import RULES
from jaxility.lowering._rules import (  # noqa: F401
    control,
    custom,
    elementwise,
    indexing,
    integers,
    linalg,
    reductions,
    refused,
    shapes,
)

__all__ = ["RULES"]
