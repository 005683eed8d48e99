"""What a closed loop is asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from jaxility._base import Array, JaxilityError, checks, choose

MAX_STEPS = 1_000_000


@dataclass(frozen=True, eq=False)
class Scenario:
    """A closed loop to run: where it starts, for how long, and what it is asked to follow.

    A reference or a parameter is one value, or one for each step. Those left out are the build's.
    Each noise is Gaussian, and given as a covariance: a number, a diagonal or a matrix.

    Args:
        x0: The first state. `None` is the build's `x_ref`, such as a legged robot's stance.
        steps: How many samples it lasts.
        x_ref: The state's reference.
        u_ref: The input's reference.
        params: By name, for the controller and the default plant. One that is estimated goes to the
            plant alone.
        preview: The controller sees the coming references and parameters over its horizon, rows
            past `steps` included. Otherwise each change is a surprise.
        plant: `plant(x, u)` returns the next state. By default it is the robot's JAX dynamics. For
            a robot from a file, "mujoco" is MuJoCo's simulation of that file.
        actions: Stands for a policy outside a composed build. It is called with the policy's inputs
            at the policy's rate. It returns an action, or `None` if it has none in time.
        pushes: Maps a step to a sudden change just before it. Three numbers change the base's
            velocity in the world's axes, six its angular velocity too, and `nx` the whole state.
        noise: Is added to the state that the controller is given, or to an estimator's measurement.
        process_noise: Is added to each next state.
        seed: The same one gives the same noise.
        sensor: `sensor(step, y)` returns what arrives after the noise, as with a fault or a NaN.
    """

    x0: ArrayLike | None
    steps: int
    _: KW_ONLY
    x_ref: ArrayLike | None = None
    u_ref: ArrayLike | None = None
    params: Mapping[str, ArrayLike] | None = None
    preview: bool = False
    plant: Callable[[Array, Array], ArrayLike] | Literal["mujoco"] | None = None
    actions: Callable[..., ArrayLike | None] | None = None
    pushes: Mapping[int, ArrayLike] | None = None
    noise: ArrayLike | None = None
    process_noise: ArrayLike | None = None
    seed: int | None = None
    sensor: Callable[[int, Array], ArrayLike] | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        fields["steps"] = checks.integer("steps", self.steps, 1, MAX_STEPS)
        for name in ("x0", "x_ref", "u_ref", "noise", "process_noise"):
            if fields[name] is not None:
                fields[name] = _array(name, fields[name])
        if isinstance(self.seed, jax.Array) and not _is_traced(self.seed):
            fields["seed"] = self.seed.tolist()
        if self.seed is not None and not _is_traced(self.seed):
            fields["seed"] = checks.integer("seed", self.seed, 0, 2**32 - 1)
        if not isinstance(self.params, Mapping | None):
            raise JaxilityError(f"params must map names to values; got {self.params!r}")
        fields["preview"] = checks.flag("preview", self.preview)
        if self.pushes is not None:
            fields["pushes"] = _pushes(self.pushes, self.steps)
        if self.actions is not None and not callable(self.actions):
            raise JaxilityError(f"actions must be a function; got {self.actions!r}")
        if self.sensor is not None and not callable(self.sensor):
            raise JaxilityError(f"sensor must be a function of a step and y; got {self.sensor!r}")
        if self.plant is not None and not callable(self.plant):
            fields["plant"] = choose(
                "plant, other than a function step(x, u),", self.plant, ["mujoco"]
            )


def _is_traced(value: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


def _array(what: str, value: object) -> Any:
    """A campaign draws its scenarios inside JAX."""
    return jnp.asarray(value, float) if _is_traced(value) else checks.array(what, value)


def _pushes(given: object, steps: int) -> dict[int, Array]:
    if not isinstance(given, Mapping):
        raise JaxilityError(f"pushes must map steps to changes of velocity; got {given!r}")
    pushes = {}
    for key, change in given.items():
        spelled = isinstance(key, str) and key.isdecimal() and len(key) < 20  # as TOML's keys are
        step = checks.integer("a push's step", int(key) if spelled else key, 0, steps - 1)
        if step in pushes:
            raise JaxilityError(f"there are two pushes at step {step}")
        pushes[step] = _array(f"the push at step {step}", change)
        if pushes[step].ndim != 1:
            raise JaxilityError(f"the push at step {step} must be a vector; got {change!r}")
    return pushes
