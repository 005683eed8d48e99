"""The text of the functions that modules share. A module holds only those that it uses.

A definition may hide any of Python's built-ins but `len`, `range` and `ValueError`, so this code
uses no other.
"""

from jixp._emit.helpers import attention, checks, forms, layers, spatial, tensors


def _by_name(*sources: str) -> dict[str, str]:
    texts = (text for source in sources for text in source.strip().split("\n\n\n"))
    return {text[4 : text.index("(")]: text for text in texts}


_FIRST = checks.SHARED, layers.SHARED, attention.SHARED, spatial.SHARED

HELPERS = {
    "jax": _by_name(*_FIRST, spatial.JAX, forms.JAX, forms.SHARED, tensors.SHARED),
    "mlx": _by_name(*_FIRST, spatial.MLX, forms.MLX, forms.SHARED, tensors.SHARED),
}
