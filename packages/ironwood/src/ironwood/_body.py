"""The function of one case, and what its annotations say."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ironwood import _dataclasses, _specs
from ironwood._errors import IronwoodError
from ironwood._scope import Scope
from ironwood._specs import FREE, Each, Spec


class Body:
    """The scalar function, with its annotations read."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.signature = inspect.signature(function)
        definition = _definition(function)
        self.scope = Scope(definition)

        def read(annotation: Any) -> Spec:
            absent = annotation is inspect.Signature.empty
            return FREE if absent else _specs.read(annotation, self.scope, {})

        self.result = read(self.signature.return_annotation)
        self.parameters: dict[str, Spec] = {}
        self.variadic: set[str] = set()
        for name, parameter in self.signature.parameters.items():
            spec = read(parameter.annotation)
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                spec = Each(spec, keyed=parameter.kind is parameter.VAR_KEYWORD)
                self.variadic.add(name)
            self.parameters[name] = spec
        self.name: str = getattr(definition, "__name__", type(definition).__name__)
        code = getattr(definition, "__code__", None)
        self.place = f" ({code.co_filename}:{code.co_firstlineno})" if code else ""
        self.unregistered = [*self.parameters.values(), self.result]
        kinds = {parameter.kind for parameter in self.signature.parameters.values()}
        self._positional = kinds == {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self.plans: dict[Hashable, Any] = {}

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument by name. `inspect` is slow, so the commonest call does without it."""
        if self._positional and not kwargs and len(args) == len(self.parameters):
            return dict(zip(self.parameters, args, strict=True))
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def call(self, arguments: dict[str, Any]) -> Any:
        if self._positional:
            return self.function(*arguments.values())
        bound = inspect.BoundArguments(self.signature, arguments)
        return self.function(*bound.args, **bound.kwargs)

    def register(self) -> None:
        """Make pytrees of the dataclasses it names, as far as they are defined by now."""
        self.unregistered = [
            spec for spec in self.unregistered if not _dataclasses.register_reachable(spec)
        ]

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except IronwoodError as error:
            raise self.blame(error) from None

    def blame(self, error: IronwoodError) -> IronwoodError:
        """`error`, starting with the function's name and line."""
        return IronwoodError(f"{self.name}{self.place}: {error}")


def _definition(function: Any) -> Any:
    """The `def` whose annotations `inspect.signature` reports."""
    function = inspect.unwrap(function)
    if inspect.isroutine(function) or isinstance(function, type):
        return function
    return _definition(getattr(function, "func", None) or type(function).__call__)
