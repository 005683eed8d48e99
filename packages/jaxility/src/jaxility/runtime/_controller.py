import array
import copy
import ctypes
import functools
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxility._base import Array, JaxilityError, checks
from jaxility.compose import input_sizes
from jaxility.manifest import Manifest
from jaxility.runtime._estimate import Estimate, Estimating
from jaxility.runtime._library import REASONS, STATUSES, Instance, pointer
from jaxility.runtime._plan import Plan, PlanReader
from jaxility.runtime._settings import Settings, narrow
from jaxility.runtime._tuning import Call, Stages, Tuning
from jaxility.targets import why_not_here

if TYPE_CHECKING:
    from jaxility._problem import Problem
    from jaxility.runtime.in_jax import JaxController


@dataclass(frozen=True, eq=False)
class Step:
    """What a controller answers to one state."""

    u: Array
    """The input. It is finite and within its bounds, whatever the status."""
    status: str
    """"ok", or a name that says what went wrong. It is the controller's, whichever path acted."""
    reason: str | None = None
    """With a policy: "accepted", or a name that says why it did not act. Otherwise `None`."""

    @property
    def path(self) -> str:
        """Whose input `u` is: "policy" or "controller"."""
        return path_of(self.reason)


class Footing(NamedTuple):
    """What a gait asked of a step. Each field has a row for each stage."""

    x_ref: Array
    """The state's reference."""
    contact: Array
    """1 for each foot that stands, and 0 for each in the air."""
    feet: Array
    """Where each should be."""


def path_of(reason: str | None) -> str:
    return "policy" if reason == "accepted" else "controller"


class Controller:
    """A compiled controller, running in this process. `load` makes these.

    A call that raises has changed nothing. The arrays that a call returns are yours: no later call
    writes to them.

    One of the native back end can be copied and pickled, with its settings and its warm start. A
    pickle holds the binary, and is not verified as a build folder is.
    """

    def __init__(
        self, libraries: Sequence[bytes], manifest: Manifest, model: "Problem | None" = None
    ) -> None:
        """`model` is what it was built from, which only a derivative needs."""
        self.manifest, self._model = manifest, model
        self._problem = problem = manifest.problem
        self._c = Instance(libraries, manifest.sources.prefix, manifest.chain.sources)
        settings = Settings(manifest)
        self._recall(settings, Tuning(problem, settings.reals), problem.step_budget)
        self._lock = threading.Lock()  # ctypes lets other threads run during a call

        # A step can take less time than NumPy does to find an array's address, so these stay.
        self._step = self._c.bind("step") if problem.controls else _no_step
        self._u = self._empty(problem.nu)
        self._to_u, self._path = pointer(self._u), np.zeros(2, np.intc)
        self._get_path = problem.composition and self._c.bind("get_path", *self._path[:, None])

    def __repr__(self) -> str:
        return f"<Controller {self.manifest.robot.name!r}: {self._problem.template}>"

    def __copy__(self) -> "Controller":
        """Another with the same settings and warm start, which goes its own way from here."""
        twin = Controller(self._c.libraries, self.manifest, self._model)
        twin.__setstate__(self.__getstate__())
        return twin

    def __deepcopy__(self, memo: object) -> "Controller":
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._c.libraries, self.manifest), self.__getstate__()

    def __getstate__(self) -> tuple[bytes, Any]:
        if self.manifest.target.dependency:
            raise TypeError(f"{self._uses_heap} be copied or pickled; load another from its build")
        with self._lock:
            told = self._settings, self._tuning, self._budget
            return self._c.contents(), copy.deepcopy(told, {id(self._problem): self._problem})

    def __setstate__(self, state: tuple[bytes, Any]) -> None:
        self._c.restore(state[0])
        self._recall(*state[1])

    def as_jax(self) -> "JaxController":
        """This very code as a pure function, whose `init` has the present settings and no plan."""
        from jaxility.runtime.in_jax import JaxController  # nothing else here needs JAX

        if self.manifest.target.dependency:
            raise JaxilityError(f"{self._uses_heap} run inside JAX; build with the native one")
        twin = copy.copy(self)
        twin.reset()
        return JaxController(twin._c, self.manifest, (twin._settings, twin._tuning), self._model)

    @property
    def _uses_heap(self) -> str:
        return f"the {self._problem.backend} back end uses the heap, so its controller cannot"

    def _recall(self, settings: Settings, tuning: Tuning, budget: tuple[int | None, ...]) -> None:
        self._settings, self._tuning, self._budget = settings, tuning, budget
        self._change = settings.change_in_bulk if self._c.version >= 2 else settings.change

    def step(
        self,
        x: ArrayLike | None = None,
        *,
        x_ref: ArrayLike | None = None,
        u_ref: ArrayLike | None = None,
        params: Mapping[str, ArrayLike] | None = None,
        action: ArrayLike | None = None,
        action_age: int = 0,
    ) -> Step:
        """The input for the measured state `x`, or else for the estimate.

        A setting that is left out keeps its last value. A reference or a parameter is one value, or
        one for each stage. That is `horizon` rows for `u_ref`, and `horizon + 1` for the rest.

        `action` is a policy's, computed outside from the state of `action_age` steps ago. It goes
        through the guard, and from then until `reset` no compiled policy runs.
        """
        with self._lock:
            try:
                state = self._state(x)
                offer, reason = None if action is None else self._offer(action, action_age), None
                if x_ref is not None or u_ref is not None or params is not None:
                    self._apply(self._change(x_ref, u_ref, params))
            except JaxilityError:
                _refuse_traced(x, x_ref, u_ref, params, action)
                raise
            if offer:
                self._c.call("set_action", *offer)
            if status := self._step(state, self._to_u):
                self._c.accepted("step", STATUSES[status])
            if self._get_path:
                self._get_path()
                reason = REASONS[self._path[1]]
            return Step(self._u.astype(float), STATUSES[status], reason)

    def _state(self, x: object) -> bytes | None:
        problem = self._problem
        if x is None or self._step is _no_step:
            if not problem.controls:
                _no_step()
            if problem.estimator:
                return None
            raise JaxilityError("step needs the state x, as this build has no estimator")
        given = checks.borrowed_vector("x", x, problem.nx, finite=False)
        # Unlike NumPy, `array` overflows to infinity with no warning to be silenced first.
        wide = problem.precision == "float64"
        return (given if wide else array.array("f", given.tolist())).tobytes()

    def observe(
        self,
        y: ArrayLike,
        *,
        u: ArrayLike | None = None,
        params: Mapping[str, ArrayLike] | None = None,
    ) -> Estimate:
        """Predict with the last input, except at the first sample, and then correct with `y`.

        A NaN is an entry that was not measured. `u` is the input that the machine was last given,
        if that is not the last step's. `params` count from this sample on.
        """
        with self._lock:
            try:
                measured, calls = self._estimating.measurement(y, u)
                calls += [] if params is None else self._change(None, None, params)
            except JaxilityError:
                _refuse_traced(y, u, params)
                raise
            self._apply(calls)
            self._c.call("observe", measured)
            return self._estimating.read()

    def estimate(self) -> Estimate:
        """The present estimate."""
        with self._lock:
            return self._estimating.read()

    def set_estimate(
        self,
        *,
        x: ArrayLike | None = None,
        params: Mapping[str, ArrayLike] | None = None,
        covariance: ArrayLike | Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Change those given, both now and as the start that `reset` goes back to."""
        with self._lock:
            self._c.call("set_estimate", *self._estimating.estimate(x, params, covariance))

    def set_noise(
        self,
        *,
        noise: ArrayLike | None = None,
        process_noise: ArrayLike | Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Change those given of the estimator's two covariances."""
        with self._lock:
            self._c.call("set_noise", *self._estimating.noises(noise, process_noise))

    @functools.cached_property
    def _estimating(self) -> Estimating:
        return Estimating(self._c, self._problem, self._settings.reals)

    def reset(self) -> None:
        """Forget the plan, the inputs sent, any action and the estimate. All settings stay.

        The next step starts every stage at its state and `u_ref`.
        """
        with self._lock:
            self._c.call("reset")

    def set_weights(
        self,
        *,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        Q_terminal: ArrayLike | None = None,
        R_rate: ArrayLike | None = None,
        stages: Stages = None,
    ) -> None:
        """Change those given. `Q_terminal` follows `Q` until it is given itself.

        Here and in each setter, `stages` is an index or a slice into the rows of `plan().x`, or of
        `plan().u` for what concerns the input. `Q` at the last is `Q_terminal`.
        """
        self._needs_horizon("Q or R; set the parameter reference_weight")
        with self._lock:
            self._apply(calls := self._tuning.weights(Q, R, Q_terminal, R_rate, stages))
            self._tuning.remember(calls)

    def set_cost(
        self,
        name: str,
        *,
        weight: ArrayLike | None = None,
        terminal_weight: ArrayLike | None = None,
        stages: Stages = None,
    ) -> None:
        """Change the weights given of a cost, an objective or a task."""
        self._needs_horizon(f"costs; set the parameter {name}_weight")
        with self._lock:
            self._apply(calls := self._tuning.cost(name, weight, terminal_weight, stages))
            self._tuning.remember(calls)

    def set_bounds(
        self,
        *,
        x_min: ArrayLike | None = None,
        x_max: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        x_l1: ArrayLike | None = None,
        x_l2: ArrayLike | None = None,
        stages: Stages = None,
    ) -> None:
        """Change those given. An infinity opens a side, and in `x_l1` makes a bound hard."""
        if x_l1 is not None or x_l2 is not None:
            self._needs_horizon("soft limits")
        with self._lock:
            self._apply(self._tuning.bounds((x_min, x_max), (u_min, u_max), (x_l1, x_l2), stages))

    def set_constraint(
        self,
        name: str,
        *,
        lower: ArrayLike | None = None,
        upper: ArrayLike | None = None,
        l1: ArrayLike | None = None,
        l2: ArrayLike | None = None,
        stages: Stages = None,
    ) -> None:
        """Change those given. An infinity opens a side, and in `l1` makes the constraint hard."""
        if l1 is not None or l2 is not None:
            self._needs_horizon("soft limits")
        with self._lock:
            self._apply(self._tuning.constraint(name, (lower, upper), (l1, l2), stages))

    def set_plan(self, *, x: ArrayLike | None = None, u: ArrayLike | None = None) -> None:
        """Start the next step from this guess, which has the shapes of `plan().x` and `plan().u`.

        Without `x`, the states are where the inputs lead. Without `u`, those are the reference.
        """
        self._needs_horizon("plan to start from")
        guess = self._settings.guess(x, u)
        with self._lock:
            self._c.call("set_plan", *guess)

    def set_budget(
        self, *, iterations: float | None = None, qp_iterations: float | None = None
    ) -> None:
        """End each step after so many iterations of SQP, or of its QPs in all, with a usable input
        and the status "max_iterations". Change those given; infinity lifts one."""
        given = {"iterations": iterations, "qp_iterations": qp_iterations}
        with self._lock:
            first, second = (
                kept if new is None else checks.budget(name, new)
                for kept, (name, new) in zip(self._budget, given.items(), strict=True)
            )
            self._c.call("set_budget", first or checks.UNLIMITED, second or checks.UNLIMITED)
            self._budget = first, second

    def plan(self) -> Plan:
        """The last step's plan. The present settings judge it, so take it before changing them."""
        with self._lock:
            return self._reader.read()

    @functools.cached_property
    def _reader(self) -> PlanReader:
        return PlanReader(self._c, self._problem)

    def gain(self) -> Array:
        """du/dx of the last step, so that `u + gain @ (x_now - x)` can run until the next."""
        self._needs_horizon("gain; call its step at the higher rate")
        gain = self._empty(self._problem.nu, self._problem.nx)
        with self._lock:
            if self._c.attempt("get_gain", gain) != "ok":
                raise JaxilityError("there is no gain: it takes a step that has just made a plan")
        return gain.astype(np.float64)

    def footing(self) -> Footing:
        """What the gait asked of each stage of the last step.

        That is its `x_ref`, its `contact`, with 1 for each foot that stands, and where its `feet`
        should be.
        """
        problem = self._problem
        if not problem.gaits:
            raise JaxilityError("this build has no gait; give the option `gait`")
        stages, feet = problem.horizon + 1, problem.gaits[0].shape[0] // 2
        rows = [self._empty(stages, *shape) for shape in ((problem.nx,), (feet,), (feet, 3))]
        with self._lock:
            for k, own in enumerate(zip(*rows, strict=True)):
                if self._c.attempt("get_gait", k, *own) != "ok":
                    raise JaxilityError("the gait has yet to see a state; take a step first")
        return Footing(*(values.astype(np.float64) for values in rows))

    def recording(self) -> bytes:
        """The flight recorder's last steps, for `replay`, as `NAME_get_recording` gives them."""
        self._needs_recorder()
        with self._lock:
            return self._c.recording()

    def set_time(self, nanoseconds: int) -> None:
        """Tell the flight recorder the time of the next step, as from `time.time_ns()`."""
        self._needs_recorder()
        time = ctypes.c_longlong(checks.integer("nanoseconds", nanoseconds, 0, 2**63 - 1))
        with self._lock:
            self._c.bind("set_time")(time)

    def _needs_recorder(self) -> None:
        if self._problem.recorder is None:
            raise JaxilityError("this build has no flight recorder; give `build` a `recorder`")

    def predict(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array, Array]:
        """The model's next state, and its derivatives by `x` and by `u`."""
        self._needs_horizon("model to predict with; plan().x[1] is where its own input leads")
        nx, nu = self._problem.nx, self._problem.nu
        following, A, B = self._empty(nx), self._empty(nx, nx), self._empty(nx, nu)
        with self._lock:
            self._c.call(
                "predict", self._vector("x", x, nx), self._vector("u", u, nu), following, A, B
            )
        return following.astype(np.float64), A.astype(np.float64), B.astype(np.float64)

    def evaluate_policy(self, *inputs: ArrayLike) -> Array:
        """The compiled policy's action for its inputs, with no guard."""
        composition = self._problem.composition
        if composition is None or composition.policy is None:
            raise JaxilityError("this build has no compiled policy")
        sizes = input_sizes(composition.inputs, self._problem.nx, self._problem.nu)
        if len(inputs) != len(sizes):
            raise JaxilityError(f"the policy takes {', '.join(sizes)}; got {len(inputs)} arguments")
        pairs = zip(sizes.items(), inputs, strict=True)
        parts = [checks.vector(name, given, size, finite=False) for (name, size), given in pairs]
        action = np.zeros(self._problem.nu, np.float32)
        with self._lock:
            self._c.call("evaluate_policy", narrow(np.concatenate(parts), "float32"), action)
        return action.astype(np.float64)

    def _needs_horizon(self, what: str) -> None:
        if self._problem.instantaneous:
            raise JaxilityError(f"{self._problem.template} is instantaneous, and has no {what}")

    def _offer(self, action: object, age: object) -> tuple[bytes, int]:
        if self._problem.composition is None:
            raise JaxilityError("this build has no guard for an action; build with a composition")
        age = checks.integer("action_age", age, 0, 2**31 - 1)
        return self._vector("action", action, self._problem.nu).tobytes(), age

    def _apply(self, calls: Iterable[Call]) -> None:
        for call in calls:
            self._c.call(*call)

    def _vector(self, what: str, given: object, size: int) -> NDArray[Any]:
        return narrow(checks.vector(what, given, size, finite=False), self._problem.precision)

    def _empty(self, *shape: int) -> NDArray[Any]:
        return np.zeros(shape, self._problem.precision)


def _no_step(*_: object) -> int:
    raise JaxilityError("this build is an estimator alone, so it has no step; use `observe`")


def estimator_model(controller: Controller, z: Array, u: Array) -> list[Array]:
    """The next values and the measurement, each followed by its slopes."""
    return controller._estimating.model(z, u)


def _unpickled(libraries: Sequence[bytes], manifest: Manifest) -> Controller:
    if reason := why_not_here(manifest.target.profile):
        raise JaxilityError(f"cannot unpickle this controller: {reason}")
    return Controller(libraries, manifest)


def _refuse_traced(*arguments: object) -> None:
    jax = sys.modules.get("jax")
    if jax and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments)):
        raise JaxilityError(
            "Controller.step was given a traced value, but it keeps its warm start outside JAX. "
            "Under jit, vmap, scan or grad, use `mpc = controller.as_jax()`, `state = mpc.init()` "
            "and `step, state = mpc.step(state, x)`."
        ) from None


def linearisation(controller: Controller, x: Array, u: Array, params: Mapping[str, Array]) -> Array:
    """A row for each next state, the stage cost and each constraint: its value, then its
    derivatives. The controller keeps these parameters."""
    problem = controller._problem
    controller._apply(controller._settings.change(None, None, params))
    count = 1 + sum(len(constraint.lower) for constraint in problem.constraints)
    values, slopes = controller._empty(count), controller._empty(count, problem.nx + problem.nu)
    controller._c.call("evaluate", *(narrow(v, problem.precision) for v in (x, u)), values, slopes)
    return np.vstack([np.column_stack(controller.predict(x, u)), np.column_stack([values, slopes])])
