"""Have a Panda draw a flower, with its hand pointing down. All that we have is its URDF.

uv run --group robots python examples/gallery/panda.py
"""

from importlib.metadata import distribution

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxility
from jaxility import Task

URDF = distribution("example-robot-data").locate_file(
    "cmeel.prefix/share/example-robot-data/robots/panda_description/urdf/panda.urdf"
)
HAND, READY = "panda_hand_tcp", [0, -0.785, 0, -2.356, 0, 1.571, 0.785]

arm = jaxility.Robot.from_file(URDF, locked=["panda_finger_joint1", "panda_finger_joint2"])
x0 = np.pad(READY, (0, arm.nv))

# The default weight suits a reach. Following a line closely takes more.
tasks = {
    "pen": Task("position", HAND, weight=1e5),
    "down": Task("orientation", HAND, target=[0, 1, 0, 0]),
}
artifact = jaxility.build(arm, template="WBC", template_options={"tasks": tasks, "x_ref": x0})

# A second to get there, and eight to draw. With `preview`, the controller sees what is coming.
t = arm.dt * np.arange(901)
turn = np.pi * (1 - np.cos(np.pi * np.clip((t - 1) / 8, 0, 1)))
radius = 0.15 + 0.05 * np.cos(5 * turn)
flower = np.column_stack([0.5 - radius * np.cos(turn), radius * np.sin(turn), 0 * t + 0.2])
hand = arm.frame_pose(x0[: arm.nq], HAND).position
flower += (hand - flower[0]) * (1 + np.cos(np.pi * np.minimum(t, 1)))[:, None] / 2
scenario = jaxility.Scenario(x0, 900, params={"pen": flower}, preview=True, plant="mujoco")
run = jaxility.simulate(artifact, scenario)


@jax.jit
@jax.vmap
def skeleton(q):
    return [arm.frame_pose(q, f).position for f in [*(f"panda_link{n}" for n in range(9)), HAND]]


points = np.stack(skeleton(run.x[:, : arm.nq]), axis=1)
pen, drawing = points[:, -1], t >= 1
error = 1000 * np.linalg.norm(pen - flower, axis=1)[drawing]
print(f"in MuJoCo, the pen kept within {error.max():.1f} mm of the line")
print(f"the busiest motor gave {np.abs(run.u / arm.u_max).max():.0%} of its torque")

figure = plt.figure(figsize=(9, 4), layout="constrained")
scene, paper = figure.add_subplot(121, projection="3d"), figure.add_subplot(122)
for k, alpha in ((370, 0.25), (630, 0.25), (500, 1)):
    scene.plot(*points[k].T, "o-", color="dimgrey", lw=4, mfc="white", alpha=alpha)
scene.plot(*pen[drawing].T)
scene.set(aspect="equal", xticks=[0, 0.3, 0.6], yticks=[-0.2, 0, 0.2], zticks=[0, 0.3, 0.6])
paper.plot(*pen[drawing, :2].T, lw=2, label="drawn")
paper.plot(*flower[drawing, :2].T, "k:", lw=1, label="asked for")
paper.set(aspect="equal", xlabel="m")
paper.legend(loc="center", frameon=False)
figure.savefig("build/panda.png")
