"""Our own ONNX graphs in PyTorch, with every shape a constant, as `torch.export` needs."""

from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch.nn import functional


class Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: bytes) -> None:
        super().__init__()
        self._graph = onnx.load_from_string(model).graph
        constants = {t.name: onnx.numpy_helper.to_array(t) for t in self._graph.initializer}
        # Only shapes and axes are int64, as the policy was traced in 32 bits.
        self._values = {k: v.tolist() for k, v in constants.items() if v.dtype == "int64"}
        for node in self._graph.node:
            if node.op_type == "MatMul" and node.input[1] in constants:
                self._as_linear(node, constants)
            if node.op_type == "Pad":
                self._values[node.name + "_filler"] = constants[node.input[2]].item()
                node.input[2] = node.name + "_filler"
        for name in sorted({name for node in self._graph.node for name in node.input}):
            if name in constants and name not in self._values:
                self.register_buffer(name, torch.tensor(constants[name]))

    @staticmethod
    def _as_linear(node: Any, constants: dict[str, Any]) -> None:
        """XNNPACK runs and quantises a product only in this form."""
        if (weights := constants[node.input[1]]).ndim == 2:
            node.op_type, node.input[1] = "Linear", node.input[1] + "_transposed"
            constants[node.input[1]] = weights.T.copy()

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        values = {given.name: x for given, x in zip(self._graph.input, inputs, strict=True)}
        values |= self._values | dict(self.named_buffers())
        for node in self._graph.node:
            settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            results = _OPERATORS[node.op_type](*(values[name] for name in node.input), **settings)
            values.update(zip(node.output, results if node.output[1:] else [results], strict=True))
        return tuple(values[result.name] for result in self._graph.output)


def _slice(x: Any, *ranges: list[int]) -> Any:
    for start, end, axis, step in zip(*ranges, strict=True):
        x = x[*[slice(None)] * axis, start:end:step]
    return x


def _pad(x: Any, pads: list[int], filler: float) -> Any:
    """PyTorch counts the axes from the last, and may leave the first ones out."""
    pairs = zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)
    return functional.pad(x, [side for pair in reversed([*pairs]) for side in pair], value=filler)


def _convolution(x: Any, w: Any, *, strides: Any, pads: Any, dilations: Any, group: int) -> Any:
    low, high = pads[: len(strides)], pads[len(strides) :]
    if low != high:
        x, low = _pad(x, pads, 0), [0] * len(low)
    return getattr(functional, f"conv{len(strides)}d")(x, w, None, strides, low, dilations, group)


def _pool(kind: str) -> Callable[..., Any]:
    return lambda x, *, kernel_shape, strides: getattr(functional, f"{kind}_pool{len(strides)}d")(
        x, kernel_shape, strides
    )


def _product(x: Any, axes: list[int], keepdims: int) -> Any:
    for axis in sorted(axes, reverse=True):
        x = x.prod(axis, dtype=x.dtype)
    return x


def _cumsum(x: Any, axis: int, *, reverse: int) -> Any:
    if reverse:
        return x.flip(axis).cumsum(axis, dtype=x.dtype).flip(axis)
    return x.cumsum(axis, dtype=x.dtype)


def _cast(x: Any, *, to: int) -> Any:
    return x.to(getattr(torch, onnx.helper.tensor_dtype_to_np_dtype(to).name))


_SAME = (
    *("Abs", "Acos", "Acosh", "Add", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh"),
    *("Erf", "Exp", "Floor", "Log", "MatMul", "Mul", "Neg", "Pow"),
    *("Reciprocal", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sinh", "Sqrt", "Sub", "Tan"),
    *("Tanh", "Tile", "Where"),
)
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name.lower()) for name in _SAME},
    **{name: getattr(torch, f"logical_{name.lower()}") for name in ("And", "Not", "Or", "Xor")},
    "ArgMax": lambda x, *, axis, keepdims: x.argmax(axis),
    "ArgMin": lambda x, *, axis, keepdims: x.argmin(axis),
    "AveragePool": _pool("avg"),
    "Cast": _cast,
    "Concat": lambda *xs, axis: torch.cat(xs, axis),
    "Conv": _convolution,
    "CumSum": _cumsum,
    "Div": lambda x, y: torch.div(x, y, rounding_mode=None if x.is_floating_point() else "trunc"),
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(shape),
    "Gather": lambda x, places: x.index_select(0, places.reshape(-1).long()).reshape(places.shape),
    "GatherElements": lambda x, places, *, axis: x.gather(axis, places),
    "Greater": torch.gt,
    "GreaterOrEqual": torch.ge,
    "Identity": torch.clone,
    "Less": torch.lt,
    "LessOrEqual": torch.le,
    "Linear": functional.linear,
    "Max": torch.maximum,
    "MaxPool": _pool("max"),
    "Min": torch.minimum,
    "Mod": lambda x, y, *, fmod: torch.fmod(x, y),
    "Pad": _pad,
    "ReduceMax": lambda x, axes, *, keepdims: x.amax(axes),
    "ReduceMin": lambda x, axes, *, keepdims: x.amin(axes),
    "ReduceProd": _product,
    "ReduceSum": lambda x, axes, *, keepdims: x.sum(axes, dtype=x.dtype),
    "Reshape": lambda x, shape, *, allowzero: x.reshape(shape),
    "ScatterElements": lambda x, places, updates: x.scatter(0, places.long(), updates),
    "Slice": _slice,
    "TopK": lambda x, k, *, axis, largest=1: x.topk(k[0], axis, bool(largest)),
    "Transpose": lambda x, *, perm: x.permute(perm),
}
