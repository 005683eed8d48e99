from collections.abc import Callable
from typing import Any

import jax


def jit_quickly(f: Callable[..., Any]) -> Any:
    """`jax.jit` for a function that runs too few times to repay optimising its machine code."""
    return jax.jit(f, compiler_options={"xla_backend_optimization_level": 0})
