"""An exported FMU in FMPy. Run by `nox -s fmu`."""

import fmpy
import jax.numpy as jnp
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu

import jaxility
from jaxility import Estimator, JaxilityError

DT = 0.05
PENDULUM = jaxility.Robot(
    'a <"pendulum"> */',
    lambda x, u, p: jnp.array([x[1], 9.81 * jnp.sin(x[0]) + p["gain"][0, 1] * u[0] / p["Δm"]]),
    nx=2,
    nu=1,
    dt=DT,
    u_min=-8,
    u_max=8,
    params={"gain": np.ones((1, 2)), "Δm": 1.0},
    state_names=["angle & <more>", "rate\x01"],
)
ENCODER = Estimator(
    lambda x: x[0], noise=1e-6, process_noise=[0, 1e-6, 1e-6], covariance=0.1, params=["Δm"]
)
TRUE = {"gain": np.array([[1, 1.5]]), "Δm": 1.25}


@pytest.fixture(scope="module")
def artifact(built):
    return built(PENDULUM, Q=[100, 1], R=0.01, R_rate=0.1)


@pytest.fixture(scope="module")
def path(artifact, tmp_path_factory):
    return artifact.export_fmu(tmp_path_factory.mktemp("fmu") / "pendulum.fmu")


class Master:
    def __init__(self, path, folder):
        description = fmpy.read_model_description(path)
        self.references = {v.name: v.valueReference for v in description.modelVariables}
        self.unit = fmpy.instantiate_fmu(fmpy.extract(path, folder), description)
        self.unit.setupExperiment(startTime=10)
        self.unit.enterInitializationMode()
        self.unit.exitInitializationMode()

    def set(self, values):
        self.unit.setReal([self.references[name] for name in values], [*values.values()])

    def sense(self, x):
        self.set({"x[1]": x[0], "x[2]": x[1]})

    def get(self, *names):
        return self.unit.getReal([self.references[name] for name in names])

    def u(self):
        return self.get("u[1]")

    def assert_has(self, estimate):
        parts = "x[1]", "x[2]", "params._DELTA_M", "variance[1]", "variance[2]", "variance[3]"
        found = self.get(*(f"estimate.{part}" for part in parts))
        expected = [*estimate.x, estimate.params["Δm"], *np.diag(estimate.covariance)]
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)
        (status,) = self.unit.getInteger([self.references["estimate.status"]])
        assert estimate.status == {0: "ok", 2: "outlier"}[status]


@pytest.fixture
def master(path, tmp_path):
    made = Master(path, tmp_path)
    yield made
    made.unit.freeInstance()


def test_fmpy_finds_no_fault_and_simulates_it(artifact, path):
    assert validate_fmu(str(path)) == []
    result = fmpy.simulate_fmu(path, stop_time=1, start_values={"x[1]": 0.01})
    controller = artifact.load()
    assert result["u[1]"][0] == controller.step([0.01, 0]).u[0]
    assert not result["status"].any()


@pytest.mark.parametrize("parts", [1, 4])
@pytest.mark.parametrize("reads_early", [False, True])
def test_its_closed_loop_is_the_controllers(artifact, master, parts, reads_early):
    controller, x = artifact.load(), np.array([0.4, 0])
    master.set({"params.gain[1,2]": 1.5, "params._DELTA_M": 1.25})
    for k in range(60):
        goal = 0.1 * (k >= 20)
        expected = controller.step(x, x_ref=[goal, 0], params=TRUE).u
        for part in range(parts):
            if reads_early:  # as a master does that iterates on a loop
                master.sense(-x)
                master.u()
            master.set({"x_ref[1]": goal})
            master.sense(x + part)
            assert not reads_early or master.u() == expected
            master.unit.doStep(10 + (k + part / parts) * DT, DT / parts)
            assert master.u() == expected
        x = np.asarray(PENDULUM.step(x, expected, TRUE), float)
    assert x[0] == pytest.approx(0.1, abs=0.01)


def with_encoder(folder, **settings):
    artifact = jaxility.build(PENDULUM, estimator=ENCODER, out=folder / "build", **settings)
    path = artifact.export_fmu(folder / "pendulum.fmu")
    assert validate_fmu(str(path)) == []
    # With nothing connected, nothing is measured.
    assert fmpy.simulate_fmu(path, stop_time=110 * DT)["estimate.status"][-1] == 5
    master = Master(path, folder / "unit")
    assert not master.references.keys() & {"x[1]", "params._DELTA_M"}
    master.set({"params.gain[1,2]": 1.5})
    return artifact.load(), master


def reading(k, x):
    return x[0] + {10: np.nan, 20: 3}.get(k, 0)


def test_with_an_estimator_it_takes_the_measurement(tmp_path):
    controller, master = with_encoder(tmp_path, template_options={"Q": [100, 1], "R": 0.01})
    x = np.array([0.4, 0])
    master.set({"x_ref[1]": 0.1})
    for k in range(60):
        estimate = controller.observe([reading(k, x)], params={"gain": TRUE["gain"]})
        expected = controller.step(x_ref=[0.1, 0]).u
        for y in (-x[0], reading(k, x)):  # only the last counts
            master.set({"y[1]": y})
            master.u()
        master.unit.doStep(10 + k * DT, DT)
        master.assert_has(estimate)
        assert (master.u(), master.unit.getInteger([0])) == (expected, [0])
        x = np.asarray(PENDULUM.step(x, expected, TRUE), float)
    assert x[0] == pytest.approx(0.1, abs=0.01)
    assert master.get("estimate.params._DELTA_M") == pytest.approx([1.25], abs=0.02)


def test_an_estimator_alone_predicts_with_the_mean_input(tmp_path, capfd):
    estimator, master = with_encoder(tmp_path, template="Estimator")
    x, u = np.array([0.4, 0]), None
    for k in range(60):
        estimate = estimator.observe([reading(k, x)], u=u, params={"gain": TRUE["gain"]})
        master.set({"y[1]": reading(k, x)})
        master.assert_has(estimate)
        u = [np.sin(k / 3) - 20 * estimate.x[0] - 4 * estimate.x[1]]
        for start, length, extra in ((0, 0.25, 3), (0.25, 0.75, -1)):
            master.set({"u[1]": u[0] + extra})
            master.unit.doStep(10 + (k + start) * DT, length * DT)
            master.assert_has(estimate)
        x = np.asarray(PENDULUM.step(x, u, TRUE), float)
    assert master.get("estimate.params._DELTA_M") == pytest.approx([1.25], abs=0.02)

    for output in fmpy.read_model_description(tmp_path / "pendulum.fmu").outputs:
        names = {variable.name for variable in output.dependencies}
        assert names == {"y[1]", "params.gain[1,1]", "params.gain[1,2]"}
    master.set({"u[1]": np.nan})
    master.unit.doStep(10 + 60 * DT, DT)
    with pytest.raises(FMICallException):
        master.unit.doStep(10 + 61 * DT, DT)
    assert "u must be finite" in "".join(capfd.readouterr())


def test_a_master_can_go_back(master):
    def advance():
        master.sense([0.05, 0])
        master.unit.doStep(10, DT)
        return master.u()

    saved, first = master.unit.getFMUstate(), advance()
    master.unit.setFMUstate(saved)
    assert advance() == first
    master.unit.freeFMUstate(saved)


def test_a_nan_in_the_state_is_a_status(master):
    master.sense([np.nan, 0])
    master.unit.doStep(10, DT)
    assert (master.unit.getInteger([0]), master.u()) == ([4], [0])


@pytest.mark.parametrize(
    ("values", "time", "step", "message"),
    [
        ({}, 10, 1.5 * DT, "must divide the sample time, 0.05 s"),
        ({}, 11, DT, "where the last one ended, at 10 s"),
        ({"x_ref[2]": np.nan}, 10, DT, "must be finite"),
    ],
)
def test_a_step_that_it_cannot_take_is_an_error(master, capfd, values, time, step, message):
    master.set(values)
    with pytest.raises(FMICallException):
        master.unit.doStep(time, step)
    assert message in "".join(capfd.readouterr())


def test_it_replaces_only_its_own(artifact, path, tmp_path):
    before = path.read_bytes()
    assert artifact.export_fmu(path).read_bytes() == before
    (other := tmp_path / "plant.fmu").write_text("a day's work")
    with pytest.raises(JaxilityError, match="did not write it"):
        artifact.export_fmu(other)
    assert other.read_text() == "a day's work"
