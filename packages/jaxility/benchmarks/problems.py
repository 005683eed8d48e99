"""The problems that the benchmarks share, by name."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from learned import learned
from scipy.optimize import fsolve

import jaxility


class Case(NamedTuple):
    robot: Any
    options: dict[str, Any]
    scenario: jaxility.Scenario | None
    template: str | None = None

    def build(self, out: Any, target: str = "host", **options: Any) -> jaxility.Artifact:
        options = self.options | options
        return jaxility.build(
            self.robot, target=target, template=self.template, template_options=options, out=out
        )


def from_zoo(robot: str, **options: Any) -> Case:
    return Case(robot, options, None)


def constrained(horizon: int = 20) -> Case:
    """The quadrotor climbs and descends at its speed limit, pressed against a pillar."""
    pillar = jaxility.Constraint(
        lambda x, u: jnp.sum((x[:2] - np.array([1.2, 0])) ** 2), lower=1, l1=100, l2=100
    )
    speed, angle = np.where(np.arange(13) == 9, 0.5, np.inf), np.linspace(0, np.pi, 200)
    x_ref = np.tile(np.eye(13)[3], (200, 1))
    x_ref[:, 0], x_ref[:, 1] = 1.2 - 0.7 * np.cos(angle), 0.7 * np.sin(angle)
    x_ref[:100, 2] = 2.5
    options = {"x_min": -speed, "x_max": speed, "constraints": {"pillar": pillar}}
    scenario = jaxility.Scenario(np.eye(13)[3], 200, x_ref=x_ref)
    return Case("quadrotor", options | {"horizon": horizon}, scenario)


def chain(masses: int, integrator: str = "gauss") -> Case:
    """Masses on springs, hanging from a fixed point and from an end whose velocity is the input.

    After Wirsching, Bock and Diehl (2006), with the figures of acados's example. It has been swung
    for a second, and must come to rest beside a wall. There are 6 * masses + 3 states.
    """
    mass, stiffness, length, ends = 0.033, 1.0, 0.033, 3 * masses + 3

    def dynamics(x: jax.Array, u: jax.Array) -> jax.Array:
        springs = jnp.diff(x[:ends].reshape(-1, 3), axis=0, prepend=0)
        pulls = stiffness * (1 - length / jnp.linalg.norm(springs, axis=1, keepdims=True)) * springs
        acceleration = jnp.diff(pulls, axis=0) / mass - np.array([0, 0, 9.81])
        return jnp.concatenate([x[ends:], u, acceleration.ravel()])

    nx, end = ends + 3 * masses, np.array([6 * length * (masses + 1), 0, 0])
    robot = jaxility.Robot(
        "chain", dynamics, nx=nx, nu=3, dt=0.2, u_min=-1, u_max=1, integrator=integrator, substeps=2
    )

    def resting(places: np.ndarray) -> np.ndarray:
        return np.concatenate([places, end, np.zeros(3 * masses)])

    with jax.enable_x64():
        line = np.outer(np.arange(1, masses + 1) / (masses + 1), end).ravel()
        start = rest = resting(fsolve(lambda q: dynamics(resting(q), np.zeros(3))[ends:], line))
        for _ in range(5):
            start = np.asarray(robot.step(start, np.array([-1.0, 1, 1])))
    index = np.arange(nx)
    Q = np.where((ends - 3 <= index) & (index < ends), 2 * (masses + 1), 2)
    wall = np.where((index < ends) & (index % 3 == 1), -0.05, -np.inf)
    options = {"horizon": 40, "Q": Q, "R": 0.02, "x_ref": rest, "u_ref": np.zeros(3)}
    options |= {"x_min": wall, "x_l1": 0.2, "x_l2": 200}
    return Case(robot, options, jaxility.Scenario(start, 25))


def with_residual(width: int) -> Case:
    """As far as the first change of waypoint, and a little more."""
    robot, options, whole = learned(width)
    return Case(robot, options, jaxility.Scenario(whole.x0, 60, x_ref=whole.x_ref[:60]))


CASES: dict[str, Callable[[], Case]] = {
    **{name: functools.partial(from_zoo, name) for name in ("cartpole", "quadrotor", "arm6")},
    "constrained": constrained,
    "constrained100": functools.partial(constrained, 100),
    "chain33": functools.partial(chain, 5),
    "chain57": functools.partial(chain, 9),
    "chain33-rk4": functools.partial(chain, 5, "rk4"),
    "chain57-rk4": functools.partial(chain, 9, "rk4"),
    "learned64": functools.partial(with_residual, 64),
    "learned256": functools.partial(with_residual, 256),
    **{name: functools.partial(from_zoo, name) for name in ("racecar", "reactor")},
    "quadrotor-lqr": lambda: Case("quadrotor", {}, None, "LQR"),
}
