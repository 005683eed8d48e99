"""Gradient descent on a build's weights and parameters, through its closed loops."""

import dataclasses
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxility._base import JaxilityError, checks
from jaxility._loops._knobs import Knob, as_options, as_settings, find_knobs, merged
from jaxility._loops._simulate import schedule_for
from jaxility._loops._subject import not_an_artifact
from jaxility._loops._traced import Run, TracedLoop, why_not_traced
from jaxility._pipeline import Artifact
from jaxility.lowering import scope
from jaxility.robot import Scenario

MAX_ITERATIONS = 100_000
_DATA = "x0", "x_ref", "u_ref", "params", "pushes", "noise", "process_noise", "seed"

type Loss = Callable[[Run], Any]


@dataclass(frozen=True, eq=False)
class Tuned:
    """What `tune` found."""

    options: dict[str, Any]
    """The build's own `template_options`, with the changes made."""
    changes: dict[str, Any]
    """The options that were tuned, as plain numbers. Empty if nothing better was found."""
    loss_before: float
    """Of the build as it was."""
    loss_after: float
    """With the changes."""
    losses: tuple[float, ...]
    """Of each trial, starting with the build as it was."""

    def __repr__(self) -> str:
        return f"<Tuned: loss from {self.loss_before:.6g} to {self.loss_after:.6g}>"


class Trial(NamedTuple):
    turns: Any
    loss: float
    slope: Any
    faults: Any
    """For each scenario, its failed steps, and one more if it runs away."""
    violation: float

    @property
    def finite(self) -> bool:
        return all(np.isfinite(part).all() for part in (self.loss, *self.slope))


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def tune(
    artifact: Artifact,
    scenarios: Scenario | Iterable[Scenario] | None = None,
    loss: Loss | None = None,
    over: str | Sequence[str] = ("Q", "R"),
    *,
    iterations: int = 60,
    optimizer: optax.GradientTransformation | None = None,
    progress: Callable[[str], None] | None = _to_stderr,
) -> Tuned:
    """Lower the mean of `loss(run)` over the scenarios, by gradient descent through closed loops.

    Only the controller gets the new values: the plant and `run.cost` keep the build's. The result
    is the best trial in which no scenario fails at more steps than at first. Under the default
    loss, no limit may be passed further either.

    Args:
        artifact: The build to start from.
        scenarios: Their plants must be JAX functions. A zoo robot needs none.
        loss: A JAX function of a run, which has `x`, `u`, `status`, `x_ref`, `u_ref`, `cost` and
            `violation`. By default it is the run's `cost`.
        over: Any of "Q", "R", "Q_terminal", "R_rate", the costs and the parameters. A cost's target
            is "params.NAME".
        iterations: Steps of descent.
        optimizer: Any of Optax's, in place of Adam.
        progress: Is given lines that say how far it has come.
    """
    iterations = checks.integer("iterations", iterations, 1, MAX_ITERATIONS)
    if not callable(loss or callable):
        raise JaxilityError(f"loss must be a function of a run; got {loss!r}")
    chosen = _checked(artifact, scenarios)
    problem = artifact._built.problem
    knobs = find_knobs(problem, over)
    for name in (knob.name for knob in knobs if knob.group == "params"):
        if any(name in (scenario.params or ()) for scenario in chosen):
            raise JaxilityError(f"a scenario sets the parameter {name!r}, so it cannot be tuned")
    if optimizer is None:
        rate = optax.cosine_decay_schedule(0.3, iterations, alpha=0.05)
        optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(rate, b1=0.7, b2=0.9))

    with scope(problem.dynamics.x64), jax.default_device(jax.local_devices(backend="cpu")[0]):
        attempt = _objective(artifact, chosen, loss or (lambda run: run.cost), knobs)
        first = attempt([jnp.asarray(knob.start()) for knob in knobs])
        if not first.finite:
            raise JaxilityError(
                f"the loss starts at {first.loss:g}, and it or its gradient is not finite. Check "
                "with `simulate` that each loop stays in hand, and that the loss is smooth there."
            )
        most = 1.01 * first.violation + 1e-9 if loss is None else np.inf
        best, losses = _descend(attempt, first, most, optimizer, iterations, progress)
        values = [np.asarray(k.value(t), float) for k, t in zip(knobs, best.turns, strict=True)]
    changes = {} if best is first else as_options(knobs, values)
    return Tuned(merged(artifact._options, changes), changes, first.loss, best.loss, tuple(losses))


def _descend(
    attempt: Callable[[Any], Trial],
    first: Trial,
    most_violation: float,
    optimizer: optax.GradientTransformation,
    iterations: int,
    progress: Callable[[str], None] | None,
) -> tuple[Trial, list[float]]:
    best = sound = last = first
    state, update, losses = optimizer.init(first.turns), jax.jit(optimizer.update), [first.loss]
    for count in range(1, iterations + 1):
        if last is sound:
            size = abs(last.loss) or 1  # so that the loss's units do not matter
            change, state = update([slope / size for slope in last.slope], state, last.turns)
            turns = optax.apply_updates(last.turns, change)
        else:
            turns = optax.incremental_update(last.turns, sound.turns, 0.25)
        last = attempt(turns)
        losses.append(last.loss)
        if last.finite and (last.faults <= first.faults).all():
            sound = last
            best = last if last.loss < best.loss and last.violation <= most_violation else best
        if progress and 10 * count // iterations > 10 * (count - 1) // iterations:
            progress(
                f"tune      {count} of {iterations}: loss {best.loss:.6g}, from {first.loss:.6g}"
            )
    return best, losses


def _checked(artifact: Artifact, given: Any) -> list[Scenario]:
    if not isinstance(artifact, Artifact):
        raise not_an_artifact(artifact)
    scenarios = list(given) if isinstance(given, Iterable) else [given]
    if not scenarios:
        raise JaxilityError("tune needs at least one scenario")
    schedules = [schedule_for(artifact, scenario) for scenario in scenarios]
    for schedule in schedules:
        if reason := why_not_traced(artifact, schedule.scenario):
            raise JaxilityError(f"tune differentiates the closed loop, and {reason}")
    return [schedule.scenario for schedule in schedules]


def _objective(
    artifact: Artifact, scenarios: list[Scenario], loss: Loss, knobs: list[Knob]
) -> Callable[[Any], Trial]:
    mpc, (examples, stacks) = artifact.as_jax(), _batched(scenarios)

    def mean(turns: Any, stacks: list[Any]) -> Any:
        settings = as_settings(knobs, (k.value(t) for k, t in zip(knobs, turns, strict=True)))

        def one(example: Scenario, data: Any) -> Any:
            run, tally = TracedLoop(artifact, mpc, dataclasses.replace(example, **data)).run(
                settings
            )
            if (value := jnp.asarray(loss(run), float)).shape:
                raise JaxilityError(f"loss must return one number; got shape {value.shape}")
            return value, tally.failed_steps + tally.runs_away, tally.violation

        parts = (
            jax.vmap(lambda d, e=e: one(e, d))(s) for e, s in zip(examples, stacks, strict=True)
        )
        values, faults, violations = map(jnp.concatenate, zip(*parts, strict=True))
        return values.mean(), (faults, violations.max())

    compiled = jax.jit(jax.value_and_grad(mean, has_aux=True))

    def attempt(turns: Any) -> Trial:
        try:
            (value, (faults, violation)), slope = compiled(turns, stacks)
        except jax.errors.JAXTypeError as error:
            raise JaxilityError(
                "tune needs a loss and plants that JAX can trace, written with jax.numpy: "
                + str(error).partition("\n")[0]
            ) from error
        return Trial(turns, float(value), slope, np.asarray(faults), float(violation))

    return attempt


def _batched(scenarios: list[Scenario]) -> tuple[list[Scenario], list[Any]]:
    """Those that differ only in their numbers are compiled once, and run side by side."""
    groups: dict[Any, tuple[Scenario, list[Any]]] = {}
    for scenario in scenarios:
        data = {name: getattr(scenario, name) for name in _DATA}
        data["params"] = checks.named_arrays(scenario.params or {})
        data["seed"] = np.uint32(scenario.seed or 0)
        leaves, structure = jax.tree.flatten(data)
        shapes = tuple(leaf.shape for leaf in leaves)
        key = scenario.steps, scenario.preview, id(scenario.plant), structure, shapes
        groups.setdefault(key, (scenario, []))[1].append(data)
    stacks = [
        jax.tree.map(lambda *rows: np.stack(rows), *members) for _, members in groups.values()
    ]
    return [example for example, _ in groups.values()], stacks
