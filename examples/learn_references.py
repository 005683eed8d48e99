"""Train a network that sets an MPC's reference, through the closed loop.

The cart-pole's controller looks one second ahead and weighs its cart lightly, so it is slow to
reach a goal, and a wind that it knows nothing of holds it off. The network learns where to aim.

uv run python examples/learn_references.py
"""

import jax
import jax.numpy as jnp
import optax

import jaxility

WIND, STEPS, ROUNDS = 2.0, 80, 100

options = {"Q": [1, 50, 1, 1], "Q_terminal": [1, 50, 1, 1], "R": 0.05}
artifact = jaxility.build("cartpole", template_options=options, out="build/learn_references")
mpc, robot = artifact.as_jax(), artifact.robot


def aim(weights, x, goal):
    hidden = jnp.tanh(x.at[0].add(-goal) @ weights["first"] + weights["bias"])
    return jnp.zeros(4).at[0].set(goal + hidden @ weights["second"])


def distance(weights, goal):
    def advance(carry, _):
        state, x = carry
        step, state = mpc.step(state, x, x_ref=aim(weights, x, goal))
        x = robot.step(x, step.u + WIND)
        return (state, x), (x[0] - goal) ** 2

    return jax.lax.scan(advance, (mpc.init(), jnp.zeros(4)), length=STEPS)[1].mean()


optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adam(0.02))


@jax.jit
def learn(weights, memory, goals):
    mean = lambda weights: jax.vmap(distance, (None, 0))(weights, goals).mean()
    loss, slope = jax.value_and_grad(mean)(weights)
    change, memory = optimizer.update(slope, memory)
    return optax.apply_updates(weights, change), memory, loss


first, bias = (
    jax.random.normal(jax.random.key(n), shape) for n, shape in enumerate([(4, 16), (16,)])
)
plain = weights = {"first": first / 2, "bias": bias / 2, "second": jnp.zeros(16)}
memory = optimizer.init(weights)
for count, goals in enumerate(jax.random.uniform(jax.random.key(2), (ROUNDS, 8), minval=-1)):
    weights, memory, loss = learn(weights, memory, goals)
    if count % 20 == 0:
        print(f"round {count:3}: loss {loss:.3f}")

before, after = (learn(each, memory, jnp.linspace(-1, 1, 8))[2] for each in (plain, weights))
print(f"the mean squared distance went from {before:.3f} to {after:.3f}")
