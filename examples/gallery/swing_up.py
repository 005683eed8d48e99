"""A pole hangs from a cart. Get it upright, with a weak motor and a short rail.

uv run python examples/gallery/swing_up.py
"""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxility

CART, BOB, LENGTH, GRAVITY = 1.0, 0.1, 0.5, 9.81
RAIL, FORCE = 0.8, 8.0  # each way, in m and N


def dynamics(x, u):
    _, angle, speed, spin = x  # the angle is from upright
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = u[0] + BOB * sin * (GRAVITY * cos - LENGTH * spin**2)
    acceleration = push / (CART + BOB * sin**2)
    return jnp.array([speed, spin, acceleration, (acceleration * cos + GRAVITY * sin) / LENGTH])


ends = np.array([RAIL, np.inf, np.inf, np.inf])
robot = jaxility.Robot(
    "swing_up", dynamics, nx=4, nu=1, dt=0.04, u_min=-FORCE, u_max=FORCE, x_min=-ends, x_max=ends
)

# Nothing says how to swing. The cost asks for upright, and the horizon is long enough.
options = {"horizon": 60, "Q": [10, 10, 0.1, 0.1], "R": 0.1}
artifact = jaxility.build(robot, template_options=options)
run = jaxility.simulate(artifact, jaxility.Scenario(x0=[0, np.pi, 0, 0], steps=100))

t, (place, angle) = robot.dt * np.arange(len(run.x)), run.x[:, :2].T
upright = t[np.abs(angle) > 0.1].max() + robot.dt
print(f"the pole is upright from {upright:.2f} s")
print(f"the cart went {np.abs(place).max():.3f} m from the middle, of {RAIL} m")

figure, axes = plt.subplot_mosaic("aab;aac", figsize=(9, 3.4), layout="constrained")
bob = np.array([place - LENGTH * np.sin(angle), LENGTH * np.cos(angle)])
for k in np.flatnonzero(t < upright + 0.2):
    colour = plt.cm.viridis(t[k] / (upright + 0.2))
    axes["a"].plot([place[k], bob[0, k]], [0, bob[1, k]], "o-", color=colour, markevery=[1], lw=1)
axes["a"].plot([-RAIL, RAIL], [0, 0], "k|-", markersize=14)
axes["a"].set(aspect="equal", xlabel="m", title="every sample, from dark to light")
axes["b"].plot(t, np.degrees(angle))
axes["b"].set(ylabel="angle, °")
axes["c"].stairs(run.u[:, 0], t, baseline=None, lw=1.5)
axes["c"].hlines([-FORCE, FORCE], 0, t[-1], "grey", ":")
axes["c"].set(xlabel="s", ylabel="force, N")
figure.savefig("build/swing_up.png")
