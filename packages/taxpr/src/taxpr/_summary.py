"""A table of every layer's output and gradient."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO

import jax
import jax.numpy as jnp
import numpy as np

from taxpr._call import Call
from taxpr._collect import Names, check_readable, collect, collect_grads, listed, typed_places
from taxpr._errors import TaxprError
from taxpr._layers import tag_layers
from taxpr._places import Place
from taxpr._probe import Probe
from taxpr._sites import refuse_sealed
from taxpr._trees import is_array, is_inexact

_MAX_ROWS = 128
"""A longer loop is over time or data rather than layers, and gets one row."""


@dataclass(frozen=True, slots=True)
class Statistics:
    """One row of `summarize`."""

    shape: tuple[int, ...]
    """Of the array, with the axes of any `vmap`."""
    dtype: Any
    mean: float
    """Of its finite elements, as is `std`. For a complex array, of their magnitudes."""
    std: float
    nonfinite: int
    """How many elements are NaN or infinite."""
    grad_norm: float | None
    """The 2-norm of the loss's gradient there, or `None` if it has none."""


class _Moments(NamedTuple):
    mean: Any
    std: Any
    nonfinite: Any


def summarize(
    f: Callable[..., Any],
    /,
    *args: Any,
    names: Names = None,
    loss: Callable[[Any], Any] | None = None,
    file: TextIO | None = None,
) -> dict[str, Statistics]:
    """Print the shape, mean, deviation, non-finite count and gradient norm of each layer.

    The gradient is that of `loss(output)`; by default, of the first output if it is a scalar, and
    otherwise of the outputs' component along a fixed random direction. Returns the rows.
    """
    if loss is not None and not callable(loss):
        raise TaxprError(f"loss must be a function of the output; got {loss!r}.")
    call = Call(tag_layers(f), args, {})

    def run() -> Any:
        return call()[0]  # Never committed, so that the model stays as it is.

    probe, notes = Probe(call), list[str]()
    slots = probe.select(listed(names))
    if not slots:
        raise TaxprError("found no layer: the function calls no module, and has no scope or tag.")
    readable, differentiable = [], []
    for name, uses in slots.items():
        try:
            places = typed_places({name: uses}, "collect")
            for place in places:
                check_readable(place, probe)
            readable.append(name)
            for place in places:
                refuse_sealed(place.site, "take the gradient at")
            differentiable.append(name)
        except TaxprError as error:
            notes.append(str(error))

    output, moments = collect(run, names=readable, reduce=_moments)()
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(moments)):
        raise TaxprError("summarize prints numbers, so it goes outside any jit, vmap or grad.")
    norms: dict[Any, Any] = {}
    if loss or _floats(output):
        scalar = loss or _default_loss
        try:
            norms = collect_grads(lambda: scalar(run()), names=differentiable, reduce=_norm)()[1]
        except ValueError as error:
            if isinstance(error, TaxprError) or "differentiation" not in str(error):
                raise
            notes.append(f"no gradients: {error}")
        if norms and not loss and _floats(output)[0].shape:
            notes.append("Gradients are those of the output along a random unit direction.")

    rows: dict[str, Statistics] = {}
    for name in readable:
        rows.update(_rows(name, [uses[0] for uses in slots[name]], moments[name], norms.get(name)))
    print("\n".join([*_table(rows), *notes]), file=file)
    return rows


def _real(array: jax.Array) -> jax.Array:
    array = jnp.abs(array) if jnp.iscomplexobj(array) else array
    return array if array.dtype == np.float64 else array.astype(np.float32)


def _scale(array: jax.Array) -> jax.Array:
    """A power of two that keeps squares in range: exploding and vanishing values matter most."""
    largest = jnp.max(jnp.abs(array), where=jnp.isfinite(array), initial=0)
    return jnp.ldexp(jnp.ones((), array.dtype), jnp.clip(jnp.frexp(largest)[1], -120, 120))


@jax.jit
def _moments(array: jax.Array) -> _Moments:
    finite, scale = jnp.isfinite(array := _real(array)), _scale(array)
    mean, std = (f(array / scale, where=finite) * scale for f in (jnp.mean, jnp.std))
    return _Moments(mean, std, jnp.sum(~finite))


@jax.jit
def _norm(array: jax.Array) -> jax.Array:
    scale = _scale(array := _real(array))
    return jnp.sqrt(jnp.sum(jnp.square(array / scale))) * scale


def _floats(output: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(output) if is_array(leaf) and is_inexact(leaf)]


def _default_loss(output: Any) -> Any:
    """A plain sum would have no gradient through a final softmax or normalisation."""
    arrays = _floats(output)
    if not arrays[0].shape:
        return arrays[0].real
    rng, length = np.random.default_rng(0), math.sqrt(sum(x.size for x in arrays))
    return sum(jnp.vdot(rng.choice(np.float32([-1, 1]), x.shape), x).real for x in arrays) / length


def _rows(
    name: Hashable, places: Sequence[Place], moments: Any, norms: Any
) -> Iterator[tuple[str, Statistics]]:
    """A row for each use of a name, each array of its value, and each scanned layer."""
    for use, place in enumerate(places):
        skeleton, is_repeated = place.tag.skeleton, len(places) > 1
        found, grads = (x[use] if is_repeated and x else x for x in (moments, norms))
        paths = jax.tree.leaves_with_path(skeleton.tree.unflatten(range(skeleton.tree.num_leaves)))
        columns = [
            [path for path, _ in paths],
            skeleton.tree.flatten_up_to(found),
            [None] * len(paths) if norms is None else skeleton.tree.flatten_up_to(grads),
        ]
        loops = tuple(axis.size for axis in place.loops.values())
        vmaps = tuple(axis.size for axis in place.axes if axis.kind == "vmap")
        for i, (path, own, norm) in enumerate(
            zip(*map(skeleton.arrays_among, columns), strict=True)
        ):
            if own is None:
                continue
            label = f"{name}{f'#{use}' * is_repeated}{jax.tree_util.keystr(path)}"
            shape, dtype = vmaps + place.tag.example_shape(i), place.tag.avals[i].dtype
            arrays = [None if x is None else np.asarray(x, np.float64) for x in (*own, norm)]
            if not 0 < math.prod(loops) <= _MAX_ROWS:
                yield label, _pooled(place.shape(i), dtype, math.prod(shape), *arrays)
                continue
            for index in np.ndindex(loops):
                one = (None if x is None else x[index] for x in arrays)
                step = f" @{','.join(map(str, index))}" * bool(index)
                yield label + step, _pooled(shape, dtype, math.prod(shape), *one)


def _pooled(shape: tuple[int, ...], dtype: Any, size: int, *arrays: Any) -> Statistics:
    """From the statistics of pieces that have `size` elements each."""
    means, stds, nonfinite, norms = arrays
    counts = size - nonfinite
    means, stds = (np.where(counts > 0, x, 0) for x in (means, stds))
    with np.errstate(all="ignore"):
        mean = np.sum(counts * means) / np.sum(counts)
        std = np.sqrt(np.sum(counts * (stds**2 + (means - mean) ** 2)) / np.sum(counts))
    norm = None if norms is None else math.hypot(*np.ravel(norms))
    return Statistics(shape, dtype, float(mean), float(std), int(np.sum(nonfinite)), norm)


def _table(rows: dict[str, Statistics]) -> Iterator[str]:
    lines = [("layer", "shape", "mean", "std", "non-finite", "grad norm")]
    for name, row in rows.items():
        shape = f"{row.dtype}[{','.join(map(str, row.shape))}]"
        norm = "-" if row.grad_norm is None else f"{row.grad_norm:.3g}"
        lines.append((name, shape, f"{row.mean:.3g}", f"{row.std:.3g}", f"{row.nonfinite}", norm))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(map("{:{}{}}".format, line, "<<>>>>", widths))
