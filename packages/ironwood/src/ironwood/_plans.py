"""What the annotations make of one outline of arguments, or of a result, kept for the next call.

A plan holds shapes and places, and no value. One that rests on more than its outline's key, such
as on the value of an argument, is not kept.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from ironwood import _dimensions, _keys, _unstated
from ironwood._body import Body
from ironwood._dimensions import Dimensions, Reading
from ironwood._errors import IronwoodError
from ironwood._leaves import Walk
from ironwood._outline import Outline
from ironwood._specs import declares_batch

_MOST_PLANS = 64


class Plan:
    """Which parts of the arguments are arrays, how each is mapped, and over what batch."""

    def __init__(self, body: Body, outline: Outline, arguments: Mapping[str, Any]) -> None:
        walk = Walk(outline)
        for name, place in outline.roots.items():
            walk.visit(place, body.parameters[name])
        inputs = [_dimensions.read(leaf) for leaf in walk.leaves]
        containers = [c for c in walk.containers if c.path not in body.variadic]
        _unstated.find_batch_axes(inputs, containers)
        dimensions = Dimensions(arguments, {})
        dimensions.check(inputs)
        self.inputs, self.sizes = inputs, dimensions.bound
        self.batch = _dimensions.batch_shape(inputs)
        self.streams = _keys.require_own_keys(inputs, containers, self.batch)
        """The places of shared NNX key streams, from which the body must not draw."""
        read_layers = _unstated.require_no_hidden_batch(inputs, containers, self.batch)
        self.prefixes = [self.batch if r.option.splits else r.batch for r in inputs]
        """The batch axes of each array, once keys are split."""
        self.shared = [i for i, prefix in enumerate(self.prefixes) if not prefix]
        self.places = [leaf.place for leaf in walk.leaves]
        self.static = walk.static
        self.arrayless = [c.place for c in walk.containers if not c.leaves]
        self.rearranged = [i for i, r in enumerate(inputs) if r.start or r.option.splits]
        self.maps_nothing = (
            not any(reading.mapped for reading in inputs)
            and any(reading.body for reading in inputs)
            and not any(map(declares_batch, body.parameters.values()))
        )
        """Whether the function was given arrays with axes, and could never map them."""
        self.lasts = walk.lasts and not read_layers and not any(r.reads_arguments() for r in inputs)
        self.results: dict[Hashable, ResultPlan] = {}


class Output(NamedTuple):
    reading: Reading
    shared: bool


class ResultPlan:
    """Which parts of one case's result are arrays, and which of those get the batch."""

    def __init__(self, body: Body, outline: Outline, dimensions: Dimensions) -> None:
        walk = Walk(outline, result=True)
        walk.visit(outline.roots["result"], body.result)
        readings = [_dimensions.read(leaf) for leaf in walk.leaves]
        for reading in readings:
            if reading.rank_fits() and reading.batch:
                raise IronwoodError(
                    f"{reading} has rank {len(reading.leaf.shape)} in one case, but its "
                    f"annotation has {len(reading.dims)} besides the batch. Name every axis "
                    f"that the body returns."
                )
        dimensions.check(readings)
        self.outputs = [Output(reading, _stays_shared(reading)) for reading in readings]
        self.static = walk.static
        self.lasts = walk.lasts and not any(reading.reads_arguments() for reading in readings)


def _stays_shared(reading: Reading) -> bool:
    kept = reading.leaf.kept_by is not None or reading.option.mapped is False
    return kept and not reading.mapped


def cached[P: (Plan, ResultPlan)](
    plans: dict[Hashable, P], outline: Outline, make: Callable[[], P]
) -> P:
    key = outline.key()
    if (plan := plans.get(key)) is None:
        plan = make()
        if plan.lasts:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plans[key] = plan
    return plan
