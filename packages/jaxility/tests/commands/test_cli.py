import json
import subprocess
import sys

import matplotlib.image
import pytest

from jaxility import JaxilityError
from jaxility._commands import read_options
from jaxility._pipeline import find_robot
from jaxility.cli import main
from jaxility.lowering import COVERAGE_TABLE

ROBOT = """\
import jax.numpy as jnp
import jaxility
print("a stray line")
cart = jaxility.Robot("cart", lambda x, u: jnp.array([x[1], u[0]]), nx=2, nu=1, dt=0.1, u_max=1)
def broken():
    return 1 / 0
"""
OPTIONS = """\
Q = [10, 1]  # réglé
Horizon = 8
[scenario]
x0 = [-1, 0]
steps = 60
"""


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("ACADOS_SOURCE_DIR", raising=False)
    (tmp_path / "robot.py").write_text(ROBOT)
    (tmp_path / "options.toml").write_text(OPTIONS)

    def run(line):
        code = main(line.split())
        return code, *capsys.readouterr()

    return run


def test_the_first_command_of_the_readme(cli):
    code, out, err = cli("build cartpole --target host --template LQR")
    assert code == 0
    assert [line.split()[0] for line in err.splitlines() if not line.startswith("key")] == [
        *("lower", "template", "generate", "work", "compile", "check", "sign")
    ]
    for text in ("build/cartpole", "include/cartpole.h", "200 steps (200 ok)", "µs median"):
        assert text in out

    code, out, _ = cli("verify build/cartpole/manifest.json --robot CartPole --rebuild")
    links = ["signature", "robot", "problem", "sources", "target", "binaries"]
    assert (code, [line.split()[1] for line in out.splitlines()]) == (0, links)
    code, out, _ = cli("verify build/cartpole --robot quadrotor --json")
    assert (code, json.loads(out)["broken_link"]) == (1, "robot")


@pytest.mark.slow
def test_simulate_a_robot_from_a_file_and_plot_it(cli, tmp_path):
    (tmp_path / "options.toml").write_bytes(OPTIONS.replace("\n", "\r\n").encode("utf-8-sig"))
    line = (
        "simulate robot.py:cart --options options.toml --template tracking-mpc --plot a.png --json"
    )
    code, out, _ = cli(line)
    result = json.loads(out)
    assert (code, result["statuses"], result["u"][0]) == (0, {"ok": 60}, [1])
    assert abs(result["final_state"][0]) < 0.01
    assert matplotlib.image.imread(tmp_path / "a.png").std() > 0.01
    assert {path.name for path in tmp_path.iterdir()} == {"robot.py", "options.toml", "a.png"}
    assert cli(line)[0] == 0


def test_hil_and_bench_on_this_machine(cli):
    code, out, _ = cli("hil robot.py:cart --options options.toml")
    assert (code, "60 cycles agree" in out) == (0, True)
    code, out, _ = cli("bench robot.py:cart --options options.toml --json")
    result = json.loads(out)
    assert (code, result["emulated"], result["median_instructions"]) == (0, False, None)
    assert 0 < result["median_us"] <= result["p99_us"] <= result["worst_us"]


def test_a_failed_loop_is_an_error(cli, tmp_path):
    (tmp_path / "options.toml").write_text("x_min = [0, -inf]\n" + OPTIONS)
    code, _, err = cli("simulate robot.py:cart --options options.toml")
    assert (code, "step 0 is infeasible" in err) == (1, True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build missing.py:cart", "cannot find the robot's file missing.py"),
        ("build robot.py", "as in robot.py:robot"),
        ("build robot.py:carr", "Did you mean 'cart'"),
        ("build robot.py:jnp", "must be a jaxility.Robot"),
        ("build robot.py:broken", "robot.py:6: ZeroDivisionError"),
        ("build cartpole --options robot.py", "robot.py is not valid TOML"),
        ("build cartpole --options none.toml", "cannot read the options file none.toml"),
        ("build cartpole --out .", "holds the working directory"),
        ("build cartpole --out robot.py", "is a file"),
        ("build cartpole --key robot.py", "not an Ed25519 key"),
        ("simulate cartpole --plot a.bmp", "must end in .png"),
        ("hil cartpole --target cortex-m4 --ssh board", "use a serial port"),
        ("build cartpole --backend acados", "ACADOS_SOURCE_DIR is not set"),
        ("build cartpole --options none", "cannot read the options file none"),
        ("verify nowhere", "expected a build folder"),
        ("keygen robot.py", "never overwritten"),
    ],
)
def test_mistakes_get_a_message(cli, line, message):
    code, out, err = cli(line)
    assert (code, out) == (1, "")
    assert message in err


def test_ssh_takes_options_of_its_own(capsys):
    assert main(["hil", "cartpole", "--target", "cortex-m4", "--ssh", "-p 2222 board"]) == 1
    assert "use a serial port" in capsys.readouterr().err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_an_options_file_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    name = "réglé" if encoding == "cp1252" else "Δt"
    (tmp_path / "o.toml").write_text(f'[params]\n"{name}" = 1\n', encoding, newline=newline)
    assert read_options("cartpole", tmp_path / "o.toml")[1] == {"params": {name: 1}}
    (tmp_path / "o.toml").write_bytes("".encode(encoding))
    assert read_options("cartpole", tmp_path / "o.toml")[1] == {}


def test_a_plot_never_replaces_someone_elses_file(cli, tmp_path):
    (tmp_path / "photo.png").write_text("mine")
    assert cli("simulate cartpole --plot photo.png")[0] == 1
    assert (tmp_path / "photo.png").read_text() == "mine"


def test_listings(cli):
    assert len(json.loads(cli("coverage --json")[1])["primitives"]) == len(COVERAGE_TABLE)
    assert any(line.startswith("sin ") for line in cli("coverage")[1].splitlines())
    assert len(json.loads(cli("targets --json")[1])["targets"]) == 16


def test_targets_says_what_to_install(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    out = cli("targets")[1]
    assert next(line for line in out.splitlines() if "cortex-m4" in line).split()[-2:] == [
        "no",
        "no",
    ]
    assert "install" in out
    assert "qemu" in out


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--help"], 0),
        (["bench", "--help"], 0),
        ([], 2),
        (["build"], 2),
        (["verify", "."], 1),
        (["verify", ".", "--version"], 2),
        (["hil", "cartpole", "--target", "cortex-m4", "--ssh", "--json"], 2),
        (["bench", "cartpole", "--repeats", "2.7"], 2),
        (["hil", "cartpole", "--ssh", "a", "--serial", "b"], 2),
    ],
)
def test_exit_codes_come_without_importing_jax(arguments, code):
    command = [sys.executable, "-X", "importtime", "-m", "jaxility", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code
    assert not {"jax", "casadi"} & {line.split()[-1] for line in done.stderr.splitlines() if line}


WINDOWS = """
import platform, sys, jax, serial
sys.modules["fcntl"], platform.system = None, lambda: "Windows"
import jaxility, jaxility.cli
for call in (jaxility.build, jaxility.load, jaxility.verify):
    try:
        call("cartpole")
    except jaxility.JaxilityError as error:
        print(error, file=sys.stderr)
assert jaxility.cli.main(["targets"]) == jaxility.cli.main(["coverage"]) == 1
"""


def test_windows_is_told_to_use_wsl(tmp_path):
    done = subprocess.run([sys.executable, "-c", WINDOWS], capture_output=True, cwd=tmp_path)
    assert (done.returncode, done.stderr.count(b"use WSL")) == (0, 5), done.stderr


def test_a_zoo_name_wins_over_a_build_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("Cartpole", "mine"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "manifest.json").touch()
    assert find_robot("Cartpole").name == "cartpole"
    with pytest.raises(JaxilityError, match="mine is a finished build"):
        find_robot("mine")
