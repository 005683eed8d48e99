"""The same closed loop through our solver and through another at its fastest correct settings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxility._base import Array, JaxilityError
from jaxility._loops._connection import Station, connect
from jaxility._loops._protocol import Remote, TimedStep
from jaxility._loops._schedule import Demand
from jaxility._pipeline import Artifact, as_real_time_iteration
from jaxility.backends import Backend, Feature, find_backend
from jaxility.targets import Target

TOLERANCE = 1e-4
"""Of the input's range."""
_FINALISTS = 3

type Passes = list[list[TimedStep]]


@dataclass(frozen=True, kw_only=True)
class Peer:
    """The other back end in a race. Its times are as those of `Benchmark`."""

    name: str
    version: str
    settings: str
    """The fastest, by median, of those whose controls agree with ours."""
    worst_settings: str
    """The same, by worst step. The two worst times are from these."""
    median_us: float
    worst_us: float
    feedback_median_us: float
    feedback_worst_us: float
    difference: float
    """The largest between its controls and ours, as a fraction of the input's range."""


def find_peer(name: object, target: Target) -> Backend:
    backend = find_backend(name, Feature.TUNING)
    backend.check_installed()
    backend.check_race(target)
    return backend


def entrant(artifact: Artifact, station: Station) -> Artifact:
    """The build that races. The peer does not check its steps, so ours must not either."""
    problem = artifact.manifest.problem
    if problem.instantaneous:
        raise JaxilityError(f"a race is over a horizon, and {problem.template} has none")
    if problem.composition:
        raise JaxilityError("a race is between solvers alone; build without the policy")
    if problem.estimator:
        raise JaxilityError("a race is between solvers alone; build without the estimator")
    if problem.backend != "native" or station.emulator or station.serial:
        raise JaxilityError("a race needs a native build, and real hardware that runs Linux")
    if problem.precision != "float64" or (problem.iterations > 1 and not problem.safeguarded):
        raise JaxilityError(
            "a race is of one real-time iteration in float64, as each solver's SQP stops by a rule "
            "of its own"
        )
    return (
        as_real_time_iteration(artifact, find_backend("native"))
        if problem.safeguarded
        else artifact
    )


def race(
    artifact: Artifact,
    peer: Backend,
    station: Station,
    inputs: Sequence[tuple[Array, Demand]],
    repeats: int,
) -> tuple[Passes, Peer]:
    """Our passes, and the peer's result from passes that alternate with them.

    A busy neighbour or an unlucky layout of memory slows a whole process. So each repeat starts
    new ones, and a step's time is its least.
    """
    problem = artifact.manifest.problem
    rival, tunings = as_real_time_iteration(artifact, peer), peer.tunings(artifact._built.problem)

    def attempt(remote: Remote, tuning: str) -> list[TimedStep]:
        return remote.run(inputs, restart=True, tuning=tunings[tuning])

    with connect(artifact, station) as ours, connect(rival, station) as theirs:
        controls = np.array([step.u for step in ours.run(inputs, restart=True)])
        lower, upper = np.array(problem.box("u"))
        span = np.where(np.isfinite(upper - lower), upper - lower, np.ptp(controls, axis=0))

        differences, medians, worsts = {}, {}, {}
        for tuning in tunings:
            steps = attempt(theirs, tuning)
            gaps = np.abs([step.u for step in steps] - controls) / np.where(span > 0, span, 1)
            differences[tuning] = float(gaps.max())
            if gaps.max() <= TOLERANCE and all(step.status == "ok" for step in steps):
                totals = _least_times([steps, attempt(theirs, tuning)])[0]
                medians[tuning], worsts[tuning] = np.median(totals), totals.max()
        if not medians:
            raise JaxilityError(
                f"the race is void: under no setting does {peer.name} solve every step with "
                f"controls within {TOLERANCE:g} of the input's range of ours. The nearest "
                f"differs by {min(differences.values()):.2g}."
            )

    # The choice is noisy, so the best few all run in the final, and the best of them counts.
    finalists = {
        tuning
        for figures in (medians, worsts)
        for tuning in sorted(figures, key=figures.__getitem__)[:_FINALISTS]
    }
    own: Passes = []
    passes: dict[str, Passes] = {tuning: [] for tuning in sorted(finalists)}
    for _ in range(repeats):
        with connect(artifact, station) as ours, connect(rival, station) as theirs:
            for _ in range(2):  # the first finds the caches cold
                own.append(ours.run(inputs, restart=True))
            for tuning, made in passes.items():
                made += attempt(theirs, tuning), attempt(theirs, tuning)

    times = {tuning: _least_times(made) for tuning, made in passes.items()}
    usual = min(times, key=lambda tuning: float(np.median(times[tuning][0])))
    steady = min(times, key=lambda tuning: float(times[tuning][0].max()))
    record = rival.manifest.target.dependency
    assert record is not None
    return own, Peer(
        name=peer.name,
        version=record.version,
        settings=usual,
        worst_settings=steady,
        median_us=round(float(np.median(times[usual][0])), 3),
        worst_us=round(float(times[steady][0].max()), 3),
        feedback_median_us=round(float(np.median(times[usual][1])), 3),
        feedback_worst_us=round(float(times[steady][1].max()), 3),
        difference=max(differences[usual], differences[steady]),
    )


def _least_times(passes: Passes) -> Array:
    """Microseconds in each step, and in its feedback, as the least over the passes."""
    ns = [[(s.prepare_ns + s.feedback_ns, s.feedback_ns) for s in steps] for steps in passes]
    return np.asarray(np.min(ns, axis=0).T / 1000)
