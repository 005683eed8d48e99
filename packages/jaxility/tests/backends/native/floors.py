"""One floor of the solver's C, compiled with a driver and with nothing but the floors below it."""

import ctypes
import shutil
import subprocess
from importlib import resources
from pathlib import Path

import numpy as np

from jaxility.backends.native._blocks import blocks
from jaxility.backends.native._work import qp_limits

FLAGS = ("-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-z,defs")


def kernels(precision, lanes, *, small=True):
    single = precision == "float32"
    return {
        "SINGLE_PRECISION": int(single),
        "LANES": lanes,
        "SMALL_BLOCKS": int(small),
        "TINY_LU": int(small),
    }


def qp(structure, rows, row_stages, lanes, *, small=False, **sizes):
    """`structure` and `rows` say which entries of [A B] and of C can be other than zero."""
    nx, nz = structure.shape
    slots = np.append(np.arange(nx), -(-nx // lanes) * lanes + np.arange(nz - nx))
    return (
        {"BY_STAGE": 0, **qp_limits(sizes["MAX_ACTIVE"])}
        | blocks(structure, lanes, registers=16, small=small, unrolled=lanes == 1)
        | sizes
        | {
            "NX": nx,
            "NBX": nx,
            "NU": nz - nx,
            "NH": len(rows),
            "ROW_ENTRIES": int(rows.sum()),
            "DENSE_ROWS": 0,
            "row_start": [0, *np.cumsum(rows.sum(axis=1)), 0],
            "row_slot": [*slots[np.nonzero(rows)[1]], 0],
            "row_stages": [*row_stages, 0],
        }
    )


def _define(name, value):
    if name[0].isupper():
        return f"#define {name} {value}\n"
    table = np.array(value, int)
    entries = str(table.tolist()).replace("[", "{").replace("]", "}")
    kind = "unsigned char" if name.startswith("bends") else "int"
    return f"static const {kind} {name}{''.join(f'[{n}]' for n in table.shape)} = {entries};\n"


class Floor:
    """Calls the driver's functions. Every real crosses as a double, and every result is an int."""

    def __init__(self, folder, driver, **configs):
        for floor, config in configs.items():
            shutil.copytree(
                resources.files("jaxility") / "backends/native/c" / floor, folder / floor
            )
            lines = (_define(name, value) for name, value in config.items())
            (folder / floor / "config.h").write_text("#pragma once\n" + "".join(lines))
        sources = Path(__file__).with_name(driver), *folder.glob("*/*.c")
        subprocess.run(["gcc", *FLAGS, "-I.", *sources, "-lm"], cwd=folder, check=True)
        self._library = ctypes.CDLL(folder / "a.out")

    def __call__(self, name, *arguments):
        arrays = (a if isinstance(a, int) else np.ascontiguousarray(a, float) for a in arguments)
        return self._library[name](*(a if isinstance(a, int) else a.ctypes for a in arrays))
