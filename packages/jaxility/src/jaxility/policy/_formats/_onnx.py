"""ONNX, run and quantised by ONNX Runtime."""

from pathlib import Path
from types import SimpleNamespace

import onnxruntime

from jaxility._errors import JaxilityError
from jaxility.policy._formats import NO_WEIGHTS, Leaves, Runner, Source, names


def convert(source: Source, calibration: list[Leaves] | None) -> bytes:
    if calibration is None:
        return source.graph
    import onnx
    from onnxruntime.quantization import QuantType, quantize_static

    model, inputs = onnx.load_from_string(source.graph), names("input", len(source.examples))
    constants = {tensor.name for tensor in model.graph.initializer}
    layers = [
        node.name
        for node in model.graph.node
        if node.op_type in ("MatMul", "Conv") and node.input[1] in constants
    ]
    if not layers:
        raise JaxilityError(NO_WEIGHTS)
    feeds = (dict(zip(inputs, row, strict=True)) for row in calibration)
    reader = SimpleNamespace(get_next=lambda: next(feeds, None))
    # Unsigned, since a default session's sums of signed weights saturate on an x86 without VNNI.
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    quantize_static(model, "int8.onnx", reader, per_channel=True, nodes_to_quantize=layers, **types)
    return Path("int8.onnx").read_bytes()


def load(content: bytes) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    inputs = [given.name for given in session.get_inputs()]
    return lambda leaves: session.run(None, dict(zip(inputs, leaves, strict=True)))
