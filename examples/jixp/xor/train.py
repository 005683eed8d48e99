"""Fit XOR by gradient descent."""

import jax
import jax.numpy as jnp
import xor

X = jnp.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
Y = jnp.array([[0.0], [1.0], [1.0], [0.0]])


def mean_square_error(params):
    return jnp.mean((xor.net(params, X) - Y) ** 2)


@jax.jit
def descend(params):
    loss, grads = jax.value_and_grad(mean_square_error)(params)
    return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads), loss


if __name__ == "__main__":
    params = xor.init_net(jax.random.key(0))
    for step in range(2001):
        params, loss = descend(params)
        if step % 500 == 0:
            print(f"step {step:4}  loss {loss:.6f}")
    print("predictions:", [round(y, 2) + 0.0 for y in xor.net(params, X)[:, 0].tolist()])
