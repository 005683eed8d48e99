"""A flight recorder around the C interface: its room, and a wrapper for each function."""

import hashlib
import itertools
import math
import re
from dataclasses import dataclass

from jaxility._base import JaxilityError
from jaxility._codegen._calls import CALLS, MOST_RECORDING_BYTES, NAMES
from jaxility._codegen._text import read_sources
from jaxility._problem import Problem

_OWN = ("prepare", "feedback", "step", "observe")
_ENTRY, _TAG, _NUMBER = 3, 1, 2
"""In words: an entry less its arguments, an array less its values, and a number."""
_ABOUT_BYTES, _READING_WORDS, _MOST_SHARED = 256, 64, 64


@dataclass(frozen=True)
class Ring:
    steps: int
    offset: int
    """In the workspace, which is also the size of a checkpoint."""
    parts: tuple[tuple[str, str], ...]
    """The types that lie before it, with their headers."""
    slots: int
    steps_in_a_slot: int
    slot_words: int
    sample_words: int
    """Room for the calls that are always kept."""

    @property
    def size(self) -> int:
        return 24 + self.slots * (8 + 4 * self.slot_words) + 4


def plan_ring(
    problem: Problem,
    steps: int,
    offset: int,
    parts: tuple[tuple[str, str], ...],
    precision: str,
    *,
    spacious: bool,
) -> Ring:
    """Each step has room to set the references and the parameters: if `spacious`, by stage."""
    real = 1 if precision == "float32" else 2

    def entry(*sizes: int, numbers: int = 0) -> int:
        return _ENTRY + _NUMBER * numbers + sum(_TAG + real * size for size in sizes)

    nx, nu, estimation = problem.nx, problem.nu, problem.estimation
    sample = entry(numbers=1) + entry() + entry(nx, nu, numbers=1)
    sample += entry(len(estimation.noise), len(estimation.start)) if estimation else 0
    stages = problem.grid.horizon + 1 if spacious and problem.controls else 1
    step = sample + stages * (entry(nx, numbers=1) + entry(nu, numbers=1)) + entry(nu, numbers=1)
    for name, value in problem.parameters.items():
        shared = name in problem.shared_parameters
        step += entry(value.size, numbers=2) * (value.size <= _MOST_SHARED if shared else stages)
    step += spacious * (_READING_WORDS + entry(nx, nu) + entry(nu))

    # The ring needs one slot more than the steps fill. This many make the whole smallest.
    checkpoint = _ENTRY + 3 + offset // 4
    filled = min(max(round(math.sqrt(steps * step / checkpoint)), 1), steps)
    each = math.ceil(steps / filled)
    ring = Ring(steps, offset, parts, filled + 1, each, checkpoint + each * step + sample, sample)
    if ring.size > MOST_RECORDING_BYTES:
        raise JaxilityError(
            f"a recorder of {steps:,} steps takes {ring.size:,} bytes for this problem, and the "
            f"limit is {MOST_RECORDING_BYTES:,}. Record fewer steps."
        )
    return ring


def recorder_sizes(ring: Ring | None) -> list[str]:
    """Macros for the header."""
    if ring is None:
        return []
    return [
        f"\n#define CTL_RECORDER {ring.steps} /* steps */",
        f"#define CTL_RECORDER_OFFSET {ring.offset} /* in the workspace */",
        f"#define CTL_RECORDING_SIZE {ring.size + _ABOUT_BYTES} /* bytes, at most */",
    ]


def around_recorder(texts: dict[str, str], problem: Problem, ring: Ring) -> dict[str, str]:
    """The project's finished files, by their paths. Each function that a recorder notes is
    compiled under another name, which its wrapper calls."""
    own = read_sources("_codegen/c/recorder")
    code = {path: text for path, text in texts.items() if path.startswith(("src/", "include/"))}
    digest = hashlib.sha256(repr(sorted(code.items())).encode()).hexdigest()

    found = re.findall(r"^int ctl_(\w+)\(([^)]*)\) \{", "\n".join(code.values()), re.MULTILINE)
    defined = {
        name: re.sub(r"\breal\b", "ctl_real", " ".join(text.split())) for name, text in found
    }
    noted = [n for n in CALLS if n in defined and (problem.by_stage or not n.endswith("_at"))]
    names = [*_OWN, *noted]
    renaming = "".join(f"#define ctl_{name} ctl_unrecorded_{name}\n" for name in names)
    mention = re.compile(rf"\bctl_({'|'.join(names)})\b")
    texts = texts | {
        path: f'#include "unrecorded.h"\n{text}'
        for path, text in code.items()
        if re.fullmatch(r"src/.*\.c", path) and mention.search(text)
    }

    sizes = {
        "SLOTS": ring.slots,
        "STEPS_IN_A_SLOT": ring.steps_in_a_slot,
        "SLOT_WORDS": ring.slot_words,
        "SAMPLE_WORDS": ring.sample_words,
    }
    macros = "\n".join(f"#define {name} {size}u" for name, size in sizes.items())
    macros += f"\n#define RECORDER_MAGIC UINT64_C(0x{digest[:16]})"
    # Each type has sizes of its own under the same names, so each is measured in a file of its own.
    measures = {
        f"src/recorder_part_{n}.c": f'#include "{header}"\n\n'
        f"const unsigned ctl_size_of_part_{n} = sizeof({name});\n"
        for n, (name, header) in enumerate(ring.parts)
    }
    sized = [f"ctl_size_of_part_{n}" for n in range(len(ring.parts))]
    parts = f"extern const unsigned {', '.join(sized)};\n#define LAYOUT ({' + '.join(sized)})"
    wrappers = (_wrapper(name, defined[name]) for name in noted)
    return texts | {
        **measures,
        "src/unrecorded.h": f"/* The recorder has these names, and calls these. */\n{renaming}",
        "src/recorder.h": own["recorder.h"].replace("/* @sizes@ */", macros),
        "src/recorder.c": own["recorder.c"]
        .replace("/* @parts@ */", parts)
        .replace("@code@", digest),
        "src/recorder_calls.c": "\n".join([_sizes(problem), *wrappers]),
        **({"runner/keeper.h": own["keeper.h"]} if "runner/runner.c" in texts else {}),
    }


def _sizes(problem: Problem) -> str:
    """The lengths that depend on another argument. They are zero where the call will be refused."""
    starts = itertools.accumulate((v.size for v in problem.parameters.values()), initial=0)
    stages = problem.grid.horizon + 1
    parameters = "".join(
        f"\\\n    offset == {start} ? {value.size} * "
        f"(preview ? {stages * (name not in problem.shared_parameters)} : 1) : "
        for (name, value), start in zip(problem.parameters.items(), starts, strict=False)
        if value.size
    )
    costs = "".join(
        f"cost == {n} ? {cost.weight.size} : " for n, cost in enumerate(problem.costs.values())
    )
    return (
        "/* Each call is noted, and then made. */\n"
        '#include "recorder.h"\n\n'
        f"#define parameter_size(offset, preview) ({parameters}0)\n"
        f"#define weight_size(cost) ({costs}0)\n"
    )


def _wrapper(name: str, parameters: str) -> str:
    lengths, puts, names = iter(CALLS[name]), [], []
    for parameter in parameters.split(", ")[1:]:
        names.append(argument := re.split(r"[ *]", parameter)[-1])
        if "*" not in parameter:
            puts.append(f"ctl_put_number(&e, {argument});")
        else:
            form = "values" if parameter.startswith("const") else "room"
            puts.append(f"ctl_put_{form}(&e, {argument}, {next(lengths)});")
    call = f"ctl_unrecorded_{name}({', '.join(['workspace', *names])})"
    body = [
        "entry e = ctl_begin_entry(workspace);",
        *puts,
        f"return ctl_end_entry(&e, {NAMES.index(name)}, {call});",
    ]
    return (
        f"int ctl_unrecorded_{name}({parameters});\nint ctl_{name}({parameters}) {{\n"
        + "".join(f"    {line}\n" for line in body)
        + "}\n"
    )
