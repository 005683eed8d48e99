"""The model as JSON, alone or inside the explorer."""

import json
from importlib import resources
from pathlib import PurePath
from typing import Any

from jixp import _model as m
from jixp._names import python_name

_SLOT = '<script id="model" type="application/json">'


def summarise(model: m.Model) -> dict[str, Any]:
    return {
        "generator": "jixp",
        "format": 1,
        "source": PurePath(model.file).name,
        "dims": dict(model.dims),
        "models": [_model(name, definition) for name, definition in model.definitions.items()],
    }


def _model(name: str, definition: m.Definition) -> dict[str, Any]:
    inputs = {name: str(shape) for name, shape in definition.inputs.items()}
    return {
        "name": name,
        "function": python_name(name),
        "params": definition.block.params,
        "max_seq": definition.block.max_seq,
        **({"inputs": inputs} if definition.block.inputs else {}),
        "block": _node(definition.flow),
    }


def _width(shape: m.Shape) -> int | None:
    return None if shape.width == m.IDS else max(shape.width, 0)


def _node(flow: m.Flow) -> dict[str, Any]:
    block, children = flow.block, flow.children
    extra: dict[str, Any] = {}
    if isinstance(block, m.Reference):
        # A reference stays a name, so the summary grows with the source and not with the model.
        extra, children = {"name": block.name}, ()
    elif block.label != block.kind:
        extra["label"] = block.label
    if len(children) == 1 and children[0].block.span is block.span:  # A chain that no one wrote.
        children = children[0].children
    if isinstance(block, m.Custom):
        extra["parameters"] = {each.name: list(each.shape) for each in block.parameters}
    if block.prefix:
        extra["prefix"] = block.prefix.removesuffix(".")
    if flow.gives.outputs or any(str(axis) != "seq" for axis in flow.gives.axes):
        extra["shape"] = str(flow.gives)
    return {
        "kind": block.kind,
        **extra,
        "line": block.span.line,
        "in": _width(flow.takes) if block.reads_x else 0,
        "out": _width(flow.gives),
        "params": block.params,
        "arguments": block.arguments,
        "options": block.options,
        "children": [_node(child) for child in children],
    }


def explorer(summary: dict[str, Any]) -> str:
    template = resources.files("jixp").joinpath("explorer.html").read_text("utf-8")
    data = json.dumps(summary).replace("<", "\\u003c")  # No name can close the script element.
    before, after = template.split(_SLOT)
    return before + _SLOT + data + after
