"""Where a scene's shapes reach, and the polyhedra that stand for them in a picture."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull, QhullError

from jaxility._base import Array
from jaxility.robot.formats._mujoco import mujoco
from jaxility.robot.formats._scene import Scene

_KINDS = mujoco.mjtGeom
_UNBOUNDED = (_KINDS.mjGEOM_PLANE, _KINDS.mjGEOM_HFIELD)


class Solid(NamedTuple):
    """A convex polyhedron in the world."""

    body: int | None
    """The tree's, or `None` for the surroundings."""
    corners: Array
    faces: NDArray[np.intp]
    """Triangles, anticlockwise from outside."""


def furthest_point(scene: Scene, q: Array, body: int | None, direction: Array) -> Array | None:
    data, points = scene.at(q), []
    for geom in _bounded(scene, scene.shapes):
        if body in (None, scene.body_of(geom)):
            axes = data.geom_xmat[geom].reshape(3, 3)
            (own,) = _furthest(scene.model, geom, direction[None] @ axes)
            points.append(data.geom_xpos[geom] + axes @ own)
    return max(points, key=lambda point: point @ direction, default=None)


def _bounded(scene: Scene, geoms: list[int]) -> list[int]:
    return [geom for geom in geoms if int(scene.model.geom_type[geom]) not in map(int, _UNBOUNDED)]


def _furthest(model: Any, geom: int, directions: Array) -> Array:
    """The shape's furthest point in each direction, all in its own frame."""

    def unit(rows: Array) -> Array:
        return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12))

    size, side = model.geom_size[geom], np.sign(directions.round(12))
    match _KINDS(model.geom_type[geom]):
        case _KINDS.mjGEOM_SPHERE:
            points = size[0] * unit(directions)
        case _KINDS.mjGEOM_CAPSULE:
            points = size[0] * unit(directions) + side * [0, 0, size[1]]
        case _KINDS.mjGEOM_CYLINDER:
            points = size[0] * unit(directions * [1, 1, 0]) + side * [0, 0, size[1]]
        case _KINDS.mjGEOM_ELLIPSOID:
            points = size * unit(size * directions)
        case _KINDS.mjGEOM_BOX:
            points = size * side
        case _:
            mesh = model.mesh(model.geom_dataid[geom])
            corners = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
            points = corners[np.argmax(corners @ directions.T, axis=0)]
    return np.asarray(points, float)


class Figure:
    """The shapes, and rods from joint to joint for the bodies that have none."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._data = scene, scene.at(scene.neutral)
        self._hulls = {
            geom: hull
            for geom in _bounded(scene, scene.surroundings + scene.shapes)
            if (hull := _hull(_furthest(scene.model, geom, _directions())))
        }
        self._rods = list(self._skeleton())

    def at(self, q: Array) -> list[Solid]:
        scene, data = self._scene, self._scene.at(q, self._data)

        def placed(body: int | None, hull: Any, place: Array, axes: Array) -> Solid:
            return Solid(body, place + hull[0] @ axes.reshape(3, 3).T, hull[1])

        return [
            *(
                placed(scene.body_of(geom), hull, data.geom_xpos[geom], data.geom_xmat[geom])
                for geom, hull in self._hulls.items()
            ),
            *(
                placed(scene.bodies[body], hull, data.xpos[body], data.xmat[body])
                for body, hull in self._rods
            ),
        ]

    def _skeleton(self) -> Iterator[tuple[int, Any]]:
        scene, model = self._scene, self._scene.model
        shaped = {None, *map(scene.body_of, self._hulls)}
        radius = max(
            np.ptp(np.vstack([self._data.xpos, self._data.xipos]), axis=0).max() / 40, 1e-3
        )
        ball = radius * _directions()
        for body in (body for body, own in enumerate(scene.bodies) if own not in shaped):
            children, sites = model.body_parentid == body, model.site_bodyid == body
            ends = [*model.body_pos[children], *model.site_pos[sites]]
            for end in ends or [2 * model.body_ipos[body]]:
                yield body, _hull(ball + np.outer(ball @ end > 0, end))


@functools.cache
def _directions() -> Array:
    turn, tilt = np.meshgrid(
        np.radians(np.arange(15, 360, 30)), np.radians([-75, -45, -15, 15, 45, 75])
    )
    rows = np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)
    return np.stack(rows, axis=-1).reshape(-1, 3)


def _hull(points: Array) -> tuple[Array, NDArray[np.intp]] | None:
    points = np.unique(points, axis=0)
    try:
        hull = ConvexHull(points)
    except QhullError:  # too thin to see
        return None
    a, b, c = points[hull.simplices.T]
    outward = np.sum(np.cross(b - a, c - a) * hull.equations[:, :3], axis=1) > 0
    return points, np.where(outward[:, None], hull.simplices, hull.simplices[:, ::-1])
