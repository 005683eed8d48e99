"""A step of HierarchicalWBC against one of TSID, at the states of a run in MuJoCo.

python packages/jaxility/benchmarks/hierarchy.py [--counts] [ROBOT ...]

It needs `tsid` and `example-robot-data`. With --counts, which needs Valgrind and QEMU, it also
counts our instructions, here and on a Pi 5.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import distribution

import counts
import numpy as np
import pinocchio as pin
import tsid

import jaxility
from jaxility import Robot, Scenario, Sole, Task

FILES = distribution("example-robot-data").locate_file("cmeel.prefix/share/example-robot-data")
STEPS, DT, FRICTION, ROUNDS = 500, 0.002, 0.6, 15
UP = np.array([0, 0, 1.0])


@dataclass(frozen=True)
class Case:
    """It stands, and is pushed sideways."""

    file: str
    trunk: str
    feet: tuple[str | Sole, ...]
    push: float

    def build(self, out: str, target: str = "host") -> jaxility.Artifact:
        robot = Robot.from_file(FILES / "robots" / self.file, floating_base=True, dt=DT)
        tasks = {"com": Task("com"), "trunk": Task("orientation", self.trunk, priority=1)}
        options = {"feet": self.feet, "tasks": tasks, "friction": FRICTION}
        return jaxility.build(
            robot, template="HierarchicalWBC", template_options=options, target=target, out=out
        )

    @property
    def scenario(self) -> Scenario:
        return Scenario(None, STEPS, plant="mujoco", pushes={100: [0, self.push, 0]})


LEGS = tuple(f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR"))
SOLES = tuple(
    Sole(f"{side}_ankle_roll_link", 0.17, 0.05, (0.035, 0, -0.035)) for side in ("left", "right")
)
CASES = {
    "go2": Case("go2_description/urdf/go2.urdf", "base", LEGS, 0.5),
    "g1": Case("g1_description/urdf/g1_29dof_rev_1_0.urdf", "pelvis", SOLES, 0.2),
}


class Rival:
    """The same tasks, gains, cones and torque limits. It weighs the tasks in a single QP, and has
    no limits on the joints' motion."""

    def __init__(self, case: Case, artifact: jaxility.Artifact) -> None:
        file, ours = FILES / "robots" / case.file, artifact.manifest.problem
        self.model = model = pin.buildModelFromUrdf(str(file), pin.JointModelFreeFlyer())
        self.order = [artifact.robot.joint_names.index(name) for name in model.names[2:]]
        self.robot = robot = tsid.RobotWrapper(model, tsid.FLOATING_BASE_SYSTEM, False)
        self.problem = problem = tsid.InverseDynamicsFormulationAccForce("rival", robot, False)
        q, v = self.translated(np.array(ours.x_ref))
        problem.computeProblemData(0, q, v)
        gains, self.kept = {p.name: p.value[0] for p in ours.parameters}, []

        def placement(frame: str) -> pin.SE3:
            return robot.framePosition(problem.data(), model.getFrameId(frame))

        def follow(task: object, like: str, size: int, reference: object) -> object:
            task.setKp(np.full(size, gains[f"{like}_stiffness"]))
            task.setKd(np.full(size, gains[f"{like}_damping"]))
            task.setReference(reference)
            self.kept.append(task)  # the problem holds it by reference
            return task

        def at(value: np.ndarray) -> tsid.TrajectorySample:
            return tsid.TrajectoryEuclidianConstant("reference", value).computeNext()

        for foot in case.feet:
            name, grip = getattr(foot, "frame", foot), (UP, FRICTION / np.sqrt(2), 0.0, 1e4)
            if isinstance(foot, Sole):
                signs = np.array([[-1, -1, 0], [-1, 1, 0], [1, -1, 0], [1, 1, 0]])
                corners = (foot.centre + signs * [foot.length / 2, foot.width / 2, 0]).T
                contact, size = tsid.Contact6d(name, robot, name, corners, *grip), 6
            else:
                contact, size = tsid.ContactPoint(name, robot, name, *grip), 3
                contact.useLocalFrame(False)
            problem.addRigidContact(follow(contact, "reference", size, placement(name)), 1e-5)

        centre = pin.centerOfMass(model, model.createData(), q)
        level = tsid.TrajectorySE3Constant("level", placement(case.trunk)).computeNext()
        trunk = tsid.TaskSE3Equality("trunk", robot, case.trunk)
        trunk.setMask(np.repeat([0.0, 1], 3))
        tasks = {
            1: follow(tsid.TaskComEquality("com", robot), "com", 3, at(centre)),
            1e-1: follow(trunk, "trunk", 6, level),
            1e-3: follow(tsid.TaskJointPosture("rest", robot), "reference", len(q[7:]), at(q[7:])),
        }
        for weight, task in tasks.items():
            problem.addMotionTask(task, weight, 1, 0.0)
        self.torques = tsid.TaskActuationBounds("torques", robot)
        self.torques.setBounds(-model.effortLimit[6:], model.effortLimit[6:])
        problem.addActuationTask(self.torques, 1.0, 0, 0.0)
        self.solver = tsid.SolverHQuadProgFast("qp")
        self.solver.resize(problem.nVar, problem.nEq, problem.nIn)

    def translated(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q, v = np.split(x, [self.model.nq])
        speed = pin.Quaternion(*q[3:7]).matrix().T @ v[:3]
        return (
            np.hstack([q[:3], q[4:7], q[3], q[7:][self.order]]),
            np.hstack([speed, v[3:6], v[6:][self.order]]),
        )

    def step(self, state: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        solution = self.solver.solve(self.problem.computeProblemData(0, *state))
        assert solution.status == 0
        return self.problem.getActuatorForces(solution)


def microseconds(step: Callable[..., object], states: list) -> np.ndarray:
    times = [time.perf_counter()]
    for state in states:
        step(state)
        times.append(time.perf_counter())
    return 1e6 * np.diff(times)


def race(case: Case, with_counts: bool, out: str) -> dict[str, str]:
    artifact = case.build(out)
    run = jaxility.simulate(artifact, case.scenario)
    assert set(run.status) == {"ok"}
    assert run.ok
    rival, controller = Rival(case, artifact), artifact.load()
    states = [rival.translated(x) for x in run.x[:-1]]
    rounds = [  # the two sides take turns, so that they meet one load
        (microseconds(controller.step, list(run.x[:-1])), microseconds(rival.step, states))
        for _ in range(ROUNDS)
    ]
    ours, theirs = np.min(rounds, axis=0)
    in_c = jaxility.benchmark(artifact, case.scenario, repeats=ROUNDS)
    times = {
        "ours, µs": (np.median(ours), ours.max()),
        "TSID, µs": (np.median(theirs), theirs.max()),
        "times as fast": (np.median(theirs) / np.median(ours), theirs.max() / ours.max()),
        "ours from C, µs": (in_c.median_us, in_c.worst_us),
    }
    cells = {name: "{:.1f} / {:.1f}".format(*pair) for name, pair in times.items()}
    if with_counts:
        pi = jaxility.benchmark(case.build(out, "pi5"), case.scenario, timeout=600)
        cells["instructions here"] = "{:,} / {:,}".format(*counts.instructions(artifact, run))
        cells["instructions on a Pi 5"] = f"{pi.median_instructions:,} / {pi.worst_instructions:,}"
    return cells | {"workspace, bytes": f"{in_c.workspace_bytes:,}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="*", metavar="ROBOT", help=", ".join(CASES))
    parser.add_argument("--counts", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        found = {name: race(CASES[name], given.counts, out) for name in given.robots or CASES}
    print(f"| median / worst | {' | '.join(found)} |\n{'|---' * (len(found) + 1)}|")
    for row in next(iter(found.values())):
        print(f"| {row} | {' | '.join(cells[row] for cells in found.values())} |")


if __name__ == "__main__":
    main()
