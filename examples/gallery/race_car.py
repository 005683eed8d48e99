"""Lap a track as fast as the tyres allow. No racing line is given: the controller finds it.

uv run python examples/gallery/race_car.py
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxility
from jaxility import Constraint, Objective

LAP, HALF_WIDTH = 400.0, 3.0  # m; the width is what is left for the car's middle
WHEELBASE, DRAG, GRIP = 2.0, 0.004, 10.0  # m, 1/m, m/s²


def direction(s):
    """Of the centre line, `s` metres along it."""
    turn = 2 * np.pi * s / LAP
    return turn + jnp.sin(2 * turn) + 0.6 * jnp.cos(4 * turn) - 1.4


def dynamics(x, u):
    """A bicycle, placed by its distance along the centre line and its offset to the left."""
    (s, offset, heading, speed, steer), (push, steer_rate) = x, u
    bend = jax.grad(direction)(s)
    progress = speed * jnp.cos(heading) / (1 - bend * offset)
    turning = speed * jnp.tan(steer) / WHEELBASE - bend * progress
    return jnp.array(
        [progress, speed * jnp.sin(heading), turning, push - DRAG * speed**2, steer_rate]
    )


def grip_used(x, u):
    """Squared. Braking and cornering share the same tyres."""
    cornering = x[3] ** 2 * jnp.tan(x[4]) / WHEELBASE
    return (u[0] ** 2 + cornering**2) / GRIP**2


car = jaxility.Robot("race_car", dynamics, nx=5, nu=2, dt=0.05, u_min=[-GRIP, -1], u_max=[5, 1])
options = {
    "time_steps": [0.05] * 10 + [0.15] * 20,  # 3.5 s ahead, in 30 stages
    "Q": 0,
    "R": [0.01, 5],
    "costs": {"progress": Objective(lambda x, u: x[0], weight=-1, terminal=True)},
    "constraints": {
        "track": Constraint(lambda x, u: x[1], lower=-HALF_WIDTH, upper=HALF_WIDTH, l1=100),
        "grip": Constraint(grip_used, upper=1),
    },
}
artifact = jaxility.build(car, template_options=options)
run = jaxility.simulate(artifact, jaxility.Scenario(x0=np.zeros(5), steps=1000))

s, offset, _, speed, _ = run.x.T
start, finish = np.interp([LAP, 2 * LAP], s, car.dt * np.arange(len(s)))
grip = jax.vmap(grip_used)(run.x[:-1], run.u) ** 0.5
print(f"the flying lap took {finish - start:.2f} s, at up to {speed.max():.1f} m/s")
print(f"it used {grip.max():.1%} of the grip and {abs(offset).max() / HALF_WIDTH:.1%} of the width")

along = np.linspace(0, LAP, 2001)
centre = np.cumsum(np.exp(1j * direction(along))) * along[1]


def on_map(s, offset):
    point = np.interp(s, along, centre, period=LAP) + 1j * offset * np.exp(1j * direction(s))
    return point.real, point.imag


figure, axes = plt.subplots(figsize=(9, 3.4), layout="constrained")
for edge in (-HALF_WIDTH - 0.8, HALF_WIDTH + 0.8):  # the car is 1.6 m wide
    axes.plot(*on_map(along, edge), "grey", lw=1)
lap = (s >= LAP) & (s < 2 * LAP)
line = axes.scatter(*on_map(s[lap], offset[lap]), c=speed[lap], s=10, cmap="plasma")
axes.set(aspect="equal", xlabel="m", title="the second lap, anticlockwise")
figure.colorbar(line, label="speed, m/s")
figure.savefig("build/race_car.png")
