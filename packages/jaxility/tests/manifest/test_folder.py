"""A build's folder is the same everywhere, and appears whole or not at all."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import jaxility
from jaxility import JaxilityError
from jaxility.manifest import _publish


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.slow
def test_another_process_folder_and_hash_seed_give_the_same_bytes(built, tmp_path):
    expected = contents(built().path)
    (tmp_path / "an é folder").mkdir()
    environment = {
        "PYTHONHASHSEED": "17",
        "TZ": "Asia/Tokyo",
        "TMPDIR": str(tmp_path),
        "CPATH": "/x",
    }
    script = "import jaxility; jaxility.verify(jaxility.build('cartpole').path, rebuild=True)"
    subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path / "an é folder",
        env=os.environ | environment,
        check=True,
    )
    assert contents(tmp_path / "an é folder/build/cartpole") == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("notes.txt", "was added"),
        ("runner/hooks.c", "was changed"),
        ("manifest.json", "not a jaxility"),
    ],
)
def test_someones_files_are_never_replaced(folder, name, message):
    (folder / name).write_text("mine")
    before = contents(folder)
    with pytest.raises(JaxilityError, match=message):
        jaxility.build("cartpole", out=folder)
    assert contents(folder) == before


@pytest.mark.parametrize("atomic", [True, False])
def test_a_new_build_replaces_the_old_and_keeps_what_make_wrote(built, folder, monkeypatch, atomic):
    if not atomic:
        monkeypatch.setattr(_publish, "_exchange", lambda *_: False)
    (folder / "build").mkdir()
    (folder / "build/mine.o").write_text("mine")
    _publish.publish(folder, contents(built("quadrotor").path))
    assert contents(folder) == contents(built("quadrotor").path) | {"build/mine.o": b"mine"}
    assert list(folder.parent.iterdir()) == [folder]


KILLED = """
import os, pathlib, sys
from jaxility.manifest._publish import publish
source, out, countdown = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]), int(sys.argv[3])
files = {str(p.relative_to(source)): p.read_bytes() for p in source.rglob("*") if p.is_file()}
def die(event, arguments):
    global countdown
    countdown -= event == sys.argv[4]
    if countdown == 0:
        os._exit(9)
sys.addaudithook(die)
publish(out, files)
"""


def test_a_killed_build_leaves_a_whole_one(built, folder):
    old, new, survivors = contents(built().path), built("quadrotor").path, set()
    for moment in (["60", "open"], ["5", "os.remove"]):  # while writing, and while tidying up
        done = subprocess.run([sys.executable, "-c", KILLED, new, folder, *moment])
        assert done.returncode == 9
        survivors.add(jaxility.verify(folder).manifest.robot.name)
        _publish.publish(folder, old)
        assert list(folder.parent.iterdir()) == [folder]
    assert survivors == {"cartpole", "quadrotor"}


def test_simultaneous_builds_do_not_mix(built, folder):
    builds = [contents(built(name).path) for name in ("cartpole", "quadrotor")]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda files: _publish.publish(folder, files), builds * 8))
    assert contents(folder) in builds
