from dataclasses import dataclass, replace

import numpy as np

from jaxility._base import Array, PathLike, checks
from jaxility._loops._agreement import InputGaps, estimate_gaps, tolerance_for
from jaxility._loops._connection import connect, find_station
from jaxility._loops._protocol import TimedStep
from jaxility._loops._schedule import Demand
from jaxility._loops._sensing import drive
from jaxility._loops._simulate import Simulation, close_loop, schedule_for
from jaxility._loops._subject import Build, subject_of
from jaxility.manifest import TrustedKeys
from jaxility.robot import Robot, Scenario
from jaxility.runtime import Estimate, Step, follow


@dataclass(frozen=True, eq=False)
class HilResult:
    """How a target's binary compared with a host build, cycle by cycle."""

    where: str
    """What ran the binary."""
    emulated: bool
    """Whether that was QEMU."""
    simulation: Simulation
    """The loop as the target drove it, up to the first divergence."""
    tolerance: float
    """The most `difference` that passes."""
    difference: float
    """The largest |u - u_host|, relative to one plus that input's peak so far, or to the width of
    its bounds if that is less. An estimate's difference counts too, relative to one plus itself."""
    divergence: str | None
    """The first cycle at which the status or reason differed, or an input did by too much."""

    @property
    def passed(self) -> bool:
        """Whether target and host agreed throughout. `simulation.ok` says how the loop did."""
        return self.divergence is None


def run_hil(
    artifact: Build,
    scenario: Scenario | None = None,
    *,
    robot: Robot | PathLike | None = None,
    trusted_keys: TrustedKeys = None,
    ssh: str | None = None,
    serial: PathLike | None = None,
    baud: int = 115200,
    timeout: float = 20,
    tolerance: float | None = None,
) -> HilResult:
    """Drive the plant with the target's binary, and compare every cycle with a host build.

    The binary runs here if it can and otherwise under QEMU, unless `ssh` (what would follow `ssh`
    on a command line) or `serial` (a device) names a board. `timeout` is in seconds per answer.
    It takes a stored build as `simulate` does, and then runs the signed binary itself.
    """
    subject = subject_of(artifact, robot, trusted_keys)
    schedule, manifest = schedule_for(subject, scenario), subject.manifest
    limit, input_gaps = tolerance_for(manifest.problem, tolerance), InputGaps(manifest.problem)
    station = find_station(manifest.target.profile, ssh, serial, baud, timeout)
    host, differences, divergence = subject.host_controller(), list[float](), None

    with connect(subject, station) as remote:

        def control(x: Array, demand: Demand) -> Step | None:
            nonlocal divergence
            (theirs,) = remote.run([(x, demand)], restart=not differences)
            ours = drive(host, x, demand)
            follow(host, ours, theirs.u)
            gaps = input_gaps(theirs.u, ours.u)
            if gaps.max() > limit or _outcome(theirs) != _outcome(ours):
                divergence = _describe(len(differences), x, theirs, ours, int(gaps.argmax()))
            apart = 0.0
            if theirs.estimate is not None:
                apart, text = _compare_estimates(theirs, host.estimate(), limit)
                divergence = (text and f"cycle {len(differences)}: {text}") or divergence
            differences.append(max(float(gaps.max()), apart))
            return None if divergence else Step(theirs.u, theirs.status, theirs.reason)

        run = close_loop(subject, schedule, host, control)
        if manifest.problem.recorder:
            run = replace(run, recording=remote.recording())
    return HilResult(
        station.description, bool(station.emulator), run, limit, max(differences), divergence
    )


def _compare_estimates(theirs: TimedStep, ours: Estimate, limit: float) -> tuple[float, str | None]:
    """How far apart they are, and if that is too far or their statuses differ, how."""
    assert theirs.estimate is not None
    z = np.append(ours.x, checks.flatten(ours.params))
    gaps = estimate_gaps(theirs.estimate, z)
    i = int(gaps.argmax())
    text = (
        f"entry {i} of the estimate is {theirs.estimate[i]:.9g} ({theirs.estimate_status}) on the "
        f"target and {z[i]:.9g} ({ours.status}) on the host"
    )
    apart = gaps[i] > limit or theirs.estimate_status != ours.status
    return float(gaps[i]), text if apart else None


def _outcome(step: TimedStep | Step) -> str:
    return ", ".join(filter(None, (step.status, step.reason)))


def _describe(cycle: int, x: Array, theirs: TimedStep, ours: Step, worst: int) -> str:
    return (
        f"cycle {cycle}: the target gives u[{worst}] = {theirs.u[worst]:.9g} ({_outcome(theirs)}) "
        f"and the host {ours.u[worst]:.9g} ({_outcome(ours)}), at x = {x.tolist()}"
    )
