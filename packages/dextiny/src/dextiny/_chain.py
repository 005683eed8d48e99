"""What a contract is written with: an abstract array, and the chain that grows from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from dextiny._compiled import CompiledReference
from dextiny._declarations import AbstractModule, Contract, DeclaredArray, operation
from dextiny._dimensions import Bindings


class _Chainable:
    """The methods shared by a chain and by the bare array that starts one."""

    def _chain(self) -> "Chain":
        raise NotImplementedError

    def operate(
        self,
        function: Callable[..., Any],
        /,
        *operands: Any,
        name: str | None = None,
        kwargs: Mapping[str, Any] | None = None,
        **keywords: Any,
    ) -> "Chain":
        """A new chain with one more stage; the arguments are those of `operation`."""
        return self >> operation(function, *operands, name=name, kwargs=kwargs, **keywords)

    def __rshift__(self, stage: AbstractModule | Callable[..., Any]) -> "Chain":
        chain = self._chain()
        module = stage if isinstance(stage, AbstractModule) else AbstractModule(stage)
        return Chain(chain.input, (*chain.stages, module))

    def compile(
        self, bindings: Bindings | None = None, /, **symbols: int | float
    ) -> CompiledReference:
        """Give every symbol a value and trace the stages. Nothing is allocated or compiled."""
        return CompiledReference(self._chain(), {**(bindings or {}), **symbols})


@dataclass(frozen=True, eq=False)
class AbstractArray(DeclaredArray, _Chainable):
    """An array with a symbolic shape: the input of a chain, or a weight.

    Each object stands for one array, so using it in two stages ties their weights.

    Args:
        shape: Expressions separated by spaces, such as "B 2*D", or a sequence of them. "" is a
            scalar.
        dtype: A 64-bit one needs `jax.enable_x64`.
        batch_axis: Is only recorded.
        range: The values for numerical samples. "0 V" is the interval [0, V).
        name: For reports, and for `operands` in a numerical check.
    """

    def _chain(self) -> "Chain":
        return Chain(self, ())


@dataclass(frozen=True, eq=False)
class Chain(Contract, _Chainable):
    """An input and the stages it passes through. Extending a chain leaves it unchanged."""

    def _chain(self) -> "Chain":
        return self
