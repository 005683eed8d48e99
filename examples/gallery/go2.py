"""Make a Go2 trot at a metre a second, shove it, and stop it. All that we have is its URDF.

uv run --group robots python examples/gallery/go2.py
"""

from importlib.metadata import distribution

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxility

URDF = distribution("example-robot-data").locate_file(
    "cmeel.prefix/share/example-robot-data/robots/go2_description/urdf/go2.urdf"
)
LEGS, PARTS = ("FL", "FR", "RL", "RR"), ("thigh", "calf", "foot")

dog = jaxility.Robot.from_file(URDF, floating_base=True, dt=0.02)
options = {"feet": [f"{leg}_foot" for leg in LEGS], "gait": ["stand", "trot"]}
artifact = jaxility.build(dog, template="WholeBodyMPC", template_options=options)

# The controller makes its own footholds. MuJoCo has the floor, and knows nothing of the gait.
t = dog.dt * np.arange(220)
command = {"gait": np.where(t < 3.2, 1, 0), "velocity": [1, 0, 0]}
shove = {70: [0, 0.5, 0]}  # m/s, at that step
scenario = jaxility.Scenario(None, len(t), plant="mujoco", params=command, pushes=shove)
run = jaxility.simulate(artifact, scenario)
run.animate("build/go2.gif")

forward, sideways, _ = run.x[160, :3] - run.x[110, :3]
print("it fell" if run.fell else "it stayed on its feet")
print(f"in its last second of trotting it went {forward:.2f} m, and {sideways:.2f} m sideways")


@jax.jit
@jax.vmap
def skeleton(q):
    place = lambda frame: dog.frame_pose(q, frame).position
    return jnp.array([[place(f"{leg}_{part}") for part in PARTS] for leg in LEGS])


points = np.array(skeleton(run.x[:, : dog.nq]))  # by step, leg, part and axis
figure, (side, speeds) = plt.subplots(2, figsize=(9, 3.8), layout="constrained")
side.plot(*points[:, 0, -1, ::2].T, "C0", lw=0.8)
for legs in points[[0, 50, 82, 114, 146, -1]][..., ::2]:
    for leg, colour in zip(legs, ("C0", "C1", "C1", "C0"), strict=True):
        side.plot(*leg.T, ".-", color=colour, lw=2)
    side.plot(*legs[[0, 2], 0].T, "dimgrey", lw=9, solid_capstyle="round")
side.set(aspect="equal", xlabel="m", ylim=(0, 0.45))
speeds.plot(t, run.x[:-1, dog.nq], "k", label="forward")
speeds.plot(t, run.x[:-1, dog.nq + 1], "C3", label="sideways")
speeds.set(xlabel="s", ylabel="m/s")
speeds.legend(frameon=False)
figure.savefig("build/go2.png")
