"""The closed loop that `simulate`, `run_hil` and `benchmark` share."""

import collections
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxility._base import Array, JaxilityError, PathLike, checks, warn
from jaxility._loops._ground import FallWatch, pushes
from jaxility._loops._schedule import Demand, Schedule
from jaxility._loops._score import score
from jaxility._loops._sensing import Sensors, drive
from jaxility._loops._subject import Build, Subject, subject_of
from jaxility._pipeline import Artifact
from jaxility.manifest import Manifest, TrustedKeys
from jaxility.robot import ArticulatedRobot, Preset, Robot, Scenario
from jaxility.runtime import SOLVED, Controller, Estimate, Step, path_of


@dataclass(frozen=True, eq=False)
class Simulation:
    """A closed loop as it ran, with a row or an entry for each step."""

    x: Array
    """The state before each step, and after the last."""
    u: Array
    """What each step returned. The plant gets it after the build's delay."""
    status: tuple[str, ...]
    """As each `Step` gave it."""
    x_ref: Array
    """The state's reference."""
    u_ref: Array
    """The input's reference."""
    cost: float
    """The stage cost, summed over the steps, without the penalties of soft constraints. It is NaN
    for a stored HierarchicalWBC, whose C has none."""
    violation: float
    """The furthest that the run passed a state bound, or a constraint other than a terminal one."""
    reason: tuple[str | None, ...]
    """As each `Step` gave it."""
    runs_away: bool
    """Whether the run ends with its error growing, by the plant's own motion, and not slowing.

    It takes 20 steps or more. The root of the stage cost must grow to the end over three equal
    spells, either threefold or at every step. A spell is up to a quarter of the run. Growth that
    comes from moving the references, or before the last push, does not count. With an objective,
    both the squared errors and the whole stage cost must grow.
    """
    y: Array
    """What each step was given: the estimator's measurement, or else the state with its noise."""
    estimates: tuple[Estimate, ...]
    """One for each step, if the build has an estimator."""
    _truth: dict[str, Array] = field(repr=False)
    """The plant's value of each estimated parameter, at each step."""
    _fall: str | None = field(repr=False)
    _manifest: Manifest = field(repr=False)
    _robot_for: Callable[[str], Robot] | None = field(repr=False)
    _demands: tuple[Demand, ...] = field(repr=False)
    _measured: tuple[Array, ...] = field(repr=False)
    recording: bytes | None = field(default=None, repr=False)
    """That of the build's flight recorder, if it has one. In `run_hil` it is the target's."""

    def __repr__(self) -> str:
        return f"<Simulation: cost {self.cost:.6g}, {dict(collections.Counter(self.status))}>"

    def __getstate__(self) -> dict[str, Any]:
        """Without the robot, whose functions may not pickle."""
        return vars(self) | {"_robot_for": None}

    @property
    def path(self) -> tuple[str, ...]:
        """Whose input each step applied: "policy" or "controller"."""
        return tuple(map(path_of, self.reason))

    @property
    def fell(self) -> bool:
        """Whether the base sank to half of its height or tipped over, which ends the run."""
        return self._fall is not None

    @property
    def ok(self) -> bool:
        """Whether every status was "ok" or "max_iterations", and the plant stayed in hand.

        That is, it stayed finite, and neither ran away nor fell. It need not have reached its
        reference.
        """
        finite = bool(np.isfinite(self.x).all())
        return set(self.status) <= set(SOLVED) and finite and not (self.runs_away or self.fell)

    def plot(self, path: PathLike) -> Path:
        """Draw the states and inputs, with their references and bounds: PNG, SVG or PDF.

        It replaces a file only if that is one of its own plots.
        """
        from jaxility._loops._plot import plot  # Matplotlib is slow to import

        return plot(
            path,
            self._manifest,
            time=self._manifest.problem.dt * np.arange(len(self.x)),
            states=(self.x, self.x_ref),
            inputs=(self.u, self.u_ref),
            statuses=self.status,
            reasons=self.reason,
            caption=f"cost {self.cost:.6g}",
            estimates=self.estimates,
            truth=self._truth,
        )

    def animate(self, path: PathLike) -> Path:
        """Draw a robot from a file as it moves: a GIF, or with ffmpeg an MP4 or a WebM."""
        from jaxility._loops._animate import animate  # as are SciPy and Pillow

        if self._robot_for is None:
            raise JaxilityError("a run that was pickled or copied has no robot to draw")
        return animate(path, self._robot_for("an animation"), self.x, self.fell)


def simulate(
    artifact: Build,
    scenario: Scenario | None = None,
    *,
    robot: Robot | PathLike | None = None,
    trusted_keys: TrustedKeys = None,
) -> Simulation:
    """Close the loop. A build for another machine runs as a host build of the same sources.

    Args:
        artifact: What `build` returned, or a stored build's folder, which is verified and then
            runs as it is. The plant of a stored build is its own compiled model.
        scenario: A zoo robot needs none.
        robot: The one that a stored build was made from, which is checked. It is needed only for
            MuJoCo, an animation, or a plant that the build does not hold.
        trusted_keys: The public keys that may have signed a stored build, as for `load`.
    """
    subject = subject_of(artifact, robot, trusted_keys)
    schedule, controller = schedule_for(subject, scenario), subject.host_controller()
    run = close_loop(subject, schedule, controller, functools.partial(drive, controller))
    return (
        replace(run, recording=controller.recording()) if subject.manifest.problem.recorder else run
    )


def scenario_for(subject: Subject, given: Scenario | None) -> Scenario:
    if given is None and isinstance(robot := subject.known_robot(), Preset):
        return robot.scenario(subject.manifest.problem.template)
    if not isinstance(given, Scenario):
        raise JaxilityError(
            f"{subject.manifest.robot.name} needs a scenario, a jaxility.Scenario; got {given!r}. "
            "A command takes --options, with x0 and steps under [scenario]."
        )
    return given


def schedule_for(build: Artifact | Subject, scenario: Scenario | None) -> Schedule:
    subject = subject_of(build)
    problem, scenario = subject.manifest.problem, scenario_for(subject, scenario)
    if problem.composition and not problem.composition.policy and scenario.actions is None:
        text = (
            "the policy runs outside this build, and the scenario has no `actions`: it never acts"
        )
        warn(text)
    return Schedule(scenario, problem, subject.model)


def close_loop(
    build: Artifact | Subject,
    schedule: Schedule,
    host: Controller,
    control: Callable[[Array, Demand], Step | None],
) -> Simulation:
    """`control` steps `host`, and may end the run early by returning `None`."""
    subject = subject_of(build)
    manifest, model, problem = subject.manifest, subject.model, subject.manifest.problem
    changes, given = pushes(manifest.robot, schedule), _given_plant(subject, schedule)
    watch, fall = FallWatch(manifest, schedule, given), None
    states, steps, measured = [schedule.x0], list[Step](), list[Array]()
    demands, sent = list[Demand](), [schedule.resting] * problem.delay
    sensors, estimates = Sensors(problem, model, schedule), list[Estimate]()
    for k, demand in enumerate(schedule.demands()):
        if k in changes:
            states[-1] = states[-1] + changes[k]
        u_last = steps[-1].u if steps else np.zeros(problem.nu)
        measured.append(sensors.read(k, states[-1], u_last))
        seen = sensors.for_policy(host, measured[-1], demand)
        demands.append(schedule.with_action(demand, k, seen, u_last))
        if (step := control(measured[-1], demands[-1])) is None:
            break
        if problem.estimator:
            estimates.append(host.estimate())
        if not problem.controls:
            step = Step(np.clip(schedule.u_ref[k], *problem.box("u")), step.status)
        if problem.gaits and np.isfinite(states[-1]).all():
            schedule.note(k, host.footing())
        steps.append(step)
        sent.append(step.u)
        point = states[-1].copy(), sent[k].copy()
        following = given(*point) if given else model.next_state(*point, schedule.parameters(k))
        states.append(checks.vector("the plant's next state", following, problem.nx, finite=False))
        if schedule.process_noise is not None:
            states[-1] = states[-1] + schedule.process_noise[k]
        if fall := watch.how_it_fell(k, states[-1]):
            break

    x, u = np.array(states), np.reshape([step.u for step in steps], (-1, problem.nu))
    statuses = tuple(step.status for step in steps)
    x_ref, u_ref = schedule.x_ref[: len(u)], schedule.u_ref[: len(u)]
    applied = np.reshape(sent[: len(u)], u.shape)
    with np.errstate(all="ignore"):
        cost, violation, lost = score(problem, model, schedule, x, applied)
    reasons = tuple(step.reason for step in steps)
    y = np.array(measured)[: len(u), : sensors.size]
    truth = {name: schedule.params[name][: len(u)] for name in problem.estimated}
    rest = (
        y,
        tuple(estimates),
        truth,
        fall,
        manifest,
        subject.robot_for,
        tuple(demands),
        tuple(measured),
    )
    return Simulation(x, u, statuses, x_ref, u_ref, cost, violation, reasons, lost, *rest)


def why_not_ok(run: Simulation) -> str:
    failed = (f"step {k} is {s}" for k, s in enumerate(run.status) if s not in SOLVED)
    if run.fell:
        before = "".join(f"; before that, {text}" for text in itertools.islice(failed, 1))
        return f"it fell at step {len(run.u) - 1}: {run._fall}{before}"
    return next(failed, "it runs away" if run.runs_away else "its last state is not finite")


def count_reasons(run: Simulation) -> dict[str, int] | None:
    """The steps with each reason, the commonest first. `None` for a build with no policy."""
    return dict(collections.Counter(filter(None, run.reason)).most_common()) or None


def _given_plant(subject: Subject, schedule: Schedule) -> Callable[[Array, Array], Any] | None:
    if getattr(schedule.plant, "__func__", None) is Robot.step:  # or JAX compiles it at each call
        return jax.jit(schedule.plant)  # type: ignore[arg-type]
    if not isinstance(schedule.plant, str):
        return schedule.plant
    robot = subject.robot_for("a MuJoCo plant")
    if not isinstance(robot, ArticulatedRobot) or robot._scene is None:
        raise JaxilityError(
            f"a MuJoCo plant needs a robot from a URDF or MJCF file; {robot.name} is not"
        )
    return robot._mujoco()
