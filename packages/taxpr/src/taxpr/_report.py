"""What `find_nonfinite` returns."""

from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

import jaxpr_core as jc
from taxpr._blame import Origin, is_float
from taxpr._execution import HarmKind

_HARMS = {
    "output": "it reaches the output",
    "state": "it is stored in a Ref or a module's state",
    "decision": "it decides a finite result",
    "branch": "it decides a branch or the end of a loop",
    "error": "it raises an error",
    None: "none found",
}
_SHOWN = 6
"""The most elements of an operand that are written out."""


@dataclass(frozen=True, slots=True, kw_only=True)
class NonFinite:
    """Where a NaN or an infinity came from. `str` gives a few lines for people."""

    kind: Literal["nan", "inf"]
    """What it was when it was made; an infinity often reaches the output as a NaN."""
    cause: Literal["operation", "constant", "argument"]
    """Whether `primitive` computed it or read it from a constant, or it was passed in.

    A constant is a literal, a closed-over array or an NNX variable.
    """
    primitive: str | None = None
    """The operation that made it, or that read the constant."""
    argument: str | None = None
    """For an argument, the way to it: `args[0]['weight']`."""
    source: str | None = None
    """`file:line` in your code. A backward operation has the line of its forward one."""
    stack: tuple[jc.Source, ...] = ()
    """Your calls that lead there, innermost first, each with `file`, `line` and `function`."""
    layer: str | None = None
    """The Linen, NNX or Equinox modules and the named scopes around it: `Model/blocks/2/norm`.

    A module whose place is not found goes by its class.
    """
    element: tuple[int, ...] = ()
    """Its index in the result of `primitive` or in the argument, with any axes that `vmap` added.

    If the function has side effects, it may be a harmless element that the same operation spoilt.
    """
    operands: tuple[Any, ...] = field(default=(), compare=False)
    """The numbers that an elementwise `primitive` made it from, or else whole NumPy arrays."""
    path: tuple[str, ...] = ()
    """The enclosing regions, outermost first: `("jit[body]", "scan[body]")`."""
    iterations: tuple[int, ...] = ()
    """One for each enclosing loop, outermost first, from 0.

    A scan's is the index into its inputs, in both passes.
    """
    tag: str | None = None
    """The named tag fewest operations upstream.

    Failing that, it is the first that the fault reaches, or the last to have run.
    """
    backward: bool = False
    """Whether it does harm only through a reverse-mode derivative."""
    harm: HarmKind | None = "output"
    """What it spoils: "output", "state", "decision", "branch" or "error".

    It is `None` if it spoils nothing, which only `anywhere=True` reports.
    """
    harm_source: str | None = None
    """`file:line` of the branch that it decides or the error that it raises."""

    @property
    def iteration(self) -> int | None:
        """The iteration of the innermost loop, if there is one."""
        return self.iterations[-1] if self.iterations else None

    def __str__(self) -> str:
        what = "NaN" if self.kind == "nan" else "infinity"
        during = f"in the {'backward' if self.backward else 'forward'} pass"
        headline = {
            "operation": f"{what} made by `{self.primitive}` {during}",
            "constant": f"{what} in a constant"
            + (f", read by `{self.primitive}` {during}" if self.primitive else ""),
            "argument": f"{what} passed in as {self.argument}",
        }[self.cause]
        harm = _HARMS[self.harm] + (f" at {self.harm_source}" if self.harm_source else "")
        details = {
            "source": self.source,
            "layer": self.layer,
            "element": self.element and list(self.element),
            "operands": ", ".join(map(_describe, self.operands)),
            "region": " > ".join(self.path),
            "iteration": ", ".join(map(str, self.iterations)),
            "nearest tag": self.tag,
            "harm": self.harm != "output" and harm,
        }
        lines = [headline, *(f"  {key}: {value}" for key, value in details.items() if value)]
        if self.stack:
            lines.append("  call stack, innermost first:")
            lines += (f"    {frame} in {frame.function}" for frame in self.stack)
        return "\n".join(lines)


def operand_values(origin: Origin) -> tuple[Any, ...]:
    arrays = tuple(map(_to_numpy, origin.operands))
    if not (origin.site and _is_elementwise(origin.site)):
        return arrays
    shape = np.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(np.broadcast_to(x, shape)[origin.element] for x in arrays)


def _is_elementwise(site: jc.Site) -> bool:
    """Whether its parameters name no axis, so that it would take scalars as well."""
    eqn = site.eqn
    if eqn.effects or jc.opaque_reason(eqn) or jc.regions(eqn):
        return False
    avals: list[Any] = [atom.aval for atom in (*eqn.invars, *eqn.outvars)]
    scalars = [jax.ShapeDtypeStruct((), aval.dtype) for aval in avals[:-1]]
    try:
        result = jax.eval_shape(lambda *xs: eqn.primitive.bind(*xs, **eqn.params), *scalars)
        shape = np.broadcast_shapes(*(aval.shape for aval in avals[:-1]))
        return bool(result.shape == () and shape == avals[-1].shape)
    except Exception:  # Each primitive objects in its own way.
        return False


def _to_numpy(array: Any) -> Any:
    is_key = jnp.issubdtype(jax.typeof(array).dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def _describe(operand: Any) -> str:
    if operand.size <= _SHOWN:
        return " ".join(str(operand).split())
    text = f"{operand.dtype}{list(operand.shape)}"
    if operand.dtype.kind == "c":
        operand, text = np.abs(operand), f"{text} of magnitude"
    finite = operand[np.isfinite(operand)] if is_float(operand) else operand
    text += f" from {finite.min()!s} to {finite.max()!s}" if finite.size else ""
    faults = operand.size - finite.size
    return f"{text} with {faults} not finite" if faults else text
