"""Functions f(x, p) with products, loops or tables that stay whole. Derivatives are by `x`."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

NX, NP = 5, 1600
_rng = np.random.default_rng(0)
A, B, C, D = (_rng.normal(size=s) / s[1] ** 0.5 for s in [(57, 5), (41, 57), (7, 41), (41, 41)])
CENTRES, KERNEL = _rng.normal(size=(260, NX)), _rng.normal(size=(16, 6, 3)) / 4
BIAS, SERIES = _rng.normal(size=57), _rng.normal(size=300)


def mlp(activation, outputs=7):
    return lambda x, p=None: C[:outputs] @ activation(B @ activation(A @ x + BIAS))


def of_parameters(x, p):
    sizes = [(NX, 52), (52, 20), (20, 13)]
    ends = list(itertools.accumulate((n * m for n, m in sizes), initial=7))
    for shape, (start, end) in zip(sizes, itertools.pairwise(ends), strict=True):
        x = jnp.tanh(x @ p[start:end].reshape(shape) / 3 + p[: shape[1]])
    return x[:3] * p[-1]


def normalised(x, p):
    h = B @ jax.nn.silu(A @ x)
    return C @ jax.nn.softmax(D @ ((h - h.mean()) / h.std()) + h)


def gaussian_process(x, p):
    kernel = jnp.exp(-jnp.linalg.norm(x - CENTRES, axis=1))
    return jnp.append(kernel @ CENTRES[:, :2] / kernel.sum(), jnp.sin(CENTRES @ x) @ p[:260])


def convolved(x, p):
    signal = jnp.tanh(A[:54] @ x).reshape(1, 6, 9)
    return jnp.tanh(lax.conv(signal, KERNEL, (2,), "SAME")).mean(axis=2)[0, :4]


def hamiltonian(x, p):
    return jnp.roll(jax.grad(lambda x: mlp(jax.nn.softplus)(x)[0])(x), 2)


def varying_matrix(x, p):
    return jnp.cos(D[:32, :32] * x[0] + x[1])[:, ::-1] @ (A[:32] @ x) @ D[:32, :3]


def batched(x, p):
    return jax.vmap(mlp(jnp.tanh, 2))(jnp.stack([x, x**2, 0 * x, jnp.eye(NX)[1] * x])).ravel()


@jax.custom_jvp
def doubled(x):
    return mlp(jnp.tanh)(x)


doubled.defjvp(lambda x, t: (doubled(*x), 2 * jax.jvp(mlp(jnp.tanh), x, t)[1]))


@jax.custom_vjp
def halved(x):
    return mlp(jnp.tanh)(x)


halved.defvjp(lambda x: (halved(x), x), lambda x, t: jax.vjp(mlp(jnp.tanh), x)[1](t / 2))


def equinox_network():
    network = eqx.nn.MLP(NX, 3, 40, 2, jax.nn.gelu, key=jax.random.key(0), dtype=jnp.float32)
    return lambda x, p: network(x)


def pendulum(x, p):
    def step(_, y):
        return y + 0.01 * jnp.array([y[1], jnp.tanh(x[2] * p[0]) - x[3] * jnp.sin(y[0]), 0 * y[2]])

    return lax.fori_loop(0, 400, step, x[np.array([0, 1, 4])])


def filtered(x, p):
    """Backwards, with slices that are constant, traced and parameters, and a counter."""

    def step(carry, row):
        (y, count), (a, b, c) = carry, row
        y = jnp.where(y[0] > 0, 0.9 * y, jnp.sin(y)) + 0.1 * jnp.array([a * x[2], b * c])
        return (y, count + 1), (y[0] * y[1], count, 2.0)

    rows = SERIES, jnp.cos(SERIES * x[3] + x[4]), p[:300]
    (y, count), (ys, counts, twos) = lax.scan(step, (x[:2], 0), rows, reverse=True)
    _, power = lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 100, 2 * s[1]), (0, 1))
    return jnp.append(y * power, jnp.array([ys[7] * counts[3], ys.sum() * twos[5]]))


def nested(x, p):
    def outer(i, y):
        inner = lambda j, z: z + 0.002 * jnp.cos(z[::-1] * y[0] + jnp.asarray(SERIES)[j]) * x[4]
        return 0.9 * lax.fori_loop(0, 200, inner, y)

    return lax.fori_loop(0, 90, outer, x[:3])


def neural_ode(x, p):
    step = lambda _, y: y + 0.05 * (jnp.append(of_parameters(y, p), x[:2]) + mlp(jax.nn.relu, 5)(y))
    return lax.fori_loop(0, 12, step, x)


def recurrent(x, p):
    cell = lambda h, a: (jnp.tanh(D @ h + A[:41] @ x * a), None)
    return C[:2] @ lax.scan(cell, jnp.zeros(41), SERIES[:20])[0]


def tabulated(x, p):
    grid = p[1000:].reshape(200, 3)
    rows = (100 + 30 * x[2]).astype(int)
    curve = jnp.interp(x[:2], np.linspace(-2, 2, 1000), p[:1000])
    return jnp.concatenate([curve, grid[rows] * x[3], grid[rows, 1:2] * x[4]])


PRODUCTS = {
    **{f.__name__: mlp(f) for f in (jnp.tanh, jax.nn.relu, jax.nn.elu, jax.nn.softplus, jnp.sin)},
    "one output": mlp(jax.nn.sigmoid, 1),
    **{f.__name__: f for f in (of_parameters, normalised, gaussian_process, convolved)},
    **{f.__name__: f for f in (hamiltonian, varying_matrix, batched)},
    "custom_jvp": lambda x, p: doubled(x),
    "custom_vjp": lambda x, p: halved(x),
    "equinox": equinox_network(),
}
LOOPS = {f.__name__: f for f in (pendulum, filtered, nested, neural_ode, recurrent)}
MODELS = PRODUCTS | LOOPS | {"tabulated": tabulated}
