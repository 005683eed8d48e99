"""MuJoCo's model of a robot, with our order of its states, and perhaps with shapes and a floor."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxility._base import Array, warn
from jaxility.robot.formats._mujoco import KINDS, joint_name, listening, mujoco, principal
from jaxility.robot.rigid import Link, Tree

_EVERYTHING = 2**31 - 1


class Scene:
    shapes: list[int]
    """The robot's geoms that can touch something."""
    surroundings: list[int]
    """The others."""
    bodies: list[int | None]
    """For each of MuJoCo's bodies, the tree's that it is part of."""
    floor: float
    """Its height under the robot's start."""

    def __init__(
        self,
        spec: Any,
        tree: Tree,
        locked: Mapping[str, float],
        neutral: Array,
        *,
        links: Sequence[Link] = (),
        left_out: Sequence[str] = (),
    ) -> None:
        """This takes over `spec`. `links` are those that `spec_of` made it from, if it did."""
        self.tree, self.neutral, self._left_out = tree, neutral, left_out
        with listening("the robot as a plant"):
            loose = self._set_free(spec, locked)
            self._index(spec.compile(), locked)
            data = self.at(neutral)
            own = self._ground(data, loose)
            self.floor = own or 0.0
            if tree.floating:
                if own is None:
                    self._add_floor(spec)
                if links:
                    self._exclude(spec, data)
                self._index(spec.compile(), locked)
            # The compiler would refuse or average moments that break A + B >= C, as many files' do.
            for index, link in enumerate(links):
                self.model.body(f"link {index}").inertia = principal(link)[0]
            mujoco.mj_setConst(self.model, mujoco.MjData(self.model))
        for dofs in self._locked:
            self.model.dof_armature[dofs] = 1e9  # an inertia that nothing can move

    def at(self, q: Array, data: Any = None) -> Any:
        """MuJoCo's data, with everything in its place."""
        data = data or mujoco.MjData(self.model)
        data.qpos[:] = self.rest
        data.qpos[self.q] = q
        mujoco.mj_kinematics(self.model, data)
        return data

    def body_of(self, geom: int) -> int | None:
        return self.bodies[int(self.model.geom_bodyid[geom])]

    def warn_of_missing_shapes(self, name: str) -> None:
        if self._left_out:
            count, first = len(self._left_out), self._left_out[0]
            more = f" ({count - 1} more shapes are left out too)" * (count > 1)
            warn(f"{name}: contact is not modelled where {first}{more}")

    def _set_free(self, spec: Any, locked: Mapping[str, float]) -> list[Any]:
        """Leaves a floating base the only free body. Returns those that were free besides."""
        model = spec.compile()
        free = [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
        for joint in spec.joints:
            joint.name = joint_name(model, joint.id)
        held = [joint for joint in free if not self.tree.floating or joint.name in locked]
        bodies = [joint.parent for joint in held]
        if self.tree.floating and len(held) == len(free):
            max(spec.worldbody.bodies, key=lambda body: model.body_mass[body.id]).add_freejoint()
        for element in (*spec.keys, *held):
            spec.delete(element)
        return bodies

    def _index(self, model: Any, locked: Mapping[str, float]) -> None:
        self.model, self.rest = model, model.qpos0.copy()
        self.q, self.v, self._locked = list[int](), list[int](), list[slice]()
        moving = {joint.name: body for body, joint in enumerate(self.tree.joints, 1)}
        moved = {}
        for joint in map(model.joint, range(model.njnt)):
            kind, position, dof = KINDS[joint.type[0]], joint.qposadr[0], joint.dofadr[0]
            if kind == "free":
                self.q[:0], self.v[:0] = range(position, position + 7), range(dof, dof + 6)
                moved[int(model.jnt_bodyid[joint.id])] = 0
            elif joint.name in moving:
                self.q.append(position)
                self.v.append(dof)
                moved[int(model.jnt_bodyid[joint.id])] = moving[joint.name]
            else:
                self._locked.append(slice(dof, dof + (3 if kind == "ball" else 1)))
                self.rest[position] = 1 if kind == "ball" else locked[joint.name]
        roots = {int(model.body_rootid[body]) for body in moved}
        self.bodies = [None]
        for body, parent in enumerate(model.body_parentid[1:], 1):
            self.bodies.append(moved.get(body, 0 if body in roots else self.bodies[parent]))
        solid = (model.geom_contype | model.geom_conaffinity) != 0
        solid[model.pair_geom1] = solid[model.pair_geom2] = True
        geoms = np.flatnonzero(solid).tolist()
        self.shapes = [geom for geom in geoms if self.body_of(geom) is not None]
        self.surroundings = [geom for geom in geoms if self.body_of(geom) is None]

    def _ground(self, data: Any, loose: Sequence[Any]) -> float | None:
        """The height of the file's own floor: a plane that faces up, or what is under the start."""
        model, heights, objects = self.model, [], {body.id for body in loose}
        start = self.neutral[:3] if self.tree.floating else np.zeros(3)
        for geom in self.surroundings:
            if model.body_rootid[model.geom_bodyid[geom]] in objects:
                continue
            axes, (centre, half) = (
                data.geom_xmat[geom].reshape(3, 3),
                model.geom_aabb[geom].reshape(2, 3),
            )
            place, kind = data.geom_xpos[geom], model.geom_type[geom]
            centre, half = place + axes @ centre, np.abs(axes) @ half
            if kind == mujoco.mjtGeom.mjGEOM_PLANE:
                heights += [place[2]] * bool(axes[2, 2] > 0.5)
            elif (np.abs(start - centre) <= half)[:2].all() and centre[2] - half[2] <= start[2]:
                terrain = kind == mujoco.mjtGeom.mjGEOM_HFIELD
                heights.append(place[2] if terrain else centre[2] + half[2])
        return float(min(heights)) if heights else None

    @staticmethod
    def _add_floor(spec: Any) -> None:
        """Of the lowest priority, so that each shape's own friction and firmness hold."""
        floor = spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
        floor.contype = floor.conaffinity = _EVERYTHING
        floor.priority, floor.pos, floor.quat = -1, (0, 0, 0), (1, 0, 0, 0)

    def _exclude(self, spec: Any, data: Any) -> None:
        """A URDF does not say what may touch, and its shapes overlap around the joints. So limbs
        meet each other, unless they do at rest, and never what carries them."""
        mujoco.mj_collision(self.model, data)
        apart = {frozenset(map(self.body_of, contact.geom)) for contact in data.contact}
        for body in range(1, len(self.tree.joints) + 1):
            above = body
            while above:
                above = int(self.tree.parent[above - 1])
                apart.add(frozenset((body, above)))
        shaped = sorted({int(self.model.geom_bodyid[geom]) for geom in self.shapes})
        for pair in itertools.combinations(shaped, 2):
            if frozenset(self.bodies[body] for body in pair) in apart:
                first, second = (self.model.body(body).name for body in pair)
                spec.add_exclude(bodyname1=first, bodyname2=second)
