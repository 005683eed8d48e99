"""One call of a vectorised function: its arrays, and its body as a function of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ironwood import _keys, _plans, _returned
from ironwood._body import Body
from ironwood._dimensions import Dimensions
from ironwood._errors import IronwoodError
from ironwood._outline import Outline
from ironwood._plans import Output, Plan, ResultPlan
from ironwood._updates import Snapshot


class Call:
    """Arguments, checked and taken apart. `case` runs the body on replacements for their arrays."""

    def __init__(self, body: Body, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.body = body
        self._arguments = arguments = body.bind(args, kwargs)
        try:
            self.outline = outline = Outline(arguments)
            plan = _plans.cached(body.plans, outline, lambda: Plan(body, outline, arguments))
        except IronwoodError as error:
            raise body.blame(error) from None
        self.plan, self.inputs, self.batch = plan, plan.inputs, plan.batch
        self.arrays = [outline.array(place) for place in plan.places]
        self.outputs: list[Output] | None = None
        """What the body returned when it last ran to its end."""
        self._sources: dict[int, int] = {}
        """By its place in the result, each shared argument that the body passed through."""

    def batched(self) -> list[Any]:
        """The arrays with their batch axes first, and with keys split for the cases."""
        arrays = list(self.arrays)
        for i in self.plan.rearranged:
            reading = self.inputs[i]
            arrays[i] = _move(arrays[i], len(reading.batch), reading.start, 0)
            if reading.option.splits:
                arrays[i] = _keys.split(arrays[i], reading.batch, self.batch)
        return arrays

    def rebuild(self, arrays: Sequence[Any]) -> list[Any]:
        return self.outline.rebuild(dict(zip(self.plan.places, arrays, strict=True)))

    def case(self, *arrays: Any) -> tuple[list[Any], list[Any]]:
        """The results of one case: those that get the batch prefix, and those that stay shared."""
        self.outputs = None
        plan, values = self.plan, self.rebuild(arrays)
        arguments = {name: values[place] for name, place in self.outline.roots.items()}
        uncopied = [i for i in plan.arrayless if values[i] is self.outline.parts[i].value]
        copies = Snapshot(self.outline, values, uncopied)
        result = self.body.call(arguments)
        try:
            self._result = Outline({"result": result})
            copies.require_no_lost_update(self._result)
            copies.require_no_draw(plan.streams)
            results = _plans.cached(plan.results, self._result, self._plan_result)
            if results.static:
                self._require_no_hidden_arrays(results.static)
        except IronwoodError as error:
            raise self.body.blame(error) from None
        sources = {id(arrays[i]): i for i in plan.shared}
        self.outputs, self._sources = results.outputs, {}
        mapped, computed = [], []
        for reading, shared in results.outputs:
            array = self._result.array(reading.leaf.place)
            if not shared:
                mapped.append(array)
            elif id(array) in sources:
                self._sources[reading.leaf.place] = sources[id(array)]
            else:
                computed.append(array)
        return mapped, computed

    def _plan_result(self) -> ResultPlan:
        dimensions = Dimensions(self._arguments, dict(self.plan.sizes))
        return ResultPlan(self.body, self._result, dimensions)

    def _require_no_hidden_arrays(self, static: Sequence[int]) -> None:
        given = {id(self.outline.parts[place].value) for place in self.plan.static}
        for part in (self._result.parts[place] for place in static):
            inside = () if id(part.value) in given else getattr(part.value, "__dict__", {}).values()
            if any(isinstance(item, jax.core.Tracer) for item in inside):
                raise IronwoodError(
                    f"`{part.path}` is a {type(part.value).__name__}, whose arrays cannot be "
                    f"reached to batch them. Make it a dataclass or a pytree."
                )

    def computed_shared(self) -> list[Output]:
        outputs = self.outputs or ()
        return [o for o in outputs if o.shared and o.reading.leaf.place not in self._sources]

    def result(self, mapped: Sequence[Any], shared: Sequence[Any]) -> Any:
        """The body's result, from what `case` returned, batched."""
        assert self.outputs is not None
        made = {False: iter(mapped), True: iter(shared)}
        given = set(map(id, self.arrays)) if self.batch else ()
        arrays = {place: self.arrays[source] for place, source in self._sources.items()}
        for reading, is_shared in self.outputs:
            if reading.leaf.place in arrays:
                continue
            array = next(made[is_shared])
            if self.batch and not is_shared:
                array = _move(array, len(self.batch), 0, reading.start)
                if id(array) not in given:
                    _returned.remember(array, _returned.Batch(self.batch, reading.start))
            arrays[reading.leaf.place] = array
        return self._result.rebuild(arrays)[-1]


def _move(array: Any, count: int, source: int, destination: int) -> Any:
    """`array` with `count` adjacent axes moved."""
    if source == destination or not count:
        return array
    sources, destinations = (range(start, start + count) for start in (source, destination))
    return jnp.moveaxis(array, sources, destinations)
