"""A recording gives back what the controller was told and what it did, however it was used."""

import json
import re

import jax
import jsonschema
import numpy as np
import pytest
from mcap.reader import make_reader

import jaxility
from jaxility import JaxilityError, ModelWarning, Scenario
from jaxility._codegen._calls import CALLS
from jaxility._codegen._text import read_sources
from jaxility.cli import main

from ..backends.native import economic_problems
from ..estimation.test_loop import ENCODERS, LEANING, OPTIONS
from ..templates import test_hierarchical

KEPT = 50
slow = pytest.mark.slow


@pytest.fixture
def recorded(built):
    return built(recorder=KEPT)


def flown(artifact, steps, between=lambda k, controller: None):
    """The controller, and each step's state, result and plan."""
    controller, x, history = artifact.load(), np.array([0.5, 0.3, 0, 0]), []
    for k in range(steps):
        between(k, controller)
        step = controller.step(x, x_ref=[np.sin(k / 20), 0, 0, 0])
        history.append((x, step, controller.plan()))
        x = controller.predict(x, step.u)[0]
    return controller, history


def assert_same(replay, history):
    states, steps, plans = zip(*history, strict=True)
    assert (replay.identical, replay.difference, replay.divergence) == (True, 0, None)
    np.testing.assert_array_equal(replay.x, states)
    np.testing.assert_array_equal(replay.u, [step.u for step in steps])
    assert replay.status == tuple(step.status for step in steps)
    for k in (0, len(plans) // 2, -1):
        np.testing.assert_array_equal(replay.plan(k).x, plans[k].x)
        assert replay.plan(k).cost == plans[k].cost


def meddle(k, controller):
    if k % 17 == 3:
        controller.set_weights(Q=[10 + k, 20, 1, 1])
    if k % 23 == 5:
        controller.set_bounds(u_max=5 + k / 10, stages=slice(0, 4))
    if k % 41 == 7:
        controller.reset()


@pytest.mark.parametrize("steps", [1, KEPT - 1, KEPT, KEPT + 1, 2 * KEPT, 7 * KEPT + 3])
def test_the_last_steps_come_back_bit_for_bit_however_often_the_ring_has_wrapped(recorded, steps):
    controller, history = flown(recorded, steps, meddle)
    replay = jaxility.replay(recorded.path, controller.recording())
    assert_same(replay, history[-KEPT:])
    numbers = np.arange(steps)[-KEPT:]
    assert replay.step.tolist() == numbers.tolist()
    np.testing.assert_allclose(replay.t, numbers * recorded.robot.dt)
    np.testing.assert_array_equal(replay.x_ref[:, 0], [np.sin(k / 20) for k in numbers])
    resets = [call.step for call in replay.calls if call.name == "reset"]
    assert resets == [k for k in numbers if k % 41 == 7]


def test_recording_changes_no_input_and_costs_other_builds_nothing(built, recorded):
    with_one, without = (jaxility.simulate(artifact) for artifact in (recorded, built()))
    np.testing.assert_array_equal(with_one.u, without.u)
    assert without.recording is None
    assert not [name for name in built()._files if "record" in name]
    with pytest.raises(JaxilityError, match="has no flight recorder"):
        built().load().recording()


def test_a_preview_at_every_step_still_fits(recorded):
    x_ref = np.outer(np.sin(np.arange(300) / 20), [1, 0, 0, 0])
    scenario = Scenario([0, 0, 0, 0], 233, x_ref=x_ref, u_ref=x_ref[:, :1], preview=True)
    run = jaxility.simulate(recorded, scenario)
    np.testing.assert_array_equal(jaxility.replay(recorded, run.recording).u, run.u[-KEPT:])


@pytest.mark.parametrize("when", [120, 133])
def test_no_number_of_calls_between_two_steps_pushes_the_steps_out(recorded, when):
    def flood(k, controller):
        for n in range(3000 * (k == when)):
            controller.set_weights(R=0.1 + n / 1e4)

    controller, history = flown(recorded, 133, flood)
    flood(133, controller)
    replay = jaxility.replay(recorded, controller.recording())
    assert len(replay.u) >= (KEPT if when == 133 else 133 - when + 20)
    assert_same(replay, history[-len(replay.u) :])


def test_every_function_that_can_change_a_workspace_is_noted():
    folders = "include", "estimator"
    header = "".join(text for f in folders for text in read_sources(f"_codegen/c/{f}").values())
    changing = set(re.findall(r"^int ctl_(\w+)\(ctl_workspace \*", header, re.MULTILINE))
    own, traceless = {"prepare", "feedback", "step", "observe"}, {"evaluate_policy"}
    assert changing == {*CALLS, *own, *traceless, "init", "destroy"}


def test_a_stray_write_on_the_machine_shows_at_its_step_even_just_before_a_checkpoint(recorded):
    for when in range(KEPT + 1, 2 * KEPT + 1):

        def scribble(k, controller, when=when):
            if k == when:
                controller._c.bind("unrecorded_set_weights")(None, np.array([9.0]).tobytes(), None)

        replay = jaxility.replay(recorded, flown(recorded, when + 2, scribble)[0].recording())
        assert not replay.identical
        assert replay.divergence.startswith(f"step {when}:")


def test_the_steps_outlast_a_smashed_controller_and_a_recovery_by_init(recorded):
    controller, history = flown(recorded, 70)
    controller._c.restore(b"\xab" * 4096)
    with pytest.raises(JaxilityError, match="not_initialised"):
        controller.step([0, 0, 0, 0])
    assert_same(jaxility.replay(recorded, b"boot ok\r\n" + controller.recording()), history[-KEPT:])

    controller._c.call("init")
    history.append((x := [0.1, 0.2, 0, 0], controller.step(x), controller.plan()))
    replay = jaxility.replay(recorded, controller.recording())
    assert_same(replay, history[-KEPT:])
    ends = [(call.step, call.name, call.status) for call in replay.calls[-2:]]
    assert ends == [(70, "step", "not_initialised"), (70, "init", "ok")]
    assert not jaxility.replay(recorded, recorded.load().recording()).identical


def test_a_cut_off_recording_gives_what_is_whole(recorded):
    controller, history = flown(recorded, 2 * KEPT + 9)
    data, counts = controller.recording(), []
    first = recorded.manifest.problem.recorder.offset + 2000
    for size in np.linspace(first, len(data) - 1, 24).astype(int):
        with pytest.warns(ModelWarning, match="cut off"):  # a power cut may leave zeros
            replay = jaxility.replay(recorded, data[:size] + bytes(size % 2 * 4096))
        assert not replay.whole
        assert_same(replay, history[replay.step[0] : replay.step[-1] + 1])
        counts.append(replay.step[-1])
    assert counts == sorted(counts)
    assert counts[-1] == len(history) - 1


def test_a_flipped_bit_costs_only_its_slot_and_never_gives_a_wrong_step(recorded):
    controller, history = flown(recorded, 2 * KEPT + 9)
    data, rng, reached_the_end = controller.recording(), np.random.default_rng(0), 0
    for bit in rng.integers(8 * 300, 8 * len(data), 20):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.warns(ModelWarning, match="damaged"):
            replay = jaxility.replay(recorded, damaged)
        assert_same(replay, [history[k] for k in replay.step])
        reached_the_end += replay.step[-1] == len(history) - 1
    assert reached_the_end >= 8


def test_what_is_not_this_builds_recording_is_refused(built, recorded, tmp_path):
    data = flown(recorded, 3)[0].recording()
    for other in (built(), built(recorder=KEPT, R=0.5)):
        with pytest.raises(
            JaxilityError,
            match=f"another build .cartpole, sources {recorded.manifest.chain.sources[:16]}",
        ):
            jaxility.replay(other.path, data)
    wrong = {
        "format version 2": data[:8] + b"\2" + data[9:],
        "is not a recording": b"step,x,u\n",
        "as if it were text": data.replace(b"\r\n", b"\n"),
        "before it names its build": b"",
        "before its first step": data[:1000],
        "several recordings": data + data,
    }
    for reason, content in wrong.items():
        (tmp_path / "run.rec").write_bytes(content)
        with pytest.raises(JaxilityError, match=reason):
            jaxility.replay(recorded, tmp_path / "run.rec")


@pytest.mark.parametrize(("steps", "reason"), [(0, "recorder"), (10**7, "Record fewer steps")])
def test_an_impossible_ring_is_refused(built, steps, reason):
    with pytest.raises(JaxilityError, match=reason):
        built(recorder=steps)


def test_inside_jax_the_ring_is_left_out(built, recorded):
    def first_input(mpc, x):
        return mpc.step(mpc.init(), x)[0].u

    states, plain = np.array([[0.5, 0.3, 0, 0], [0, -0.2, 0, 0]]), built().as_jax()
    mpc = recorded.as_jax()
    inputs = [jax.vmap(lambda x, m=m: first_input(m, x))(states) for m in (mpc, plain)]
    np.testing.assert_array_equal(*inputs)
    sizes = [sum(leaf.nbytes for leaf in jax.tree.leaves(m.init())) for m in (mpc, plain)]
    assert sizes[0] == sizes[1]


def read_mcap(path):
    """Each topic's messages with their times, checked against their schemas."""
    topics = {}
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
            content = json.loads(message.data, parse_constant=pytest.fail)
            if "null" not in message.data.decode():
                jsonschema.validate(content, json.loads(schema.data))
            topics.setdefault(channel.topic, []).append((message.log_time, content))
    return topics


def test_the_mcap_has_each_step_by_name_at_the_time_that_it_was_told(recorded, tmp_path):
    start = 1_700_000_000 * 10**9
    controller, history = flown(recorded, 8, lambda k, c: k % 2 and c.set_time(start + k * 10**9))
    controller.step([np.nan, 0, 0, 0])
    replay = jaxility.replay(recorded, controller.recording())
    topics = read_mcap(replay.to_mcap(tmp_path / "run.mcap"))
    times, states = zip(*topics["/state"], strict=True)
    period = round(recorded.robot.dt * 1e9)
    assert times[:4] == tuple(start + 10**9 + t for t in (-period, 0, period, 2 * 10**9))
    assert [state["angle"] for state in states[:8]] == [x[1] for x, _, _ in history]
    assert "position" not in states[-1]
    assert topics["/solver"][-1][1]["status"] == "invalid_state"
    assert topics["/plan"][5][1]["state"]["angle"] == history[5][2].x[:, 1].tolist()
    assert topics["/calls"][0][1]["name"] == "set_state_reference"

    replay.to_mcap(tmp_path / "run.mcap")
    (tmp_path / "bag.mcap").write_bytes(b"\x89MCAP0\r\n of the user's")
    with pytest.raises(JaxilityError, match="choose another name"):
        replay.to_mcap(tmp_path / "bag.mcap")


def test_the_commands_record_and_replay(recorded, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    simulate = ["simulate", str(recorded.path), "--record", "run.rec", "--json"]
    assert main(simulate) == 0
    run = json.loads(capsys.readouterr().out)
    assert main(simulate) == 1
    assert "replaces nothing" in capsys.readouterr().err
    replay = ["replay", str(recorded.path), "run.rec", "--plan", "199"]
    assert main([*replay, "--plot", "run.svg", "--mcap", "run.mcap", "--json"]) == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["identical"], answer["u"]) == (True, run["u"][-KEPT:])
    assert answer["plan"]["u"][0] == run["u"][-1]
    assert "steps 150 to 199" in (tmp_path / "run.svg").read_text()
    assert main(replay) == 0
    assert "bit for bit the same" in capsys.readouterr().out


@slow
@pytest.mark.parametrize("template", [None, "Estimator"])
def test_an_estimator_is_recorded_with_its_measurements(built, template, tmp_path):
    options = {} if template else OPTIONS
    artifact = built(template=template, estimator=ENCODERS, recorder=KEPT, **options)
    run = jaxility.simulate(artifact, LEANING)
    replay = jaxility.replay(artifact, run.recording)
    assert replay.identical
    np.testing.assert_array_equal(replay.y, run.y[-KEPT:])
    np.testing.assert_array_equal(replay.x, [estimate.x for estimate in run.estimates[-KEPT:]])
    np.testing.assert_array_equal(replay.estimates[-1].covariance, run.estimates[-1].covariance)
    assert "disturbance[0]" in replay.plot(tmp_path / "run.svg").read_text()
    assert len(read_mcap(replay.to_mcap(tmp_path / "run.mcap"))["/estimate"]) == KEPT


@slow
def test_a_general_problem_is_replayed_under_every_setter(built):
    artifact = built(economic_problems.ROBOT, **economic_problems.OPTIONS, delay=1, recorder=6)
    controller, history = artifact.load(), []
    for seed in range(20):
        case = economic_problems.random_case(seed)
        history.append((case["x0"], economic_problems.pose(controller, case), controller.plan()))
        history.append((case["x0"], controller.step(case["x0"]), controller.plan()))
    replay = jaxility.replay(artifact, controller.recording())
    assert len(replay.u) >= 2
    assert_same(replay, history[-len(replay.u) :])


@slow
def test_a_hierarchy_is_replayed(built):
    options = test_hierarchical.OPTIONS["arm"]
    artifact = built(
        test_hierarchical.robot("arm"), template="HierarchicalWBC", **options, recorder=9
    )
    run = jaxility.simulate(artifact, Scenario([0.1, 0.5, 0, 0, 0, 0], 40))
    replay = jaxility.replay(artifact, run.recording)
    assert replay.identical
    np.testing.assert_array_equal(replay.u, run.u[-9:])
