"""The closed loop of `simulate` as one JAX function, for `tune` and `campaign`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import Array, JaxilityError
from jaxility._loops._ground import can_fall, pushed_entries
from jaxility._loops._noise import noise_at
from jaxility._loops._schedule import previewed_samples
from jaxility._loops._trend import Trend
from jaxility._pipeline import Artifact
from jaxility._problem import error_length, followers_of, next_state, stage_cost, terms_in_jax
from jaxility.robot import Scenario
from jaxility.runtime import JaxController, JaxPlan, JaxStep


class Run(NamedTuple):
    """As in a `Simulation`, with each status as its number."""

    x: jax.Array
    u: jax.Array
    status: jax.Array
    x_ref: jax.Array
    u_ref: jax.Array
    cost: jax.Array
    violation: jax.Array


class Tally(NamedTuple):
    """What a run comes to, however many steps it has."""

    cost: Any
    violation: Any
    sqp_iterations: Any
    """The most in a step."""
    qp_iterations: Any
    failed_steps: Any
    first_failure: Any
    """The status of the first step that was not solved, or 0."""
    finite: Any = True
    runs_away: Any = False
    flagged: Any = False
    """Whether the caller's own test of failure held at any step."""


def why_not_traced(artifact: Artifact, scenario: Scenario) -> str | None:
    if isinstance(scenario.plant, str):
        return "a MuJoCo plant runs outside JAX"
    if scenario.actions is not None:
        return "a scenario's actions run outside JAX"
    if artifact.manifest.target.dependency:
        return f"the {artifact.manifest.problem.backend} back end runs outside JAX"
    return None


def needs_watching(artifact: Artifact) -> bool:
    """Whether a run may end in a fall, which only `simulate` sees."""
    return can_fall(artifact.manifest)


class TracedLoop:
    """Its scenario may hold traced values, and has the shapes of one that a `Schedule` took."""

    def __init__(self, artifact: Artifact, mpc: JaxController, scenario: Scenario) -> None:
        self._manifest, self._mpc, self._scenario = artifact.manifest, mpc, scenario
        self._problem = problem = artifact._built.problem
        self._samples = previewed_samples(artifact.manifest.problem)
        self._x_ref = _rows(scenario.x_ref, problem.x_ref)
        holding, targets = jax.vmap(lambda x: followers_of(problem, x))(self._x_ref)
        self._u_ref = _rows(holding if scenario.u_ref is None else scenario.u_ref, problem.u_ref)
        given = {**targets, **(scenario.params or {})}
        self._params = {n: _rows(given.get(n), value) for n, value in problem.parameters.items()}

    def tally(self, failed: Any = None) -> Tally:
        """`failed(x, u)` is tried on each input and the state that it led to."""
        return self._close({}, failed, keep=False)[0]

    def run(self, settings: Mapping[str, Any]) -> tuple[Run, Tally]:
        """The controller alone gets `settings`: the plant and the score stay as they were built."""
        tally, (x, u, status), last = self._close(settings, None, keep=True)
        steps = np.arange(len(u))
        x_ref, u_ref = (
            rows[np.minimum(steps, len(rows) - 1)] for rows in (self._x_ref, self._u_ref)
        )
        x = jnp.vstack([x, last])
        return Run(x, u, status, x_ref, u_ref, tally.cost, tally.violation), tally

    def _close(
        self, settings: Mapping[str, Any], failed: Any, keep: bool
    ) -> tuple[Tally, Any, Any]:
        problem, scenario = self._problem, self._scenario
        x0 = _rows(scenario.x0, problem.x_ref)[0]
        resting = _at(self._u_ref, self._samples[0] * scenario.preview)
        resting = jnp.clip(resting, problem.u_min, problem.u_max).astype(x0.dtype)
        trend = Trend(self._manifest.problem, scenario.steps, scenario.pushes or ())
        final = scenario.steps - 1 + self._samples[-1] * scenario.preview

        def advance(carry: Any, k: Any) -> Any:
            state, x, sent, tally, history = carry
            x = x + self._push(k)
            noise, process_noise = noise_at(scenario, k, self._manifest.problem)
            step, state = self._drive(state, k, self._sensed(k, x, noise), sent[-1])
            # A failed step's input is a fall-back, which no setting is to be judged by.
            u = jnp.where(step.solved, step.u, jax.lax.stop_gradient(step.u))
            last_u, applied = (sent := jnp.vstack([sent, u]))[:2]
            following = _noisy(self._plant(k, x, applied), process_noise)
            errors, rows = self._terms(k, x, last_u, applied)
            tally = tally._replace(
                cost=tally.cost + problem.grid.dt * stage_cost(problem, errors, jnp),
                violation=jnp.maximum(tally.violation, self._violation(x, rows)),
                sqp_iterations=jnp.maximum(tally.sqp_iterations, step.sqp_iterations),
                qp_iterations=jnp.maximum(tally.qp_iterations, step.qp_iterations),
                failed_steps=tally.failed_steps + ~step.solved,
                first_failure=jnp.where(
                    step.solved | (tally.failed_steps > 0), tally.first_failure, step.status
                ),
                finite=tally.finite & jnp.isfinite(x).all() & jnp.isfinite(following).all(),
                flagged=tally.flagged | (failed is not None and jnp.any(failed(following, u))),
            )
            both = jnp.stack([errors, self._terms(final, x, last_u, applied)[0]])
            both, now = jax.lax.stop_gradient((both, (x, applied)))
            figures = error_length(problem, both, jnp), stage_cost(problem, both, jnp)
            history = trend.after(history, k, *figures, *now)
            carry = state, following, sent[1:], tally, history
            return carry, (x, u, step.status) if keep else None

        told = self._told(0, changing=False)
        params = told.pop("params") | settings.get("params", {})
        state = self._mpc.init(**{**told, **settings, "params": params})
        sent = jnp.tile(resting, (problem.grid.delay + 1, 1))
        tally = Tally(*jnp.zeros(2, x0.dtype), *jnp.zeros(4, "int32"))
        first = state, x0, sent, tally, trend.start(x0.dtype)
        (_, x, _, tally, history), rows = jax.lax.scan(advance, first, np.arange(scenario.steps))
        violation = jnp.maximum(tally.violation, self._violation(x, None))
        lost = trend.runs_away(history, self._mpc.manifest.problem.precision)
        return tally._replace(violation=violation, runs_away=lost), rows, x

    def _sensed(self, k: Any, x: Any, noise: Any) -> Any:
        estimation, sensor = self._problem.estimation, self._scenario.sensor
        y = _noisy(estimation.measure(x, self._parameters(k)) if estimation else x, noise)
        return jnp.asarray(sensor(k, y), x.dtype) if sensor else y

    def _drive(self, state: Any, k: Any, y: Any, last_u: Any) -> tuple[JaxStep, Any]:
        """As `drive` does in Python."""
        mpc, problem, told = self._mpc, self._problem, self._told(k, changing=True)
        if problem.estimation is None:
            return mpc.step(state, y, **told)
        applied = None if problem.controls else last_u
        estimate, state = mpc.observe(state, y, u=applied, params=told.pop("params"))
        if problem.controls:
            return mpc.step(state, **told)
        u = jnp.clip(_at(self._u_ref, k), problem.u_min, problem.u_max).astype(y.dtype)
        status, none = jnp.where(estimate.sound, 0, estimate.status), jnp.zeros((), "int32")
        return JaxStep(u, status, JaxPlan(estimate.x[None], u[None]), none, none, None), state

    def _told(self, k: Any, *, changing: bool) -> dict[str, Any]:
        """Of what the scenario gives, either that which differs from step to step, or the rest."""
        scenario = self._scenario

        def seen(rows: Any, samples: Any) -> Any:
            if (len(rows) > 1) != changing:
                return None
            return _at(rows, k + samples if scenario.preview else k)

        problem = self._problem
        shared = problem.shared_parameters if problem.controls else tuple(problem.parameters)
        params = {
            name: seen(self._params[name], 0 if name in shared else self._samples)
            for name in scenario.params or ()
            if name not in problem.estimated
        }
        told = {"params": {name: value for name, value in params.items() if value is not None}}
        if problem.controls:
            told["x_ref"] = seen(self._x_ref, self._samples)
        if problem.controls and scenario.u_ref is not None:
            told["u_ref"] = seen(self._u_ref, self._samples[:-1])
        return told

    def _push(self, k: Any) -> Any:
        change = jnp.zeros(self._problem.nx)
        for step, push in (self._scenario.pushes or {}).items():
            entries = np.array(
                pushed_entries(self._manifest.robot, step, len(push := jnp.asarray(push)))
            )
            change = change.at[entries].add(jnp.where(k == step, push, 0).astype(change.dtype))
        return change

    def _parameters(self, k: Any) -> Any:
        return jnp.concatenate([jnp.zeros(0), *(_at(v, k).ravel() for v in self._params.values())])

    def _plant(self, k: Any, x: Any, u: Any) -> Any:
        own = self._scenario.plant
        given = own(x, u) if callable(own) else next_state(self._problem)(x, u, self._parameters(k))
        if (following := jnp.asarray(given, x.dtype)).size != x.size:
            raise JaxilityError(
                f"the plant's next state must have shape {x.shape}; got shape {following.shape}"
            )
        return following.reshape(x.shape)

    def _terms(self, k: Any, x: Any, last_u: Any, u: Any) -> tuple[Any, Any]:
        settings = self._parameters(k), _at(self._x_ref, k), _at(self._u_ref, k)
        errors, rows = terms_in_jax(self._problem)(x, last_u[: self._problem.memory], u, *settings)
        return errors.astype(x.dtype), rows.astype(x.dtype)

    def _violation(self, x: Any, rows: Any) -> Any:
        problem = self._problem
        passed = [problem.x_min - x, x - problem.x_max]
        for limits in problem.constraints.values() if rows is not None else ():
            own, rows = jnp.split(rows, [len(limits.lower)])
            passed += [] if limits.terminal else [limits.lower - own, own - limits.upper]
        return jnp.concatenate(passed).max(initial=0)


def _rows(given: Any, default: Array) -> jax.Array:
    """One, or one for each step."""
    values = jnp.asarray(default if given is None else given, float)
    return values.reshape(values.size // default.size if default.size else 1, *default.shape)


def _at(rows: Any, k: Any) -> Any:
    return rows[0] if len(rows) == 1 else rows[jnp.minimum(k, len(rows) - 1)]


def _noisy(x: Any, noise: Any) -> Any:
    return x if noise is None else x + noise.astype(x.dtype)
