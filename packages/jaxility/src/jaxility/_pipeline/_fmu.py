"""A build as a functional mock-up unit: FMI 2.0, for co-simulation."""

import io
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
from jaxility.manifest import MANIFEST_FILE, Manifest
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


def export_fmu(manifest: Manifest, files: Mapping[str, bytes], path: PathLike) -> Path:
    out, prefix = _checked(manifest, path), manifest.sources.prefix
    signals, guid = _signals(manifest), f"{{{uuid.UUID(manifest.chain.sources[:32])}}}"
    wrapper = rename(read_sources("_codegen/c/fmu")["fmu.c"], prefix)
    wrapper = wrapper.replace("/* @variables@ */", _tables(signals, guid))
    sources = {file.name: files[file.name] for file in manifest.sources.files}
    sources["src/fmu.c"] = wrapper.encode()

    system = this_machine().system
    library = f"binaries/{system}64/{prefix}.{'so' if system == 'linux' else 'dylib'}"
    members = {
        "modelDescription.xml": _description(manifest, signals, guid),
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


def _signals(manifest: Manifest) -> list[_Signal]:
    """The last is the output."""
    problem, robot = manifest.problem, manifest.robot
    of_x, of_u = (problem.nx,), (problem.nu,)
    signals = [
        _Signal("x", of_x, problem.x_ref, robot.state_names),
        _Signal("x_ref", of_x, problem.x_ref, robot.state_names, "STATE_REFERENCE"),
        _Signal("u_ref", of_u, problem.u_ref, robot.input_names, "INPUT_REFERENCE"),
    ]
    offsets = accumulate((len(each.value) for each in problem.parameters), initial=0)
    spellings = macro_names([each.name for each in problem.parameters])
    for each, offset, spelling in zip(problem.parameters, offsets, spellings, strict=False):
        of_gait = problem.gaits and each.name in ("contact", "feet")
        if 0 < len(each.value) <= MAX_PARAMETER and not of_gait:
            plain = re.fullmatch(r"[A-Za-z]\w*", each.name, re.ASCII)
            name, labels = each.name if plain else f"_{spelling}", (each.name,) * len(each.value)
            signals.append(_Signal(f"params.{name}", each.shape, each.value, labels, str(offset)))
    return [*signals, _Signal("u", of_u, problem.u_ref, robot.input_names)]


def _tables(signals: list[_Signal], guid: str) -> str:
    settings = [f"{{{each.which},{len(each.start)}}}" for each in signals if each.which]
    starts = [literal(value) for each in signals for value in each.start]
    return (
        f'static const char guid[] = "{guid}";\n'
        f"static const setting settings[] = {braced(settings)};\n"
        f"static const double starts[] = {braced(starts)};"
    )


def _description(manifest: Manifest, signals: list[_Signal], guid: str) -> bytes:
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
    variables = SubElement(root, "ModelVariables")

    def declare(name: str, reference: int, label: str, kind: str, **start: str) -> None:
        variable = SubElement(
            variables,
            "ScalarVariable",
            name=name,
            valueReference=str(reference),
            description=_printable(label),
            causality="input" if start else "output",
            variability="continuous" if start else "discrete",
        )
        SubElement(variable, kind, start)

    for signal in signals:
        for index, value, label in zip(
            np.ndindex(signal.shape), signal.start, signal.labels, strict=True
        ):
            name = signal.name + (f"[{','.join(str(i + 1) for i in index)}]" if index else "")
            start = {} if signal is signals[-1] else {"start": repr(value)}
            declare(name, len(variables), label, "Real", **start)
    declare("status", 0, "0 is ok; the rest are those of the C interface", "Integer")

    structure = SubElement(root, "ModelStructure")
    for group in (SubElement(structure, name) for name in ("Outputs", "InitialUnknowns")):
        for number in range(len(variables) - manifest.problem.nu, len(variables) + 1):
            SubElement(group, "Unknown", index=str(number))
    indent(root)
    return bytes(tostring(root, "UTF-8", xml_declaration=True))


def _printable(text: str) -> str:
    """XML has no way to write most control characters."""
    return "".join(c if c.isprintable() else " " for c in text)
