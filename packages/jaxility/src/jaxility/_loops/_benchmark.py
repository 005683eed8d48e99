from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, PathLike, checks
from jaxility._loops._connection import Station, connect, find_station
from jaxility._loops._instruction_count import counting
from jaxility._loops._protocol import TimedStep
from jaxility._loops._race import Peer, entrant, find_peer, race
from jaxility._loops._schedule import Demand
from jaxility._loops._simulate import (
    Simulation,
    count_reasons,
    schedule_for,
    simulate,
    why_not_ok,
)
from jaxility._loops._subject import Build, Subject, subject_of
from jaxility._pipeline import Artifact
from jaxility.backends import Backend, Feature
from jaxility.manifest import TrustedKeys
from jaxility.robot import Robot, Scenario
from jaxility.runtime import SOLVED


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """Times if the binary ran on real hardware; instructions, and no times, if it was emulated.

    A step's figure is its median over the repeats, or in a race its least. These are statistics of
    those over the steps.
    """

    where: str
    """What ran the binary."""
    emulated: bool
    steps: int
    repeats: int
    median_us: float | None = None
    p99_us: float | None = None
    worst_us: float | None = None
    feedback_median_us: float | None = None
    """Of the part of a step between measuring the state and having the input."""
    feedback_worst_us: float | None = None
    median_instructions: int | None = None
    p99_instructions: int | None = None
    worst_instructions: int | None = None
    feedback_median_instructions: int | None = None
    feedback_worst_instructions: int | None = None
    workspace_bytes: int
    flash_bytes: int
    ram_bytes: int
    stack_used_bytes: int | None
    """Measured, for firmware."""
    reasons: dict[str, int] | None = None
    """With a policy, the steps of the replayed loop that gave each `Step.reason`."""
    peer: Peer | None = None
    """With `vs`, the other back end's `name`, `version` and times.

    `median_us` and `feedback_median_us` are under its fastest `settings`. `worst_us` and
    `feedback_worst_us` are under its `worst_settings`, which have the best worst step. `difference`
    is the largest between its inputs and ours, as a share of their range.
    """


def benchmark(
    artifact: Build,
    scenario: Scenario | None = None,
    *,
    robot: Robot | PathLike | None = None,
    trusted_keys: TrustedKeys = None,
    vs: str | None = None,
    repeats: int | None = None,
    ssh: str | None = None,
    serial: PathLike | None = None,
    baud: int = 115200,
    timeout: float = 20,
) -> Benchmark:
    """Replay a closed loop's states through the target's binary, which times each step itself.

    It takes a build as `simulate` does, and runs where `run_hil` would. By default there are
    21 repeats, or one for firmware. `vs` names another back end to run as well, interleaved, at its
    fastest settings that agree with ours. Both sides then take one real-time iteration a step.
    """
    subject = subject_of(artifact, robot, trusted_keys)
    schedule_for(subject, scenario)
    station = find_station(subject.manifest.target.profile, ssh, serial, baud, timeout)
    if repeats is not None:
        repeats = checks.integer("repeats", repeats, 1, 10_000)
    rivals = None
    if vs is not None:
        if not isinstance(artifact, Artifact):
            raise JaxilityError("a race builds both sides, so it takes the robot and not a folder")
        peer = find_peer(vs, artifact.manifest.target.profile)
        rivals = entrant(artifact, station), peer
        subject = subject_of(rivals[0])
    run = simulate(subject, scenario)
    if not run.ok:
        raise JaxilityError(
            f"the closed loop fails ({why_not_ok(run)}), so its times would mislead. "
            "See `simulate`."
        )
    return measure(subject, run, station, repeats, rival=rivals)


def measure(
    build: Artifact | Subject,
    run: Simulation,
    station: Station,
    repeats: int | None,
    *,
    rival: tuple[Artifact, Backend] | None = None,
) -> Benchmark:
    """`rival` is the same build, and the back end that it races."""
    subject = subject_of(build)
    manifest, firmware = subject.manifest, subject.manifest.target.profile.board is not None
    inputs = list(zip(run._measured, run._demands, strict=False))
    repeats = 1 if station.emulator else repeats or (1 if firmware or station.serial else 21)
    stack = peer = None
    if station.emulator and not firmware and not rival:
        parts = _count_by_trace(subject, station, inputs)
    else:
        if rival:
            passes, peer = race(*rival, station, inputs, repeats)
        else:
            with connect(subject, station) as remote:
                passes = [remote.run(inputs, restart=True) for _ in range(repeats)]
                stack = remote.stack_used()
        _check_replay(passes[0], run)
        parts = np.array(
            [[(s.prepare_ns, s.feedback_ns) for s in steps] for steps in passes], float
        )

    both = np.array([parts.sum(axis=2), parts[..., 1]])
    whole, feedback = both.min(axis=1) if rival else np.median(both, axis=1)
    figures = {
        "median": np.median(whole),
        "p99": np.percentile(whole, 99, method="higher"),
        "worst": whole.max(),
        "feedback_median": np.median(feedback),
        "feedback_worst": feedback.max(),
    }
    return Benchmark(
        where=station.description,
        emulated=bool(station.emulator),
        steps=len(inputs),
        repeats=repeats,
        workspace_bytes=manifest.sources.workspace_size,
        flash_bytes=manifest.binaries.footprint.flash,
        ram_bytes=manifest.binaries.footprint.ram,
        stack_used_bytes=stack,
        reasons=count_reasons(run),
        peer=peer,
        **{
            f"{name}_{'instructions' if station.emulator else 'us'}": _figure(value, station)
            for name, value in figures.items()
        },
    )


def _figure(value: ArrayLike, station: Station) -> Any:
    number = float(np.asarray(value))
    return round(number) if station.emulator else round(number / 1000, 3)


def _count_by_trace(
    subject: Subject, station: Station, inputs: list[tuple[Array, Demand]]
) -> Array:
    if Feature.INSTRUCTION_COUNTS in (problem := subject.manifest.problem).lacks:
        raise JaxilityError(
            f"the {problem.backend} back end has no {Feature.INSTRUCTION_COUNTS}; use a board"
        )
    clock: list[int] = []
    with (
        counting(clock) as options,
        connect(subject, replace(station, emulator=[*station.emulator, *options])) as remote,
    ):
        remote.run(inputs, restart=True)
    # The server reads its clock before, between and after the two parts of each step.
    if len(clock) != 3 * len(inputs) or not clock[0]:
        raise JaxilityError(
            f"cannot count instructions: {station.emulator[0]} logs in an unknown form"
        )
    return np.diff(np.reshape(clock, (1, -1, 3))).astype(np.float64)


def _check_replay(steps: list[TimedStep], run: Simulation) -> None:
    """A step that fails early is quick, and must not pass for a fast one."""
    for cycle, (step, status) in enumerate(zip(steps, run.status, strict=True)):
        if step.status not in (*SOLVED, status):
            raise JaxilityError(
                f"at cycle {cycle} the target says {step.status} and the host {status}; see `hil`"
            )
