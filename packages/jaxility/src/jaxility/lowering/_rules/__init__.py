"""The rules, a module for each category. Importing one registers it."""

from jaxility.lowering._registry import RULES, Coverage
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

COVERAGE_TABLE: tuple[Coverage, ...] = tuple(
    sorted((rule.coverage for rule in RULES.values()), key=lambda c: (c.category, c.primitive))
)
"""Each primitive with its `category`, its `status` and a `note`."""
