import numpy as np
import pytest

from jaxility import JaxilityError, Scenario, simulate


def test_the_controller_sees_the_noise_and_the_plant_feels_only_its_own(built):
    artifact, covariance = built(), 1e-6 * (np.eye(4) + 0.5 * np.eye(4)[::-1])
    scenario = Scenario(
        np.zeros(4),
        2000,
        noise=[4e-6, 1e-6, 0, 0],
        process_noise=covariance,
        seed=3,
        plant=lambda x, u: 0 * x,
    )
    run, controller = simulate(artifact, scenario), artifact.load()
    np.testing.assert_allclose(np.cov(run.x[1:].T), covariance, atol=1.2e-7)
    errors = np.array(run._measured) - run.x[:-1]
    np.testing.assert_allclose(errors.std(0), [2e-3, 1e-3, 0, 0], rtol=0.06)
    np.testing.assert_array_equal(run.u, [controller.step(x).u for x in run._measured])


def test_a_seed_gives_its_own_noise_every_time(built):
    first, again, other = (
        simulate(built(), Scenario(np.zeros(4), 3, noise=1e-4, seed=seed)).u for seed in (1, 1, 2)
    )
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"noise": -1}, "noise must be positive semidefinite"),
        ({"process_noise": [1, 1]}, "process_noise must be a scalar, a diagonal"),
        ({"seed": -1}, "seed must be a whole number"),
    ],
)
def test_bad_noise(built, given, message):
    with pytest.raises(JaxilityError, match=message):
        simulate(built(), Scenario(np.zeros(4), 3, **given))
