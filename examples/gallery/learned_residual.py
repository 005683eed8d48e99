"""A fan blows a drone off its course. Learn what the model lacks from a log, and fly again.

uv run python examples/gallery/learned_residual.py
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from jax.flatten_util import ravel_pytree

import jaxility

DT, random = 0.05, np.random.default_rng(0)


def wind(east):
    return 7 * jnp.exp(-(((east - 0.6) / 0.5) ** 2))


def real(x, u):
    """The state is a place and a velocity, seen from above. The controller never sees this."""
    air = jnp.array([0, wind(x[0])]) - x[2:]
    return jnp.append(x[2:], u + 0.15 * jnp.sqrt(air @ air + 1) * air)


# The last layer starts at zero, so the first flights have no correction.
layers = random.normal(size=(32, 4)) / 2, random.normal(size=32), np.zeros((2, 32))
untrained, unravel = ravel_pytree(layers)


def model(x, u, params):
    inner, bias, outer = unravel(params["network"])
    return jnp.append(x[2:], u + outer @ jnp.tanh(inner @ x + bias))


plant = jax.jit(jaxility.Robot("real", real, nx=4, nu=2, dt=DT).step)
drone = jaxility.Robot(
    "learned_residual", model, nx=4, nu=2, dt=DT, u_min=-15, u_max=15, params={"network": untrained}
)
artifact = jaxility.build(drone, template_options={"Q": [10, 10, 1, 1], "R": 0.003})


def fly(course, weights):
    x_ref = np.hstack([course, np.gradient(course, DT, axis=0)])
    given = {"x_ref": x_ref, "params": {"network": weights}, "preview": True, "plant": plant}
    return jaxility.simulate(artifact, jaxility.Scenario(x_ref[0], len(course) - 20, **given))


# Wander for a minute, and fit the network so that the model predicts each next state.
t = DT * np.arange(1200)[:, None]
log = fly([2.2, 1.2] * np.sin([0.83, 1.37] * t + np.sin([0.31, 0.47] * t)), untrained)
optimizer = optax.adam(optax.cosine_decay_schedule(0.03, 1000))


def surprise(weights):
    predicted = jax.vmap(drone.step, (0, 0, None))(log.x[:-1], log.u, {"network": weights})
    return jnp.mean(((predicted - log.x[1:]) / DT) ** 2)


def learn(_, carry):
    weights, memory = carry
    change, memory = optimizer.update(jax.grad(surprise)(weights), memory)
    return weights + change, memory


trained, _ = jax.lax.fori_loop(0, 1000, learn, (untrained, optimizer.init(untrained)))

# The weights are a parameter, so the same build flies a new course with and without them.
eight = [2, 1] * np.sin([0.8, 1.6] * t[:180])
runs = {"before": fly(eight, untrained), "after": fly(eight, trained)}

figure, (above, off) = plt.subplots(1, 2, figsize=(9, 3), width_ratios=[3, 2], layout="constrained")
above.imshow([wind(np.linspace(-2.3, 2.3, 200))], "Blues", vmax=20, extent=(-2.3, 2.3, -1.3, 1.5))
above.annotate("wind", (0.6, 1.45), (0.6, 1), ha="center", arrowprops={"arrowstyle": "->"})
for (name, run), colour in zip(runs.items(), ("C1", "C0"), strict=True):
    error = 100 * np.linalg.norm(run.x[:, :2] - eight[: len(run.x)], axis=1)
    print(f"{name} learning, it was off course by up to {error.max():.1f} cm")
    above.plot(*run.x[:, :2].T, colour)
    off.plot(t[: len(error)], error, colour, label=f"{name} learning")
above.set(xlabel="m")
off.set(xlabel="s", ylabel="off course, cm")
figure.legend(loc="outside upper right", ncols=2, frameon=False)
figure.savefig("build/learned_residual.png")
