"""A quadrotor is sluggish, and has drag that its model lacks. Let gradients choose its weights.

uv run python examples/gallery/tuning.py
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxility

robot, HOVER = jaxility.zoo.quadrotor(), np.eye(13)[3]


@jax.jit
def with_drag(x, u):
    following, velocity = robot.step(x, u), x[7:10]
    return following.at[7:10].add(-robot.dt * (0.5 + 0.4 * jnp.abs(velocity)) * velocity)


def flight(goal):
    x_ref = np.append(goal, HOVER[3:])
    return jaxility.Scenario(HOVER, 80, x_ref=x_ref, plant=with_drag)


def loss(run):
    """What we care about, as any JAX function of a whole flight."""
    missed, effort = (run.x[1:] - run.x_ref)[:, :3], run.u - run.u_ref
    return (missed**2).sum(1).mean() + 0.01 * (effort**2).sum(1).mean()


guess = jaxility.build(robot, template_options={"Q": 1, "R": 10}, out="build/guess")
result = jaxility.tune(guess, [flight(goal) for goal in ([1, 0, 1], [-1, 1, 0], [0, -1, -1])], loss)
tuned = jaxility.build(robot, template_options=result.options, out="build/tuned")

print("Q =", *(f"{weight:.2g}" for weight in result.options["Q"]))
print("R =", *(f"{weight:.2g}" for weight in result.options["R"]))
runs = [jaxility.simulate(each, flight([0.5, 1, 0.5])) for each in (guess, tuned)]
before, after = map(loss, runs)
print(f"on a flight that it was not tuned for, the loss went from {before:.3f} to {after:.3f}")

figure, (descent, response) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
descent.plot(result.losses, "k")
descent.set(xlabel="trial", ylabel="loss", title="tuning, on three flights")
for run, name, colour in zip(runs, ("guessed", "tuned"), ("C1", "C0"), strict=True):
    distance = np.linalg.norm(run.x[:, :3] - run.x_ref[0, :3], axis=1)
    response.plot(robot.dt * np.arange(len(distance)), distance, colour, label=name)
response.set(xlabel="s", ylabel="distance to the goal, m", title="a fourth flight")
response.legend(frameon=False)
figure.savefig("build/tuning.png")
