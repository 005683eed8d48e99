"""A checked model to the text of a Python module."""

from jixp._emit.dialects import DIALECTS
from jixp._emit.module import emit

__all__ = ["DIALECTS", "emit"]
