"""An ONNX graph under construction."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

type Value = str | np.ndarray
"""A tensor's name, or a constant."""

_OPSET, _IR_VERSION = 18, 8


@dataclass
class Graph:
    """Calling it adds a node. Among the inputs, a float is float32 and a sequence is int64."""

    nodes: list[Any] = field(default_factory=list)
    constants: dict[tuple[Any, ...], Any] = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(operator, 1, *inputs, **attributes)[0]

    def several(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [self.fresh(operator) for _ in range(count)]
        names = list(map(self._name, inputs))
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return outputs

    def fresh(self, stem: str) -> str:
        return f"{stem}_{next(self.numbers)}"

    def cast(self, x: Value, dtype: Any) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return self("Reshape", x, shape, allowzero=1) if isinstance(x, str) else x.reshape(shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        return self("Transpose", x, perm=order) if isinstance(x, str) else x.transpose(order)

    def inner(self) -> "Graph":
        """For a loop's body, which sees this graph's tensors."""
        return Graph([], self.constants, self.numbers)

    def close(self, inputs: dict[str, Any], outputs: dict[str, tuple[Value, Any]]) -> Any:
        """Each input has a type like an array's, and each output a value and such a type."""
        for name, (value, _) in outputs.items():
            self.nodes.append(helper.make_node("Identity", [self._name(value)], [name], name))
        results = [_declared(name, like) for name, (_, like) in outputs.items()]
        arguments = list(itertools.starmap(_declared, inputs.items()))
        return helper.make_graph(self.nodes, self.fresh("graph"), arguments, results)

    def model(self, graph: Any) -> bytes:
        graph.initializer.extend(self.constants.values())
        model = helper.make_model(
            graph,
            producer_name="jaxility",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", _OPSET)],
        )
        return bytes(onnx.shape_inference.infer_shapes(model).SerializeToString())

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        dtype = getattr(value, "dtype", np.float32 if isinstance(value, float) else np.int64)
        array = np.asarray(value, dtype)
        key = array.dtype, array.shape, array.tobytes()  # an unrolled loop repeats its weights
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, self.fresh("constant"))
        return str(self.constants[key].name)


def _declared(name: str, like: Any) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(like.dtype))
    return helper.make_tensor_value_info(name, kind, like.shape)
