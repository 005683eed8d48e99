"""A function with its arguments, some of which it may update in place.

Flax NNX objects hold mutable state, and refuse updates from inside a trace that did not create
them. So the function gets clones, and what it did to those is copied back once it has run.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any

import jax

from taxpr._errors import TaxprError
from taxpr._trees import Skeleton


def named_after[F: Callable[..., Any]](f: Callable[..., Any], wrapper: F) -> F:
    """Give `wrapper` the name and signature of a function; a model has neither to give."""
    if not callable(f):
        raise TaxprError(f"expected a function to transform; got {f!r}.")
    if jax.tree_util.all_leaves([f]):
        functools.update_wrapper(wrapper, f, updated=())
    return wrapper


def with_other_result[F: Callable[..., Any]](f: Callable[..., Any], wrapper: F) -> F:
    """As `named_after`, but without `f`'s return annotation, which other tools would believe."""
    named_after(f, wrapper)
    with contextlib.suppress(TypeError, ValueError):  # a built-in may have no signature
        signature = inspect.signature(wrapper).replace(return_annotation=inspect.Signature.empty)
        vars(wrapper)["__signature__"] = signature
    wrapper.__annotations__ = {k: v for k, v in wrapper.__annotations__.items() if k != "return"}
    return wrapper


def is_stateful(value: object) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(value, nnx.Pytree | nnx.Variable)


class Call:
    def __init__(self, f: Callable[..., Any], args: Any, kwargs: Any) -> None:
        if isinstance(f, MethodType) and is_stateful(owner := f.__self__):
            f, args = f.__func__, (owner, *args)
        self._parts = f, args, kwargs
        leaves = jax.tree.leaves(self._parts, is_stateful) if "flax.nnx" in sys.modules else []
        self._stateful = list(filter(is_stateful, leaves))

    def __call__(self) -> tuple[Any, Any]:
        """The output, and an update to pass to `commit` once it holds values and not tracers."""
        if not self._stateful:
            f, args, kwargs = self._parts
            return f(*args, **kwargs), None
        nnx = sys.modules["flax.nnx"]
        clones = nnx.clone(self._stateful)
        f, args, kwargs = Skeleton.split(self._parts, is_stateful, is_stateful)[0].fill(clones)
        before = jax.tree.leaves(nnx.state(clones))
        output = f(*args, **kwargs)
        self._graph, state = nnx.split(clones)
        changed = list(map(id, before)) != list(map(id, jax.tree.leaves(state)))
        return output, state if changed else None

    def commit(self, update: Any) -> None:
        if not self._stateful:
            return
        nnx = sys.modules["flax.nnx"]
        if update is not None:
            nnx.update(self._stateful, update)
        if nnx.graphdef(self._stateful) != self._graph:
            raise TaxprError(
                "the function changed an attribute of an NNX object that is not a variable, and "
                "that cannot be carried out of a trace. Make the change before the call."
            )
