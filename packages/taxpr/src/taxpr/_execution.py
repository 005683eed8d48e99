"""Run a program one operation at a time, carrying blame and the nearest tag with each value."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpr_core as jc
from taxpr._blame import CLEAN, Blame, Ledger, Origin, has_nonfinite
from taxpr._passes import Passes
from taxpr._tag import is_tag
from taxpr._view import Tag

type _Iterations = tuple[int, ...]

# What `isnan`, `isinf` and `isfinite` are made of, and what combines their answers.
_TESTS = ("eq", "ne", "is_finite")
_LOGIC = ("not", "and", "or", "reduce_and", "reduce_or", "broadcast_in_dim", "reshape", "squeeze")


@dataclass(eq=False, slots=True)
class Value:
    array: Any
    blame: Blame | None = None
    nearest: tuple[int, Any] | None = None
    """How many operations ago it passed a named tag, and that name."""
    detected: Blame | None = None
    """For booleans, the faults that a test found."""


class Execution:
    """One run. The interpreter's state is the iteration of each enclosing loop."""

    def __init__(self) -> None:
        self._ledger = Ledger()
        self.passes = Passes(self._ledger)
        self._last_tag: Any = None

    def run(self, program: jc.Program, arguments: Mapping[str, Any]) -> Origin | None:
        """The first origin to reach an output."""
        ledger = self._ledger
        inputs = [Value(jnp.asarray(x)) for x in arguments.values()]
        for name, value in zip(arguments, inputs, strict=True):
            value.blame = ledger.given(value.array, name)
        interpreter = jc.Interpreter(
            {}, default=self._step, constant=lambda x, _: Value(x, ledger.given(x))
        )
        outputs, _ = interpreter.run(program, inputs, ())
        self.passes.finish(outputs)
        suspects = ledger.suspects([value.blame for value in outputs])
        return ledger.origins[suspects[0]] if suspects else None

    def _step(self, step: jc.Step) -> tuple[Sequence[Value], _Iterations]:
        name = step.eqn.primitive.name
        if is_tag(step.eqn):
            return self._tag(step), step.state
        if name == "scan":
            results = self._scan(step)
        elif name == "while":
            results = self._while(step)
        elif name == "cond":
            branch = jc.regions(step.eqn)[int(step.args[0].array)]
            results, _ = step.enter(branch, branch.operands(step.args), step.state)
        elif _is_call(step):
            results = list(jc.inline(step)[0])
        else:
            results = self._operation(step)
            self.passes.ran(step.site, step.args, results)
            return results, step.state
        # New objects: whether the caller uses a result is another matter than whether the body did.
        copies = [dataclasses.replace(value) for value in results]
        self.passes.returned(step.site, results, copies)
        return copies, step.state

    def _tag(self, step: jc.Step) -> Sequence[Value]:
        if (name := Tag(step.eqn).name) is not None:
            self._last_tag = name
            for value in step.args:  # In place, so that a tag whose result is unused counts too.
                value.nearest = (0, name)
            for number in self._ledger.suspects([value.blame for value in step.args]):
                origin = self._ledger.origins[number]
                origin.tag = name if origin.tag is None else origin.tag
        return step.args

    def _operation(self, step: jc.Step) -> list[Value]:
        def run(arrays: list[Any]) -> Sequence[Any]:
            return jc.bind(jc.Step(step.interpreter, step.site, arrays, None))[0]

        nearest = _nearest(step.args)
        results = [Value(x, None, nearest) for x in run([value.array for value in step.args])]
        repeatable = not step.eqn.effects and not jc.opaque_reason(step.eqn)
        for i, result in enumerate(results):
            if has_nonfinite(result.array):
                result.blame = self._ledger.attribute(
                    step.site,
                    [(value.array, value.blame) for value in step.args],
                    result.array,
                    (lambda arrays, i=i: run(arrays)[i]) if repeatable else None,  # type: ignore[misc]
                    iterations=step.state,
                    tag=nearest and nearest[1],
                    last_tag=self._last_tag,
                )
        self._follow_tests(step, results, lambda arrays: run(arrays)[0])
        if step.eqn.effects:  # A mutable reference answers for all that was ever stored in it.
            stored = np.array(self._ledger.suspects([v.blame for v in step.args]), np.int32)
            for value in (*step.args, *results):
                if stored.size and isinstance(value.array, jax.Ref):
                    value.blame = stored
        return results

    def _follow_tests(
        self, step: jc.Step, results: list[Value], rerun: Callable[[list[Any]], Any]
    ) -> None:
        """Carry blame through a test for a fault, as in `median`, to the constant it selects."""
        name = step.eqn.primitive.name
        if name in _TESTS or name in _LOGIC:
            operands = [(v.array, v.blame if name in _TESTS else v.detected) for v in step.args]
            results[0].detected = self._ledger.detected(operands, results[0].array, rerun)
        elif name == "select_n":
            blame, detected = results[0].blame, step.args[0].detected
            if blame is not None and detected is not None:
                self._ledger.forward(step.site, blame, detected)

    def _scan(self, step: jc.Step) -> list[Value]:
        (body,), settings = jc.regions(step.eqn), jc.settings(step.eqn)
        if settings["length"] == 0:
            return self._operation(step)
        consts, carry, xs = (
            body.operands(step.args, link) for link in (jc.Link.WHOLE, jc.Link.CARRY, jc.Link.SLICE)
        )
        self.passes.consumed(step.site, xs)
        rows = {}
        for i in range(settings["length"])[:: -1 if settings["reverse"] else 1]:
            inputs = [*consts, *carry, *(_row(x, i) for x in xs)]
            outputs, _ = step.enter(body, inputs, (*step.state, i))
            carry, rows[i] = outputs[: len(carry)], outputs[len(carry) :]
            self.passes.consumed(step.site, outputs)
        return [*carry, *map(_stack, zip(*(rows[i] for i in sorted(rows)), strict=True))]

    def _while(self, step: jc.Step) -> list[Value]:
        condition, body = jc.regions(step.eqn)
        tested, consts = (r.operands(step.args, jc.Link.WHOLE) for r in (condition, body))
        carry = body.operands(step.args, jc.Link.CARRY)
        for i in itertools.count():
            (test,), _ = step.enter(condition, tested + carry, (*step.state, i))
            going = np.asarray(test.array)
            if not going.any():
                break
            new, _ = step.enter(body, consts + carry, (*step.state, i))
            # Under vmap, examples that have finished keep their values.
            carry = [_choose(going, *pair) for pair in zip(new, carry, strict=True)]
        return carry


def _is_call(step: jc.Step) -> bool:
    """Whether `jc.inline` applies: exactly one region takes and returns whole values."""
    ports = (region.inputs + region.outputs for region in jc.regions(step.eqn))
    whole = [p for p in ports if all(port.link is jc.Link.WHOLE for port in p)]
    return len(whole) == 1 and not jc.opaque_reason(step.eqn)


def _nearest(values: Sequence[Value]) -> tuple[int, Any] | None:
    best = min((v.nearest for v in values if v.nearest), key=lambda pair: pair[0], default=None)
    return best and (best[0] + 1, best[1])


def _blame(value: Value) -> Blame:
    return np.full(jnp.shape(value.array), CLEAN, np.int32) if value.blame is None else value.blame


def _row(value: Value, i: int) -> Value:
    blame = None if value.blame is None else np.asarray(value.blame[i])
    row = lax.dynamic_index_in_dim(value.array, i, keepdims=False)
    return Value(row, None if blame is None or (blame == CLEAN).all() else blame, value.nearest)


def _stack(rows: Sequence[Value]) -> Value:
    clean = all(row.blame is None for row in rows)
    blame = None if clean else np.stack([_blame(row) for row in rows])
    return Value(jnp.stack([row.array for row in rows]), blame, _nearest(rows))


def _choose(going: Any, new: Value, old: Value) -> Value:
    if going.all():
        return new
    shape = jnp.shape(old.array)
    mask = np.broadcast_to(going.reshape(going.shape + (1,) * (len(shape) - going.ndim)), shape)
    blame = np.where(mask, _blame(new), _blame(old))
    array = lax.select(mask, new.array, old.array)
    return Value(array, None if (blame == CLEAN).all() else blame, new.nearest)
