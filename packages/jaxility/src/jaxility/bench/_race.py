"""The same closed loop through our solver and through acados at its fastest correct settings."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxility._artifact import Artifact
from jaxility._build import build_peer
from jaxility._checks import Array
from jaxility._errors import JaxilityError
from jaxility._scenario import Demand
from jaxility.hil._protocol import TimedStep
from jaxility.hil._site import Site, connect

TOLERANCE = 1e-4
"""Of the input's range."""
_MODES = ("SPEED_ABS", "SPEED", "BALANCE")
_FINALISTS = 3

type Tuning = tuple[int, int, int]
type Passes = list[list[TimedStep]]


@dataclass(frozen=True, kw_only=True)
class Peer:
    name: str
    version: str
    settings: str
    """The fastest, by median, of those whose controls agree with ours."""
    median_us: float
    worst_us: float
    feedback_median_us: float
    feedback_worst_us: float
    difference: float
    """The largest between its controls and ours, as a fraction of the input's range."""


def race(
    artifact: Artifact, site: Site, inputs: Sequence[tuple[Array, Demand]], repeats: int
) -> tuple[Passes, Peer]:
    """Our passes, and acados's result from passes that alternate with them."""
    problem = artifact.manifest.problem
    if problem.backend != "native" or site.emulator or site.serial:
        raise JaxilityError("a race needs a native build, and real hardware that runs Linux")
    rival = build_peer(artifact)
    horizon = problem.horizon
    blocks = sorted({horizon, *(max(horizon // size, 1) for size in (2, 3, 4, 5, 10, horizon))})

    with connect(artifact, site) as ours, connect(rival, site) as theirs:
        controls = np.array([step.u for step in ours.run(inputs, restart=True)])
        lower, upper = np.array(problem.box("u"))
        span = np.where(np.isfinite(upper - lower), upper - lower, np.ptp(controls, axis=0))

        def attempt(tuning: Tuning) -> list[TimedStep]:
            return theirs.run(inputs, restart=True, tuning=tuning)

        differences, medians = {}, {}
        for tuning in itertools.product(blocks, range(len(_MODES)), (0, 2)):
            steps = attempt(tuning)
            gaps = np.abs([step.u for step in steps] - controls) / np.where(span > 0, span, 1)
            differences[tuning] = float(gaps.max())
            if gaps.max() <= TOLERANCE and all(s.status in ("ok", "max_iterations") for s in steps):
                medians[tuning] = np.median(
                    _times([steps, attempt(tuning), attempt(tuning)]).sum(1)
                )
        if not medians:
            raise JaxilityError(
                "the race is void: under no setting does acados solve every step with controls "
                f"within {TOLERANCE:g} of the input's range of ours. The nearest differs by "
                f"{min(differences.values()):.2g}."
            )

        # The choice is noisy, so the best few all run in the final, and the best of them counts.
        finalists = sorted(medians, key=medians.__getitem__)[:_FINALISTS]
        own: Passes = []
        passes: dict[Tuning, Passes] = {tuning: [] for tuning in finalists}
        for _ in range(repeats):
            own.append(ours.run(inputs, restart=True))
            for tuning in finalists:
                passes[tuning].append(attempt(tuning))

    best = min(finalists, key=lambda tuning: float(np.median(_times(passes[tuning]).sum(1))))
    times, record = _times(passes[best]), rival.manifest.target.acados
    assert record is not None
    return own, Peer(
        name="acados",
        version=record.version,
        settings=f"cond_N={best[0]}, {_MODES[best[1]]}, warm_start={best[2]}",
        median_us=round(float(np.median(times.sum(1))), 3),
        worst_us=round(float(times.sum(1).max()), 3),
        feedback_median_us=round(float(np.median(times[:, 1])), 3),
        feedback_worst_us=round(float(times[:, 1].max()), 3),
        difference=differences[best],
    )


def _times(passes: Passes) -> Array:
    """Microseconds in each step's two parts, as the median over the passes."""
    parts = [[(step.prepare_ns, step.feedback_ns) for step in steps] for steps in passes]
    return np.asarray(np.median(parts, axis=0) / 1000)
