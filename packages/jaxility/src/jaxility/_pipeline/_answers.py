"""JAX's answers for a check. Most of their cost is XLA's compiling, so they are kept."""

import io
import os
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import jax
import numpy as np

from jaxility._base import Array, digest, recall, remember
from jaxility.lowering import jit_quickly


def answers_at(f: Callable[[Any], Any], points: Array) -> Array:
    """`f` is traced every time. Only the very same program, at the same points, is not run."""

    def each(points: Any) -> Any:
        return jax.lax.map(f, points)

    key = _key(each, points)
    if key and (stored := recall(key)):
        return np.asarray(np.load(io.BytesIO(stored)))
    answers = np.asarray(jit_quickly(each)(points), np.float64)
    if key:
        np.save(file := io.BytesIO(), answers)
        remember(key, file.getvalue())
    return answers


def _key(f: Callable[[Any], Any], points: Array) -> bytes | None:
    """An export holds all of a program's constants, which its jaxpr's text and HLO leave out."""
    try:
        program = jax.export.export(jax.jit(f))(points).mlir_module_serialized
    except (ValueError, NotImplementedError):  # it calls back to Python, as `jax.debug.print` does
        return None
    compiler = version("jax"), version("jaxlib"), jax.default_backend(), os.environ.get("XLA_FLAGS")
    return digest("answers", program, points.shape, points.tobytes(), compiler)
