"""Previews and plans cross to C in one call each. The calls for one stage are the reference."""

import copy
import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

from jaxility import Constraint, JaxilityError, Robot

SLED = Robot(
    "sled",
    lambda x, u, params: jnp.array([x[1], u[0] / params["mass"] + params["wind"] @ u]),
    nx=2,
    nu=2,
    dt=0.1,
    u_min=-1,
    u_max=1,
    params={"mass": 1.0, "wind": np.full(2, 0.1)},
)
N, X = 5, np.array([0.1, 0])
OPTIONS = {
    "horizon": N,
    "Q": 100,
    "constraints": {
        "speed": Constraint(lambda x, u, params: x[1:], lower=-0.1, upper=0.1),
        "u": Constraint(lambda x, u, params: u * x[0], upper=5),
    },
}


@pytest.fixture
def load(built):
    return built(SLED, **OPTIONS).load


def previews():
    rng = np.random.default_rng(0)
    return [rng.uniform(0.5, 1, shape) for shape in ((N + 1, 2), (N, 2), (N + 1,), (N + 1, 2))]


def test_a_preview_sets_each_stage(load):
    whole, by_stage = load(), load()
    x_ref, u_ref, mass, wind = previews()
    for k in range(N + 1):
        by_stage._c.call("set_state_reference", k, x_ref[k])
        by_stage._c.call("set_parameters", k, np.append(mass[k], wind[k]))
    for k in range(N):
        by_stage._c.call("set_input_reference", k, u_ref[k])
    by_stage.step(X)
    whole.step(X, x_ref=x_ref, u_ref=u_ref, params={"mass": mass, "wind": wind})
    np.testing.assert_equal(vars(whole.plan()), vars(by_stage.plan()))


def test_a_plan_has_each_stage(load):
    controller = load()
    controller.step(X, x_ref=[2, 0])
    plan, call = controller.plan(), controller._c.call
    x, u, h, y_x, y_u, y_h, y_f = (np.zeros((N + 1, n)) for n in (2, 2, 3, 2, 2, 3, 2))
    for k in range(N + 1):
        call("get_predicted_state", k, x[k])
        call("get_predicted_input", min(k, N - 1), u[k])
        call("get_predicted_constraints", k, h[k])
        call("get_multipliers", k, y_x[k], y_u[k], y_h[k], y_f[k])
    np.testing.assert_equal([plan.x, plan.u], [x, u[:N]])
    np.testing.assert_equal(plan.constraints, {"speed": x[:, 1:], "u": h[:, 1:]})
    ours = {"x": y_x, "u_": y_u[:N], "dynamics": y_f[:N]}
    np.testing.assert_equal(plan.multipliers, {"speed": y_h[:, :1], "u": y_h[:, 1:], **ours})
    assert y_h.any()


def test_results_are_the_callers_own(load):
    controller = load()
    kept = controller.step(X, x_ref=[2, 0]), controller.plan()
    copies = copy.deepcopy(kept)
    controller.step(-X, x_ref=[-2, 0])
    later = controller.plan()
    later.t[:] = later.x[:] = 7
    for result, same in zip(kept, copies, strict=True):
        np.testing.assert_equal(dataclasses.asdict(result), dataclasses.asdict(same))
    np.testing.assert_equal(controller.plan().t, kept[1].t)


@pytest.mark.parametrize(
    "recast",
    [
        lambda a: a.tolist(),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.int8),
        lambda a: a.astype(np.float32),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
        np.asfortranarray,
        jnp.asarray,
    ],
)
def test_an_arrays_type_and_layout_do_not_matter(load, recast):
    x, x_ref, plain, other = np.array([1.0, 0]), np.arange(12.0).reshape(6, 2) - 4, load(), load()
    plain.step(x, x_ref=x_ref)
    other.step(recast(x), x_ref=recast(x_ref))
    np.testing.assert_equal(vars(other.plan()), vars(plain.plan()))


def test_a_preview_that_is_refused_at_its_last_stage_changes_nothing(load):
    controller, fresh = load(), load()
    x_ref, u_ref, _, wind = previews()
    with pytest.raises(JaxilityError, match="parameter 'mass' must be finite"):
        controller.step(X, x_ref=x_ref, params={"wind": wind, "mass": [1] * N + [np.inf]})
    assert controller._c.attempt("set_parameter_preview", 2, wind) == "bad_argument"
    for call in (("state", x_ref), ("input", u_ref), ("parameter", 1, wind)):
        call[-1][-1, -1] = np.nan
        assert controller._c.attempt(f"set_{call[0]}_preview", *call[1:]) == "bad_argument"
        assert controller._c.attempt(f"set_{call[0]}_preview", *call[1:-1], None) == "bad_argument"
    controller.step(X)
    fresh.step(X)
    np.testing.assert_equal(vars(controller.plan()), vars(fresh.plan()))
