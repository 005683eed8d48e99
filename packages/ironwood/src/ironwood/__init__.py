"""Write the scalar JAX program, and let its jaxtyping annotations vectorise it."""

from typing import TYPE_CHECKING

from ironwood._distribute import distribute
from ironwood._errors import IronwoodError
from ironwood._explain import explain
from ironwood._vectorize import vectorize

if TYPE_CHECKING:
    from typing import Annotated as Extend

    type Shared[T] = T
    type Split[T] = T
else:
    from ironwood._extend import Extend, Shared, Split

__all__ = ["Extend", "IronwoodError", "Shared", "Split", "distribute", "explain", "vectorize"]
