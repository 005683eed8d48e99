import jax.numpy as jnp
import numpy as np
import pytest

import jaxility

GAIN = np.array([12.0, -90.0, 14.0, -22.0])
ENVELOPE = {"x_min": [-2, -0.3, -3, -3], "x_max": [2, 0.3, 3, 3], "u_min": -30, "u_max": 30}


def network(seed=0):
    """Close to a stabilising gain. It gives NaN past x[0] = 1, and full force below -1."""
    first = np.random.default_rng(seed).normal(size=(4, 20)) / 10
    second = np.linalg.pinv(first) @ GAIN[:, None]

    def policy(x, x_ref, first=first):
        action = jnp.tanh((x - x_ref) @ first) @ second + 0 * jnp.sqrt(1 - x[0])
        return jnp.where(x[0] < -1, 80, action)

    return policy, first


@pytest.fixture(scope="session")
def composed(tmp_path_factory):
    """The cartpole with that network in the controller's place, built once for each target."""
    artifacts, folder = {}, tmp_path_factory.mktemp("composed")
    (folder / "my net (int8).c").write_bytes(b"\0exported")
    composition = jaxility.Composition(
        inputs=["x", "x_ref"],
        max_deviation=25,
        hysteresis=3,
        files=folder / "my net (int8).c",
        **ENVELOPE,
    )

    def build(target="host", recorder=None):
        if (key := f"{target}-{recorder}") not in artifacts:
            artifacts[key] = jaxility.build(
                "cartpole",
                target=target,
                policy=network()[0],
                composition=composition,
                recorder=recorder,
                out=folder / key,
            )
        return artifacts[key]

    return build
