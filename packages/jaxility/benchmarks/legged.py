"""One iteration of WholeBodyMPC against one of Crocoddyl, on a walk in MuJoCo.

uv run --with crocoddyl==3.2.1 --with pin==4.0.0 python packages/jaxility/benchmarks/legged.py

With --counts, which needs Valgrind and QEMU, it also counts our instructions, here and on a Pi 5.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import counts
import crocoddyl as cr
import numpy as np
import pinocchio as pin

import jaxility
from jaxility import Robot, Scenario, Sole
from jaxility._loops import measure
from jaxility._loops._connection import Station

FILES = Path(cr.__file__).parents[4] / "share/example-robot-data/robots"
STEPS, COUNTED, DT, FRICTION = 150, 30, 0.02, 0.7


@dataclass(frozen=True)
class Walk:
    file: str
    feet: tuple[str | Sole, ...]
    gait: str
    speed: float

    def build(self, out: str, target: str = "host", **options: object) -> jaxility.Artifact:
        robot = Robot.from_file(FILES / self.file, floating_base=True, dt=DT)
        options |= {"feet": self.feet, "gait": self.gait, "friction": FRICTION}
        return jaxility.build(
            robot, template="WholeBodyMPC", template_options=options, target=target, out=out
        )

    @property
    def scenario(self) -> Scenario:
        return Scenario(None, STEPS, plant="mujoco", params={"velocity": [self.speed, 0, 0]})


LEGS = tuple(f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR"))
SOLES = tuple(
    Sole(f"{side}_ankle_roll_link", 0.17, 0.05, (0.035, 0, -0.035)) for side in ("left", "right")
)
WALKS = {
    "go2": Walk("go2_description/urdf/go2.urdf", LEGS, "trot", 1.0),
    "g1": Walk("g1_description/urdf/g1_29dof_rev_1_0.urdf", SOLES, "walk", 0.4),
}


class Rival:
    """The same robot, weights and schedule. Its cones are penalties, and it has no limits."""

    def __init__(self, walk: Walk, artifact: jaxility.Artifact) -> None:
        self.model = model = pin.buildModelFromUrdf(FILES / walk.file, pin.JointModelFreeFlyer())
        self.ours, self.soles = artifact.manifest.problem, walk.feet
        self.order = [artifact.robot.joint_names.index(name) for name in model.names[2:]]
        self.feet = [self._frame(foot) for foot in walk.feet]
        self.state = cr.StateMultibody(model)
        self.motors = cr.ActuationModelFloatingBase(self.state)
        by_q, by_v = np.split(np.diag(self.ours.Q), [model.nq])
        weights = by_q[:3], by_q[4:7] / 4, by_q[7:][self.order], by_v[:6], by_v[6:][self.order]
        self.weights = cr.ActivationModelWeightedQuad(np.hstack(weights))

    def _frame(self, foot: str | Sole) -> int:
        if isinstance(foot, str):
            return self.model.getFrameId(foot)
        link = self.model.frames[self.model.getFrameId(foot.frame)]
        place = link.placement * pin.SE3(np.eye(3), np.array(foot.centre))
        sole = pin.Frame(f"{foot.frame}_sole", link.parentJoint, place, pin.FrameType.OP_FRAME)
        return self.model.addFrame(sole)

    def translated(self, x: np.ndarray) -> np.ndarray:
        q, v = np.split(x, [self.model.nq])
        speed = pin.Quaternion(*q[3:7]).matrix().T @ v[:3]
        return np.hstack([q[:3], q[4:7], q[3], q[7:][self.order], speed, v[3:6], v[6:][self.order]])

    def stage(self, x_ref: np.ndarray, contact: np.ndarray, feet: np.ndarray, forward: bool):
        state, flat, world = self.state, isinstance(self.soles[0], Sole), pin.LOCAL_WORLD_ALIGNED
        nu = self.motors.nu if forward else self.model.nv + (6 if flat else 3) * int(contact.sum())
        contacts, costs = cr.ContactModelMultiple(state, nu), cr.CostModelSum(state, nu)

        def weigh(name: str, weight: float, *parts: object) -> None:
            costs.addCost(name, cr.CostModelResidual(state, *parts), weight)

        weigh("x", 1, self.weights, cr.ResidualModelState(state, self.translated(x_ref), nu))
        torque = cr.ResidualModelJointEffort(state, self.motors, nu)
        weigh("u", self.ours.R[0][0], cr.ResidualModelControl(state, nu) if forward else torque)
        to_rest, following = np.array([0, 1 / DT]), self.ours.costs[0].weight[0][0]
        for frame, sole, stands, target in zip(self.feet, self.soles, contact, feet, strict=True):
            name = str(frame)
            if not stands:
                weigh(name, following, cr.ResidualModelFrameTranslation(state, frame, target, nu))
                continue
            if flat:
                held = cr.ContactModel6D(state, frame, pin.SE3.Identity(), world, nu, to_rest)
                cone = cr.WrenchCone(np.eye(3), FRICTION, np.array([sole.length, sole.width]))
                rows = cr.ResidualModelContactWrenchCone(state, frame, cone, nu, forward)
            else:
                held = cr.ContactModel3D(state, frame, target, world, nu, to_rest)
                cone = cr.FrictionCone(np.eye(3), FRICTION, 4, True)
                rows = cr.ResidualModelContactFrictionCone(state, frame, cone, nu, forward)
            contacts.addContact(name, held)
            outside = cr.ActivationModelQuadraticBarrier(cr.ActivationBounds(cone.lb, cone.ub))
            weigh(name, 0.01, outside, rows)
        parts = state, self.motors, contacts, costs
        rates = (
            cr.DifferentialActionModelContactFwdDynamics(*parts, 0, True)
            if forward
            else cr.DifferentialActionModelContactInvDynamics(*parts)
        )
        return cr.IntegratedActionModelEuler(rates, DT)

    def iteration(self, controller: jaxility.Controller, kind: type) -> tuple[float, float]:
        """Its least time in microseconds, and how far its plan's base is from ours.

        It starts from its own optimum, with the base's speed disturbed, and so takes a full step.
        """
        rows = zip(*controller.footing(), strict=True)
        *stages, last = (self.stage(*row, kind is cr.SolverFDDP) for row in rows)
        xs = [self.translated(x) for x in controller.plan().x]
        problem = cr.ShootingProblem(xs[0], stages, last)
        problem.nthreads = 1
        solver = kind(problem)
        solver.solve(xs, problem.quasiStatic(xs[:-1]), 50)
        apart = np.abs(np.subtract(xs, solver.xs.tolist())[:, :3]).max()
        xs, us, times = solver.xs.copy(), solver.us.copy(), []
        problem.x0 = xs[0] = xs[0] + 0.01 * np.eye(self.state.nx)[self.model.nq]
        for _ in range(20):
            start = time.perf_counter()
            solver.solve(xs, us, 1, False, 1e-9)
            times.append(time.perf_counter() - start)
        return 1e6 * min(times), apart


def race(walk: Walk, with_counts: bool, out: str) -> dict[str, str]:
    artifact = walk.build(out, iterations=1)
    run = jaxility.simulate(artifact, walk.scenario)
    assert not run.fell
    rival, controller, ours = Rival(walk, artifact), artifact.load(), []
    theirs = {cr.SolverFDDP: [], cr.SolverIntro: []}
    for k, x in enumerate(run.x[:-1]):
        controller.step(x, params=walk.scenario.params)
        if k >= STEPS - 25 and k % 5 == 0:  # the two sides take turns, so that they meet one load
            ours.append(measure(artifact, run, Station("here", timeout=600), repeats=3))
            for kind, found in theirs.items():
                found.append(rival.iteration(controller, kind))
    times = {kind.__name__: np.median(found, axis=0)[0] for kind, found in theirs.items()}
    median, worst = min(b.median_us for b in ours), min(b.worst_us for b in ours)
    checked = jaxility.benchmark(walk.build(out), walk.scenario, repeats=5, timeout=600)
    figures = {
        "stages": artifact.manifest.problem.horizon,
        "steps that are not ok": len(run.status) - run.status.count("ok"),
        "one iteration, median µs": median,
        "one iteration, worst µs": worst,
        "feedback, median µs": min(b.feedback_median_us for b in ours),
        **{f"{name}, µs": each for name, each in times.items()},
        "the plans' bases apart, mm": 1e3 * np.max([*theirs.values()], axis=(0, 1))[1],
        "default step, median µs": checked.median_us,
        "default step, worst µs": checked.worst_us,
        "workspace, bytes": ours[0].workspace_bytes,
    }
    if with_counts:
        short = replace(walk.scenario, steps=COUNTED)
        here = counts.instructions(artifact, jaxility.simulate(artifact, short))
        pi = jaxility.benchmark(walk.build(out, "pi5", iterations=1), short, timeout=600)
        found = *here, pi.median_instructions, pi.worst_instructions
        names = "here, median", "here, worst", "Pi 5, median", "Pi 5, worst"
        figures |= {f"instructions {name}": n for name, n in zip(names, found, strict=True)}
    cells = {name: f"{figure:,.0f}" for name, figure in figures.items()}
    return cells | {"times as fast": f"{min(times.values()) / median:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("robots", nargs="*", metavar="ROBOT", help=", ".join(WALKS))
    parser.add_argument("--counts", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as out:
        found = {name: race(WALKS[name], given.counts, out) for name in given.robots or WALKS}
    print(f"| | {' | '.join(found)} |\n{'|---' * (len(found) + 1)}|")
    for row in next(iter(found.values())):
        print(f"| {row} | {' | '.join(cells[row] for cells in found.values())} |")


if __name__ == "__main__":
    main()
