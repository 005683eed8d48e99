"""The rules for products of matrices, convolutions and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxility.lowering import View, fresh
from jaxility.policy._c._builder import Value, check_size
from jaxility.policy._c._rules import Operation, rule


@rule("dot_general")
def _dot_general(op: Operation, left: Value, right: Value) -> Value:
    if op.result.dtype.kind != "f":
        raise op.refusal("it must multiply floats.")
    (summed_left, summed_right), (batch_left, batch_right) = op.params["dimension_numbers"]
    change = op.builder.rearranged

    def arranged(x: Value, batch: Sequence[int], summed: Sequence[int]) -> Value:
        """With three axes: the batch, the free ones and the summed ones."""
        free = [axis for axis in range(len(x.shape)) if axis not in (*batch, *summed)]
        shape = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        return change(x, lambda a: a.transpose(*batch, *free, *summed).reshape(shape))

    def by_weights(x: Value, weights: Any) -> Value:
        batches = [change(x, lambda a, i=i: a[i]) for i in range(len(weights))]
        products = [op.builder.dense(b, 1, w.T) for b, w in zip(batches, weights, strict=True)]
        return op.builder.stack(products)

    a, b = arranged(left, batch_left, summed_left), arranged(right, batch_right, summed_right)
    if isinstance(b, np.ndarray):
        product = by_weights(a, b)
    elif isinstance(a, np.ndarray):
        product = change(by_weights(b, a), lambda c: c.swapaxes(1, 2))
    else:
        check_size(shape := (*a.shape[:2], *b.shape[1:]))
        a = change(a, lambda c: np.broadcast_to(c[:, :, None], shape))
        b = change(b, lambda c: np.broadcast_to(c[:, None], shape))
        product = op.builder.reduce("sum", 1, a, b)
    return change(product, lambda c: c.reshape(op.result.shape))


@rule("conv_general_dilated")
def _convolution(op: Operation, x: Value, kernel: Any) -> Value:
    params, change = op.params, op.builder.rearranged
    if not isinstance(kernel, np.ndarray) or params["batch_group_count"] != 1 or op.kind != "f":
        raise op.refusal("its kernel must be constant floats, and its batch in one group.")
    x_axes, kernel_axes, result_axes = params["dimension_numbers"]
    x = change(x, lambda a: a.transpose(x_axes[0], *x_axes[2:], x_axes[1]))
    kernel = kernel.transpose(*kernel_axes[2:], kernel_axes[1], kernel_axes[0])
    channels, groups = kernel.shape[-2], []
    # Each group is one window along the channels.
    windows = _windows(
        op,
        x,
        0,
        sizes=(1, *kernel.shape[:-1]),
        strides=(1, *params["window_strides"], channels),
        padding=((0, 0), *params["padding"], (0, 0)),
        spacing=(1, *params["lhs_dilation"], 1),
        dilation=(1, *params["rhs_dilation"], 1),
    )
    rank = len(x.shape)
    for group, weights in enumerate(np.split(kernel, params["feature_group_count"], axis=-1)):
        patches = View(windows.buffer, np.moveaxis(windows.index, rank - 1, 0)[group])
        groups.append(op.builder.dense(patches, rank, weights[None]))

    def laid_out(a: Any) -> Any:
        joined = np.moveaxis(np.concatenate(a, axis=-1), -1, 1)
        return joined.transpose(np.argsort(result_axes))

    return change(op.builder.stack(groups), laid_out)


@rule("reduce_window_sum", "reduce_window_max", "reduce_window_min")
def _pool(op: Operation, x: Value) -> Value:
    if op.kind != "f":
        raise op.refusal("it must pool floats.")
    kind, params = op.name.rpartition("_")[2], op.params
    windows = _windows(
        op,
        x,
        {"sum": 0, "max": -np.inf, "min": np.inf}[kind],
        sizes=params["window_dimensions"],
        strides=params["window_strides"],
        padding=params["padding"],
        spacing=params["base_dilation"],
        dilation=params["window_dilation"],
    )
    return op.builder.reduce(kind, len(x.shape), windows)


def _windows(
    op: Operation,
    x: Value,
    filler: float,
    *,
    sizes: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    spacing: Sequence[int],
    dilation: Sequence[int],
) -> View:
    """With an axis for the windows' places along each of `x`'s, then the axes of a window."""
    places, outside = fresh(x.shape).index, math.prod(x.shape)
    for axis, ((before, after), gap) in enumerate(zip(padding, spacing, strict=True)):
        length = (x.shape[axis] - 1) * gap + 1
        check_size((*places.shape[:axis], before + length + after, *places.shape[axis + 1 :]))
        at = np.arange(-before, length + after)
        real = (at >= 0) & (at < length) & (at % gap == 0)
        places = places.take(at // gap, axis, mode="clip")
        np.moveaxis(places, axis, 0)[~real] = outside
    padded = op.builder.pick([x, np.array(filler)], places)

    spans = [(size - 1) * gap + 1 for size, gap in zip(sizes, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded.index, spans)
    index = every[tuple(slice(None, None, step) for step in (*strides, *dilation))]
    check_size(index.shape)
    return View(padded.buffer, index)
