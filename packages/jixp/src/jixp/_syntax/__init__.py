"""Block forms to blocks."""

from jixp._syntax.arguments import MAX_DIM, Arguments, Signature, dimension
from jixp._syntax.blocks import Blocks, limit_written

__all__ = ["MAX_DIM", "Arguments", "Blocks", "Signature", "dimension", "limit_written"]
