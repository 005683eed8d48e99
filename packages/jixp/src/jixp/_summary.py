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
        "models": [
            {
                "name": name,
                "function": python_name(name),
                "params": block.params,
                "max_seq": block.max_seq,
                "block": _node(block),
            }
            for name, block in model.definitions.items()
        ],
    }


def _node(block: m.Block) -> dict[str, Any]:
    # A reference stays a name, so the summary grows with the source and not with the model.
    name = {"name": block.name} if isinstance(block, m.Reference) else {}
    children = () if name else block.children
    if len(children) == 1 and children[0].span is block.span:  # A chain that no one wrote.
        children = children[0].children
    return {
        "kind": block.kind,
        **name,
        "line": block.span.line,
        "in": block.width_in,
        "out": block.width_out,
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
