"""An exported FMU in FMPy. Run by `nox -s fmu`."""

import fmpy
import jax.numpy as jnp
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu

import jaxility
from jaxility import JaxilityError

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

    def u(self):
        return self.unit.getReal([self.references["u[1]"]])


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
    params = {"gain": np.array([[1, 1.5]]), "Δm": 1.25}
    master.set({"params.gain[1,2]": 1.5, "params._DELTA_M": 1.25})
    for k in range(60):
        goal = 0.1 * (k >= 20)
        expected = controller.step(x, x_ref=[goal, 0], params=params).u
        for part in range(parts):
            if reads_early:  # as a master does that iterates on a loop
                master.sense(-x)
                master.u()
            master.set({"x_ref[1]": goal})
            master.sense(x + part)
            assert not reads_early or master.u() == expected
            master.unit.doStep(10 + (k + part / parts) * DT, DT / parts)
            assert master.u() == expected
        x = np.asarray(PENDULUM.step(x, expected, params), float)
    assert x[0] == pytest.approx(0.1, abs=0.01)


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
