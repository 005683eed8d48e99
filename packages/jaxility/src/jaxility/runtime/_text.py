"""Numbers and names as C text."""

import math
import re
import textwrap
import unicodedata
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def identifier(text: str) -> str:
    """Lower-case letters, digits and single underscores; possibly empty."""
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return "_".join(re.findall(r"[a-z0-9]+", plain.lower()))[:48].rstrip("_")


def literal(value: float) -> str:
    """Reads back as the same double."""
    return f"{'-' * (value < 0)}INFINITY" if math.isinf(value) else repr(float(value))


def initialiser(values: ArrayLike) -> str:
    items = ", ".join(f"(ctl_real){literal(v)}" if v else "0" for v in np.ravel(values).tolist())
    return "\n        ".join(textwrap.wrap(items, 88, break_on_hyphens=False))


def read_sources(folder: str) -> dict[str, str]:
    """The C files in one of this package's folders."""
    files = sorted(resources.files("jaxility").joinpath(folder).iterdir(), key=lambda f: f.name)
    return {f.name: f.read_text("utf-8") for f in files if f.is_file() and f.name[0] != "."}


def braced(values: Any) -> str:
    if np.ndim(values) == 2:
        return "{\n" + "".join(f"    {braced(row)},\n" for row in values) + "}"
    return "{" + "\n    ".join(textwrap.wrap(", ".join(map(str, values)), 92)) + "}"
