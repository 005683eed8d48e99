"""Dynamics as the back ends take them."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import casadi as ca
import jax
import jax.numpy as jnp
import numpy as np

from jaxility._checks import Array
from jaxility._errors import JaxilityError, ModelWarning
from jaxility.lowering._lower import Lowered, lower
from jaxility.robot._robot import Robot, default_parameters, flat_dynamics, sample_map


@dataclass(frozen=True, eq=False)
class Model:
    value: ca.Function
    """f(x, u, p): the rate of change of the state or, if `discrete`, the next state."""
    jacobian: ca.Function
    """df/d(x, u), sparse. It honours custom derivatives, so never differentiate `value`."""
    discrete: bool
    dt: float
    substeps: int
    in_jax: Callable[[Any, Any, Any], Any]
    """The next state as JAX computes it, to check compiled code against."""
    lowered: Lowered
    """The robot's own dynamics, from which the rest is derived."""

    @staticmethod
    def of(robot: Robot) -> "Model":
        sizes = robot.nx, robot.nu, default_parameters(robot).size
        lowered = lower(flat_dynamics(robot), *map(np.zeros, sizes), differentiate=2)
        if not any(j >= robot.nx for j in lowered.jacobian.sparsity_out(0).get_col()):
            text = f"{robot.name}: the dynamics have no slope in u, so the controller cannot steer"
            warnings.warn(text, ModelWarning, stacklevel=2)
        return Model(
            lowered.function,
            lowered.jacobian,
            robot.discrete,
            robot.dt,
            robot.substeps,
            sample_map(robot),
            lowered,
        )

    def chain(self, jacobians: Sequence[ca.SX]) -> ca.SX:
        """[A B] of one integrator step, from the Jacobian at each of its evaluations."""
        if self.discrete:
            return jacobians[0]
        (nx, nz), h = jacobians[0].shape, self.dt / self.substeps
        slopes = [jacobians[0]]
        for jacobian, reach in zip(jacobians[1:], (0.5, 0.5, 1), strict=True):
            slopes.append(jacobian + (reach * h * jacobian[:, :nx]) @ slopes[-1])
        k1, k2, k3, k4 = slopes
        return ca.SX.eye(nz)[:nx, :] + h / 6 * (k1 + k4 + 2 * (k2 + k3))

    def sample(self, x: ca.SX, u: ca.SX, p: ca.SX) -> tuple[ca.SX, ca.SX]:
        """The next state and [A B], as expressions."""
        if self.discrete:
            return self.value(x, u, p), self.jacobian(x, u, p)
        nx, h = x.numel(), self.dt / self.substeps
        whole = ca.SX.eye(nx + u.numel())
        for _ in range(self.substeps):
            points, slopes = [x], [self.value(x, u, p)]
            for reach in (0.5, 0.5, 1):
                points.append(x + reach * h * slopes[-1])
                slopes.append(self.value(points[-1], u, p))
            x = x + h / 6 * (slopes[0] + slopes[3] + 2 * (slopes[1] + slopes[2]))
            AB = self.chain([self.jacobian(point, u, p) for point in points])
            whole = ca.vertcat(AB @ whole, whole[nx:, :])
        return x, whole[:nx, :]

    def substeps_needed(self, x: Array, u: Array, p: Array) -> int:
        """At this point, for Runge-Kutta not to blow up what really decays. Zero if it does not."""
        slope = self.jacobian(x, u, p).full()[:, : len(x)]
        if self.discrete or not np.isfinite(slope).all():
            return 0
        rates = np.linalg.eigvals(slope)
        h = rates[rates.real < 1e-9 * np.abs(rates)] * self.dt / self.substeps
        unstable = np.abs(1 + h + h**2 / 2 + h**3 / 6 + h**4 / 24) > 1 + 1e-6
        return math.ceil(np.abs(h).max() * self.substeps / 2) if unstable.any() else 0

    def linearised(self, x_op: Array, u_op: Array, parameters: Array) -> "Model":
        """The discrete model that matches this one to first order at an operating point."""
        x, u, p = self.value.sx_in()
        centre, AB = self.sample(ca.SX(x_op), ca.SX(u_op), p)
        AB = ca.sparsify(AB)
        value = ca.Function("value", [x, u, p], [centre + AB @ ca.vertcat(x - x_op, u - u_op)])
        if not value(x_op, u_op, parameters).is_regular():
            raise JaxilityError(
                f"the dynamics or their derivatives are not finite at the operating point "
                f"x = {x_op.tolist()}, u = {u_op.tolist()}. Choose another with x_op and u_op."
            )

        def in_jax(x: Any, u: Any, p: Any) -> Any:
            at = jnp.asarray(x_op, x.dtype), jnp.asarray(u_op, x.dtype), p
            return self.in_jax(*at) + jax_jacobian(self.in_jax, *at) @ jnp.append(
                x - at[0], u - at[1]
            )

        jacobian = ca.Function("jacobian", [x, u, p], [AB])
        return replace(
            self, value=value, jacobian=jacobian, discrete=True, substeps=1, in_jax=in_jax
        )


def jax_jacobian(step: Callable[[Any, Any, Any], Any], x: Any, u: Any, p: Any) -> Any:
    """[A B] as JAX computes it."""
    try:
        return jnp.hstack(jax.jacfwd(step, (0, 1))(x, u, p))
    except TypeError:  # a custom_vjp has no forward mode
        return jnp.hstack(jax.jacrev(step, (0, 1))(x, u, p))
