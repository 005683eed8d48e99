import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._base import JaxilityError, checks
from jaxility._problem import Problem
from jaxility.manifest import Manifest
from jaxility.runtime._estimate import ESTIMATE_STATUSES, estimator_of
from jaxility.runtime._library import REASONS, SOLVED, STATUSES, Instance
from jaxility.runtime._settings import Settings
from jaxility.runtime._tuning import Tuning
from jaxility.runtime.in_jax._calls import QP, REASON, SQP, STATUS, Calls
from jaxility.runtime.in_jax._derivative import plan_tangents
from jaxility.runtime.in_jax._estimate import EstimateLayout, JaxEstimate
from jaxility.runtime.in_jax._given import Given, read_settings, vector
from jaxility.runtime.in_jax._held import (
    Held,
    after_step,
    before_step,
    held_by,
    shaped_like,
    updated,
)
from jaxility.runtime.in_jax._primitive import run
from jaxpr_core import vary_alike


class JaxPlan(NamedTuple):
    x: jax.Array
    u: jax.Array


class JaxStep(NamedTuple):
    """What a `JaxController` answers to one state."""

    u: jax.Array
    """Finite and within its bounds, unless the status is that of "bad_argument"."""
    status: jax.Array
    """Its number in C, and its place in `JaxController.statuses`."""
    plan: JaxPlan
    """Its `x` and `u`, as a `Plan` has them."""
    sqp_iterations: jax.Array
    qp_iterations: jax.Array
    reason: jax.Array | None
    """With a policy, its place in `JaxController.reasons`. The policy acted if it is 0."""

    @property
    def solved(self) -> jax.Array:
        """Whether the status is "ok" or "max_iterations", so that the step has a derivative."""
        return self.status < len(SOLVED)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class JaxState:
    """A controller's warm start and settings, from one step to the next."""

    workspace: jax.Array
    settings: Held | None
    build: str = field(metadata={"static": True})


class JaxController:
    """A build's own C as a pure function. `as_jax` makes these.

    Statuses and reasons are numbers here. `statuses`, `reasons` and `estimate_statuses` have their
    names.
    """

    statuses, reasons, estimate_statuses = STATUSES, REASONS, ESTIMATE_STATUSES

    def __init__(
        self,
        c: Instance,
        manifest: Manifest,
        told: tuple[Settings, Tuning],
        problem: Problem | None,
    ) -> None:
        """`c` has just been reset, and holds what `told` remembers."""
        self.manifest, self._calls, self._threaded = manifest, Calls(c, manifest, *told), True
        self._limits = told[1].present_limits()[:2]
        self._refusal = _why_no_derivative(manifest, problem)
        self._problem = None if self._refusal else problem
        self._held = self._problem and held_by(manifest.problem, *told)
        self._build = f"{manifest.robot.name} {c.digest[:12]}{', stored' * (problem is None)}"

    def __repr__(self) -> str:
        return f"<JaxController {self.manifest.robot.name!r}: {self.manifest.problem.template}>"

    def __deepcopy__(self, _: object = None) -> "JaxController":
        return self  # it holds nothing that changes

    __copy__ = __deepcopy__

    def __reduce__(self) -> Any:
        raise JaxilityError(
            "a JaxController calls code in this process, so it cannot be pickled. Pickle the "
            "Controller, and call its `as_jax` on the other side."
        )

    def init(self, **settings: Any) -> JaxState:
        """The state before a first step, a pytree. It takes the settings that `step` does."""
        given = self._admitted(read_settings(self.manifest, settings, self._limits))
        workspace, held = jax.tree.map(jnp.asarray, (self._calls.workspace, self._held))
        if given:
            operands = [workspace, *self._calls.operands(given)]
            (workspace,) = run(self._calls.to_set(given), operands, float)
        return JaxState(workspace, held and shaped_like(updated(held, given), held), self._build)

    def observe(
        self, state: JaxState, y: Any, *, u: Any = None, params: Any = None
    ) -> tuple[JaxEstimate, JaxState]:
        """As `Controller.observe`, with the state for the step."""
        self._check(state)
        record = self.manifest.problem
        y = vector("y", y, len(estimator_of(record).noise))
        given = read_settings(self.manifest, {"params": params})
        if u is not None:
            given["applied", 0] = vector("u", u, record.nu)[None]
        (y, given), layout = self._admitted((y, given)), EstimateLayout(record)
        script = self._calls.to_observe(given, layout, threaded=self._threaded)
        workspace, *results = run(
            script, [state.workspace, y, *self._calls.operands(given)], y.dtype
        )
        return layout.read(*results), JaxState(workspace, None, self._build)

    def step(
        self,
        state: JaxState,
        x: Any = None,
        *,
        action: Any = None,
        action_age: int = 0,
        **settings: Any,
    ) -> tuple[JaxStep, JaxState]:
        """The input for the measured state or else the estimate, and the state for the next step.

        The settings are `x_ref`, `u_ref`, `Q`, `R`, `Q_terminal`, `R_rate`, `x_min`, `x_max`,
        `u_min` and `u_max`. Five more map names to values: `params`, the costs' `weights` and
        `terminal_weights`, and the constraints' `lower` and `upper`. Each may have a row for each
        stage. Whatever is left out keeps its last value.
        """
        self._check(state)
        record = self.manifest.problem
        if not record.controls:
            raise JaxilityError(
                "this build is an estimator alone, so it has no step; use `observe`"
            )
        if not (measured := x is not None) and record.estimator is None:
            raise JaxilityError("step needs the state x, as this build has no estimator")
        x = x if measured else np.zeros(record.nx)
        x, given = vector("x", x, record.nx), read_settings(self.manifest, settings)
        held = state.settings
        if held and self._problem:
            held = before_step(self._problem, updated(held, given))
        age = checks.integer("action_age", action_age, 0, 2**31 - 1)
        if action is not None:
            if record.composition is None:
                raise JaxilityError(
                    "this build has no guard for an action; build with a composition"
                )
            given["action", 0] = vector("action", action, record.nu)[None]

        x, given = self._admitted((x, given))
        advance, operands = self._advance(given, age, measured), self._calls.operands(given)
        workspace, counts, u, *plan = advance(state.workspace, operands, (x, held))
        if held and state.settings:
            taken = counts[STATUS] < STATUSES.index("bad_argument")
            leaves, tree = jax.tree.flatten(shaped_like(after_step(held, u, taken), state.settings))
            held = jax.tree.unflatten(tree, vary_alike(workspace, *leaves)[1:])
        reason = counts[REASON] if record.composition else None
        step = JaxStep(u, counts[STATUS], JaxPlan(*plan), counts[SQP], counts[QP], reason)
        return step, JaxState(workspace, held, self._build)

    def _on_one_thread(self) -> "JaxController":
        """For a caller that keeps the cores busy itself."""
        alone = object.__new__(JaxController)
        vars(alone).update(vars(self), _threaded=False)
        return alone

    def _admitted[T](self, arguments: T) -> T:
        """Where there is no derivative, asking for one is an error, and never a zero."""
        if self._refusal is None:
            return arguments

        def refuse(*_: Any) -> Any:
            raise JaxilityError(self._refusal)

        same = jax.custom_jvp(lambda given: given)
        same.defjvp(refuse, symbolic_zeros=True)
        admitted: T = same(arguments)
        return admitted

    def _advance(self, given: Given, age: int, measured: bool) -> Any:
        calls, layout = self._calls, self._calls.results
        shapes: Any = {key: np.broadcast_to(0, value.shape) for key, value in given.items()}
        script = functools.partial(
            calls.to_step, shapes, age, threaded=self._threaded, measured=measured
        )

        @jax.custom_jvp
        def advance(workspace: Any, operands: list[Any], inputs: Any) -> Any:
            x = inputs[0]
            workspace, reals, counts = run(
                script(multipliers=False), [workspace, x, *operands], x.dtype
            )
            return workspace, counts, *layout.read(reals, "input", "x", "u")

        def rule(primals: Any, tangents: Any) -> Any:
            assert self._problem is not None
            workspace, operands, inputs = primals
            workspace, reals, counts = run(
                script(multipliers=True), [workspace, inputs[0], *operands], inputs[0].dtype
            )
            dx, du = plan_tangents(self._problem, layout, (reals, counts), inputs, tangents[2])
            none = (jax.custom_derivatives.zero_from_primal(v, True) for v in (workspace, counts))
            return (workspace, counts, *layout.read(reals, "input", "x", "u")), (
                *none,
                du[0],
                dx,
                du,
            )

        advance.defjvp(rule, symbolic_zeros=True)
        return advance

    def _check(self, state: object) -> None:
        if not isinstance(state, JaxState):
            raise JaxilityError(
                "step takes the state from `init` or from the last step, and then x; got a "
                f"{type(state).__name__} first"
            )
        if state.build != self._build:
            raise JaxilityError(
                f"that state is of another controller ({state.build}, and not {self._build}); "
                "start from this one's `init`"
            )
        own, given = self._calls.workspace, state.workspace
        if (given.shape, given.dtype) != (own.shape, own.dtype):
            raise JaxilityError(
                f"a state's workspace is {own.dtype}{list(own.shape)}; got "
                f"{given.dtype}{list(given.shape)}. Step a batch of states under `jax.vmap`."
            )


def _why_no_derivative(manifest: Manifest, problem: Problem | None) -> str | None:
    if problem is None:
        return (
            "a derivative needs the robot's JAX model, which a stored or pickled controller lacks. "
            "Use `as_jax` of the Artifact that `build` returns: the same arguments give the same "
            "binary."
        )
    if problem.hierarchy:
        return f"{problem.template} has no derivative; compare settings with `jaxility.campaign`"
    if problem.estimation:
        return (
            "an estimator's gate and its window have no derivative. Differentiate or tune a build "
            "without the estimator, or compare settings with `jaxility.campaign`."
        )
    if problem.method.shifts:
        return (
            "a plan that moves on with a schedule of contacts, as WholeBodyMPC's and a gait's do, "
            "has no derivative here. Differentiate a CentroidalMPC without a gait, or compare "
            "settings with `jaxility.campaign`."
        )
    if manifest.problem.composition:
        return (
            "the guard of a build with a policy switches between two inputs, so it has no "
            "derivative. Build the controller without the policy to differentiate it."
        )
    return None
