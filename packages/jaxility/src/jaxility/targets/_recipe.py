"""The commands that turn a project into binaries. A manifest records them, to be run again."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from jaxility._base import write_files
from jaxility.targets._dependency import Dependency
from jaxility.targets._object_cache import compile_cached
from jaxility.targets._target import Target
from jaxility.targets._toolchain import Toolchain

C_FLAGS = ("-std=c99", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-Wall", "-Wextra")
SHAREABLE_C_FLAGS = ("-fPIC", "-fvisibility=hidden")
FIRMWARE_C_FLAGS = ("-ffunction-sections", "-fdata-sections")
FIRMWARE_LINK_FLAGS = ("-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections")
# Left to itself, zig first builds two run-time libraries for each CPU, and nothing here calls them.
ZIG_LINK_FLAGS = ("-rtlib=none", "-fno-sanitize=undefined")

type Command = tuple[str, ...]


@dataclass(frozen=True)
class Recipe:
    commands: tuple[Command, ...]
    library: str
    programs: Mapping[str, str]
    """By role: "hil" serves the protocol, and "runner" is the fixed-rate loop."""

    @property
    def outputs(self) -> list[str]:
        return [self.library, *self.programs.values()]


def recipe_for(
    target: Target,
    toolchain: str,
    prefix: str,
    sources: Iterable[str],
    source_hash: str,
    dependency: Dependency | None,
) -> Recipe:
    """Builds the library from `src/`, and a program from each other folder that is present."""
    machine = target.gcc_flags if toolchain == "gcc" else _zig_flags(target)
    firmware = target.system == "bare-metal"
    # Which GCC a user has varies, and a newer one's new warning must not stop their build.
    flags = (*machine, *C_FLAGS, *(["-Werror"] if toolchain == "zig" else []), "-g0")
    flags += FIRMWARE_C_FLAGS if firmware else SHAREABLE_C_FLAGS

    if dependency:
        flags += ("-std=gnu99", *(w for f in dependency.include_folders for w in ("-isystem", f)))
    linkable = dependency is None or bool(dependency.libraries)

    commands: list[Command] = []
    objects: dict[str, list[str]] = {}
    for source in sorted(map(PurePosixPath, sources)):
        folder = source.parts[0]
        wanted = folder == "src" or (linkable and folder in ("hil", "runner", "firmware"))
        if source.suffix == ".c" and wanted:
            output = f"{folder}_{source.stem}.o"
            objects.setdefault(folder, []).append(output)
            stamp = [f'-DSOURCE_HASH="{source_hash}"'] if str(source) == "src/about.c" else []
            stamp += ["-w"] if dependency and dependency.wrote(source) else []
            commands.append(("cc", "-c", *flags, *stamp, str(source), "-o", output))

    def link(output: str, *arguments: str) -> str:
        linked = dependency.link_flags("$ORIGIN/../lib") if dependency else ()
        lean = ZIG_LINK_FLAGS if toolchain == "zig" else ()
        commands.append(("cc", *machine, *lean, *arguments, *linked, "-lm", "-o", output))
        return output

    controller = objects.pop("src")
    if firmware or not linkable:
        library = f"lib/lib{prefix}.a"
        commands.append(("ar", "rcsD", library, *controller))
        if not linkable:
            return Recipe(tuple(commands), library, {})
        inputs = (*objects["hil"], *objects["firmware"], library)
        image = link(f"bin/{prefix}.elf", *FIRMWARE_LINK_FLAGS, "-Tfirmware/memory.ld", *inputs)
        return Recipe(tuple(commands), library, {"hil": image})

    name = f"lib{prefix}.{'dylib' if target.system == 'darwin' else 'so'}"
    naming = f"-install_name,@rpath/{name}" if target.system == "darwin" else f"-soname,{name}"
    library = link(f"lib/{name}", "-s", "-shared", f"-Wl,{naming}", *controller)
    programs = {
        role: link(f"bin/{prefix}_{role}", "-s", *own, *controller) for role, own in objects.items()
    }
    return Recipe(tuple(commands), library, programs)


def prepare_to_link(target: Target, toolchain: Toolchain) -> None:
    """On its first link, zig builds its stand-in for the C library. That need not wait for ours."""
    if toolchain.name == "zig":
        link = ("cc", *_zig_flags(target), *ZIG_LINK_FLAGS, "-s", "main.c", "-lm", "-o", "main")
        with compiled([link], toolchain, {"main.c": b"int main(void) { return 0; }"}):
            pass


def _zig_flags(target: Target) -> Command:
    system = "macos" if target.system == "darwin" else "linux-gnu.2.28"
    return ("-target", f"{target.architecture}-{system}", f"-mcpu={target.cpu}")


@contextlib.contextmanager
def compiled(
    commands: Sequence[Command],
    toolchain: Toolchain,
    sources: Mapping[str, bytes],
    *,
    afresh: bool = False,
) -> Iterator[Path]:
    """A temporary folder in which the commands have run on the sources."""
    compile_one = toolchain.run if afresh else functools.partial(compile_cached, toolchain, sources)
    with tempfile.TemporaryDirectory(prefix="jaxility-") as name:
        folder = Path(name)
        write_files(folder, sources)
        for output in ("lib", "bin"):
            (folder / output).mkdir(exist_ok=True)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda c: compile_one(c, folder), [c for c in commands if "-c" in c]))
        for command in commands:
            if "-c" not in command:
                toolchain.run(command, folder)
        yield folder
