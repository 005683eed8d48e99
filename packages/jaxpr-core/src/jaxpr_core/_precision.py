"""Switch JAX's default precision for a while, without one precision leaking into the other."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import dtypes

_convert = dtypes.canonicalize_value
_lock, _users = threading.Lock(), 0


def _convert_afresh(value: Any) -> Any:
    return _convert(value.view() if type(value) is np.ndarray else value)


def _count_user(change: int) -> None:
    global _users
    with _lock:
        _users += change
        dtypes.canonicalize_value = _convert_afresh if _users else _convert


@contextlib.contextmanager
def x64(enabled: bool) -> Iterator[None]:
    """`jax.enable_x64`, for code that may also run outside it.

    JAX remembers its conversion of a NumPy array by the array alone. A closed-over array would
    otherwise arrive rounded to float32, or afterwards crash float32 code as float64.
    """
    _count_user(1)
    try:
        with jax.enable_x64(enabled):
            yield
    finally:
        _count_user(-1)
