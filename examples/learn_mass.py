"""Learn a cart's mass from nothing but an expert's inputs, by differentiating the controller.

uv run python examples/learn_mass.py
"""

import jax
import jax.numpy as jnp
import optax

import jaxility

BOB, LENGTH, GRAVITY, TRUE_MASS = 0.1, 0.8, 9.81, 2.3


def dynamics(x, u, params):
    _, angle, speed, spin = x
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    push = u[0] + BOB * sin * (GRAVITY * cos - LENGTH * spin**2)
    acceleration = push / (params["mass"] + BOB * sin**2)
    return jnp.array([speed, spin, acceleration, (acceleration * cos + GRAVITY * sin) / LENGTH])


robot = jaxility.Robot(
    "cartpole", dynamics, nx=4, nu=1, dt=0.05, u_min=-25, u_max=25, params={"mass": 1.0}
)
options = {"Q": [10, 100, 1, 1], "R": 0.01}
mpc = jaxility.build(robot, template_options=options, out="build/learn_mass").as_jax()
states = jax.random.uniform(jax.random.key(0), (64, 4), minval=-0.3, maxval=0.3)


@jax.jit
def inputs(mass):
    start = mpc.init(params={"mass": mass})
    return jax.vmap(lambda x: mpc.step(start, x)[0].u)(states)


shown = inputs(TRUE_MASS)
print(f"the expert is at its limit in {(abs(shown) == 25).sum()} of {len(shown)} states")

optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 80), b1=0.7)


@jax.jit
def learn(log_mass, memory):
    loss, slope = jax.value_and_grad(lambda m: ((inputs(jnp.exp(m)) - shown) ** 2).mean())(log_mass)
    change, memory = optimizer.update(slope, memory)
    return log_mass + change, memory, loss


log_mass = jnp.zeros(())
memory = optimizer.init(log_mass)
for count in range(80):
    log_mass, memory, loss = learn(log_mass, memory)
    if count % 20 == 0:
        print(f"step {count:2}: loss {loss:.2g}")
print(f"learned a mass of {jnp.exp(log_mass):.3f} kg; the expert's is {TRUE_MASS}")
