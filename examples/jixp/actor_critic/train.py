"""Balance a cart-pole with actor_critic.jixp, by the advantage actor-critic method."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import jax.numpy as jnp
from common.bytelm import adam

import jixp

model = jixp.compile_file(Path(__file__).with_name("actor_critic.jixp")).module()
DT, NEWTONS, CARTS, HORIZON, UPDATES = 0.05, 5.0, 128, 16, 600
LIMITS = jnp.array([2.0, 0.3, 4.0, 4.0])  # position, angle and their rates
DISCOUNT, TRACE = 0.96, 0.9


def advance(x, force):
    """A 1 kg cart, with 0.1 kg at the end of a 0.8 m pole."""
    sin, cos, spin = jnp.sin(x[..., 1]), jnp.cos(x[..., 1]), x[..., 3]
    push = (force[..., 0] + 0.1 * sin * (9.81 * cos - 0.8 * spin**2)) / (1 + 0.1 * sin**2)
    rates = x[..., 2:] + DT * jnp.stack([push, (push * cos + 9.81 * sin) / 0.8], axis=-1)
    return jnp.concatenate([x[..., :2] + DT * rates, rates], axis=-1)


def starts(key):
    return jax.random.uniform(key, (CARTS, 4), minval=-0.1, maxval=0.1)


def agent(params, x):
    return model.agent(params, 3 * x / LIMITS)


def fallen(x):
    return (jnp.abs(x) > LIMITS).any(axis=-1)


def loss_of(params, x, key):
    def act(x, key):
        noise, reset = jax.random.split(key)
        out = agent(params, x)
        std = jnp.exp(out["log_std"])
        action = jax.lax.stop_gradient(out["mean"] + std * jax.random.normal(noise, std.shape))
        log_p = jax.scipy.stats.norm.logpdf(action, out["mean"], std).sum(axis=-1)
        x = advance(x, NEWTONS * action)
        alive, reward = ~fallen(x), 1 - jnp.square(x / LIMITS).mean(axis=-1)
        return jnp.where(alive[:, None], x, starts(reset)), (
            log_p,
            out["value"][:, 0],
            reward,
            alive,
        )

    def look_back(later, step):
        (advantage, next_value), (value, reward, alive) = later, step
        error = (1 - DISCOUNT) * reward + DISCOUNT * alive * next_value - value
        advantage = error + DISCOUNT * TRACE * alive * advantage
        return (advantage, value), advantage

    x, (log_p, value, *rest) = jax.lax.scan(act, x, jax.random.split(key, HORIZON))
    end = jnp.zeros(CARTS), agent(params, x)["value"][:, 0]
    advantage = jax.lax.stop_gradient(jax.lax.scan(look_back, end, (value, *rest), reverse=True)[1])
    critic = jnp.square(jax.lax.stop_gradient(value + advantage) - value).mean()
    actor = -(log_p * (advantage - advantage.mean()) / advantage.std()).mean()
    return actor + 5 * critic, x


@jax.jit
def learn(params, moments, x, step):
    grads, x = jax.grad(loss_of, has_aux=True)(params, x, jax.random.key(step))
    return *adam(params, moments, grads, step, 5e-3 * (1 - step / (UPDATES + 2))), x


@jax.jit
def upright(params):
    """The share of carts that the mean action keeps within the limits for ten seconds."""

    def step(x, _):
        return advance(x, NEWTONS * agent(params, x)["mean"]), fallen(x)

    return 1 - jax.lax.scan(step, starts(jax.random.key(0)), length=200)[1].any(axis=0).mean()


def train(seed=1):
    params, x = jax.jit(model.init_agent)(jax.random.key(seed)), starts(jax.random.key(0))
    moments = (jax.tree.map(jnp.zeros_like, params),) * 2
    for step in range(UPDATES + 1):
        if step % 200 == 0:
            print(f"update {step:3}  upright {upright(params):.0%}", file=sys.stderr)
        params, moments, x = learn(params, moments, x, step + 1)
    return params


def policy():
    """For `jaxility build cartpole --policy train.py:policy`, which leaves the critic out."""
    params = train()
    return lambda x: NEWTONS * agent(params, x)["mean"]


if __name__ == "__main__":
    train()
