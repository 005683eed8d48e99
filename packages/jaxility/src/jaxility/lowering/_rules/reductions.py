"""Sums, products, extremes and orderings along axes or over windows."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxility.lowering import _graph as g
from jaxility.lowering._composite import composite, maximum, minimum, select
from jaxility.lowering._evaluate import Operation, scalars
from jaxility.lowering._graph import Array, Scalar
from jaxility.lowering._products import LEAST_WHOLE, argument_of, multiply, whole_matrix
from jaxility.lowering._registry import Category, Kink
from jaxility.lowering._rules.elementwise import adder, multiplier, sorts_before
from jaxility.lowering._rules.integers import bitwise, wrap
from jaxility.lowering._rules.shapes import pad
from jaxility.lowering._types import integer_info, is_float

CATEGORY = Category("reduction")
PRODUCTS = Category("linear algebra")


def _rows(x: Array, axes: Sequence[int]) -> list[list[Scalar]]:
    """The elements along `axes`, for each position on the other axes."""
    others = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [math.prod(x.shape[axis] for axis in group) for group in (others, axes)]
    rows: list[list[Scalar]] = x.transpose([*others, *axes]).reshape(sizes).tolist()
    return rows


def _from_rows(rows: Sequence[Sequence[Scalar]], shape: Sequence[int], axis: int) -> Array:
    moved = (*shape[:axis], *shape[axis + 1 :], shape[axis])
    return np.moveaxis(scalars(rows).reshape(moved), -1, axis)


def _traced(row: Sequence[Scalar]) -> int:
    return sum(isinstance(x, g.Node) for x in row)


def _monoid(name: str, dtype: Any) -> tuple[Callable[..., Scalar], Scalar]:
    """The combiner and the identity of a reduction."""
    if name in ("max", "min"):
        low, high = -math.inf, math.inf
        if not is_float(dtype):
            info = None if dtype == np.bool_ else integer_info(dtype)
            low, high = (float(info.min), float(info.max)) if info else (0.0, 1.0)
        return (maximum, low) if name == "max" else (minimum, high)
    if name == "and":
        return bitwise(name, dtype), 1.0 if dtype == np.bool_ else wrap(-1.0, dtype)
    if name in ("or", "xor"):
        return bitwise(name, dtype), 0.0
    if name == "logsumexp":
        return functools.partial(composite, "logaddexp"), -math.inf
    return (adder(dtype), 0.0) if name == "sum" else (multiplier(dtype), 1.0)


@CATEGORY.rule("reduce_sum", "reduce_prod")
@CATEGORY.rule("reduce_and", "reduce_or", "reduce_xor", kink=Kink())
def _reduce(op: Operation, x: Array) -> Array:
    combine, identity = _monoid(op.name.removeprefix("reduce_"), op.dtype)
    op.graph.charge(x.size)
    rows = _rows(x, op.params["axes"])
    if combine is g.add and rows and all(_traced(row) >= LEAST_WHOLE for row in rows):
        return multiply(op.graph, np.ones((1, len(rows[0]))), scalars(rows)).reshape(op.shape)
    return scalars([functools.reduce(combine, row or [identity]) for row in rows]).reshape(op.shape)


@CATEGORY.rule("reduce_max", kink=Kink("max"), note="Ties share the slope.")
@CATEGORY.rule("reduce_min", kink=Kink("min"), note="Ties share the slope.")
def _extreme(op: Operation, x: Array) -> Array:
    combine, identity = _monoid(op.name.removeprefix("reduce_"), op.dtype)
    op.graph.charge(x.size)
    rows = _rows(x, op.params["axes"])
    return scalars([combine(*row or [identity]) for row in rows]).reshape(op.shape)


@CATEGORY.rule("reduce")
def _reduce_with(op: Operation, *operands: Array) -> list[Array]:
    count = len(operands) // 2
    results = []
    for rows in zip(*(_rows(x, op.params["dimensions"]) for x in operands[:count]), strict=True):
        carry = list(operands[count:])
        for elements in zip(*rows, strict=True):
            carry = op.enter(op.regions[0], [*carry, *map(scalars, elements)])
        results.append([x.item() for x in carry])
    return [scalars([result[i] for result in results]).reshape(op.shape) for i in range(count)]


def first_extreme(xs: Sequence[Scalar], *, largest: bool) -> Scalar:
    """The index of the first NaN, or else of the first largest or smallest element."""
    best: Scalar = xs[0]
    index: Scalar = 0.0
    for i, x in enumerate(xs[1:], start=1):
        better = g.not_(g.or_(g.le(x, best) if largest else g.le(best, x), g.is_nan(best)))
        best, index = select(better, x, best), select(better, float(i), index)
    return index


@CATEGORY.rule("argmax", "argmin", kink=Kink())
def _argmax(op: Operation, x: Array) -> Array:
    op.graph.charge(x.size)
    found = [first_extreme(row, largest=op.name == "argmax") for row in _rows(x, op.params["axes"])]
    return scalars(found).reshape(op.shape)


def _prefixes(combine: Callable[..., Scalar], xs: Sequence[Scalar]) -> list[Scalar]:
    """A scan in the order of `lax.associative_scan`, which decides how ties share a slope."""
    if len(xs) < 2:
        return list(xs)
    result = list(xs)
    result[1::2] = _prefixes(combine, list(map(combine, xs[::2], xs[1::2])))
    result[2::2] = list(map(combine, result[1::2], xs[2::2]))
    return result


@CATEGORY.rule("cumsum", "cumprod", "cumlogsumexp")
@CATEGORY.rule("cummax", "cummin", kink=Kink())
def _cumulative(op: Operation, x: Array) -> Array:
    combine, _ = _monoid(op.name.removeprefix("cum"), op.dtype)
    axis, step = op.params["axis"], -1 if op.params["reverse"] else 1
    scan = _prefixes if combine in (maximum, minimum) else _running
    return _from_rows(
        [scan(combine, row[::step])[::step] for row in _rows(x, [axis])], x.shape, axis
    )


def _running(combine: Callable[..., Scalar], xs: Sequence[Scalar]) -> list[Scalar]:
    return list(itertools.accumulate(xs, combine))


type _Record = Sequence[Scalar]


def _sorted(
    graph: g.Graph, records: list[_Record], before: Callable[[_Record, _Record], Scalar]
) -> list[_Record]:
    """A stable sort. Exchanging only neighbours keeps equal records in order."""
    if not any(isinstance(x, g.Node) for record in records for x in record):
        compare: Callable[[_Record, _Record], Any] = lambda a, b: before(b, a) - before(a, b)
        return sorted(records, key=functools.cmp_to_key(compare))
    graph.charge(len(records) ** 2)
    for sweep in range(len(records)):
        for i in range(sweep % 2, len(records) - 1, 2):
            a, b = records[i : i + 2]
            swap = before(b, a)
            records[i] = [select(swap, y, x) for x, y in zip(a, b, strict=True)]
            records[i + 1] = [select(swap, x, y) for x, y in zip(a, b, strict=True)]
    return records


def _sort_along(
    op: Operation, xs: Sequence[Array], axis: int, before: Callable[[_Record, _Record], Scalar]
) -> list[Array]:
    lines = [
        _sorted(op.graph, list(zip(*rows, strict=True)), before)
        for rows in zip(*(_rows(x, [axis]) for x in xs), strict=True)
    ]
    return [
        _from_rows([[record[i] for record in line] for line in lines], x.shape, axis)
        for i, x in enumerate(xs)
    ]


@CATEGORY.rule("sort", kink=Kink())
def _sort(op: Operation, *xs: Array) -> list[Array]:
    def before(a: _Record, b: _Record) -> Scalar:
        result: Scalar = 0.0
        for key in reversed(range(op.params["num_keys"])):
            tie_break = g.and_(g.not_(sorts_before(b[key], a[key])), result)
            result = g.or_(sorts_before(a[key], b[key]), tie_break)
        return result

    return _sort_along(op, xs, op.params["dimension"], before)


@CATEGORY.rule("top_k", kink=Kink())
def _top_k(op: Operation, x: Array) -> list[Array]:
    axis = op.params.get("axis", x.ndim - 1)
    indices = scalars(np.indices(x.shape)[axis])
    results = _sort_along(op, [x, indices], axis, lambda a, b: sorts_before(b[0], a[0]))
    return [result.take(range(op.params["k"]), axis) for result in results]


def _windows(
    x: Array, sizes: Sequence[int], strides: Sequence[int], dilation: Sequence[int]
) -> Array:
    """The windows over the trailing axes, with the position in each window on new last axes."""
    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, dilation, strict=True)]
    view = sliding_window_view(x, spans, tuple(range(-len(sizes), 0)))
    steps = [slice(None, None, step) for step in (*strides, *dilation)]
    return view[(slice(None),) * (x.ndim - len(sizes)) + tuple(steps)]


def _padding(pairs: Sequence[Sequence[int]], dilation: Sequence[int]) -> list[tuple[int, int, int]]:
    return [(before, after, gap - 1) for (before, after), gap in zip(pairs, dilation, strict=True)]


@CATEGORY.rule("reduce_window_sum")
@CATEGORY.rule("reduce_window_max", "reduce_window_min", kink=Kink("reduce_window"))
def _reduce_window(op: Operation, x: Array) -> Any:
    if 0 in op.shape:
        return np.zeros(op.shape)
    p, name = op.params, op.name.removeprefix("reduce_window_")
    combine, identity = _monoid(name, op.dtype)
    if name != "sum":  # here JAX gives a tie's slope to one element
        wins = g.le if name == "min" else lambda a, b: g.le(b, a)
        combine = lambda a, b: select(g.or_(wins(a, b), g.is_nan(a)), a, b)
    x = pad(x, identity, _padding(p["padding"], p["base_dilation"]))
    windows = _windows(x, p["window_dimensions"], p["window_strides"], p["window_dilation"])
    op.graph.charge(windows.size)
    rows = _rows(windows, range(x.ndim, 2 * x.ndim))
    return scalars([functools.reduce(combine, row) for row in rows]).reshape(op.shape)


def _inner_products(op: Operation, a: list[list[Scalar]], b: list[list[Scalar]]) -> list[Scalar]:
    if a and b and is_float(op.dtype) and (whole := whole_matrix(scalars(a), scalars(b))):
        matrix, second = whole
        if matrix.dtype == object:
            op.evaluator.held_whole.update(map(argument_of, matrix.flat))
        products = multiply(op.graph, matrix, scalars(a if second else b))
        return list((products if second else products.T).flat)
    op.graph.charge(sum(map(len, a)) * len(b))
    plus, times = adder(op.dtype), multiplier(op.dtype)
    zero: Scalar = 0.0
    pairs = op.graph.paced(list(itertools.product(a, b)))
    return [functools.reduce(plus, map(times, x, y), zero) for x, y in pairs]


@PRODUCTS.rule("dot_general", note="A large matrix stays whole.")
def _dot_general(op: Operation, a: Array, b: Array) -> Array:
    (a_summed, b_summed), (a_batch, b_batch) = op.params["dimension_numbers"]
    g.check_arithmetic(math.prod(op.shape) * math.prod(a.shape[axis] for axis in a_summed))
    products = []
    for index in np.ndindex(*(a.shape[axis] for axis in a_batch)):
        sides = []
        for x, batch, summed in ((a, a_batch, a_summed), (b, b_batch, b_summed)):
            at = {axis: slice(i, i + 1) for axis, i in zip(batch, index, strict=True)}
            member = x[tuple(at.get(k, slice(None)) for k in range(x.ndim))]
            sides.append(_rows(scalars(member), summed))
        products += _inner_products(op, *sides)
    return scalars(products).reshape(op.shape)


@PRODUCTS.rule("conv_general_dilated")
def _convolve(op: Operation, x: Array, kernel: Array) -> Any:
    if 0 in op.shape:
        return np.zeros(op.shape)
    p = op.params
    x_axes, kernel_axes, out_axes = p["dimension_numbers"]
    x, kernel = x.transpose(x_axes), kernel.transpose(kernel_axes)  # to batch, feature, space
    g.check_arithmetic(math.prod(op.shape) * math.prod(kernel.shape[1:]))
    x = pad(x, 0.0, [(0, 0, 0)] * 2 + _padding(p["padding"], p["lhs_dilation"]))
    windows = _windows(x, kernel.shape[2:], p["window_strides"], p["rhs_dilation"])
    features, batches = p["feature_group_count"], p["batch_group_count"]
    groups = np.split(windows, features, 1) if features > 1 else np.split(windows, batches, 0)
    products = []
    for group, filters in zip(groups, np.split(kernel, len(groups)), strict=True):
        op.graph.charge(group.size)
        patches = _rows(group, [1, *range(x.ndim, windows.ndim)])
        products += _inner_products(op, _rows(filters, range(1, kernel.ndim)), patches)
    axes = [out_axes[1], out_axes[0], *out_axes[2:]]
    return scalars(products).reshape([op.shape[axis] for axis in axes]).transpose(np.argsort(axes))
