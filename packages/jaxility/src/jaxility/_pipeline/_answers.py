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
    each = jax.jit(lambda points: jax.lax.map(f, points))
    try:  # an export holds all of a program's constants, which its jaxpr's text and HLO leave out
        program = jax.export.export(each)(points)
    except (ValueError, NotImplementedError):  # it calls back to Python, as `jax.debug.print` does
        return np.asarray(each(points), np.float64)

    compiler = version("jax"), version("jaxlib"), program.platforms, os.environ.get("XLA_FLAGS")
    key = digest("answers", program.mlir_module_serialized, points.tobytes(), compiler)
    if stored := recall(key):
        return np.asarray(np.load(io.BytesIO(stored)))
    answers = np.asarray(jit_quickly(program.call)(points), np.float64)
    np.save(file := io.BytesIO(), answers)
    remember(key, file.getvalue())
    return answers
