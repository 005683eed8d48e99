"""Compile an int8 LiteRT file for an Ethos-U, with Arm's Vela."""

import csv
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from jaxility._base import JaxilityError, PathLike, as_path, checks
from jaxility.policy import _file, _worker
from jaxility.policy._export import Export
from jaxility.policy._formats import require
from jaxility.targets import Target, find_target

# The multiply-accumulate units that each comes with, and Vela's usual choice.
_MACS = {"Ethos-U55": ((32, 64, 128, 256), 128), "Ethos-U65": ((256, 512), 256)}


@dataclass(frozen=True)
class NpuExport:
    """A file for LiteRT Micro with the Ethos-U driver. The figures are Vela's estimates.

    It can be used as a path.
    """

    path: Path
    accelerator: str
    size: int
    npu_operators: int
    cpu_operators: int
    cycles: int
    """For one inference, without the operators left on the CPU."""
    log: str = field(repr=False)
    """Vela's own, which says why any operator stayed on the CPU."""

    @property
    def npu_share(self) -> float:
        """The share of the operators that run on the NPU."""
        return self.npu_operators / (self.npu_operators + self.cpu_operators)

    def __fspath__(self) -> str:
        return str(self.path)


def compile_for_npu(
    exported: Export, target: Target | str, *, out: PathLike, macs: int | None = None
) -> NpuExport:
    """Compile an int8 LiteRT export for `target`'s NPU. It fails if nothing would run there.

    `macs` must be your chip's: by default 128 for the Ethos-U55, and 256 for the Ethos-U65.
    """
    accelerator = _accelerator(find_target(target), macs)
    if not isinstance(exported, Export) or exported.format != "litert":
        raise JaxilityError(
            f"Vela takes the Export that `quantize` returns for a .tflite, "
            f"not a stored file; got {exported!r}"
        )
    path = as_path("out", out)
    if path.suffix.lower() != ".tflite" or path.resolve() == exported.path.resolve():
        raise JaxilityError(f"out must end in .tflite, and not be the export itself; got {path}")
    require("compiling for an Ethos-U", "vela", {"ethosu": "ethos-u-vela"})
    _file.check_replaceable(path)

    with tempfile.TemporaryDirectory(prefix="jaxility-") as name:
        folder = Path(name)
        (folder / "policy.tflite").write_bytes(exported._content)
        options = [
            "--accelerator-config",
            accelerator,
            "--output-dir",
            ".",
            "--show-cpu-operations",
        ]
        log = _worker.python("Vela", ["-m", "ethosu.vela", "policy.tflite", *options], folder)
        on_npu, on_cpu = (_count(unit, log) for unit in ("NPU", "CPU"))
        if not on_npu:
            advice = "Quantise it first." if exported.precision != "int8" else f"Vela said:\n{log}"
            raise JaxilityError(
                f"none of the {on_cpu} operators can run on {accelerator}. {advice}"
            )
        (summary,) = csv.DictReader(next(folder.glob("*_summary_*.csv")).read_text().splitlines())
        content = _file.seal((folder / "policy_vela.tflite").read_bytes())
    _file.write(path, content)
    cycles = round(float(summary["cycles_total"]))
    return NpuExport(path.absolute(), accelerator, len(content), on_npu, on_cpu, cycles, log)


def _accelerator(target: Target, macs: int | None) -> str:
    if target.npu is None or target.npu.name not in _MACS:
        raise JaxilityError(f"{target.name} has no Ethos-U; choose ethos-u55 or ethos-u65")
    sizes, usual = _MACS[target.npu.name]
    macs = usual if macs is None else checks.integer("macs", macs, sizes[0], sizes[-1])
    if macs not in sizes:
        raise JaxilityError(f"macs must be one of {sizes} for the {target.npu.name}; got {macs}")
    return f"{target.npu.name.lower()}-{macs}"


def _count(unit: str, log: str) -> int:
    if not (found := re.search(rf"^{unit} operators = (\d+)", log, re.MULTILINE)):
        raise JaxilityError(f"Vela did not count the operators on the {unit}. It said:\n{log}")
    return int(found[1])
