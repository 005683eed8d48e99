"""Learn the friction that a pendulum's model lacks, with friction.jixp."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import jax.numpy as jnp
import numpy as np
from common.bytelm import adam

import jixp

model = jixp.compile_file(Path(__file__).with_name("friction.jixp")).module()


def nominal(x, u):
    return u - 9.81 * jnp.sin(x[..., :1])


def real(x, u):
    """Stands for measurements: dry and viscous friction, and a motor weaker than its label."""
    return nominal(x, 0.8 * u) - 0.5 * jnp.tanh(2 * x[..., 1:]) - 0.2 * x[..., 1:]


def train():
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-3, 3, (512, 2)), rng.uniform(-10, 10, (512, 1))
    missing = real(x, u) - nominal(x, u)
    error = lambda params: jnp.square(model.residual_model(params, x, u / 10) - missing).mean()
    learn = jax.jit(lambda p, moments, step: adam(p, moments, jax.grad(error)(p), step, 1e-2))
    params = jax.jit(model.init_residual_model)(jax.random.key(0))
    moments = (jax.tree.map(jnp.zeros_like, params),) * 2
    for step in range(1, 2001):
        params, moments = learn(params, moments, step)
    before, after = jnp.square(missing).mean() ** 0.5, error(params) ** 0.5
    print(f"rms error {before:.3f} without the residual, {after:.3f} with it", file=sys.stderr)
    return params


def robot():
    """For `jaxility build train.py:robot`."""
    import jaxility

    params = train()

    def dynamics(x, u):
        return jnp.concatenate([x[1:], nominal(x, u) + model.residual_model(params, x, u / 10)])

    return jaxility.Robot("pendulum", dynamics, nx=2, nu=1, dt=0.02, u_min=-10, u_max=10)


if __name__ == "__main__":
    train()
