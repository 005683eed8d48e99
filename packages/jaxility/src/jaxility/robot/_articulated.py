import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

import jaxpr_core as jc
from jaxility._base import Array, JaxilityError, checks, unknown, warn
from jaxility.lowering import jit_quickly
from jaxility.robot import formats, rigid
from jaxility.robot._choice import for_joints
from jaxility.robot._integrator import Integrator
from jaxility.robot._stiffness import MAX_SUBSTEPS
from jaxility.robot._system import BASE_POSE, BASE_VELOCITY, MAX_SIZE, ControlSystem, methods_for
from jaxility.robot.rigid import (
    Frame,
    Mechanism,
    Pose,
    Tree,
    assemble,
    quaternion_of,
    quaternions,
)

type Locked = Iterable[str] | Mapping[str, float]


class ArticulatedSystem(ControlSystem):
    """The dynamics and kinematics of an `ArticulatedRobot`."""

    nq: int
    """The size of a configuration `q`."""
    nv: int
    """The size of a velocity `v`."""
    joint_names: tuple[str, ...]
    """Depth first, in the file's order."""
    frame_names: tuple[str, ...]
    """The links and sites."""
    neutral: Array
    """A configuration: each joint at zero or, if that is not inside its limits, between them."""
    _tree: Tree
    _width: float
    _driven: Any
    _scene: Callable[[bool], "formats.Scene"] | None

    def __init__(
        self,
        mechanism: Mechanism,
        *,
        dt: float,
        floating_base: bool | None = None,
        locked: Locked = (),
        passive: Iterable[str] = (),
        friction_width: float = 0.05,
        integrator: str = "auto",
        substeps: int | None = None,
    ) -> None:
        if not isinstance(floating_base, bool | None):
            raise JaxilityError(f"floating_base must be True or False; got {floating_base!r}")
        mechanism = rigid.without_drives(mechanism, passive)
        held = rigid.locked_positions(mechanism, locked)
        tree = assemble(mechanism, floating_base, held)
        rigid.report_omissions(mechanism, held, tree)
        driven = [i for i, joint in enumerate(tree.joints) if joint.effort is not None]
        if not driven:
            raise JaxilityError(f"{mechanism.name} has no driven joint that is free to move")

        names = tuple(joint.name for joint in tree.joints)
        pose, velocity = (BASE_POSE, BASE_VELOCITY) if tree.floating else ((), ())
        if (nx := len(pose + velocity) + 2 * len(names)) > MAX_SIZE:
            raise JaxilityError(
                f"{mechanism.name}'s {len(names)} joints make nx={nx}, and the most is {MAX_SIZE}. "
                f"Lock at least {math.ceil((nx - MAX_SIZE) / 2)} of them, with `locked`."
            )
        neutral = np.array([_rest_position(joint.limits) for joint in tree.joints])
        if tree.base is not None:
            neutral = np.concatenate([tree.base[:3, 3], quaternion_of(tree.base), neutral])
        vars(self).update(
            nq=len(neutral),
            nv=len(velocity) + len(names),
            joint_names=names,
            frame_names=tuple(reversed(list(tree.frames))),
            neutral=checks.array("the joints' limits", neutral),
            _tree=tree,
            _width=checks.positive("friction_width", friction_width),
            _driven=len(velocity) + np.array(driven),
            _scene=mechanism.scene
            and functools.cache(functools.partial(mechanism.scene, tree, held, neutral)),
        )

        low, high = tree.each("limits").T
        free_q, free_v, speed = (
            np.full(len(pose), np.inf),
            np.full(len(velocity), np.inf),
            tree.each("speed"),
        )
        u_min, u_max = np.array([tree.joints[i].effort for i in driven]).T
        matrices = rigid.mass_matrices(tree, neutral[-len(names) :])
        rigid.refuse_massless(tree, matrices)
        super().__init__(
            mechanism.name,
            self._rates,
            nx=nx,
            nu=len(driven),
            dt=dt,
            u_min=u_min,
            u_max=u_max,
            x_min=np.concatenate([-free_q, low, -free_v, -speed]),
            x_max=np.concatenate([free_q, high, free_v, speed]),
            integrator=integrator,
            substeps=substeps,
            soft_limits=True,
            quaternions=[3] if tree.floating else [],
            state_names=(*pose, *names, *velocity, *(f"{name} rate" for name in names)),
            input_names=[f"{names[i]} effort" for i in driven],
        )
        vars(self)["_origin"] = mechanism.origin
        least = rigid.stable_substeps(tree, matrices, self._width, self.dt)
        vars(self)["_least_substeps"] = least
        vars(self)["_integrator"] = self._for_joints(matrices, least)

    def _for_joints(self, matrices: Array, least: int) -> Integrator:
        """By the joints' own forces, so that reading a file does not wait for lowering."""
        modes, fastest = rigid.joint_modes(self._tree, matrices, self._width)
        methods = methods_for(self)
        if found := for_joints(methods, self._given_substeps, self.dt * modes, least):
            return found
        advice = "Shorten dt" if len(methods) > 1 else "Leave integrator out, shorten dt"
        raise JaxilityError(
            f"{self.name}'s damping, friction or springs are too stiff for dt={self.dt}, above all "
            f"at joint {fastest!r}: a sample would take more than {MAX_SUBSTEPS} steps. {advice}, "
            "or lock that joint."
        )

    def _rates(self, x: ArrayLike, u: ArrayLike) -> jax.Array:
        x, u = _vectors(x=(x, self.nx), u=(u, self.nu))
        q, v = x[: self.nq], x[self.nq :]
        a = self.forward_dynamics(q, v, jnp.zeros_like(v).at[self._driven].set(u))
        return jnp.concatenate([self._configuration_rate(q, v), a])

    def _residual(self, v: Any, u: Any, p: Any) -> Any:
        """By inverse dynamics, which needs no mass matrix."""
        q, speed, q_dot, a = jnp.split(v, [self.nq, self.nx, self.nx + self.nq])
        force = self.inverse_dynamics(q, speed, a).at[self._driven].add(-u)
        return jnp.concatenate([q_dot - self._configuration_rate(q, speed), force])

    def _configuration_rate(self, q: jax.Array, v: jax.Array) -> jax.Array:
        if not self._tree.floating:
            return v
        return jnp.concatenate([v[:3], quaternions.rate(q[3:7], v[3:6]), v[6:]])

    def forward_dynamics(self, q: ArrayLike, v: ArrayLike, force: ArrayLike) -> jax.Array:
        """The acceleration under a generalised force, which has one entry for each of `v`."""
        checked = _vectors(q=(q, self.nq), v=(v, self.nv), force=(force, self.nv))
        acceleration: jax.Array = rigid.forward_dynamics(self._tree, self._width, *checked)
        return acceleration

    def inverse_dynamics(self, q: ArrayLike, v: ArrayLike, a: ArrayLike) -> jax.Array:
        """The generalised force for an acceleration, with armature, damping and friction."""
        checked = _vectors(q=(q, self.nq), v=(v, self.nv), a=(a, self.nv))
        return jnp.asarray(rigid.inverse_dynamics(self._tree, self._width, *checked))

    def holding_input(self, q: ArrayLike) -> jax.Array:
        """The driven joints' share of what it takes to stay at rest."""
        rest = np.zeros(self.nv, np.float32)
        return self.inverse_dynamics(q, rest, rest)[self._driven]

    def mass_matrix(self, q: ArrayLike) -> jax.Array:
        """The `nv` by `nv` inertia in this configuration."""
        return jnp.asarray(rigid.mass_matrix(self._tree, *_vectors(q=(q, self.nq))))

    def frame_pose(self, q: ArrayLike, frame: str) -> Pose:
        """A link's or a site's `position`, `rotation` and `quaternion` in the world."""
        poses = rigid.body_poses(self._tree, *_vectors(q=(q, self.nq)))
        return rigid.frame_pose(poses, self._frame(frame))

    def frame_jacobian(self, q: ArrayLike, frame: str) -> jax.Array:
        """From `v` to the frame's linear and then angular velocity, in the world's axes."""
        (checked,) = _vectors(q=(q, self.nq))
        return rigid.frame_jacobian(self._tree, checked, self._frame(frame))

    def centre_of_mass(self, q: ArrayLike) -> jax.Array:
        """Of all links, those fixed to the world included."""
        return jnp.asarray(rigid.centre_of_mass(self._tree, *_vectors(q=(q, self.nq))))

    def lowest_point(self, q: ArrayLike, frame: str | None = None) -> Array | None:
        """The lowest point of the file's collision shapes, in the world, or `None` if it has none.

        With `frame`, only the shapes that move as one body with it count. Unlike the other methods,
        this is NumPy. `q[2] -= robot.lowest_point(q)[2]` puts a floating robot on the floor.
        """
        checked = checks.vector("q", q, self.nq)
        checks.attitudes("q", checked, self.quaternions)
        body = None if frame is None else self._frame(frame).body
        scene = self._with_shapes()
        return formats.furthest_point(scene, checked, body, -np.eye(3)[2]) if scene else None

    def mujoco_plant(self) -> Callable[[ArrayLike, ArrayLike], Array]:
        """What `plant="mujoco"` runs, for a loop of your own: from x and u to the next state."""
        if self._scene is None:
            raise JaxilityError(
                f"a MuJoCo plant needs a robot from a URDF or MJCF file; {self.name} is not"
            )
        plant = self._mujoco()
        return lambda x, u: plant(checks.vector("x", x, self.nx), checks.vector("u", u, self.nu))

    def _with_shapes(self) -> "formats.Scene | None":
        scene = self._scene(True) if self._scene else None
        if scene:
            scene.warn_of_missing_shapes(self.name)
        return scene

    def _mujoco(self) -> "formats.MujocoPlant":
        assert self._scene is not None
        scene = (self._tree.floating and self._with_shapes()) or self._scene(False)
        if self._tree.floating and not scene.shapes:
            warn(f"{self.name}: contact is not modelled, since no link has a collision shape")
        return formats.MujocoPlant(scene, self.dt)

    def _exactly(self, function: Callable[[Any], Any], q: Array) -> Array:
        with jc.x64(True):
            return np.asarray(jit_quickly(function)(q))

    def _frame(self, name: str) -> Frame:
        if not isinstance(name, str) or name not in self._tree.frames:
            raise unknown("frame", name, self.frame_names)
        return self._tree.frames[name]


def _vectors(**given: tuple[ArrayLike, int]) -> list[jax.Array]:
    arrays = [jnp.asarray(value) for value, _ in given.values()]
    for array, (name, (_, size)) in zip(arrays, given.items(), strict=True):
        if array.shape != (size,):
            raise JaxilityError(f"{name} must have shape ({size},); got shape {array.shape}")
    return [array.astype(jnp.result_type(float, *arrays)) for array in arrays]


def _rest_position(limits: tuple[float, float]) -> float:
    low, high = limits
    return (
        0.0
        if low < 0 < high
        else (low + high) / 2
        if high - low < math.inf
        else min(max(0, low), high)
    )
