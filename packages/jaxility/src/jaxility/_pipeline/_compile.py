"""From a project to its binaries, measured and within the target's budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from jaxility._base import JaxilityError
from jaxility._codegen import Project
from jaxility._pipeline._setup import Setup
from jaxility.targets import (
    Dependency,
    Footprint,
    Recipe,
    Target,
    check_budget,
    compiled,
    find_target,
    find_toolchain,
    firmware_footprint,
    recipe_for,
    static_footprint,
)

_INSTRUCTION_SETS = ("TAG_CPU_ARCH", "TAG_FP_ARCH", "TAG_MVE_ARCH", "TAG_ABI_HARDFP_USE")


@dataclass(frozen=True)
class Binaries:
    recipe: Recipe
    files: dict[str, bytes]
    footprint: Footprint
    software_doubles: tuple[str, ...]
    """The routines of double arithmetic that a firmware's step can reach."""


def compile_project(project: Project, source_hash: str, setup: Setup) -> Binaries:
    target, toolchain, dependency = setup.target, setup.toolchain, project.implementation.dependency
    recipe = recipe_for(
        target, toolchain.name, project.prefix, project.files, source_hash, dependency
    )
    carried = dict(dependency.libraries) if dependency else {}
    doubles: list[str] = []
    with compiled(recipe.commands, toolchain, project.files | carried) as folder:
        files = carried | {name: (folder / name).read_bytes() for name in recipe.outputs}
        code = sum(len(files[name]) for name in (recipe.library, *carried))
        footprint = Footprint(code, project.workspace_size)
        if target.board and recipe.programs:
            image = folder / recipe.programs["hil"]
            if dependency:  # which may call through pointers, so that its stack has no bound
                _require_same_processor(image, folder / "src_about.o", dependency, target)
                footprint = static_footprint(image)
            else:
                entry = "feedback" if "src/interface.c" in project.files else "observe"
                footprint, calls = firmware_footprint(toolchain, image)
                doubles = calls.double_arithmetic(f"{project.prefix}_{entry}")
    check_budget(target, footprint.flash, footprint.ram)
    return Binaries(recipe, files, footprint, tuple(doubles))


def _require_same_processor(image: Path, own: Path, dependency: Dependency, target: Target) -> None:
    """The linker quietly raises an image's needs to those of its most demanding part."""

    def needs(path: Path) -> dict[str, int]:
        with path.open("rb") as file:
            (section,) = ELFFile(file).iter_sections("SHT_ARM_ATTRIBUTES")
            parts = (part for vendor in section.subsections for part in vendor.subsubsections)
            return {
                a.tag: a.value for p in parts for a in p.attributes if a.tag in _INSTRUCTION_SETS
            }

    if needs(image) != needs(own):
        raise JaxilityError(
            f"the {dependency.name} in {dependency.located_by} uses instructions that "
            f"{target.name} lacks. Build it with {' '.join(target.gcc_flags)}."
        )


def compile_for_host(
    prefix: str,
    files: Mapping[str, bytes],
    source_hash: str,
    dependency: Dependency | None,
    flags: Sequence[str] = (),
) -> list[bytes]:
    """The libraries alone, for this machine: what a build for another one is checked with."""
    host = find_target("host")
    toolchain = find_toolchain(host)
    sources = [name for name in files if name.startswith("src/")]
    recipe = recipe_for(host, toolchain.name, prefix, sources, source_hash, dependency)
    commands = [(*c[:2], *flags, *c[2:]) if "-c" in c else c for c in recipe.commands]
    headers, libraries = (dependency.headers, dependency.libraries) if dependency else ({}, {})
    with compiled(commands, toolchain, {**files, **headers, **libraries}) as folder:
        return [*libraries.values(), (folder / recipe.library).read_bytes()]
