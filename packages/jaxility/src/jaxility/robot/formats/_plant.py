"""MuJoCo's own simulation of a file."""

import copy
import math

import numpy as np

from jaxility._base import Array
from jaxility.robot.formats._mujoco import listening, mujoco
from jaxility.robot.formats._scene import Scene

_LONGEST_STEP = 0.001


class MujocoPlant:
    """With the joint stops and dry friction, and for a floating base with contact.

    The next state depends on the state and the input alone. The contact solver is warm within a
    sample and starts each one afresh, so a push or an earlier run leaves nothing behind.
    """

    def __init__(self, scene: Scene, dt: float) -> None:
        self.scene, self._steps = scene, math.ceil(dt / _LONGEST_STEP)
        self._model = model = copy.copy(scene.model)
        model.opt.timestep = dt / self._steps
        model.opt.integrator = mujoco.mjtIntegrator.mjINT_IMPLICIT
        off = mujoco.mjtDisableBit
        model.opt.disableflags |= int(off.mjDSBL_ACTUATION)
        model.opt.disableflags |= 0 if scene.tree.floating else int(off.mjDSBL_CONTACT)
        self._data = mujoco.MjData(model)
        driven = (joint.name for joint in scene.tree.joints if joint.effort is not None)
        self._u = [model.joint(name).dofadr[0] for name in driven]

    def __call__(self, x: Array, u: Array) -> Array:
        data, q, v = self._data, self.scene.q, self.scene.v
        mujoco.mj_resetData(self._model, data)
        data.qpos[:] = self.scene.rest
        data.qpos[q], data.qvel[v], data.qfrc_applied[self._u] = x[: len(q)], x[len(q) :], u
        with listening("the robot as a plant") as heard:
            mujoco.mj_step(self._model, data, self._steps)
        following = np.append(data.qpos[q], data.qvel[v])
        # On a blow-up MuJoCo warns and starts again from rest, which must not pass for a result.
        return np.full_like(following, np.nan) if heard else following

    @property
    def grounded(self) -> bool:
        """Whether the last sample ended with the robot touching its surroundings."""
        return any(None in map(self.scene.body_of, pair) for pair in self._data.contact.geom)
