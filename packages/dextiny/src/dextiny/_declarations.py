"""The parts of a contract, as data: arrays, wildcards and stages."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from dextiny._dimensions import Bindings, Expression, lookup, parse
from dextiny._errors import DextinyError
from jaxpr_core import Source


@dataclass(frozen=True, eq=False)
class DeclaredArray:
    """A symbolic shape and a dtype. Users write its subclass, `AbstractArray`."""

    shape: str | Sequence[str | int]
    _: KW_ONLY
    dtype: DTypeLike = "float32"
    batch_axis: int | None = None
    range: str | Sequence[str | int] | None = None
    name: str | None = None
    _sizes: tuple[Expression, ...] = field(init=False, repr=False)
    _bounds: tuple[Expression, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        sizes = parse(self.shape, "the shape")
        bounds = () if self.range is None else parse(self.range, "the range")
        if self.range is not None and len(bounds) != 2:
            raise DextinyError(f"a range has two bounds, such as '0 V'; got {self.range!r}.")
        if self.batch_axis not in (None, *range(-len(sizes), len(sizes))):
            raise DextinyError(f"batch_axis={self.batch_axis!r} is no axis of {self.shape!r}.")
        object.__setattr__(self, "dtype", _dtype(self.dtype))
        object.__setattr__(self, "_sizes", sizes)
        object.__setattr__(self, "_bounds", bounds)

    def resolve(self, bindings: Bindings) -> jax.ShapeDtypeStruct:
        """The concrete shape and dtype under `bindings`; also checks the range."""
        shape = tuple(size.evaluate(bindings) for size in self._sizes)
        for size, value in zip(self._sizes, shape, strict=True):
            if value <= 0:
                raise DextinyError(
                    f"the dimension {size.explain(bindings)} of {self.name or self.shape!r} is "
                    f"{value}; a size must be positive."
                )
        self._interval(bindings)
        return jax.ShapeDtypeStruct(shape, _available(self.dtype))

    def _interval(self, bindings: Bindings) -> tuple[int, int] | None:
        if not self._bounds:
            return None
        low, high = (bound.evaluate(bindings) for bound in self._bounds)
        described = "the range from {} to {}".format(*(b.explain(bindings) for b in self._bounds))
        if low >= high:
            raise DextinyError(f"{described} is [{low}, {high}), which is empty.")
        if jnp.issubdtype(self.dtype, jnp.integer):
            limits = jnp.iinfo(self.dtype)  # type: ignore[no-untyped-call]
            if low < limits.min or high - 1 > limits.max:
                raise DextinyError(f"{described} does not fit {self.dtype}.")
        return low, high

    @property
    def _symbols(self) -> frozenset[str]:
        return frozenset(s for entry in self._sizes + self._bounds for s in entry.symbols)


@dataclass(frozen=True, eq=False)
class Wildcard:
    """A scalar operand that matches any constant embedded in the target."""

    key: str
    dtype: DTypeLike | None

    def resolve(self, bindings: Bindings) -> jax.ShapeDtypeStruct:
        value: object = lookup(self.key, bindings)
        if not isinstance(value, Real):
            raise DextinyError(f"the wildcard {self.key!r} must be a number; got {value!r}.")
        if self.dtype is not None:
            return jax.ShapeDtypeStruct((), _available(self.dtype))
        return jax.ShapeDtypeStruct((), jnp.result_type(value), weak_type=True)

    @property
    def _symbols(self) -> frozenset[str]:
        return frozenset({self.key})


def wildcard(key: str, *, dtype: DTypeLike | None = None) -> Wildcard:
    """An operand that matches any embedded scalar. Numerical checks use the binding of `key`.

    Without `dtype` it is promoted as a Python number would be.
    """
    if not (isinstance(key, str) and key.isidentifier()):
        raise DextinyError(f"a wildcard's key is a symbol, such as 'SCALE'; got {key!r}.")
    return Wildcard(key, None if dtype is None else _dtype(dtype))


@dataclass(frozen=True, eq=False, init=False)
class AbstractModule:
    """A reusable stage, which is what `operation` returns. It takes the same arguments."""

    function: Callable[..., Any]
    operands: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    name: str
    _source: Source = field(repr=False)

    def __init__(
        self,
        function: Callable[..., Any],
        /,
        *operands: Any,
        name: str | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> None:
        if not callable(function):
            raise DextinyError(
                f"a stage needs a callable; got {type(function).__name__}. Add a stage with "
                "`chain >> stage` or `chain.operate(function, *operands)`."
            )
        # Copying the containers keeps the stage as it is if the caller goes on to change them.
        operands, keywords = jax.tree.map(lambda x: x, (operands, {**(kwargs or {}), **keywords}))
        vars(self).update(
            function=function,
            operands=operands,
            kwargs=MappingProxyType(keywords),
            name=name or getattr(function, "__name__", type(function).__name__),
            _source=caller(),
        )


def operation(
    function: Callable[..., Any],
    /,
    *operands: Any,
    name: str | None = None,
    kwargs: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> AbstractModule:
    """A stage that computes `function(previous, *operands, **kwargs, **keywords)`.

    Operands are pytrees. Abstract arrays, arrays and shape structs among their leaves are weights,
    matched by shape and dtype. But at the strict level, an array that is an operand by itself is
    compared by value. Other leaves reach the function as they are, Python and NumPy numbers
    included. If `function` is a module, its floating-point arrays are weights too.
    """
    return AbstractModule(function, *operands, name=name, kwargs=kwargs, **keywords)


@dataclass(frozen=True, eq=False)
class Contract:
    """An input and the stages it passes through."""

    input: DeclaredArray
    stages: tuple[AbstractModule, ...]


def caller() -> Source:
    """The line that called into this package."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("dextiny."):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_qualname)


def _dtype(dtype: DTypeLike) -> np.dtype[Any]:
    if any(dtype is builtin for builtin in (int, float, complex)):
        return jax.dtypes.canonicalize_dtype(dtype)  # These mean JAX's default width.
    try:
        found = None if dtype is None else np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or not (jnp.issubdtype(found, jnp.number) or found == np.bool_):
        raise DextinyError(f"expected a numeric or boolean dtype, like 'float32'; got {dtype!r}.")
    return found


def _available(dtype: DTypeLike) -> DTypeLike:
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise DextinyError(
            f"the contract asks for {dtype}, which JAX would silently narrow. Declare a 32-bit "
            "type, or compile and verify under `with jax.enable_x64():`."
        )
    return dtype
