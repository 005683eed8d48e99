"""The decorator."""

import dataclasses
import functools
import inspect
import operator
import types
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, overload

from ironwood._body import Body
from ironwood._call import Call
from ironwood._errors import IronwoodError
from ironwood._run import Options, run
from ironwood._specs import Record, Shape, declares_batch, options

observer: ContextVar[Callable[[Call, Options], None] | None] = ContextVar("observer", default=None)
"""Told of each call, so that `explain` sees the vectorised functions that a body calls."""


@overload
def vectorize[**P, R](
    function: Callable[P, R],
    /,
    *,
    shard_axis: str | None = None,
    chunk_size: int | None = None,
    axis_name: str | None = None,
) -> Callable[P, R]: ...
@overload
def vectorize[**P, R](
    *, shard_axis: str | None = None, chunk_size: int | None = None, axis_name: str | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def vectorize(
    function: Any = None,
    /,
    *,
    shard_axis: str | None = None,
    chunk_size: int | None = None,
    axis_name: str | None = None,
) -> Any:
    """Map a function of one case over the batch axes that its annotations mark.

    `*batch`, `*#batch` or a leading `...` in a jaxtyping annotation marks mapped axes, on arguments
    and on the fields of dataclasses in them. `Extend[T, "*batch"]` maps all of any other pytree.
    Batch shapes broadcast, other arrays are shared, and results get the batch shape back. Plain
    dataclasses are registered as pytrees.

    Args:
        function: the body, which sees one case. Without it, this returns a decorator.
        shard_axis: an axis of the current mesh to spread the cases over.
        chunk_size: the most cases that a device computes at once.
        axis_name: a name for all the cases of a call, to use in collectives such as `lax.pmean`.
    """
    if shard_axis is not None and not (isinstance(shard_axis, str) and shard_axis):
        raise IronwoodError(f"shard_axis must be the name of a mesh axis; got {shard_axis!r}.")
    if chunk_size is not None:
        whole = hasattr(chunk_size, "__index__") and not isinstance(chunk_size, bool)
        if not whole or chunk_size < 1:
            raise IronwoodError(f"chunk_size must be a positive integer; got {chunk_size!r}.")
        chunk_size = operator.index(chunk_size)
    if axis_name is not None and not (isinstance(axis_name, str) and axis_name):
        raise IronwoodError(f'axis_name must be a name, such as "batch"; got {axis_name!r}.')
    if axis_name is not None and chunk_size is not None:
        raise IronwoodError(
            "axis_name and chunk_size do not go together, as a collective would see one chunk of "
            "the cases. Drop one, or reduce over the results."
        )
    decorate = functools.partial(
        vectorize, shard_axis=shard_axis, chunk_size=chunk_size, axis_name=axis_name
    )
    if function is None:
        return decorate
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(function.__func__))
    if not callable(function):
        raise IronwoodError(
            f"vectorize takes a function; got {function!r}. Give options by keyword, as in "
            f'`@vectorize(shard_axis="data")`.'
        )
    # What a callable has bound is missing from its signature, and would reach each case whole.
    if isinstance(function, functools.partial) and function.args:
        return functools.partial(decorate(function.func), *function.args, **function.keywords)
    if method := _method_of_batch(function):
        return types.MethodType(decorate(method.__func__), method.__self__)
    if _hides_batch(function):
        raise IronwoodError(
            f"{function!r} wraps a callable that has mapped arguments bound, and each case would "
            f"get all of them. Vectorise inside the wrapper, as in `jit(vectorize(state.step))`."
        )
    return Vectorized(function, Options(shard_axis, chunk_size, axis_name))


def _hides_batch(function: Any) -> bool:
    inner = inspect.unwrap(function, stop=lambda f: isinstance(f, types.MethodType))
    if inner is function:
        return False
    if isinstance(inner, functools.partial):
        specs = list(Body(inner.func).parameters.values())[: len(inner.args)]
        specs += [Record(type(argument)) for argument in inner.args]
        return any(map(declares_batch, specs))
    return _method_of_batch(inner) is not None


def _method_of_batch(function: Any) -> Any:
    """The bound method that calling `function` runs, if its `self` has mapped fields."""
    for method in (function, function.__call__):
        if hasattr(method, "__self__") and hasattr(method, "__func__"):
            return method if declares_batch(Record(type(method.__self__))) else None
    return None


class Vectorized:
    """A vectorised function.

    `jit` flattens its arguments before it calls us, so their dataclasses must be pytrees by then.
    Those that did not exist at decoration are registered when `jit` reads `__wrapped__`, or when a
    method is looked up. A plain function would notice neither.
    """

    # Slots keep these out of the `__dict__` that `functools.wraps` copies to other wrappers.
    __slots__ = ("__dict__", "__weakref__", "_owners", "body", "options")

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.body, self.options = Body(function), options
        self._owners: set[type] = set()
        self.__name__ = self.__qualname__ = self.body.name
        for name in functools.WRAPPER_ASSIGNMENTS:
            if hasattr(function, name):
                setattr(self, name, getattr(function, name))
        self.body.register()

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        self.body.register()
        return self.body.function

    @property
    def __globals__(self) -> dict[str, Any]:
        """Where `jaxtyped` evaluates string annotations."""
        return self.body.scope.globals

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if owner is not None and owner not in self._owners and dataclasses.is_dataclass(owner):
            self._owners.add(owner)
            self.body.unregistered.append(Record(owner))
        if instance is None:  # the class may be half made, and about to register itself
            return self
        self.body.register()
        return types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = Call(self.body, args, kwargs)
        if call.plan.maps_nothing:
            if any(isinstance(o, Shape) and o.prefix for o in options(self.body.result)):
                with self.body.blamed():
                    raise IronwoodError(
                        "the result is annotated with a batch, but no argument is. Start the "
                        'mapped ones with `*batch`, as in `Float[Array, "*batch 4"]`.'
                    )
            warnings.warn(
                f"{self.body.name}{self.body.place}: no annotation marks a batch, so the body gets "
                f'its arrays whole. Start one with `*batch`, as in `Float[Array, "*batch 4"]`.',
                stacklevel=2,
            )
        if observe := observer.get():
            observe(call, self.options)
        return run(call, self.options)

    def __reduce__(self) -> str:
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<vectorized function {self.__qualname__}>"


def resolve(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Vectorized, tuple[Any, ...], dict[str, Any]]:
    """The vectorised function under methods, partials and decorators, and all its arguments."""
    if isinstance(function, Vectorized):
        return function, args, kwargs
    if isinstance(function, functools.partial):
        return resolve(function.func, (*function.args, *args), function.keywords | kwargs)
    if hasattr(function, "__self__") and hasattr(function, "__func__"):
        return resolve(function.__func__, (function.__self__, *args), kwargs)
    if hasattr(function, "__wrapped__"):
        return resolve(function.__wrapped__, args, kwargs)
    if isinstance(method := getattr(function, "__call__", None), types.MethodType):  # noqa: B004
        return resolve(method, args, kwargs)
    raise IronwoodError(f"expected a function decorated with `@vectorize`; got {function!r}.")
