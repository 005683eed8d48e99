"""A scanned network has a finite loss and NaN gradients. Find out why, with taxpr.

uv run python examples/find_backward_nan.py
"""

import jax
import jax.numpy as jnp

import taxpr

LAYERS, WIDTH = 6, 8


def layer(h: jax.Array, weights: dict[str, jax.Array]) -> tuple[jax.Array, None]:
    update = taxpr.tag(jnp.maximum(h @ weights["matrix"] + weights["bias"], 0), name="update")
    size = jnp.sqrt(jnp.sum(update**2))
    return h + update / (1 + size), None


def loss(weights: dict[str, jax.Array], h: jax.Array) -> jax.Array:
    h, _ = jax.lax.scan(layer, h, weights)
    return jnp.mean(h**2)


def main() -> None:
    weights = {
        "matrix": jax.random.normal(jax.random.key(0), (LAYERS, WIDTH, WIDTH)) / WIDTH,
        "bias": jnp.ones((LAYERS, WIDTH)).at[3].set(-9.0),  # Training has silenced one layer.
    }
    h = jnp.ones(WIDTH)

    print("forward:", taxpr.find_nonfinite(loss)(weights, h))
    print("gradient:", taxpr.find_nonfinite(jax.grad(loss))(weights, h))

    # The square root has no derivative at zero. Is the update of that layer zero?
    _, values = taxpr.collect(loss)(weights, h)
    print("active units in each layer:", jnp.count_nonzero(values["update"], axis=1))

    # Try a cure before editing the model.
    cured = taxpr.patch(loss, {"update": lambda update: update + 1e-6})
    print("gradient once patched:", taxpr.find_nonfinite(jax.grad(cured))(weights, h))


if __name__ == "__main__":
    main()
