"""Recordings from C, from the runner, and from emulated boards."""

import os
import shutil
import signal
import subprocess

import numpy as np
import pytest

import jaxility
from jaxility import Scenario

from ..codegen.test_project import SANITISED, run
from ..estimation.test_loop import ENCODERS, LEANING, OPTIONS
from .test_replay import KEPT

slow = pytest.mark.slow
PROGRAM = """
#include <math.h>
#include <stdio.h>
#include "cartpole.h"
int main(void) {
    static cartpole_workspace w;
    double x[4] = {0.5, 0.3, 0, 0}, u[1], bad[4] = {NAN};
    unsigned char part[37];
    size_t at = 0, size = 1;
    if (cartpole_get_recording(&w, 0, part, sizeof part, &size) != CARTPOLE_NOT_INITIALISED ||
        cartpole_step(&w, x, u) != CARTPOLE_NOT_INITIALISED || cartpole_step(NULL, x, u) == 0)
        return 1;
    cartpole_init(&w);
    for (int k = 0; k < 130; ++k) {
        if (k == 100) cartpole_set_state_reference(&w, 3, bad), cartpole_step(&w, NULL, u);
        cartpole_set_parameter(&w, 0, 12345, x);
        cartpole_prepare(&w);
        cartpole_feedback(&w, x, u);
        cartpole_predict(&w, x, u, x, NULL, NULL);
    }
    for (; !cartpole_get_recording(&w, at, part, sizeof part, &size) && size; at += size)
        fwrite(part, 1, size, stdout);
    return at > CARTPOLE_RECORDING_SIZE;
}
"""
HOOKS = """
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include "hooks.h"
static double state[4] = {0.5, 0.3, 0, 0};
static int cycle;
int hook_start(cartpole_workspace *c) { return !c; }
int hook_sense(cartpole_workspace *c, double *x) {
    memcpy(x, state, sizeof state);
    const int how = atoi(getenv("HOW"));
    if (cycle++ == 5 && c) how ? raise(how) : (x[2] = NAN);
    return 0; }
int hook_act(cartpole_workspace *c, const double *u, int status) {
    return cartpole_predict(c, state, u, state, NULL, NULL) + 0 * status; }
void hook_stop(void) {}
"""


@slow
def test_c_hands_it_over_in_parts_under_the_sanitisers_and_another_compiler(built, tmp_path):
    project = built(recorder=KEPT).path
    (tmp_path / "main.c").write_text(PROGRAM)
    sources = "main.c", *project.glob("src/*.c")
    run(
        "gcc", *SANITISED, "-Wall", "-Wextra", f"-I{project}/include", *sources, "-lm", cwd=tmp_path
    )
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    data = subprocess.run(
        tmp_path / "a.out", capture_output=True, env=environment, check=True
    ).stdout
    replay = jaxility.replay(project, data)
    assert (replay.step[0], replay.step[-1], replay.divergence) == (130 - KEPT, 129, None)
    assert replay.difference < 1e-9
    refused = [call for call in replay.calls if call.step == 100]
    assert [call.name for call in refused] == ["set_state_reference", "step", "set_parameter"]
    assert {call.status for call in refused} == {"bad_argument"}
    assert (refused[0].arguments[0], np.isnan(refused[0].arguments[1][0])) == (3, True)
    with pytest.raises(jaxility.JaxilityError, match=r"another build \(cartpole\)"):
        jaxility.replay(built(recorder=KEPT, R=0.5), data)


@pytest.fixture(scope="module")
def runner(built, tmp_path_factory):
    def make():
        folder = tmp_path_factory.mktemp("runner")
        (folder / "hooks.c").write_text(HOOKS)
        project = shutil.copytree(built(recorder=KEPT).path, folder / "project")
        run("make", "-j2", "CC=gcc -Werror", f"HOOKS={folder}/hooks.c", cwd=project)
        return project / "build/cartpole_runner"

    return make


@slow
def test_the_runner_saves_however_it_ends_and_a_failure_before_the_ring_loses_it(
    built, runner, tmp_path
):
    program, artifact = runner(), built(recorder=KEPT)
    ends = {signal.SIGTERM: (0, 5), signal.SIGSEGV: (-11, 4), signal.SIGKILL: (-9, 4)}
    ends |= {signal.SIGUSR1: (0, 5, 69), 0: (0, 5, 69)}
    for how, (status, *lasts) in ends.items():
        (folder := tmp_path / f"{how} %s").mkdir()
        command = ["env", "--default-signal", f"HOW={how}", program, "--cycles", "70"]
        done = subprocess.run([*command, "--recordings", folder], capture_output=True, timeout=60)
        assert (how, done.returncode) == (how, status)
        files = sorted(folder.iterdir(), key=lambda file: file.name[-7:])
        assert all(os.fsencode(file) in done.stderr for file in files)
        replays = [jaxility.replay(artifact, file) for file in files]
        assert [(r.step[-1], r.whole, r.divergence) for r in replays] == [
            (n, True, None) for n in lasts
        ]
    assert replays[0].status[-1] == "invalid_state"
    assert abs(replays[0].t[0] - files[0].stat().st_mtime) < 600


def test_the_signed_runner_is_replayed_bit_for_bit_and_needs_a_place_to_save(built, tmp_path):
    artifact = built(recorder=KEPT)
    program = artifact.path / "bin/cartpole_runner"
    subprocess.run([program, "--cycles", "5"], cwd=tmp_path, check=True, capture_output=True)
    (file,) = tmp_path.iterdir()
    assert jaxility.replay(artifact, file).identical
    for place in (file, tmp_path / "absent"):
        done = subprocess.run([program, "--recordings", place], capture_output=True, timeout=30)
        assert (done.returncode, b"cannot keep recordings in" in done.stderr) == (1, True)


@pytest.mark.parametrize("target", ["cortex-m4", pytest.param("pi5", marks=slow)])
def test_a_fault_in_an_emulated_run_is_found_from_its_recording_alone(built, target, tmp_path):
    artifact = built(target=target, recorder=KEPT)
    planted = np.random.default_rng(len(target)).integers([100, 0], [125, 2])

    def sticking(k, x, held=[0.0]):  # noqa: B006
        held[0] = x[planted[1]] if k < planted[0] else held[0]
        return np.where(np.arange(4) == planted[1], held[0], x)

    x_ref = np.outer(np.sin(np.arange(130) / 15), [1, 0, 0, 0])
    scenario = Scenario([0, 0.1, 0, 0], 130, x_ref=x_ref, sensor=sticking)
    result = jaxility.run_hil(artifact.path, scenario)
    (tmp_path / "run.rec").write_bytes(result.simulation.recording)

    replay = jaxility.replay(artifact.path, tmp_path / "run.rec")
    assert replay.divergence is None  # so the controller did as it should with what it was given
    assert replay.difference <= replay.tolerance == (1e-3 if target == "cortex-m4" else 1e-6)
    np.testing.assert_array_equal(replay.u, result.simulation.u[-KEPT:])
    predicted = np.array([replay.plan(k).x[1] for k in range(KEPT - 1)])
    k, sensor = np.argwhere(np.abs(replay.x[1:] - predicted) > 2e-4)[0]
    assert [replay.step[k + 1], sensor] == planted.tolist()


@slow
def test_a_boards_estimator_does_not_drift_from_its_replay(built):
    """Left to its own inputs, this compensator is unstable."""
    artifact = built(
        target="cortex-m4", estimator=ENCODERS, recorder=200, horizon=10, Q=OPTIONS["Q"]
    )
    result = jaxility.run_hil(artifact, LEANING)
    replay = jaxility.replay(artifact, result.simulation.recording)
    assert (result.divergence, replay.divergence, len(replay.u)) == (None, None, 200)
    assert 0 < replay.difference < 1e-3
