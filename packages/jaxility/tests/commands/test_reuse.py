"""`build` reuses an earlier outcome only if nothing that could change it has changed."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import diskcache
import pytest

import jaxility
from jaxility._base import ModelWarning, warn
from jaxility._commands import _inputs
from jaxility._commands._arguments import Order
from jaxility._commands._reuse import Outcome, build_or_reuse
from jaxility.manifest import keygen

ARM = Order("arm.urdf", options="options.toml", key="key.pem", out="out")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("arm.urdf").write_text('<robot><mesh filename="a.stl"/><mass value="1"/></robot>')
    Path("options.toml").write_text("R = 1")
    keygen("key.pem")


@pytest.fixture
def reused(tmp_path, monkeypatch):
    """Whether an order is met from the cache, with a stand-in for building it."""
    monkeypatch.setenv("JAXILITY_HOME", str(tmp_path / "home"))

    def reused(order=ARM, meanwhile=lambda: None, composed=False):
        def build(order):
            meanwhile()
            return Outcome(Path("out"), {"a": b"\xff" * 9}, {"log": []}, [], None, composed)

        shutil.rmtree("out", ignore_errors=True)
        return build_or_reuse(order, build)[1]

    return reused


def edit(name, old, new):
    """Without changing its size or its time."""
    before = Path(name).stat()
    Path(name).write_text(Path(name).read_text().replace(old, new))
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_an_unchanged_build_is_the_same_bytes_and_report_without_jax():
    def build(out):
        words = "build", "cartpole", "--key", "key.pem", "--json", "--out", out
        command = sys.executable, "-X", "importtime", "-m", "jaxility", *words
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        found = [file for file in Path(out).rglob("*") if file.is_file()]
        content = {f.relative_to(out): (f.read_bytes(), f.stat().st_mode) for f in found}
        return json.loads(done.stdout), content, "jax" in done.stderr.split()

    (first, files, used_jax), (again, same, used_again) = build("a"), build("b")
    assert (first["reused"], used_jax, used_again) == (False, True, False)
    assert again == first | {"reused": True, "path": str(Path("b").absolute())}
    assert same == files
    jaxility.verify("b", trusted_keys="key.pub.pem")

    Path("b/notes.txt").write_text("mine")
    with pytest.raises(subprocess.CalledProcessError):
        build("b")
    assert Path("b/notes.txt").read_text() == "mine"


def test_each_file_and_variable_counts(reused, monkeypatch):
    def replace_key():
        keygen("other.pem")
        Path("other.pem").replace("key.pem")

    assert (reused(), reused()) == (False, True)
    for change in (
        lambda: edit("arm.urdf", '"1"', '"2"'),
        lambda: edit("options.toml", "1", "2"),
        lambda: monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_ftz=false"),
        replace_key,
    ):
        change()
        assert (reused(), reused()) == (False, True)


def test_each_argument_counts(reused):
    changes = {
        "robot": "cartpole",
        "target": "host-linux",
        "template": "LQR",
        "options": {"R": 1},
        "precision": "float32",
        "toolchain": "gcc",
        "flash": "1M",
        "ram": "1M",
        "out": None,
    }
    reused()
    for name, value in changes.items():
        order = dataclasses.replace(ARM, **{name: value})
        assert (reused(order), reused(order)) == (False, True), name


@pytest.mark.parametrize(
    "changes",
    [
        {"robot": "robot.py:robot"},
        {"robot": "includes.xml"},
        {"policy": "robot.py:policy"},
        {"actions": "robot.py:policy"},
        {"backend": "acados"},
        {"options": "pipe"},
        {"key": "pipe"},
    ],
)
def test_what_cannot_be_known_beforehand_is_always_built(reused, changes):
    Path("includes.xml").write_text('<mujoco><include\nfile ="arm.xml"/></mujoco>')
    Path("robot.py:robot").touch()
    os.mkfifo("pipe")  # reading it would wait for ever
    assert not any(reused(dataclasses.replace(ARM, **changes)) for _ in range(2))


def test_so_is_a_composition_which_may_carry_files(reused):
    assert not any(reused(composed=True) for _ in range(2))


def test_a_file_saved_during_a_build_leaves_nothing_behind(reused):
    reused(meanwhile=lambda: edit("options.toml", "1", "2"))
    assert not reused()
    edit("options.toml", "2", "1")
    assert not reused()


def test_warnings_are_given_again(reused):
    for expected in (False, True):
        with pytest.warns(ModelWarning, match="no mass"):
            assert reused(meanwhile=lambda: warn("no mass")) == expected


def test_an_entry_that_is_damaged_or_anothers_is_noticed(reused):
    other = dataclasses.replace(ARM, template="LQR")
    reused(), reused(other)
    with diskcache.Cache("home/cache/compiled") as cache:
        first, second = cache
        cache[first], cache[second] = cache[second], cache[second].replace(b"////", b"AAAA")
    assert (reused(), reused(other), reused(), reused(other)) == (False, False, True, True)


def test_our_own_sources_count():
    shutil.copytree(Path(jaxility.__file__).parent, "copy/jaxility")
    script = (
        "from jaxility._commands._inputs import *; print(digest_inputs(Order('cartpole')).hex())"
    )

    def digest():
        environment = os.environ | {"PYTHONPATH": "copy"}
        return subprocess.check_output([sys.executable, "-c", script], env=environment)

    first, again = digest(), digest()
    edit("copy/jaxility/_codegen/c/src/settings.h", "1e-3", "1e-2")
    assert first == again != digest()


def test_a_process_older_than_its_sources_reuses_nothing(reused, monkeypatch):
    reused()
    monkeypatch.setattr(_inputs, "_STARTED", 0)
    assert not reused()
