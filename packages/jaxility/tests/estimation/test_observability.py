"""What a build refuses before it compiles anything."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxility
from jaxility import Estimator, JaxilityError, ModelWarning, Robot
from jaxility._pipeline._estimator_check import survey
from jaxility._pipeline._log import Log
from jaxility.templates import make_problem, with_estimation

CART = Robot(
    "cart",
    lambda x, u, p: jnp.array([x[1], u[0] / p["mass"], -x[2]]),
    nx=3,
    nu=1,
    dt=0.1,
    params={"mass": 2, "bias": 0, "colour": 1},
    state_names=["place", "speed", "heat"],
)


def check(robot, measure, **settings):
    estimator = Estimator(measure, **{"noise": 1, "process_noise": 1} | settings)
    problem = with_estimation(robot, make_problem(robot, "Estimator", {}), estimator)
    survey(problem, Log(None))
    return problem.estimation


@pytest.mark.parametrize(
    ("measure", "params", "message"),
    [
        (["speed", "heat"], [], r"cannot observe place\. .* unseen=\['place'\]"),
        (["place", "heat"], ["mass", "colour"], r"cannot observe colour\."),
        (
            lambda x, p: x[::2] + jnp.array([p["bias"], 0]),
            ["bias"],
            "combination of place and bias",
        ),
    ],
)
def test_it_names_what_cannot_be_seen(measure, params, message):
    with pytest.raises(JaxilityError, match=message):
        check(CART, measure, params=params)


def test_what_fades_by_itself_is_a_warning_and_either_can_be_accepted():
    with pytest.warns(ModelWarning, match="cannot observe heat. An error there dies away"):
        check(CART, ["place"], params=["mass"], disturbance="input")
    assert check(CART, ["speed"], unseen=["place", "heat"]).unseen == ("place", "heat")


def test_a_long_chain_is_seen_from_its_end_whatever_its_units():
    gains = 10.0 ** np.array([3, -4, 0, 2, -3, 1, 0, -2, 0])
    chain = Robot("chain", lambda x, u: jnp.append(gains * x[1:], u), nx=10, nu=1, dt=0.001)
    assert len(check(chain, lambda x: x[0]).coordinates) == 10
    with pytest.raises(JaxilityError, match=r"cannot observe x\[0\]\."):
        check(chain, lambda x: x[1])


def test_a_quadrotor_with_only_a_gyro_and_a_sense_of_up_drifts():
    quadrotor = jaxility.zoo.load("quadrotor")
    up = lambda x: jaxility.robot.quaternions.matrix(x[3:7])[2]
    with pytest.raises(JaxilityError, match=r"observe x; y; z; .*turn about z.*vz"):
        check(quadrotor, lambda x: jnp.append(up(x), x[10:]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise": 0}, "noise must be positive definite"),
        ({"noise": [1, 1, 1]}, r"noise must be a scalar, a diagonal of shape \(2,\)"),
        ({"covariance": [[1, 2, 0], [2, 1, 0], [0, 0, 1]]}, "covariance must be positive definite"),
        ({"process_noise": [1, 1, 1], "params": ["mass"]}, "3 for x, 1 for mass"),
        ({"x0": [0, 0]}, r"x0 must have shape \(3,\)"),
        ({"params": ["mas"]}, "Did you mean 'mass'"),
        ({"method": "UKF"}, "unknown method"),
        ({"horizon": 5}, "the EKF has no horizon"),
        ({"method": "MHE", "horizon": 10**6}, "from 1 to 500"),
        ({"disturbance": "output"}, "unknown disturbance"),
        ({"bounds": {"x": (1, 0)}}, "crossed"),
        ({"bounds": {"mass": (1, 2)}}, "unknown name in bounds"),
        ({"gate": 0}, "gate must be one positive number"),
        ({"unseen": ["plaice"]}, "Did you mean 'place'"),
        ({"measure": ["plaice"]}, "Did you mean 'place'"),
        ({"measure": lambda: 0}, r"h\(x\) or h\(x, params\)"),
        ({"measure": lambda x: {"a": x}}, "must return one array"),
        ({"measure": lambda x: jnp.log(-1 - x[:2] ** 2)}, "not finite at any"),
    ],
)
def test_a_bad_estimator_is_named(settings, message):
    with pytest.raises(JaxilityError, match=message):
        check(CART, **{"measure": ["place", "heat"]} | settings)


def test_the_template_needs_an_estimator_and_a_step_needs_a_state(built, tmp_path):
    with pytest.raises(JaxilityError, match="needs an estimator"):
        jaxility.build(CART, template="estimator", out=tmp_path)
    controller = built().load()
    with pytest.raises(JaxilityError, match="step needs the state"):
        controller.step()
    with pytest.raises(JaxilityError, match="has no estimator"):
        controller.observe([0, 0])
    assert not [name for name in built()._files if "estimator" in name or "filter" in name]
