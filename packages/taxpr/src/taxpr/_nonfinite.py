"""Find where the NaN or infinity in a function's output was made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import jax

import jaxpr_core as jc
from taxpr._blame import Origin, has_nonfinite
from taxpr._call import Call, is_stateful, with_other_result
from taxpr._errors import TaxprError
from taxpr._execution import Execution
from taxpr._trees import Skeleton, is_array


@dataclass(frozen=True, slots=True, kw_only=True)
class NonFinite:
    """Where a NaN or an infinity came from. `str` gives a few lines for people."""

    kind: Literal["nan", "inf"]
    """What it was when it was made; an infinity often reaches the output as a NaN."""
    cause: Literal["operation", "constant", "argument"]
    """Whether `primitive` computed it or read it from a constant, or it was passed in."""
    primitive: str | None = None
    argument: str | None = None
    """For an argument, the way to it: `args[0]['weight']`."""
    source: str | None = None
    """`file:line` in the user's code."""
    path: tuple[str, ...] = ()
    """The enclosing regions, outermost first: `("jit[body]", "scan[body]")`."""
    iterations: tuple[int, ...] = ()
    """One for each enclosing loop, outermost first. A scan's is the index into its inputs."""
    tag: str | None = None
    """The name of the nearest tag."""
    backward: bool = False
    """Whether it does harm only through a reverse-mode derivative."""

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
        details = {
            "source": self.source,
            "region": " > ".join(self.path),
            "iteration": ", ".join(map(str, self.iterations)),
            "nearest tag": self.tag,
        }
        return "\n".join([headline, *(f"  {k}: {v}" for k, v in details.items() if v)])


def find_nonfinite[**P](f: Callable[P, Any]) -> Callable[P, NonFinite | None]:
    """Make `f` return `None` if its output is finite, or else where the fault began.

    That is the first NaN or infinity to reach the output: one that `where` discards or `softmax`
    absorbs is not blamed. It runs one operation at a time, so call it outside `jit`.
    """

    def find(*args: P.args, **kwargs: P.kwargs) -> NonFinite | None:
        skeleton, arrays = Skeleton.split((args, kwargs), is_leaf=is_stateful)
        paths = skeleton.arrays_among(jax.tree.leaves_with_path((args, kwargs), is_stateful))
        names = [("args", "kwargs")[p[0].idx] + jax.tree_util.keystr(p[1:]) for p, _ in paths]

        def flat(*inputs: Any) -> list[Any]:
            leaves = jax.tree.leaves(Call(f, *skeleton.fill(inputs))()[0])
            return [x for x in leaves if is_array(x) or isinstance(x, float | complex)]

        program = jc.Program.of(jc.trace(flat, *arrays, expand=False)[0])
        _refuse_tracers([*arrays, *program.consts.values()])
        with jax.debug_nans(False), jax.debug_infs(False):
            return _search(program, dict(zip(names, arrays, strict=True)))

    return with_other_result(f, find)


def _refuse_tracers(values: list[Any]) -> None:
    # The sum is a tracer under `jit` even when every argument is concrete.
    if any(isinstance(x, jax.core.Tracer) for x in [*values, jax.lax.add(0, 0)]):
        raise TaxprError(
            "find_nonfinite needs actual values, and was called under jit, vmap or grad. Put it "
            "outermost: find_nonfinite(jax.jit(f)), find_nonfinite(jax.grad(f))."
        )


def _search(program: jc.Program, arguments: dict[str, Any]) -> NonFinite | None:
    # Compiled loops say quickly that all is well, but effects must not happen twice.
    pure = not any(eqn.effects for eqn in program.eqns)
    if pure:
        outputs, _ = jc.Interpreter({}).run(program, list(arguments.values()))
        if not any(map(has_nonfinite, outputs)):
            return None
    execution = Execution()
    origin = execution.run(program, arguments)
    if origin is None and pure:
        raise TaxprError(
            "the output is not finite when compiled, but is when run one operation at a time. "
            "The compiler rounds differently, so look for a value at the edge of its domain, "
            "such as the square root of a difference that should be zero."
        )
    return _report(origin, execution) if origin else None


def _report(origin: Origin, execution: Execution) -> NonFinite:
    origin, backward = execution.passes.classify(origin)
    site = origin.site
    return NonFinite(
        kind="nan" if origin.nan else "inf",
        cause=origin.cause,
        primitive=site.eqn.primitive.name if site else None,
        argument=origin.argument,
        source=str(site.source) if site and site.source else None,
        path=site.path if site else (),
        iterations=origin.iterations,
        tag=origin.tag or origin.last_tag,
        backward=backward,
    )
