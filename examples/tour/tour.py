"""From a definition to a signed controller for the Raspberry Pi 5, with all five tools.

uv run python examples/tour/tour.py
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

import dextiny as dx
import jaxility
import jixp
import taxpr
from ironwood import vectorize

OUT = Path("build/tour")
REACH = jnp.array([0.6, 0.15, 0.5, 0.5])  # the errors that the policy trains on
cartpole = jaxility.zoo.load("cartpole")

# jixp defines the network.
net = jixp.compile_file(Path(__file__).with_name("policy.jixp")).module()
first, second, third = jax.random.split(jax.random.key(0), 3)
weights = {"features": net.init_features(first), "head": net.init_head(second)}


def policy(weights, error):
    units = taxpr.tag(jnp.tanh(net.features(weights["features"], error)), name="units")
    return 30 * net.head(weights["head"], units)


# dextiny checks that it is the network that was agreed on.
contract = dx.AbstractArray("X")
for shape, after in (("X W", jnp.tanh), ("W U", jnp.tanh), ("U 1", lambda force: 30 * force)):
    contract = contract.operate(jnp.matmul, dx.AbstractArray(shape)).operate(after)
contract.compile(X=4, W=32, U=8).assert_matches(lambda error: policy(weights, error))
print("dextiny   the generated network matches its contract")


# ironwood turns one rollout into a batch of them, to train through the plant.
@vectorize
def rollout(weights, start: Float[Array, "*batch state"]) -> Float[Array, "*batch"]:
    def sample(x, _):
        u = policy(weights, x)
        return cartpole.step(x, u), jnp.log1p(x**2 @ jnp.array([10, 10, 0.1, 0.1]) + 0.01 * u @ u)

    return jax.lax.scan(sample, start, length=50)[1].mean()


starts = REACH * jax.random.uniform(third, (64, 4), minval=-1)
optimiser = optax.chain(
    optax.clip_by_global_norm(1), optax.adam(optax.linear_schedule(0.02, 0, 600))
)


@jax.jit
def learn(weights, state):
    loss, slopes = jax.value_and_grad(lambda w: rollout(w, starts).mean())(weights)
    updates, state = optimiser.update(slopes, state)
    return optax.apply_updates(weights, updates), state, loss


state, before = optimiser.init(weights), rollout(weights, starts).mean()
for _ in range(600):
    weights, state, loss = learn(weights, state)
print(
    f"ironwood  600 updates on {len(starts)} rollouts took the loss from {before:.2f} to {loss:.2f}"
)

# taxpr reads the activations from inside those rollouts.
units = taxpr.collect(rollout)(weights, starts)[1]["units"]
print(f"taxpr     activations {units.shape}; each unit's largest:")
print("         ", *(f"{size:.2f}" for size in jnp.abs(units).max((0, 1))))

# jaxility compiles the policy beside an MPC, which takes over outside the envelope.
envelope = jnp.array([2, 0.25, 3, 3])
artifact = jaxility.build(
    cartpole,
    target="pi5",
    template_options={"Q": [200, 200, 0.2, 0.2], "R": 0.1},
    policy=(trained := lambda x, x_ref: policy(weights, x - x_ref)),
    composition=jaxility.Composition(
        inputs=["x", "x_ref"], x_min=-envelope, x_max=envelope, max_deviation=15
    ),
    out=OUT / "controller",
)
jaxility.verify(artifact.path, policy=trained)
print(f"jaxility  built and verified {OUT / 'controller'}")

try:
    hil = jaxility.run_hil(artifact)
    assert hil.passed, hil.divergence
    run, where = hil.simulation, hil.where
except jaxility.MissingToolError:
    run, where = jaxility.simulate(artifact), "this machine"
assert run.ok
print(
    f"          the policy acted in {run.path.count('policy')} of {len(run.path)} steps, on {where}"
)
print(f"          see {run.plot(OUT / 'loop.png')}")
