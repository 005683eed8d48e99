"""One view of some solids on a chequered floor, painted from back to front. It needs no GL."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull

from jaxility import robot
from jaxility._base import Array

SIZE = 640, 480
_FINER = 2  # drawn larger and then shrunk, for smooth edges
_DISTANCE, _ZOOM = 5.0, 2.2  # in radii of what must be seen; in heights of the picture
_SKY, _TILES, _SHADOW, _TEXT = (246, 247, 249), (212, 228), (178, 181, 187), (60, 60, 60)
_BASE, _LIMBS, _OTHER = (60, 125, 205), ((240, 160, 48), (120, 130, 145)), (185, 175, 160)
_LIGHT = np.array([0.25, -0.35, 0.9])
_RIGHT = np.array([np.sqrt(3), 1, 0]) / 2  # a robot that faces +x is seen from its front right
_AHEAD = np.array([-0.47, 0.47 * np.sqrt(3), -0.341])
_AXES = np.array([_RIGHT, np.cross(_AHEAD, _RIGHT), _AHEAD])


def picture(
    solids: Sequence["robot.Solid"], centre: Array, radius: float, floor: float, caption: str
) -> Image.Image:
    image = Image.new("RGB", (SIZE[0] * _FINER, SIZE[1] * _FINER), _SKY)
    pen, eye = ImageDraw.Draw(image), centre - _DISTANCE * radius * _AHEAD

    def paint(polygons: Array, colours: Array) -> None:
        seen = (polygons - eye) @ _AXES.T
        depth = np.maximum(seen[..., 2:], radius / 10)
        pixels = seen[..., :2] / depth * _ZOOM * image.height + np.divide(image.size, 2)
        flat = pixels.clip(-1e5, 1e5).reshape(len(pixels), 2 * pixels.shape[1])
        for corners, colour in zip(flat.tolist(), colours.astype(int).tolist(), strict=True):
            pen.polygon(corners, fill=tuple(colour))

    if eye[2] > floor:
        paint(*_tiles(centre, radius, floor))
        for solid in (solid for solid in solids if solid.body is not None):
            cast = solid.corners - np.outer(solid.corners[:, 2] - floor, _LIGHT / _LIGHT[2])
            outline = ConvexHull(cast[:, :2], qhull_options="QJ").vertices
            paint(cast[None, outline], np.array([_SHADOW]))
    for surrounds in (True, False):
        if group := [solid for solid in solids if (solid.body is None) == surrounds]:
            paint(*_faces(group, eye))
    image = image.reduce(_FINER)
    ImageDraw.Draw(image).text((12, 10), caption, fill=_TEXT, font_size=16)
    return image


def _tiles(centre: Array, radius: float, floor: float) -> tuple[Array, Array]:
    """Fixed to the world, so that they show the motion, and fading with distance."""
    side = 2.0 ** np.round(np.log2(radius / 2))
    cells = np.mgrid[-14:15, -14:15].reshape(2, -1).T + np.round(centre[:2] / side)
    corners = side * (cells[:, None] + [[0, 0], [1, 0], [1, 1], [0, 1]])
    fading = (np.linalg.norm(corners.mean(axis=1) - centre[:2], axis=1) / (4 * radius)) ** 2
    grey = np.where(cells.sum(axis=1) % 2, *_TILES)[:, None] + np.array([0, 2, 6])
    colours = grey + fading[:, None] * (_SKY - grey)
    tiles = np.pad(corners, ((0, 0), (0, 0), (0, 1)), constant_values=floor)
    return tiles[fading < 1], colours[fading < 1]


def _faces(solids: Sequence["robot.Solid"], eye: Array) -> tuple[Array, Array]:
    """Those that face the eye, the furthest first, and their shades."""
    faces = np.concatenate([solid.corners[solid.faces] for solid in solids])
    own = [_OTHER if s.body is None else _LIMBS[s.body % 2] if s.body else _BASE for s in solids]
    colours = np.repeat(own, [len(solid.faces) for solid in solids], axis=0)
    normals = np.cross(faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0])
    normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
    rays = faces.mean(axis=1) - eye
    order = np.argsort(-rays @ _AHEAD)
    order = order[np.sum(normals * rays, axis=1)[order] < 0]
    lit = 0.55 + 0.3 * normals @ _LIGHT - 0.25 * normals @ _AHEAD
    return faces[order], (colours * lit.clip(0.3, 1)[:, None])[order]
