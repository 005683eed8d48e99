import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxility import _checks
from jaxility._checks import Array
from jaxility.manifest._records import Manifest
from jaxility.runtime._library import Instance
from jaxility.runtime._settings import Settings, narrow

_VARIABLES: tuple[Literal["x", "u"], ...] = ("x", "u")


@dataclass(frozen=True, eq=False)
class Step:
    u: Array
    """Finite and within its bounds, whatever the status."""
    status: str
    """"ok", or a name that says what went wrong."""


@dataclass(frozen=True, eq=False)
class Plan:
    """What the last step predicted, and the work that it took."""

    x: Array
    u: Array
    cost: float
    sqp_iterations: int
    qp_iterations: int


class Controller:
    """A compiled controller, running in this process. `load` makes these."""

    def __init__(self, binary: bytes, manifest: Manifest) -> None:
        self.manifest = manifest
        self._problem = problem = manifest.problem
        self._c = Instance(binary, manifest.sources.prefix, manifest.chain.sources)
        self._settings = Settings(problem)
        self._boxes: dict[str, tuple[object, object]] = {v: problem.box(v) for v in _VARIABLES}
        self._lock = threading.Lock()  # ctypes lets other threads run during a call

    def __repr__(self) -> str:
        return f"<Controller {self.manifest.robot.name!r}: {self._problem.template}>"

    def step(
        self,
        x: ArrayLike,
        *,
        x_ref: ArrayLike | None = None,
        u_ref: ArrayLike | None = None,
        params: Mapping[str, ArrayLike] | None = None,
    ) -> Step:
        """The input for the measured state. Whatever is left out keeps its last value."""
        state, u = self._vector("x", x, self._problem.nx), self._empty(self._problem.nu)
        with self._lock:
            for setter, stage, values in self._settings.change(x_ref, u_ref, params):
                self._c.call(setter, *(() if stage is None else (stage,)), values)
            status = self._c.call("step", state, u)
        return Step(u.astype(np.float64), status)

    def reset(self) -> None:
        """Forget the plan. References, parameters, weights and bounds stay as they are."""
        with self._lock:
            self._c.call("reset")

    def set_weights(
        self,
        *,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        Q_terminal: ArrayLike | None = None,
    ) -> None:
        """Change those given. Unlike at build time, `Q_terminal` does not follow `Q`."""
        nx, nu = self._problem.nx, self._problem.nu
        matrices = [
            None
            if given is None
            else self._settings.reals(name, _checks.weight(name, given, n, definite=name == "R"))
            for name, given, n in (("Q", Q, nx), ("R", R, nu), ("Q_terminal", Q_terminal, nx))
        ]
        with self._lock:
            self._c.call("set_weights", *matrices)

    def set_bounds(
        self,
        *,
        x_min: ArrayLike | None = None,
        x_max: ArrayLike | None = None,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
    ) -> None:
        """Change those given. An infinity opens a side."""
        problem, boxes = self._problem, {}
        with self._lock:
            for v, size, given in (
                ("x", problem.nx, (x_min, x_max)),
                ("u", problem.nu, (u_min, u_max)),
            ):
                low, high = (
                    old if new is None else new
                    for old, new in zip(self._boxes[v], given, strict=True)
                )
                boxes[v] = _checks.box(v, low, high, size)
            u_box = _checks.inward(*boxes["u"], problem.precision)
            sides = [self._settings.reals("a bound", side) for side in (*boxes["x"], *u_box)]
            self._c.call("set_state_bounds", *sides[:2])
            self._c.call("set_input_bounds", *sides[2:])
            self._boxes.update(boxes)

    def plan(self) -> Plan:
        problem = self._problem
        x, u = (
            self._empty(problem.horizon + 1, problem.nx),
            self._empty(problem.horizon, problem.nu),
        )
        cost, counts = self._empty(1), np.zeros(2, np.intc)
        with self._lock:
            for getter, rows in (("get_predicted_state", x), ("get_predicted_input", u)):
                for stage, row in enumerate(rows):
                    self._c.call(getter, stage, row)
            self._c.call("get_cost", cost)
            self._c.call("get_iterations", counts[:1], counts[1:])
        return Plan(x.astype(np.float64), u.astype(np.float64), float(cost[0]), *counts.tolist())

    def predict(self, x: ArrayLike, u: ArrayLike) -> tuple[Array, Array, Array]:
        """The model's next state, and its derivatives by `x` and by `u`."""
        nx, nu = self._problem.nx, self._problem.nu
        following, A, B = self._empty(nx), self._empty(nx, nx), self._empty(nx, nu)
        with self._lock:
            self._c.call(
                "predict", self._vector("x", x, nx), self._vector("u", u, nu), following, A, B
            )
        return following.astype(np.float64), A.astype(np.float64), B.astype(np.float64)

    def _vector(self, what: str, given: object, size: int) -> NDArray[Any]:
        return narrow(_checks.vector(what, given, size, finite=False), self._problem.precision)

    def _empty(self, *shape: int) -> NDArray[Any]:
        return np.zeros(shape, self._problem.precision)
