"""A composed build in closed loops, on emulated targets, in its manifest and from the commands."""

import itertools
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxility
from jaxility import JaxilityError, Scenario, VerificationError
from jaxility.cli import main
from jaxility.policy._c import _check
from jaxility.runtime._library import REASONS

from ..codegen.test_project import SANITISED, run
from .conftest import GAIN, network
from .exported import onnx

TARGETS = ["pi5", "cortex-m4"]


def failing_after(steps, action):
    count = itertools.count()
    return lambda x, x_ref: GAIN @ (x - x_ref) if next(count) < steps else action


def stays_up(loop):
    return loop.ok and np.abs(loop.x[:, 1]).max() <= 0.5 and abs(loop.x[-1, 1]) < 0.02


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.slow
def test_hil_passes_while_the_compiled_policy_works_gives_nan_and_saturates(composed, target):
    x_ref = np.zeros((200, 4))
    x_ref[:, 0] = np.interp(range(200), [0, 30, 50, 110, 130, 160], [0, 1.3, 1.3, -1.3, -1.3, 0])
    result = jaxility.run_hil(composed(target), Scenario([0, 0.1, 0, 0], 200, x_ref=x_ref))
    loop = result.simulation
    assert (result.divergence, result.emulated, stays_up(loop)) == (None, True, True)
    reasons, position = np.array(loop.reason), loop.x[:-1, 0]
    assert set(reasons[position > 1]) == {"non_finite"}
    assert set(reasons[position < -1]) == {"input_outside"}
    assert loop.path[-20:] == ("policy",) * 20


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("action", "reason"), [(np.nan, "non_finite"), (80, "input_outside"), (None, "stale")]
)
@pytest.mark.slow
def test_the_pole_stays_up_when_an_outside_policy_fails(composed, target, action, reason):
    scenario = Scenario([0, 0.05, 0, 0], 60, actions=failing_after(10, action))
    result = jaxility.run_hil(composed(target), scenario)
    assert (result.divergence, stays_up(result.simulation)) == (None, True)
    assert result.simulation.reason == ("accepted",) * 10 + (reason,) * 50


@pytest.mark.parametrize("action", [0, 5, -24])
def test_the_pole_stays_up_when_a_policy_sticks_inside_the_input_box(composed, action):
    loop = jaxility.simulate(composed(), Scenario([0, 0.05, 0, 0], 600, actions=lambda *_: action))
    assert loop.ok
    assert np.abs(loop.x[:, 1]).max() < 0.3


def test_inside_jax_the_guard_acts_as_in_a_controller_and_has_no_derivative(composed):
    mpc, controller = composed().as_jax(), composed().load()
    state, reasons = mpc.init(), set()
    for place, action in [(0, None), (1.5, None), (0, [80.0]), (0, [-4.0])]:
        x = np.array([place, 0.05, 0, 0])
        with jax.enable_x64():
            step, state = mpc.step(state, x, action=action)
        expected = controller.step(x, action=action)
        assert (step.u.item(), mpc.reasons[step.reason]) == (expected.u[0], expected.reason)
        reasons.add(expected.reason)
    assert {"accepted", "non_finite", "input_outside"} <= reasons
    with pytest.raises(JaxilityError, match="without the policy"):
        jax.jacfwd(lambda x: mpc.step(state, x)[0].u)(x)


def test_a_policy_that_never_answers_is_not_replaced_by_the_compiled_one(composed):
    loop = jaxility.simulate(composed(), Scenario([0, 0, 0, 0], 3, actions=lambda *_: None))
    assert loop.reason == ("stale",) * 3


@pytest.mark.slow
def test_bench_replays_the_actions_and_reports_the_paths(composed):
    artifact = composed("cortex-m4")
    acting, stalled = (
        jaxility.benchmark(artifact, Scenario([0, 0.05, 0, 0], 9, actions=failing_after(n, None)))
        for n in (9, 2)
    )
    assert (acting.reasons, stalled.reasons) == ({"accepted": 9}, {"stale": 7, "accepted": 2})
    # Only an action that gets as far as the last check costs a prediction.
    assert stalled.feedback_median_instructions < acting.feedback_median_instructions
    assert acting.stack_used_bytes <= artifact.manifest.binaries.footprint.stack
    assert "double" not in artifact.log


def test_the_manifest_binds_the_envelope_the_weights_and_the_files(composed, tmp_path):
    folder, (policy, first) = composed().path, network()
    record = jaxility.verify(folder, policy=policy).manifest.problem.composition
    assert (record.u_max, record.max_deviation, record.policy.weights) == ((30,), (25,), 104)
    assert record == composed("cortex-m4").manifest.problem.composition

    nudged = first.astype(np.float32)
    nudged[2, 3] = np.nextafter(nudged[2, 3], 1)
    with pytest.raises(VerificationError, match="weights or operations differ"):
        jaxility.verify(folder, policy=lambda x, x_ref: policy(x, x_ref, nudged))

    (export := tmp_path / "net").write_bytes(b"\0exported")
    jaxility.verify(folder, policy=export)
    export.write_bytes(b"\1exported")
    with pytest.raises(VerificationError, match="not a policy that this build carries"):
        jaxility.verify(folder, policy=export)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("src/policy_weights.h", b"e-02f", b"e-03f"),
        ("src/composition.h", b"25.0", b"26.0"),
        ("policy/my_net__int8_.c", b"\0", b"\1"),
    ],
)
def test_changing_one_number_in_the_folder_fails_verify(composed, tmp_path, name, old, new):
    file = shutil.copytree(composed().path, tmp_path / "copy") / name
    file.write_bytes(file.read_bytes().replace(old, new, 1))
    with pytest.raises(VerificationError, match=f"{name} has been changed"):
        jaxility.verify(tmp_path / "copy")


@pytest.mark.parametrize("fault", [lambda u: u * 1.001, lambda u: np.nan_to_num(u)])
def test_the_builds_check_notices_a_wrong_policy(composed, fault):
    points = np.random.default_rng(0).uniform(-2, 2, (2, 16, 4)).astype(np.float32)
    expected, compiled = (
        _check.expect_actions(network()[0], points),
        composed().load().evaluate_policy,
    )
    assert "matches JAX" in _check.compare_actions(compiled, expected)
    with pytest.raises(JaxilityError, match="the compiled policy differs from JAX's"):
        _check.compare_actions(lambda *inputs: fault(compiled(*inputs)), expected)


@pytest.mark.slow
def test_the_c_interface_under_the_sanitisers(composed, tmp_path):
    project, exercise = composed().path, Path(__file__).with_name("exercise.c")
    flags = [*SANITISED, "-Wall", "-Wextra", f"-I{project}/include"]
    run("gcc", *flags, exercise, *project.glob("src/*.c"), "-lm", cwd=tmp_path)
    names = run(tmp_path / "a.out", env={"ASAN_OPTIONS": "detect_leaks=0"}).split()
    assert names == [*REASONS, "unknown"]
    assert json.loads(run(project / "bin/cartpole_runner", "--cycles", "2"))["by_policy"] == 2


@pytest.mark.slow
def test_the_commands_take_an_exported_policy_and_its_actions(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("own.onnx").write_bytes(onnx([[4]], [[1]]))
    Path("net.py").write_text("def make():\n    return lambda x: 0 if x[0] < 0.1 else None\n")
    Path("options").mkdir()
    Path("options/net.onnx").write_bytes(onnx([[9, 9]], [[1]]))
    Path("options/pole.toml").write_text(
        'horizon = 10\n[composition]\nrate = 10\nmax-deviation = 5\nfiles = ["net.onnx"]\n'
        "[scenario]\nx0 = [0, 0, 1, 0]\nsteps = 6\n"
    )
    command = ["simulate", "cartpole", "--policy", "own.onnx", "--actions", "net.py:make"]
    assert main(command) == 1
    assert "[composition]" in capsys.readouterr().err

    assert main([*command, "--options", "options/pole.toml", "--out", "out", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert sum(report["reasons"].values()) == len(report["reason"]) == len(report["path"]) == 6
    assert {"stale"} < set(report["reason"])

    assert main(["verify", "out", "--policy", "own.onnx"]) == 0
    assert "replace policy: policy/net.onnx, policy/own.onnx" in capsys.readouterr().out
    assert main(["verify", "out", "--policy", "net.py:make"]) == 1
    assert "no compiled policy" in capsys.readouterr().err


@pytest.mark.slow
def test_a_recording_has_which_path_acted_and_why(composed):
    artifact = composed(recorder=30)
    scenario = Scenario([0.1, 0.1, 0, 0], 70, actions=failing_after(55, np.full(1, np.nan)))
    loop = jaxility.simulate(artifact.path, scenario)
    replay = jaxility.replay(artifact, loop.recording)
    assert replay.identical
    assert replay.reason == loop.reason[-30:]
    assert "non_finite" in replay.reason[-1:]
