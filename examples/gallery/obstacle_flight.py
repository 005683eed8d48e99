"""Fly a quadrotor through a wood, given only where to end up and the trees nearest to it.

uv run python examples/gallery/obstacle_flight.py
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxility
from jaxility import Constraint

TRUNK, CLEARANCE, SPEED, SEEN = 0.3, 0.8, 3.0, 6  # m, m from a tree's middle, m/s, trees
GOAL = np.array([17, 0, 0])

rows = 2.4 * np.array([(x, y + x % 2 / 2) for x in range(1, 7) for y in range(-1, 2 - x % 2)])
trees = rows + np.random.default_rng(0).uniform(-0.4, 0.4, rows.shape)


def distances(x, u, params):
    return jnp.linalg.norm(x[:2] - params["trees"], axis=1)


# The state is the position, a quaternion, the velocity and the body rates.
robot, hover = jaxility.zoo.quadrotor(), np.eye(13)[3]
options = {
    "horizon": 30,
    "params": {"trees": trees[:SEEN]},
    "constraints": {
        "clear": Constraint(distances, lower=CLEARANCE),
        "speed": Constraint(lambda x, u: x[7:10] @ x[7:10], upper=SPEED**2),
    },
}
controller = jaxility.build(robot, template_options=options, out="build/obstacle_flight").load()

path, plans, statuses = [hover], [], []
for _ in range(170):
    x = path[-1]
    nearest = np.sort(np.linalg.norm(trees - x[:2], axis=1).argsort()[:SEEN])
    step = controller.step(x, x_ref=np.append(GOAL, hover[3:]), params={"trees": trees[nearest]})
    path.append(controller.predict(x, step.u)[0])
    plans.append(controller.plan().x)
    statuses.append(step.status)

path = np.array(path)
closest = np.linalg.norm(path[:, None, :2] - trees, axis=2).min()
speed = np.linalg.norm(path[:, 7:10], axis=1)
print(f"{statuses.count('ok')} of {len(statuses)} steps were ok")
print(f"it ended {np.linalg.norm(path[-1, :3] - GOAL):.3f} m from the goal")
print(f"it kept {closest:.3f} m from every tree's middle, at up to {speed.max():.2f} m/s")

figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
for tree in trees:
    axes.add_patch(plt.Circle(tree, CLEARANCE, color="C2", alpha=0.2, lw=0))
    axes.add_patch(plt.Circle(tree, TRUNK, color="C2"))
ahead, *_ = axes.plot(*np.transpose(plans)[:2, :, ::3], "C1", lw=0.8)
(flown,) = axes.plot(*path[:, :2].T, "C0", lw=2)
axes.plot(*GOAL[:2], "k*", markersize=12)
axes.legend([flown, ahead], ["flown", "planned on the way"], loc="lower left")
axes.set(aspect="equal", xlabel="m", title="from above")
figure.savefig("build/obstacle_flight.png")
