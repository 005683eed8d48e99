"""Arrays whose annotations give no rank, so that their shapes alone do not show a batch."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import jax

from ironwood._dimensions import Axes, Reading, batch_shape
from ironwood._errors import IronwoodError
from ironwood._leaves import Container
from ironwood._nodes import is_array
from ironwood._returned import Batch
from ironwood._specs import is_library


def find_batch_axes(readings: Sequence[Reading], containers: Sequence[Container]) -> None:
    """Give the arrays under `Extend[T, "*batch"]` the batch of the others, or else one axis."""
    extended = [r for r in readings if r.mapped and r.any_rank]
    if not extended:
        return
    stated = [r for r in readings if r.mapped and not r.any_rank]
    stated = [r for r in stated if r.batch or not r.option.splits]  # one key fits any batch
    batch = batch_shape(stated) if stated else _first_axis(extended[0])
    if stated and not batch:
        _require_one_case(readings, containers, stated[0])
    origin = max(stated or extended[:1], key=lambda reading: len(reading.batch))
    for reading in extended:
        reading.cut(len(batch))
        if reading.batch != batch or not (stated or batch):
            expected = f"the batch {batch} of {origin}" if batch else "a batch axis"
            verb = f"have, at axis {reading.start}," if reading.start else "start with"
            raise IronwoodError(
                f"{reading} does not {verb} {expected}. Its annotation has no rank, so it "
                f"cannot broadcast: give it the whole batch, or write `Shared[...]` in place of "
                f"`Extend` if all cases share it."
            )
        returned, wanted = reading.leaf.returned, Batch(batch, reading.start)
        if returned not in (None, wanted):
            raise IronwoodError(
                f"{reading} was returned with the batch {returned}, but this call would map "
                f"{wanted}. Add an argument that has the whole batch, such as "
                f'`key: Key[Array, "*batch"]`, or reshape the batch to one axis.'
            )


def _first_axis(reading: Reading) -> Axes:
    """The first that could be of the batch."""
    return reading.leaf.shape[reading.start :][:1]


def _require_one_case(
    readings: Sequence[Reading], containers: Sequence[Container], unbatched: Reading
) -> None:
    """The other arguments are one case each, but may be meant to broadcast over a batch."""
    left = {i: r for i, r in enumerate(readings) if r.mapped and r.any_rank}
    groups = [(container.path, container.leaves) for container in reversed(containers)]
    for path, positions in [*groups, *((r.leaf.path, [i]) for i, r in left.items())]:
        match list({_first_axis(left.pop(i)) for i in positions if i in left}):
            case [(size,)]:
                raise IronwoodError(
                    f"`{path}` may be one case or a batch of {size}, and {unbatched} has no batch "
                    f"to tell which. Broadcast that to the batch, or share it: drop its `*batch`, "
                    f"or write `Shared[...]`. Pass one case as a batch of 1."
                )


def require_no_hidden_batch(
    readings: Sequence[Reading], containers: Sequence[Container], batch: Axes
) -> bool:
    """Such an array is shared, unless there is reason to think that it holds a batch.

    Returns whether that took a look at the sizes which a layer records.
    """
    unstated = {i: r for i, r in enumerate(readings) if _is_unstated(r)}
    for i, reading in unstated.items():
        if returned := reading.leaf.returned:
            reason = f"was returned with the batch {returned} by a vectorised function"
            raise _undecided(i, readings, containers, returned.shape, reason)
    read_layers = False
    for i, reading in unstated.items():
        if axes := _leading_batch(reading.body, batch):
            layers = [c.value for c in containers if i in c.leaves and callable(c.value)]
            if not (layers and _is_one_layers(reading, layers, axes)):
                raise _undecided(i, readings, containers, axes, f"starts with the batch {axes}")
            read_layers = True
    return read_layers


def _leading_batch(shape: Axes, batch: Axes) -> Axes:
    """The first axes of `shape` that would broadcast to `batch`, and fill some axis of it."""
    for start in range(max(len(batch) - len(shape), 0), len(batch)):
        wanted, axes = batch[start:], shape[: len(batch) - start]
        fits = all(size in (1, full) for size, full in zip(axes, wanted, strict=True))
        if axes == batch or (fits and set(axes) != {1}):
            return axes
    return ()


def _is_one_layers(reading: Reading, layers: Sequence[Any], axes: Axes) -> bool:
    """Whether this weight, inside `layers`, is of one layer as wide as the batch and no stack."""
    if reading.spec and reading.body == axes:  # A norm's vector, annotated `*shape`.
        return True
    layer = next(filter(_sizes, layers), None)
    if layer is None or not is_library(type(layer)):
        return False
    # Every weight of a stack has the batch, in front of the sizes that the layer records.
    shapes = [x.shape for x in jax.tree.leaves(layer) if is_array(x) and x.shape]
    return any(shape[: len(axes)] != axes for shape in shapes) or all(
        Counter(shape[:1] + _wide(shape[1:])) <= _sizes(layer) for shape in shapes
    )


def _sizes(layer: Any) -> Counter[int]:
    """Each once: NNX's `kernel_shape` repeats the others."""
    values = (v for name, v in getattr(layer, "__dict__", {}).items() if name != "kernel_shape")
    return Counter(n for v in values for n in (v if type(v) is tuple else [v]) if type(n) is int)


def _wide(shape: Axes) -> Axes:
    return tuple(size for size in shape if size != 1)


def _is_unstated(reading: Reading) -> bool:
    first = reading.dims[0] if reading.dims else None
    return reading.option.mapped is None and not reading.mapped and bool(first and first.variadic)


def _undecided(
    position: int,
    readings: Sequence[Reading],
    containers: Sequence[Container],
    axes: Axes,
    reason: str,
) -> IronwoodError:
    """Advice for the outermost container that holds nothing mapped, or else for the array."""
    reading = readings[position]
    around = (c for c in reversed(containers) if position in c.leaves)
    owner = next((c for c in around if not any(readings[i].mapped for i in c.leaves)), None)
    to_map, to_share = '`Extend[Array, "*batch"]`', "`Shared[Array]`"
    if owner:
        name = type(owner.value).__name__
        to_share = f"`Shared[{name}]` on `{owner.path}`"
        if all(readings[i].body[: len(axes)] == axes for i in owner.leaves):
            to_map = f'`Extend[{name}, "*batch"]`'
        else:
            to_map += " on that array"
    return IronwoodError(
        f"`{reading.leaf.path}`, of shape {reading.body}, {reason}, but no annotation says whether "
        f"it is mapped. Write {to_map} to map it, or {to_share} to give each case all of it."
    )
