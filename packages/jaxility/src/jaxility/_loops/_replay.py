"""A flight recording, run again through the build that made it."""

import collections
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, JaxilityError, PathLike, as_path, checks, reporting, warn
from jaxility._codegen import MOST_RECORDING_BYTES
from jaxility._loops._agreement import tolerance_for
from jaxility._loops._rerun import Call, Rerun, Row
from jaxility._pipeline import Artifact, Stored
from jaxility.manifest import Manifest, TrustedKeys
from jaxility.runtime import (
    LONGEST_HEAD,
    About,
    Controller,
    Estimate,
    Plan,
    Player,
    Recording,
    read_about,
    read_recording,
)


@dataclass(frozen=True, eq=False)
class Replay:
    """The last steps of a run, with a row or an entry for each, and how they came out again."""

    step: NDArray[np.int64]
    """Each one's number, from 0 at the first `NAME_init`."""
    t: Array
    """In seconds: as `NAME_set_time` told them, or else by the build's period."""
    x: Array
    """The state that each step was given, or else the estimate."""
    u: Array
    """What it returned on the machine. For an estimator alone, the input that it was last told."""
    status: tuple[str, ...]
    """As it was on the machine. For an estimator alone, the estimate's."""
    reason: tuple[str | None, ...]
    """Likewise, in a build with a policy."""
    x_ref: Array
    """The reference of the first stage."""
    u_ref: Array
    """Likewise."""
    y: Array
    """The estimator's measurement. It is NaN where nothing was measured."""
    estimates: tuple[Estimate, ...]
    """As the replay found them, if the build has an estimator."""
    calls: tuple[Call, ...]
    """Every setter, reset and init, and every call that was refused."""
    identical: bool
    """Whether the replay gave every input, estimate and status again, bit for bit."""
    difference: float
    """The largest, measured as `HilResult.difference` is."""
    tolerance: float
    """The most `difference` that another processor's rounding should make."""
    divergence: str | None
    """The first step that came out with another status, or further off than `tolerance`."""
    whole: bool
    """False if the recording was cut off or damaged, and these are the steps that were left."""
    _manifest: Manifest = field(repr=False)
    _rerun: Callable[[], Controller] = field(repr=False)
    _recording: Recording = field(repr=False)
    _rows: tuple[Row, ...] = field(repr=False)
    _nanoseconds: tuple[int, ...] = field(repr=False)

    def __repr__(self) -> str:
        verdict = "identical" if self.identical else f"differs by {self.difference:.2g}"
        return f"<Replay: {dict(collections.Counter(self.status))}, {verdict}>"

    def plan(self, k: int) -> Plan:
        """What the step in row `k` predicted: that of `x[k]`, whose number is `step[k]`."""
        count = len(self.step)
        if not (count and self._manifest.problem.controls):
            raise JaxilityError("there is no plan: the recording has no step of a controller")
        return next(self._plans([self.step[checks.integer("k", k, -count, count - 1)]]))

    def plot(self, path: PathLike) -> Path:
        """Draw it as `Simulation.plot` draws a run."""
        from jaxility._loops._plot import plot  # Matplotlib is slow to import

        if not len(self.step):
            raise JaxilityError("there is nothing to draw: the recording has no step")
        dt, stamps = self._manifest.problem.dt, np.array(self._nanoseconds)
        # A clock may be set back, and one from 1970 makes a poor axis.
        time = np.maximum.accumulate((stamps - stamps[0]) / 1e9) + self.step[0] * dt
        diverging = f"; diverges at {self.divergence.partition(':')[0]}" if self.divergence else ""
        return plot(
            path,
            self._manifest,
            time=np.append(time, time[-1] + dt),
            states=(self.x, self.x_ref),
            inputs=(self.u, self.u_ref),
            statuses=self.status,
            reasons=self.reason,
            caption=f"steps {self.step[0]} to {self.step[-1]}, as recorded" + diverging,
            estimates=self.estimates,
            truth=None,
        )

    def to_mcap(self, path: PathLike) -> Path:
        """Write the steps, their plans and the calls for Foxglove or PlotJuggler.

        It replaces a file only if that is one of its own.
        """
        from jaxility._loops._mcap import write_mcap

        plans = self._plans(self.step) if self._manifest.problem.controls else None
        return write_mcap(path, self._manifest, self._rows, self._nanoseconds, self.calls, plans)

    def _plans(self, steps: Any) -> Iterator[Plan]:
        player, wanted = Player(self._rerun()), collections.deque(steps)
        for slot, following in itertools.pairwise([*self._recording.slots, None]):
            assert slot is not None
            if not wanted or (following and following.first_step <= wanted[0]):
                continue
            player.start(slot)
            step = slot.first_step
            for entry in slot.entries:
                if wanted and player.play(entry):
                    if step == wanted[0]:
                        wanted.popleft()
                        yield player.plan()
                    step += 1


def replay(
    build: Artifact | PathLike,
    recording: bytes | PathLike,
    *,
    trusted_keys: TrustedKeys = None,
    tolerance: float | None = None,
) -> Replay:
    """Run a flight recording through the build that made it, and compare every step.

    A recording holds the controller's memory, so replay only those from machines that you trust.

    Args:
        build: Its folder, which is verified, or what `build` returned. One for another machine
            runs as a host build of the same sources.
        recording: A file, or its bytes.
        trusted_keys: The public keys that may have signed the folder, as for `load`.
        tolerance: By default that of `run_hil`.
    """
    if isinstance(build, Artifact):
        stored = Stored(build.manifest, build._files)
    else:
        stored = Stored.open(build, trusted_keys)
    manifest, (data, what) = stored.manifest, _read(recording)
    limit, about = tolerance_for(manifest.problem, tolerance), read_about(data, what)[0]
    controller = _same_controller(stored, about, what)
    assert manifest.problem.recorder is not None
    read = read_recording(data, manifest.problem.recorder.offset, what)
    result = _gather(manifest, controller, read, limit)
    if not read.whole:
        if not len(result.step):
            raise JaxilityError(f"{what} is cut off or damaged before its first step")
        warn(
            f"{what} is cut off or damaged. {len(result.step):,} steps are whole, and the last of "
            f"those is step {result.step[-1]:,}."
        )
    return result


def _gather(
    manifest: Manifest, controller: Callable[[], Controller], read: Recording, tolerance: float
) -> Replay:
    problem, rerun = manifest.problem, Rerun(controller(), tolerance)
    assert problem.recorder is not None
    for slot in read.slots:
        rerun.play(slot)
    rows, times = (
        rerun.rows[-problem.recorder.steps :],
        rerun.nanoseconds()[-problem.recorder.steps :],
    )
    ny = len(problem.estimator.noise) if problem.estimator else 0
    sizes = {"x": problem.nx, "u": problem.nu, "x_ref": problem.nx, "u_ref": problem.nu, "y": ny}
    arrays: dict[str, Any] = {
        name: np.reshape([getattr(row, name) for row in rows], (len(rows), size))
        for name, size in sizes.items()
    }
    apart = (row for row in rows if row.diverges(tolerance))
    return Replay(
        step=np.array([row.step for row in rows], np.int64),
        t=np.array(times, float) / 1e9,
        **arrays,
        status=tuple(row.outcome.status for row in rows),
        reason=tuple(row.outcome.reason for row in rows),
        estimates=tuple(row.estimate for row in rows if row.estimate),
        calls=tuple(call for call in rerun.calls if not rows or call.step >= rows[0].step),
        identical=bool(rows) and not any(row.diverges(0) for row in rows),
        difference=max((row.difference for row in rows), default=0.0),
        tolerance=tolerance,
        divergence=next((row.describe() for row in apart), None),
        whole=read.whole,
        _manifest=manifest,
        _rerun=controller,
        _recording=read,
        _rows=tuple(rows),
        _nanoseconds=tuple(times),
    )


def _read(recording: object) -> tuple[bytes, str]:
    if isinstance(recording, bytes | bytearray | memoryview):
        return bytes(recording), "the recording"
    if not isinstance(recording, str | os.PathLike):
        raise JaxilityError(
            f"recording must be a file or its bytes; got {type(recording).__name__}"
        )
    path = as_path("the recording", recording)
    with reporting(f"read the recording {path}"), path.open("rb") as file:
        start = file.read(LONGEST_HEAD + 4096)
        end = read_about(start, str(path))[2]  # refuses any other file before it is all read
        return start + file.read(min(end, MOST_RECORDING_BYTES)), str(path)


def _same_controller(stored: Stored, about: About, what: str) -> Callable[[], Controller]:
    manifest = stored.manifest
    sources = f", sources {about.sources[:16]}" if about.sources else ""
    other = JaxilityError(
        f"{what} is from another build ({about.name}{sources}) than this one "
        f"({manifest.sources.prefix}, sources {manifest.chain.sources[:16]}). Replay it with the "
        "folder that ran on the machine."
    )
    if not manifest.problem.recorder or about.sources not in ("", manifest.chain.sources):
        raise other
    libraries = stored.compile("-fshort-enums") if about.enum_size == 1 else stored.host_libraries
    own = read_about(Controller(libraries, manifest).recording(), "this build's own recording")[0]
    if own.code != about.code:
        raise other
    if (own.enum_size, own.layout) != (about.enum_size, about.layout):
        raise JaxilityError(
            f"the compiler that made {what} lays the workspace out in {about.layout:,} bytes, and "
            f"this machine's in {own.layout:,}. Replay it on a machine of that kind."
        )
    return lambda: Controller(libraries, manifest)
