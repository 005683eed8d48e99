"""Block forms to blocks."""

from jixp._syntax.arguments import MAX_DIM, Arguments, Signature, dimension
from jixp._syntax.blocks import Blocks

__all__ = ["MAX_DIM", "Arguments", "Blocks", "Signature", "dimension"]
