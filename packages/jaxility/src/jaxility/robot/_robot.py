from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from jaxility import _checks
from jaxility._checks import Array
from jaxility._errors import JaxilityError

MAX_SIZE = 200


@dataclass(frozen=True, eq=False, init=False)
class Robot:
    """JAX dynamics with their sizes, sample time and limits.

    `dynamics(x, u)` returns the rate of change of the state or, if `discrete`, the next state.
    With `params` it is `dynamics(x, u, params)`, and those values can be changed at run time.
    A limit is a vector or one number for all; `None` and infinities leave a side open.
    """

    name: str
    dynamics: Callable[..., Any]
    _: KW_ONLY
    nx: int
    nu: int
    dt: float
    u_min: Array
    u_max: Array
    x_min: Array
    x_max: Array
    discrete: bool
    params: Mapping[str, Array] | None

    def __init__(
        self,
        name: str,
        dynamics: Callable[..., Any],
        *,
        nx: int,
        nu: int,
        dt: float,
        u_min: ArrayLike | None = None,
        u_max: ArrayLike | None = None,
        x_min: ArrayLike | None = None,
        x_max: ArrayLike | None = None,
        discrete: bool = False,
        params: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise JaxilityError(f"name must be a line of printable text; got {name!r}")
        if not callable(dynamics):
            raise JaxilityError(f"dynamics must be a JAX function f(x, u); got {dynamics!r}")
        if not isinstance(discrete, bool):
            raise JaxilityError(f"discrete must be True or False; got {discrete!r}")
        nx, nu = _checks.integer("nx", nx, 1, MAX_SIZE), _checks.integer("nu", nu, 1, MAX_SIZE)
        fields = vars(self)
        fields.update(name=name, dynamics=dynamics, nx=nx, nu=nu, discrete=discrete)
        fields["dt"] = _checks.positive("dt", dt)
        fields["u_min"], fields["u_max"] = _checks.box("u", u_min, u_max, nu)
        fields["x_min"], fields["x_max"] = _checks.box("x", x_min, x_max, nx)
        fields["params"] = None if params is None else _parameters(params)


def _parameters(params: object) -> dict[str, Array]:
    if not isinstance(params, Mapping) or not all(isinstance(name, str) for name in params):
        raise JaxilityError(f"params must map names to numbers or arrays; got {params!r}")
    return {name: _checks.array(f"parameter {name!r}", value) for name, value in params.items()}


def default_parameters(robot: Robot) -> Array:
    return _checks.flatten(robot.params or {})


def flat_dynamics(robot: Robot) -> Callable[[Any, Any, Any], Any]:
    """The dynamics as f(x, u, p), with the parameters in one vector in the order given."""

    def dynamics(x: Any, u: Any, p: Any) -> Any:
        params = _checks.unflatten(p, robot.params or {})
        result = robot.dynamics(x, u) if robot.params is None else robot.dynamics(x, u, params)
        try:
            shape = (result := jnp.asarray(result)).shape
        except (TypeError, ValueError):
            shape = None
        if shape != (robot.nx,):
            got = f"shape {shape}" if shape is not None else f"a {type(result).__name__}"
            code = getattr(robot.dynamics, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
            raise JaxilityError(
                f"{where}the dynamics must return one array of shape ({robot.nx},), as "
                f"nx={robot.nx}; got {got}"
            )
        return result.astype(x.dtype)

    return dynamics


def sample_map(robot: Robot) -> Callable[[Any, Any, Any], Any]:
    """The state one sample later, in JAX: one classical Runge-Kutta step if continuous."""
    f, dt = flat_dynamics(robot), robot.dt

    def runge_kutta(x: Any, u: Any, p: Any) -> Any:
        # A loop, so that JAX traces and compiles the dynamics once rather than four times.
        def stage(slope: Any, reach: Any) -> tuple[Any, Any]:
            slope = f(x + reach * slope, u, p)
            return slope, slope

        reaches = jnp.array([0, dt / 2, dt / 2, dt], x.dtype)
        k1, k2, k3, k4 = lax.scan(stage, jnp.zeros_like(x), reaches)[1]
        return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    return f if robot.discrete else runge_kutta
