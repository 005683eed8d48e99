"""JAX's answers are reused only for the very same program."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxility._pipeline import _answers

POINTS = np.array([[1.0, 2.0], [3.0, 4.0]])


def test_any_constant_rule_or_point_gives_new_answers(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXILITY_HOME", str(tmp_path))
    runs, original = [], _answers.jit_quickly
    monkeypatch.setattr(_answers, "jit_quickly", lambda f: runs.append(f) or original(f))

    # JAX passes a constant of this size as an argument, so that it is not in the HLO.
    for entry, slope, shift, new in [
        *((1, 2, 0, True), (1, 2, 0, False)),
        *((5, 2, 0, True), (1, 3, 0, True), (1, 2, 1, True), (5, 2, 0, False)),
    ]:
        W = np.zeros((2000, 2))
        W[1000, 0] = entry
        inner = jax.custom_jvp(jax.jit(lambda x, W=W: W @ x))
        inner.defjvp(lambda x, dx, W=W, slope=slope: (W @ x[0], slope * W @ dx[0]))

        def f(x, inner=inner):
            return jnp.append(inner(x)[1000], jax.jacfwd(inner)(x)[1000, 0])

        runs.clear()
        expected = [[entry * (x + shift), entry * slope] for x in POINTS[:, 0]]
        np.testing.assert_equal(_answers.answers_at(f, POINTS + shift), expected)
        assert bool(runs) == new


def test_a_program_that_cannot_be_exported_is_run():
    def f(x):
        jax.debug.callback(lambda _: None, x)
        return 2 * x

    np.testing.assert_equal(_answers.answers_at(f, POINTS), 2 * POINTS)
