"""A build as a functional mock-up unit: FMI 2.0, for co-simulation."""

import io
import math
import re
import uuid
import zipfile
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from jaxility._base import JaxilityError, PathLike, as_path, create, read_regular
from jaxility._codegen import braced, literal, macro_names, read_sources, rename
from jaxility.manifest import MANIFEST_FILE, Manifest, ProblemRecord
from jaxility.targets import plugin_library, this_machine

MAX_PARAMETER = 1000
"""The entries of the largest parameter that is an input. A network's weights stay as built."""
_MANIFEST = f"resources/{MANIFEST_FILE}"


class _Signal(NamedTuple):
    name: str
    shape: tuple[int, ...]
    start: tuple[float, ...]
    labels: tuple[str, ...]
    which: str = ""
    """For a setting, as `fmu.c` knows it."""


class _Variables(NamedTuple):
    """In the order of their value references, as `fmu.c` lays them out."""

    inputs: list[_Signal]
    outputs: list[_Signal]
    statuses: list[str]


def export_fmu(manifest: Manifest, files: Mapping[str, bytes], path: PathLike) -> Path:
    out, prefix = _checked(manifest, path), manifest.sources.prefix
    variables, guid = _variables(manifest), f"{{{uuid.UUID(manifest.chain.sources[:32])}}}"
    wrapper = rename(read_sources("_codegen/c/fmu")["fmu.c"], prefix)
    wrapper = wrapper.replace("/* @variables@ */", _tables(variables, guid))
    sources = {file.name: files[file.name] for file in manifest.sources.files}
    sources["src/fmu.c"] = wrapper.encode()

    system = this_machine().system
    library = f"binaries/{system}64/{prefix}.{'so' if system == 'linux' else 'dylib'}"
    members = {
        "modelDescription.xml": _description(manifest, variables, guid),
        library: plugin_library(sources, prefix, manifest.chain.sources),
        _MANIFEST: files[MANIFEST_FILE],
    }
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    create(out, buffer.getvalue(), replace=True)
    return out


def _checked(manifest: Manifest, path: PathLike) -> Path:
    out, composition = as_path("path", path), manifest.problem.composition
    if manifest.target.dependency:
        raise JaxilityError(f"an FMU needs the native back end, not {manifest.problem.backend}")
    if composition and not composition.policy:
        raise JaxilityError("an FMU cannot run a policy outside itself; compile the policy in")
    if out.suffix != ".fmu":
        raise JaxilityError(f"an FMU's name must end in .fmu; got {out}")
    if out.exists() and _MANIFEST.encode() not in (read_regular(out) or b""):
        raise JaxilityError(f"{out} exists, and jaxility did not write it. Choose another name.")
    return out


def _variables(manifest: Manifest) -> _Variables:
    problem, robot, estimator = manifest.problem, manifest.robot, manifest.problem.estimator
    x = _Signal("x", (problem.nx,), problem.x_ref, robot.state_names)
    u = _Signal("u", (problem.nu,), problem.u_ref, robot.input_names)
    references = [
        x._replace(name="x_ref", which="STATE_REFERENCE"),
        u._replace(name="u_ref", which="INPUT_REFERENCE"),
    ]
    parameters, estimated = _parameters(problem), estimator.estimated if estimator else ()
    kept_out = {*estimated, *(("contact", "feet") if problem.gaits else ())}
    known = [
        each
        for name, each in parameters.items()
        if 0 < len(each.start) <= MAX_PARAMETER and name not in kept_out
    ]
    if estimator is None:
        return _Variables([x, *references, *known], [u], ["status"])

    # An entry that nothing is connected to is not measured.
    ny, n = len(estimator.noise), len(estimator.coordinates)
    y = _Signal("y", (ny,), (math.nan,) * ny, ("NaN if not measured",) * ny)
    variances = _Signal("variance", (n,), (0,) * n, estimator.coordinates)
    parts = x, *(parameters[name] for name in estimated), variances
    estimate = [part._replace(name=f"estimate.{part.name}") for part in parts]
    if estimator.alone:
        return _Variables([y, *known, u], estimate, ["estimate.status"])
    return _Variables([y, *references, *known], [u, *estimate], ["status", "estimate.status"])


def _parameters(problem: ProblemRecord) -> dict[str, _Signal]:
    offsets = accumulate((len(each.value) for each in problem.parameters), initial=0)
    spellings, signals = macro_names([each.name for each in problem.parameters]), {}
    for each, offset, spelling in zip(problem.parameters, offsets, spellings, strict=False):
        plain = re.fullmatch(r"[A-Za-z]\w*", each.name, re.ASCII)
        name, labels = each.name if plain else f"_{spelling}", (each.name,) * len(each.value)
        signals[each.name] = _Signal(f"params.{name}", each.shape, each.value, labels, str(offset))
    return signals


def _count(signals: list[_Signal]) -> int:
    return sum(len(each.start) for each in signals)


def _tables(variables: _Variables, guid: str) -> str:
    inputs, outputs, statuses = variables
    settings = [f"{{{each.which},{len(each.start)}}}" for each in inputs if each.which]
    starts = [literal(value) for each in inputs + outputs for value in each.start]
    return (
        f"#define INPUTS {_count(inputs)}\n#define STATUSES {len(statuses)}\n"
        f'static const char guid[] = "{guid}";\n'
        f"static const setting settings[] = {braced([*settings, '{0,0}'])};\n"
        f"static const double starts[] = {braced(starts)};"
    )


def _description(manifest: Manifest, variables: _Variables, guid: str) -> bytes:
    root = Element(
        "fmiModelDescription",
        fmiVersion="2.0",
        modelName=manifest.robot.name,
        guid=guid,
        description=f"{manifest.problem.template}, sampled every {manifest.problem.dt:g} s",
        generationTool=f"jaxility {manifest.versions.jaxility}",
        variableNamingConvention="structured",
    )
    SubElement(
        root,
        "CoSimulation",
        modelIdentifier=manifest.sources.prefix,
        canHandleVariableCommunicationStepSize="true",
        canGetAndSetFMUstate="true",
    )
    SubElement(SubElement(root, "LogCategories"), "Category", name="logStatusError")
    SubElement(root, "DefaultExperiment", stepSize=repr(manifest.problem.dt))
    (inputs, outputs, statuses), declared = variables, SubElement(root, "ModelVariables")

    def declare(name: str, reference: int, label: str, kind: str, **start: str) -> None:
        variable = SubElement(
            declared,
            "ScalarVariable",
            name=name,
            valueReference=str(reference),
            description=_printable(label),
            causality="input" if start else "output",
            variability="continuous" if start else "discrete",
        )
        SubElement(variable, kind, start)

    for place, signal in enumerate(inputs + outputs):
        for index, value, label in zip(
            np.ndindex(signal.shape), signal.start, signal.labels, strict=True
        ):
            name = signal.name + (f"[{','.join(str(i + 1) for i in index)}]" if index else "")
            start = {"start": repr(value).replace("nan", "NaN")} if place < len(inputs) else {}
            declare(name, len(declared), label, "Real", **start)
    for reference, name in enumerate(statuses):
        declare(name, reference, "0 is ok; the rest are those of the C interface", "Integer")

    # An estimator alone closes no algebraic loop through u, which is its last input.
    at_once = range(1, _count(inputs[:-1]) + 1)
    needs = {} if manifest.problem.controls else {"dependencies": " ".join(map(str, at_once))}
    structure = SubElement(root, "ModelStructure")
    for group in (SubElement(structure, name) for name in ("Outputs", "InitialUnknowns")):
        for number in range(_count(inputs) + 1, len(declared) + 1):
            SubElement(group, "Unknown", needs, index=str(number))
    indent(root)
    return bytes(tostring(root, "UTF-8", xml_declaration=True))


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(c if c.isprintable() else " " for c in text)
