"""The formats. Each module here has `convert(source, calibration)` and `load(content)`."""

import importlib
import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Literal, NamedTuple

import numpy as np

from jaxility._base import JaxilityError

type Leaves = list[np.ndarray]
type Runner = Callable[[Leaves], Leaves]

NO_WEIGHTS = "it has no matrix product or convolution with constant weights to make int8"


class Source(NamedTuple):
    """What a converter starts from."""

    graph: bytes
    examples: Leaves
    outputs: int


@dataclass(frozen=True)
class Format:
    name: str
    """Also that of its extra."""
    title: str
    suffix: str
    reads: Literal["onnx", "stablehlo"]
    packages: dict[str, str]
    """Each module that it needs, and what to install for it."""
    quantizer: dict[str, str] = field(default_factory=dict)
    lacks: tuple[str, ...] = ()
    """Primitives that its converter would fail on without saying where they are."""
    all_int8: bool = False
    """Whether quantising takes in every tensor, and not only the layers with weights."""

    def module(self) -> ModuleType:
        return importlib.import_module(f"{__name__}._{self.name}")


_ALL = (
    Format("onnx", "ONNX", ".onnx", "onnx", {"onnx": "onnx", "onnxruntime": "onnxruntime"}),
    Format(
        "litert",
        "LiteRT",
        ".tflite",
        "stablehlo",
        # The converter lowers typing-extensions, which breaks a pydantic that is not named too.
        {"litert_converter": "litert-converter pydantic", "ai_edge_litert": "ai-edge-litert"},
        {"ai_edge_quantizer": "ai-edge-quantizer"},
        lacks=("sort", "while"),
        all_int8=True,
    ),
    Format(
        "executorch",
        "ExecuTorch",
        ".pte",
        "onnx",
        {"onnx": "onnx", "executorch": "executorch"},
        lacks=("while",),
    ),
)
FORMATS = {form.name: form for form in _ALL}


def require(purpose: str, extra: str, packages: Mapping[str, str]) -> None:
    missing = [name for module, name in packages.items() if not importlib.util.find_spec(module)]
    if missing:
        raise JaxilityError(f"{purpose} needs the `{extra}` extra: pip install {' '.join(missing)}")
