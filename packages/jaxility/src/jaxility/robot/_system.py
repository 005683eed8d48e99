"""Dynamics with their sizes, sample time and limits."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, checks, choose, unknown
from jaxility.lowering import Lowered, lower
from jaxility.robot import _choice
from jaxility.robot._equations import Equations, Residual
from jaxility.robot._integrator import INTEGRATORS, Collocation, Integrator, sample_map
from jaxility.robot._stiffness import MAX_SUBSTEPS, Region
from jaxility.robot.rigid import Origin

MAX_SIZE = 200
BASE_POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")
BASE_VELOCITY = ("vx", "vy", "vz", "wx", "wy", "wz")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ControlSystem:
    """What every robot is, wherever it comes from. `Robot` describes the arguments."""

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
    soft_limits: bool
    quaternions: tuple[int, ...]
    state_names: tuple[str, ...]
    input_names: tuple[str, ...]
    _origin: Origin | None
    _given_substeps: int | None
    _given_integrator: str
    _least_substeps: int = 1
    _z_guess: tuple[float, ...] = ()
    _outputs: ClassVar[str] = ""
    """Their name among the `params` of a cost or a constraint."""
    _needs_residual: ClassVar[bool] = False
    _signless: ClassVar[tuple[int, ...]] = ()
    """Further quaternions, whose error is entry by entry from the reference's nearer sign."""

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
        integrator: str = "auto",
        substeps: int | None = None,
        soft_limits: bool = False,
        quaternions: Sequence[int] = (),
        state_names: Sequence[str] | None = None,
        input_names: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise JaxilityError(f"name must be a line of printable text; got {name!r}")
        if not callable(dynamics):
            raise JaxilityError(f"dynamics must be a JAX function f(x, u); got {dynamics!r}")
        nx, nu = checks.integer("nx", nx, 1, MAX_SIZE), checks.integer("nu", nu, 1, MAX_SIZE)
        fields = vars(self)
        fields.update(name=name, dynamics=dynamics, nx=nx, nu=nu, _origin=None)
        fields["discrete"] = checks.flag("discrete", discrete)
        fields["soft_limits"] = checks.flag("soft_limits", soft_limits)
        if substeps is not None:
            substeps = checks.integer("substeps", substeps, 1, 1 if discrete else MAX_SUBSTEPS)
        fields["_given_substeps"] = substeps
        fields["_given_integrator"] = choose("integrator", integrator, ("auto", *INTEGRATORS))
        if discrete and fields["_given_integrator"] != "auto":
            raise JaxilityError(f"a discrete robot has no integrator; got {integrator!r}")
        fields["quaternions"] = _quaternions(quaternions, nx)
        fields["state_names"] = _names("state_names", state_names, "x", nx)
        fields["input_names"] = _names("input_names", input_names, "u", nu)
        fields["dt"] = checks.positive("dt", dt)
        fields["u_min"], fields["u_max"] = checks.box("u", u_min, u_max, nu)
        fields["x_min"], fields["x_max"] = checks.box("x", x_min, x_max, nx)
        fields["params"] = None if params is None else checks.named_arrays(params)

    @property
    def integrator(self) -> str | None:
        """The one that `step` takes. A build chooses again, by its own bounds and references."""
        return self._integrator.name if self._integrator else None

    @property
    def substeps(self) -> int:
        """How many of the integrator's steps `step` takes."""
        return self._integrator.substeps if self._integrator else 1

    @functools.cached_property
    def _integrator(self) -> Integrator | None:
        if self.discrete:
            return None
        request = _request(self)
        first = replace(request.methods[0], substeps=request.substeps or 1)
        if request.substeps and len(request.methods) == 1:
            return first
        choice = self._if_it_lowers(lambda: _choice.choose(request, own_region(self)))
        # If it cannot be built, no controller's model is to be matched.
        return choice.integrator if choice else first

    def _if_it_lowers[T](self, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except (JaxilityError, jax.errors.TracerArrayConversionError):
            return None

    @property
    def _with_outputs(self) -> Lowered | None:
        """For a discrete robot whose costs and constraints read what its dynamics work out on the
        way: from (x, u, p) to the next state, and then those `_outputs`."""
        return None

    def _residual(self, v: Any, u: Any, p: Any) -> Any:
        """What an implicit integrator makes zero, at v = (x, x_dot, z)."""
        return v[self.nx :] - flat_dynamics(self)(v[: self.nx], u, p)

    def __repr__(self) -> str:
        return f"<Robot {self.name!r}: nx={self.nx}, nu={self.nu}, dt={self.dt}>"

    def step(self, x: Any, u: Any, params: Mapping[str, Any] | None = None) -> jax.Array:
        """The state one sample later, as a JAX function. No limit is applied.

        `params` replaces some or all of the defaults, and may be traced.
        """
        method = self._integrator
        f = self._residual if method and method.implicit else flat_dynamics(self)
        following: jax.Array = sample_map(f, self.dt, method)(*self._arguments(x, u, params))
        return following

    def _arguments(self, x: Any, u: Any, params: Mapping[str, Any] | None) -> tuple[Any, Any, Any]:
        """Checked, of one type, and with all the parameters in one vector."""
        defaults, given = self.params or {}, params or {}
        for name in given.keys() - defaults.keys():
            raise unknown("parameter", name, list(defaults))
        values = {"x": x, "u": u} | {
            f"parameter {n!r}": given.get(n, v) for n, v in defaults.items()
        }
        shapes = [(self.nx,), (self.nu,), *(v.shape for v in defaults.values())]
        arrays = [jnp.asarray(value) for value in values.values()]
        for what, array, shape in zip(values, arrays, shapes, strict=True):
            if array.shape != shape:
                raise JaxilityError(f"{what} must have shape {shape}; got {array.shape}")
        dtype = jnp.result_type(float, *arrays[:2])
        x, u, *rest = (array.astype(dtype).ravel() for array in arrays)
        return x, u, jnp.concatenate([x[:0], *rest])


def _quaternions(starts: object, nx: int) -> tuple[int, ...]:
    if not isinstance(starts, Iterable):
        raise JaxilityError(f"quaternions must list where each starts, as in [3]; got {starts!r}")
    found = sorted(checks.integer("a quaternion's start", start, 0, nx - 4) for start in starts)
    if any(later - earlier < 4 for earlier, later in itertools.pairwise(found)):
        raise JaxilityError(f"the quaternions that start at {found} overlap")
    return tuple(found)


def _names(what: str, names: object, letter: str, size: int) -> tuple[str, ...]:
    if names is None:
        return tuple(f"{letter}[{i}]" for i in range(size))
    listed = () if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    if len(listed) != size or not all(isinstance(name, str) for name in listed):
        raise JaxilityError(f"{what} must be a list of {size} names; got {names!r}")
    return listed


def default_parameters(robot: ControlSystem) -> Array:
    return checks.flatten(robot.params or {})


def rest_state(robot: ControlSystem) -> Array:
    state, neutral = np.zeros(robot.nx), getattr(robot, "neutral", ())
    state[list(robot.quaternions)] = 1
    state[: len(neutral)] = neutral
    return state


def own_region(robot: ControlSystem) -> Region:
    lower, upper = np.append(robot.x_min, robot.u_min), np.append(robot.x_max, robot.u_max)
    return Region(lower, upper, np.append(rest_state(robot), np.zeros(robot.nu)))


def lower_dynamics(robot: ControlSystem, *, implicit: bool = False) -> Lowered:
    """The rate or the next state or, for an implicit integrator, the residual."""
    if model := robot._with_outputs:
        return model.leading(robot.nx)
    first = 2 * robot.nx + len(robot._z_guess) if implicit else robot.nx
    sizes = first, robot.nu, default_parameters(robot).size
    f = robot._residual if implicit else flat_dynamics(robot)
    return lower(f, *map(np.zeros, sizes), differentiate=2)


def lower_residual(robot: ControlSystem) -> Lowered:
    """Without derivatives, which makes it the cheapest function that identifies the robot."""
    sizes = 2 * robot.nx + len(robot._z_guess), robot.nu, default_parameters(robot).size
    return lower(robot._residual, *map(np.zeros, sizes), differentiate=0)


def residual_of(robot: ControlSystem) -> Residual:
    lowered = lower_dynamics(robot, implicit=True)
    return Residual(lowered, robot.nx, default_parameters(robot), robot._z_guess)


def flat_dynamics(robot: ControlSystem) -> Callable[[Any, Any, Any], Any]:
    """The dynamics as f(x, u, p), with the parameters in one vector in the order given."""
    form = "f(x, u)", "the dynamics", robot.nx, "nx="
    return lambda x, u, p: checked_call(robot, robot.dynamics, (x, u), p, *form)


def checked_call(
    robot: ControlSystem,
    f: Callable[..., Any],
    arguments: Sequence[Any],
    p: Any,
    signature: str,
    what: str,
    size: int,
    why: str,
) -> Any:
    """The user's function, which messages call `what`. It must return `size` numbers."""
    params = checks.unflatten(p, robot.params or {})
    try:
        result = f(*arguments) if robot.params is None else f(*arguments, params)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # from within the function
            raise
        raise JaxilityError(
            f"{error}. Write {what} as {signature}, or {signature[:-1]}, params) if the Robot has "
            "`params`"
        ) from None
    try:
        shape = (result := jnp.asarray(result)).shape
    except (TypeError, ValueError):
        shape = None
    if shape != (size,):
        got = f"shape {shape}" if shape is not None else f"a {type(result).__name__}"
        code = getattr(f, "__code__", None)
        where = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
        raise JaxilityError(
            f"{where}{what} must return one array of shape ({size},), as {why}{size}; got {got}"
        )
    return result.astype(arguments[0].dtype)


def methods_for(robot: ControlSystem) -> tuple[Integrator, ...]:
    """Those that the robot may take, the usual one first. Euler's is there only for the asking."""
    names = ("radau", "gauss") if robot._needs_residual else ("rk4", "radau", "gauss")
    named = names if robot._given_integrator == "auto" else (robot._given_integrator,)
    kinds = (INTEGRATORS[name] for name in named)
    return tuple(m(1, robot._z_guess) if issubclass(m, Collocation) else m(1) for m in kinds)


def _request(robot: ControlSystem) -> _choice.Request:
    methods, least = methods_for(robot), robot._least_substeps
    if least > MAX_SUBSTEPS and not robot._given_substeps:  # spare lowering the forward dynamics
        methods = tuple(method for method in methods if method.implicit) or methods
    rate = lambda: Equations(lower_dynamics(robot), robot.nx, default_parameters(robot))
    forms = functools.cache(rate), functools.cache(lambda: residual_of(robot))
    return _choice.Request(robot.name, robot.dt, methods, robot._given_substeps, least, *forms)


def discretise(
    robot: ControlSystem, region: Region, time_steps: Sequence[float]
) -> tuple[Lowered, Integrator | None, tuple[int, ...]]:
    """The lowered dynamics, an integrator for one sample that is good enough over this region, and
    how many of its steps each stage takes."""
    samples = [step / robot.dt for step in time_steps]
    if robot.discrete:
        for k, count in enumerate(samples):
            if not (count < MAX_SUBSTEPS + 0.5 and math.isclose(count, round(count))):
                raise JaxilityError(
                    f"{robot.name} is discrete, so a stage lasts 1 to {MAX_SUBSTEPS} whole samples "
                    f"of dt={robot.dt}; got time_steps[{k}] = {time_steps[k]}"
                )
        return lower_dynamics(robot), None, tuple(map(round, samples))
    request = _request(robot)
    choice = _choice.choose(request, region, samples)
    choice.enforce()
    equations = request.residual() if choice.integrator.implicit else request.rate()
    return equations.lowered, choice.integrator, tuple(choice.counts[count] for count in samples)
