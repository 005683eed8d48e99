"""Many sampled scenarios, shared among cores and processes."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxility._base import Array, JaxilityError, checks, warn
from jaxility._loops._campaign_report import OUTCOMES, Campaign
from jaxility._loops._schedule import Demand
from jaxility._loops._sensing import drive
from jaxility._loops._simulate import close_loop, schedule_for
from jaxility._loops._subject import not_an_artifact
from jaxility._loops._traced import Tally, TracedLoop, needs_watching, why_not_traced
from jaxility._pipeline import Artifact
from jaxility.lowering import scope
from jaxility.robot import Scenario
from jaxility.runtime import SOLVED, STATUSES, Step

MAX_RUNS = 10_000_000
_MOST_TOGETHER, _CACHE_BYTES = 64, 2**21

type Sample = Callable[[jax.Array], Scenario]
type Failed = Callable[[Any, Any], Any] | None
type Worker = Callable[[int], Array]
"""From a batch's number to a row for each of its runs: the outcome, then as `Tally` begins."""


def campaign(
    artifact: Artifact,
    sample: Sample,
    runs: int = 10_000,
    seed: int = 0,
    *,
    failed: Failed = None,
    keep: int = 5,
    progress: Callable[[str], None] | None = None,
) -> Campaign:
    """Close the loop on `runs` scenarios, up to 10 million, each drawn by `sample(key)`.

    A run fails if its `Simulation` would not be `ok`, or if `failed(x, u)` is true of any input and
    the state after it. The `keep` worst come back as scenarios. Under `jax.distributed` every
    process must make the same call, and each gets the whole report.
    """
    runs, keep = (
        checks.integer("runs", runs, 1, MAX_RUNS),
        checks.integer("keep", keep, 0, MAX_RUNS),
    )
    if not callable(failed or callable):
        raise JaxilityError(f"failed must be a function of x and u; got {failed!r}")
    draw, failed = Draw(artifact, sample, seed), failed and _truthful(failed)
    # Scopes that end on several threads would leave each other's warning filters behind.
    with warnings.catch_warnings():
        size, work = _worker(artifact, draw, failed)
        batches = range(-(-runs // size))
        own = batches[jax.process_index() :: jax.process_count()]
        rows = np.zeros((len(batches[:: jax.process_count()]), size, 5))
        pool = ThreadPoolExecutor(_cores())
        try:
            for done, batch in enumerate(pool.map(work, own), 1):
                rows[done - 1] = batch
                if progress and 10 * done // len(own) > 10 * (done - 1) // len(own):
                    progress(f"campaign  {100 * done // len(own)}%")
        finally:
            pool.shutdown(cancel_futures=True)
    outcomes, cost, violation, sqp, qp = _gathered(rows).reshape(-1, 5)[:runs].T
    named = tuple(OUTCOMES[number] for number in outcomes.astype(int))
    counts = sqp.astype(int), qp.astype(int)
    return Campaign(named, cost, violation, *counts, keep, draw.scenario, artifact.manifest)


class Draw:
    """Each run's scenario, which depends on the seed and on its number alone."""

    def __init__(self, artifact: Artifact, sample: Sample, seed: int) -> None:
        if not callable(sample):
            raise JaxilityError(
                f"sample must be a function from a key to a Scenario; got {sample!r}"
            )
        if not isinstance(artifact, Artifact):
            raise not_an_artifact(artifact)
        self._sample, self._seed = sample, checks.integer("seed", seed, 0, 2**32 - 1)
        self.x64 = artifact._built.problem.dynamics.x64

    def __call__(self, run: Any) -> Scenario:
        root = jax.random.key(np.uint32(self._seed), impl="threefry2x32")
        key, of_noise = jax.random.split(jax.random.fold_in(root, run))
        if not isinstance(scenario := self._sample(key), Scenario):
            raise JaxilityError(f"sample must return a jaxility.Scenario; got {scenario!r}")
        if scenario.seed is not None:  # mixed in, or a constant would give all runs one noise
            of_noise = jax.random.fold_in(of_noise, jax.numpy.asarray(scenario.seed, "uint32"))
        seed: Any = jax.random.bits(of_noise, dtype="uint32")
        return dataclasses.replace(scenario, seed=seed)

    def scenario(self, run: int) -> Scenario:
        """For `simulate`, with a plant that computes as it does in the campaign."""
        with scope(self.x64), jax.default_device(_cpu()):
            scenario = self(checks.integer("run", run, 0, MAX_RUNS - 1))
        if not callable(given := scenario.plant):
            return scenario

        @functools.wraps(given)
        def plant(x: Array, u: Array) -> Any:
            with scope(self.x64):
                return np.asarray(given(x, u))

        return dataclasses.replace(scenario, plant=plant)


def _truthful(failed: Callable[[Any, Any], Any]) -> Failed:
    def checked(x: Any, u: Any) -> Any:
        if (answer := jax.numpy.asarray(failed(x, u))).dtype != bool:
            raise JaxilityError(f"failed must return true or false; got {answer.dtype}")
        return answer

    return checked


def _worker(artifact: Artifact, draw: Draw, failed: Failed) -> tuple[int, Worker]:
    """With the size of its batches."""
    first = _checked(artifact, draw)
    if not (why_not_traced(artifact, first) or needs_watching(artifact)):
        try:
            return _compiled(artifact, draw, failed)
        except (TypeError, ValueError, JaxilityError) as error:  # a true fault will come again
            why = str(error).partition("\n")[0]
            warn(f"the campaign runs in Python, far more slowly, as JAX cannot trace it: {why}")
    return 1, lambda run: _simulated(artifact, draw.scenario(run), failed, draw.x64)


def _checked(artifact: Artifact, draw: Draw) -> Scenario:
    """Randomness that is not from the key would be traced once, and be the same in every run."""

    def contents(scenario: Scenario) -> list[bytes]:
        schedule = schedule_for(artifact, scenario)
        arrays = [schedule.x0, schedule.x_ref, schedule.u_ref]
        arrays += [rows for rows in (schedule.noise, schedule.process_noise) if rows is not None]
        arrays += [*schedule.params.values(), *schedule.pushes.values()]
        if callable(scenario.plant):
            arrays.append(np.asarray(scenario.plant(schedule.x0 + 0.01, schedule.resting + 0.01)))
        return [np.atleast_1d(array)[:1000].tobytes() for array in arrays]

    if contents(first := draw.scenario(0)) != contents(draw.scenario(0)):
        raise JaxilityError(
            "sample gave two different scenarios, or plants, for one key. Draw all that is random "
            "from that key, with jax.random, so that each run can be replayed."
        )
    return first


def _compiled(artifact: Artifact, draw: Draw, failed: Failed) -> tuple[int, Worker]:
    """XLA may round differently at another width, so the batches' size depends on the build alone.
    It is small enough for a core to keep its workspaces in its cache."""
    mpc = artifact.as_jax()._on_one_thread()
    size = int(np.clip(_CACHE_BYTES // mpc.init().workspace.nbytes, 1, _MOST_TOGETHER))
    numbers = np.arange(size, dtype="uint32")
    with scope(draw.x64), jax.default_device(_cpu()):
        tallies = jax.vmap(lambda run: TracedLoop(artifact, mpc, draw(run)).tally(failed))
        compiled = jax.jit(tallies).lower(numbers).compile()

    def work(batch: int) -> Array:
        return _as_rows(Tally(*map(np.asarray, compiled(numbers + batch * size))), False)

    return size, work


def _simulated(artifact: Artifact, scenario: Scenario, failed: Failed, x64: bool) -> Array:
    controller, most = artifact._built.host_controller(), np.zeros(2)

    def control(x: Array, demand: Demand) -> Step:
        step = drive(controller, x, demand)
        if artifact.manifest.problem.controls:
            plan = controller.plan()
            np.maximum(most, (plan.sqp_iterations, plan.qp_iterations), out=most)
        return step

    run = close_loop(artifact, schedule_for(artifact, scenario), controller, control)
    failures = [STATUSES.index(status) for status in run.status if status not in SOLVED]
    with scope(x64):
        flagged = failed is not None and any(map(np.any, map(failed, run.x[1:], run.u)))
    figures = run.cost, run.violation, most[0], most[1], len(failures), next(iter(failures), 0)
    return _as_rows(Tally(*figures, np.isfinite(run.x).all(), run.runs_away, flagged), run.fell)


def _as_rows(tally: Tally, fell: bool) -> Array:
    outcomes = {
        "fell": fell,
        "": tally.failed_steps > 0,
        "not_finite": np.logical_not(tally.finite),
        "runs_away": tally.runs_away,
        "failed": tally.flagged,
    }
    numbers = [OUTCOMES.index(name) if name else tally.first_failure for name in outcomes]
    return np.column_stack([np.select([*outcomes.values()], numbers), *tally[:4]]).astype(float)


def _gathered(rows: Array) -> Array:
    """Every process's batches, in their order. They travel as words, which JAX does not narrow."""
    if jax.process_count() == 1:
        return rows
    words = multihost_utils.process_allgather(rows.view("uint32"))
    return np.ascontiguousarray(np.swapaxes(words, 0, 1)).view(float)


def _cpu() -> Any:
    return jax.local_devices(backend="cpu")[0]


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1
