"""Rules that rearrange and index arrays, or slide a window over them."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

import jaxpr_core as jc
from jaxility.policy._onnx._graph import Graph, Value
from jaxility.policy._onnx._registry import Op, rule


@rule("reshape")
def _reshape(op: Op, x: Value) -> Value:
    return op.g.reshape(op.g.transpose(x, op.params["dimensions"] or ()), op.output.shape)


@rule("broadcast_in_dim")
def _broadcast(op: Op, x: Value) -> Value:
    sizes = dict(zip(op.params["broadcast_dimensions"], op.inputs[0].shape, strict=True))
    shape = tuple(sizes.get(axis, 1) for axis in range(op.output.ndim))
    x = op.g.reshape(x, shape)
    return x if shape == op.output.shape else op.g("Expand", x, op.output.shape)


@rule("slice")
def _slice(op: Op, x: Value) -> Value:
    params, axes = op.params, range(op.output.ndim)
    steps = params["strides"] or [1 for _ in axes]
    return op.g("Slice", x, params["start_indices"], params["limit_indices"], axes, steps)


@rule("split", "unstack")
def _split(op: Op, x: Value) -> list[Value]:
    axis = op.params["axis"]
    ends = np.cumsum([0, *op.params.get("sizes", [1] * op.inputs[0].shape[axis])]).tolist()
    parts = [op.g("Slice", x, [a], [b], [axis], [1]) for a, b in itertools.pairwise(ends)]
    return [part if "sizes" in op.params else op.g.reshape(part, op.output.shape) for part in parts]


@rule("stack")
def _stack(op: Op, *parts: Value) -> Value:
    axis, shape = op.params["axis"], op.inputs[0].shape
    layers = (op.g.reshape(part, (*shape[:axis], 1, *shape[axis:])) for part in parts)
    return op.g("Concat", *layers, axis=axis)


def _places(op: Op, *others: Any) -> np.ndarray:
    """Where in the flat operand each result comes from, found by running JAX on the positions."""
    positions = np.arange(op.inputs[0].size, dtype=np.int32).reshape(op.inputs[0].shape)
    return np.asarray(jc.bind(replace(op.step, args=[positions, *others]))[0][0])


def _taken(op: Op, x: Value, places: Value) -> Value:
    return op.g("Gather", op.g.reshape(x, [-1]), places)


@rule("rev")
def _reverse(op: Op, x: Value) -> Value:
    return _taken(op, x, _places(op))


@rule("pad")
def _pad(op: Op, x: Value, filler: Value) -> Value:
    low, high, between = zip(*op.params["padding_config"], strict=True)
    if not any(between) and min(low + high) >= 0 and isinstance(filler, np.ndarray):
        return op.g("Pad", x, low + high, filler)
    extended = op.g("Concat", op.g.reshape(x, [-1]), op.g.reshape(filler, [1]), axis=0)
    return op.g("Gather", extended, _places(op, np.int32(op.inputs[0].size)))


def _strides(shape: Sequence[int]) -> np.ndarray:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int32)


def _clamped(g: Graph, index: Value, last: Any) -> Value:
    return g("Min", g("Max", g.cast(index, np.int32), np.int32(0)), np.asarray(last, np.int32))


def _window(op: Op, starts: Sequence[Value], sizes: Sequence[int]) -> Value:
    """The flat positions of a block, moved to lie inside the operand as JAX moves it."""
    g, shape = op.g, op.inputs[0].shape
    places: Value = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)[*map(slice, sizes)]
    for start, whole, size, stride in zip(starts, shape, sizes, _strides(shape), strict=True):
        if size < whole:
            places = g("Add", places, g("Mul", _clamped(g, start, whole - size), stride))
    return places


@rule("dynamic_slice")
def _dynamic_slice(op: Op, x: Value, *starts: Value) -> Value:
    return _taken(op, x, _window(op, starts, op.output.shape))


@rule("dynamic_update_slice")
def _dynamic_update_slice(op: Op, x: Value, update: Value, *starts: Value) -> Value:
    flat = (op.g.reshape(a, [-1]) for a in (x, _window(op, starts, op.inputs[1].shape), update))
    return op.g.reshape(op.g("ScatterElements", *flat), op.output.shape)


@rule("gather")
def _gather(op: Op, x: Value, indices: Value) -> Value:
    g, numbers, shape = op.g, op.params["dimension_numbers"], op.inputs[0].shape
    axes = list(numbers.start_index_map)
    last = np.subtract(shape, op.params["slice_sizes"])[axes]
    rows = [1 if i in numbers.offset_dims else size for i, size in enumerate(op.output.shape)]

    def summed(terms: Value) -> Value:
        return g.reshape(g("ReduceSum", terms, [-1], keepdims=0), rows)

    settings = op.params | {"mode": jax.lax.GatherScatterMode.CLIP, "fill_value": None}
    clipping = replace(op.step.site, eqn=op.step.eqn.replace(params=settings))
    origin = np.zeros(op.inputs[1].shape, np.int32)
    first = _places(replace(op, step=replace(op.step, site=clipping)), origin)
    starts = _clamped(g, indices, last)
    result = _taken(op, x, g("Add", first, summed(g("Mul", starts, _strides(shape)[axes]))))
    if op.params["mode"] != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return result
    moved = summed(g("Abs", g("Sub", starts, g.cast(indices, np.int32))))
    filler = np.asarray(op.params["fill_value"], op.output.dtype)
    return g("Where", g("Equal", moved, np.int32(0)), result, filler)


@rule("conv_general_dilated")
def _convolution(op: Op, x: Value, kernel: Value) -> Value:
    g, params = op.g, op.params
    low, high = zip(*params["padding"], strict=True)
    if max(*params["lhs_dilation"], params["batch_group_count"]) > 1 or min(low + high) < 0:
        raise op.refusal("it is transposed, cropped or grouped by batch. Try LiteRT.")
    image, weights, result = params["dimension_numbers"]
    convolved = g(
        "Conv",
        g.transpose(x, image),
        g.transpose(kernel, weights),
        strides=params["window_strides"],
        pads=low + high,
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return g.transpose(convolved, np.argsort(result).tolist())


@rule("reduce_window_max", "reduce_window_sum")
def _pool(op: Op, x: Value) -> Value:
    g, params, shape = op.g, op.params, op.inputs[0].shape
    window, strides = params["window_dimensions"], params["window_strides"]
    largest = op.step.eqn.primitive.name.endswith("max")
    low, high = zip(*params["padding"], strict=True)
    if max(*params["base_dilation"], *params["window_dilation"]) > 1:
        raise op.refusal("it is dilated.")
    if any(low + high):
        x = g("Pad", x, low + high, -math.inf if largest else 0.0)
    if not (pooled := [axis for axis in range(len(shape)) if window[axis] * strides[axis] > 1]):
        return x
    order = [axis for axis in range(len(shape)) if axis not in pooled] + pooled
    sizes = [shape[axis] + low[axis] + high[axis] for axis in pooled]
    x = g(
        "MaxPool" if largest else "AveragePool",
        g.reshape(g.transpose(x, order), [1, -1, *sizes]),
        kernel_shape=[window[axis] for axis in pooled],
        strides=[strides[axis] for axis in pooled],
    )
    x = x if largest else g("Mul", x, float(math.prod(window)))
    x = g.reshape(x, [op.output.shape[axis] for axis in order])
    return g.transpose(x, np.argsort(order).tolist())
