"""An implementation of the C interface, and all that goes around it, as one project."""

import hashlib
import itertools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from jaxility._codegen._estimator import around_estimator, estimator_sizes
from jaxility._codegen._makefiles import cmake_lists, makefile
from jaxility._codegen._recorder import Ring, around_recorder, recorder_sizes
from jaxility._codegen._reserved import RESERVED
from jaxility._codegen._text import identifier, initialiser, literal, macro_names, read_sources
from jaxility._problem import Problem
from jaxility.targets import Dependency, Target

# Bytes, for a compiler whose pointers and enums are wider than the target's. The C checks the fit.
_ABI_ALLOWANCE = 64


@dataclass(frozen=True)
class Work:
    """What no step exceeds, under the budget that it is built with."""

    iterations: int
    qp_iterations: int
    factorisations: int


@dataclass(frozen=True)
class Implementation:
    """What a back end hands on: the files of `src/`, still with the prefix `ctl_`."""

    files: Mapping[str, str]
    workspace: tuple[str, str]
    """The C type that lies in it, and its header."""
    workspace_alignment: int
    most_work: Work
    definitions: tuple[str, ...] = ()
    """Macros for the public header."""
    declarations: str = ""
    """Functions of its own, likewise."""
    dependency: Dependency | None = None
    host_dependency: Dependency | None = None
    """The same for this machine, on which every build is checked."""
    attachments: Mapping[str, bytes] = field(default_factory=dict)
    """Files that the project only carries, by their paths in it."""
    further_types: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Those that follow in the workspace, by the macro that is to say where."""
    ring: Ring | None = None
    """A flight recorder's, which lies last."""


@dataclass(frozen=True)
class Project:
    prefix: str
    files: dict[str, bytes]
    implementation: Implementation
    workspace_size: int


def room_for(size: int, implementation: Implementation) -> int:
    size += _ABI_ALLOWANCE
    return size + -size % implementation.workspace_alignment


def write_project(
    problem: Problem,
    implementation: Implementation,
    size: int,
    precision: str,
    target: Target,
) -> Project:
    """`size` is that of the workspace's type, on the target."""
    size, ring = room_for(size, implementation), implementation.ring

    folders = ["include", "src", "example", "hil"]
    folders += {"linux": ["runner"], "bare-metal": ["firmware"]}.get(target.system, [])
    texts = {
        f"{folder}/{file}": text
        for folder in folders
        for file, text in read_sources(f"_codegen/c/{folder}").items()
    }
    texts = around_estimator(texts, problem)
    texts |= {f"src/{file}": text for file, text in implementation.files.items()}

    start = np.clip(problem.x_ref + 0.05, problem.x_min, problem.x_max)
    sizes = (value.size for value in problem.parameters.values())
    blanks = {
        "/* @definitions@ */": _definitions(problem, implementation, size, precision),
        "/* @declarations@ */\n\n": implementation.declarations + _recorder_declarations(ring),
        "/* @start@ */": initialiser(start),
        "/* @parameters@ */": ", ".join(map(str, itertools.accumulate(sizes, initial=0))),
    }
    if board := target.board:
        del texts["hil/posix.c"]
        blanks["/* @board@ */"] = (
            f"#define UART_ADDRESS {board.uart_address:#x}u\n#define CLOCK_HZ {board.clock_hz}u\n"
            f"#define UART_HZ {board.uart_hz or board.clock_hz}u"
        )
        blanks |= {"@flash@": f"{board.flash // 1024}K", "@ram@": f"{board.ram // 1024}K"}
    for blank, filling in blanks.items():
        texts = {file: text.replace(blank, filling) for file, text in texts.items()}
    texts = around_recorder(texts, problem, ring) if ring else texts

    dependency = implementation.dependency
    sources = sorted(file for file in texts if re.fullmatch(r"src/.*\.c", file))
    texts |= {
        "Makefile": makefile(target, sources, dependency),
        "CMakeLists.txt": cmake_lists(target, sources, dependency),
    }
    ours = (text for file, text in texts.items() if not (dependency and dependency.wrote(file)))
    prefix = _prefix(problem.name, "\n".join(ours))
    files = {rename(file, prefix): rename(text, prefix).encode() for file, text in texts.items()}
    files |= dependency.headers if dependency else {}
    files |= implementation.attachments
    return Project(prefix, dict(sorted(files.items())), implementation, size)


def _recorder_declarations(ring: Ring | None) -> str:
    return read_sources("_codegen/c/recorder")["declarations.h"] + "\n" if ring else ""


def _definitions(
    problem: Problem, implementation: Implementation, size: int, precision: str
) -> str:
    parameters = {name: value.size for name, value in problem.parameters.items()}
    rows = {name: len(constraint.lower) for name, constraint in problem.constraints.items()}
    gaits = problem.walk.gaits if problem.walk else {}
    estimated = {name: parameters[name] for name in problem.estimated}
    lines = [
        f"typedef {'float' if precision == 'float32' else 'double'} ctl_real;\n",
        f"#define CTL_NX {problem.nx} /* states */",
        f"#define CTL_NU {problem.nu} /* inputs */",
        f"#define CTL_NP {sum(parameters.values())} /* parameters */",
        f"#define CTL_NH {sum(rows.values())} /* rows of constraints */",
        f"#define CTL_COSTS {len(problem.costs)} /* costs beyond Q and R */",
        f"#define CTL_HORIZON {problem.grid.horizon} /* stages */",
        f"#define CTL_BY_STAGE {int(bool(problem.by_stage))} /* whether they may differ */",
        f"#define CTL_DELAY {problem.grid.delay} /* samples until an input acts */",
        f"#define CTL_DT {literal(problem.grid.dt)} /* seconds from one sample to the next */\n",
        "/* What no step exceeds, unless its budget is raised. */",
        *(
            f"#define CTL_MOST_{n.upper()} {count}"
            for n, count in vars(implementation.most_work).items()
        ),
        f"\n#define CTL_WORKSPACE_SIZE {size}",
        f"#define CTL_WORKSPACE_ALIGNMENT {implementation.workspace_alignment}",
        *(["\n#define CTL_USES_HEAP 1"] if implementation.dependency else []),
        *(
            [f"\n#define CTL_FEET {parameters['contact']} /* that the gait moves */"]
            if gaits
            else []
        ),
        *estimator_sizes(problem),
        *recorder_sizes(implementation.ring),
        *implementation.definitions,
        *_offsets("PARAMETER", "Where each parameter starts", parameters),
        *_offsets("ESTIMATE_OF", "Where each starts among the estimated ones", estimated),
        *_offsets("CONSTRAINT", "Where each constraint starts", rows),
        *_offsets("COST", "Each cost's number", dict.fromkeys(problem.costs, 1)),
        *_offsets("GAIT", "Each gait's number", dict.fromkeys(gaits, 1)),
    ]
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:8]
    lines += [
        "\n/* So that this header cannot be linked with a library of other types or sizes. */",
        f"#define CTL_MATCHING_INIT ctl_init_for_header_{digest}",
        "#define ctl_init CTL_MATCHING_INIT",
    ]
    return "\n".join(lines)


def _offsets(kind: str, comment: str, sizes: Mapping[str, int]) -> list[str]:
    offsets = zip(
        macro_names(list(sizes)), itertools.accumulate(sizes.values(), initial=0), strict=False
    )
    lines = [f"#define CTL_{kind}_{name} {offset}" for name, offset in offsets]
    return [f"\n/* {comment}. */", *lines] if lines else []


def _prefix(name: str, code: str) -> str:
    """What every C name of a robot's controller starts with."""
    prefix, words = identifier(name), set(re.findall(r"\b[A-Za-z]\w*", code))
    ours = {word for word in words if word.lower().startswith("ctl_")}
    clashes = any(rename(word, prefix) in words - ours for word in ours)
    usable = prefix[:1].isalpha() and prefix not in RESERVED and not clashes
    return prefix if usable else f"robot_{prefix}".rstrip("_")


def rename(text: str, prefix: str) -> str:
    """From the names in our sources to those of one controller."""
    names = {
        "ctl_": f"{prefix}_",
        "CTL_": f"{prefix.upper()}_",
        "include/controller.h": f"include/{prefix}.h",
        "@name@": prefix,
    }
    return re.sub(r"\bctl_|\bCTL_|include/controller\.h|@name@", lambda m: names[m[0]], text)
