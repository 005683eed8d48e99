"""A simulation as a GIF or a video."""

import contextlib
import io
import math
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from jaxility import robot as robots
from jaxility._base import (
    Array,
    JaxilityError,
    MissingToolError,
    PathLike,
    as_path,
    create,
    read_head,
)
from jaxility._loops._picture import SIZE, picture

_RATE, _MOST_FRAMES = 25, 750
_MARK = "jaxility simulation"
_CODECS = {".mp4": ("libx264", "-movflags", "+faststart"), ".webm": ("libvpx-vp9",)}


def check_animation_path(path: PathLike) -> Path:
    file = as_path("the animation's path", path)
    if file.suffix.lower() not in (".gif", *_CODECS):
        raise JaxilityError(f"the animation's file must end in .gif, .mp4 or .webm; got {file}")
    if file.suffix.lower() in _CODECS and not shutil.which("ffmpeg"):
        raise MissingToolError("a video, unlike a GIF, needs ffmpeg", "apt install ffmpeg")
    if file.exists() and (content := read_head(file)) and _MARK.encode() not in content:
        raise JaxilityError(
            f"{file} exists and is not one of jaxility's animations; choose another name"
        )
    return file


def check_drawable(robot: robots.Robot) -> robots.ArticulatedRobot:
    if not isinstance(robot, robots.ArticulatedRobot) or robot._scene is None:
        raise JaxilityError(
            f"an animation needs the links of a URDF or MJCF file, and {robot.name} has none. "
            "A plot shows any run."
        )
    return robot


def animate(path: PathLike, robot: robots.Robot, x: Array, fell: bool) -> Path:
    file = check_animation_path(path)
    frames, codec = _frames(check_drawable(robot), x, fell), _CODECS.get(file.suffix.lower())
    create(file, _video(frames, file.suffix, codec) if codec else _gif(frames), replace=True)
    return file


def _frames(robot: robots.ArticulatedRobot, x: Array, fell: bool) -> Iterator[Image.Image]:
    scene = robot._with_shapes()
    assert scene is not None
    q = x[: max(np.cumprod((np.abs(x) < 1e6).all(axis=1)).sum(), 1), : robot.nq]
    duration = (len(q) - 1) * robot.dt
    speed = max(math.ceil(duration * _RATE / _MOST_FRAMES), 1)
    times = np.arange(math.ceil(duration * _RATE / speed - 1e-9) + 1) * speed / _RATE
    steps = np.minimum(np.round(times / robot.dt).astype(int), len(q) - 1)

    # The camera follows a floating base over the floor, far enough away to see every pose.
    figure, follow = robots.Figure(scene), q[:, :3].copy() if robot._tree.floating else 0 * q[:, :1]
    if robot._tree.floating and np.ptp(follow[:, 2]) < 1:
        follow[:, 2] = 0
    glimpses = np.append(steps[:: 1 + len(steps) // 30], steps[-1])
    points = np.vstack(
        [s.corners - follow[k] for k in glimpses for s in figure.at(q[k]) if s.body is not None]
    )
    middle = (points.min(axis=0) + points.max(axis=0)) / 2
    radius = float(np.linalg.norm(points - middle, axis=1).max())
    floor = scene.floor if robot._tree.floating else min(scene.floor, points[:, 2].min())
    for k in steps:
        caption = f"{k * robot.dt:.2f} s" + f", at {speed}x" * (speed > 1)
        caption += ", fallen" * bool(fell and k == len(x) - 1)
        yield picture(figure.at(q[k]), follow[k] + middle, radius, floor, caption)


def _gif(frames: Iterator[Image.Image]) -> bytes:
    """With the first frame's colours throughout, so that nothing flickers."""
    first, content = next(frames).quantize(255), io.BytesIO()
    rest = (frame.quantize(palette=first, dither=Image.Dither.NONE) for frame in frames)
    timing = {"duration": 1000 // _RATE, "loop": 0}
    first.save(
        content, "GIF", save_all=True, append_images=rest, comment=_MARK, optimize=False, **timing
    )
    return content.getvalue()


def _video(frames: Iterator[Image.Image], suffix: str, codec: tuple[str, ...]) -> bytes:
    source = "-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{}x{}".format(*SIZE), "-r", str(_RATE)
    result = "-pix_fmt", "yuv420p", "-metadata", f"comment={_MARK}", "-c:v", *codec
    with tempfile.TemporaryDirectory(prefix="jaxility-") as folder:
        video, log = Path(folder, f"run{suffix}"), Path(folder, "log")
        command = ["ffmpeg", "-v", "error", *source, "-i", "-", *result, str(video)]
        with (
            log.open("wb") as errors,
            contextlib.suppress(BrokenPipeError),  # its own words say more
            subprocess.Popen(command, stdin=subprocess.PIPE, stderr=errors) as ffmpeg,
        ):
            assert ffmpeg.stdin is not None
            ffmpeg.stdin.writelines(frame.tobytes() for frame in frames)
        if ffmpeg.wait():
            raise JaxilityError(f"ffmpeg failed: {log.read_text(errors='replace').strip()}")
        return video.read_bytes()
