import shutil
import subprocess

import diskcache
import pytest

from jaxility.targets._host import find_target
from jaxility.targets._recipe import compiled
from jaxility.targets._toolchain import Toolchain, find_toolchain

SOURCES = {
    "main.c": b'#include "value.h"\nint main(void) { return VALUE + MORE; }',
    "value.h": b"#define VALUE 1",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """What the program returns, and whether it had to be compiled."""
    monkeypatch.setenv("JAXILITY_HOME", str(tmp_path))
    toolchain, calls, original = find_toolchain(find_target("host"), "gcc"), [], Toolchain.run
    monkeypatch.setattr(Toolchain, "run", lambda *a: calls.append(a[1]) or original(*a))

    def run(changes=(), more=0, **options):
        calls.clear()
        commands = [("cc", "-c", f"-DMORE={more}", "main.c", "-o", "m.o"), ("cc", "m.o", "-o", "m")]
        with compiled(commands, toolchain, SOURCES | dict(changes), **options) as folder:
            return subprocess.run([folder / "m"]).returncode, commands[0] in calls

    return run


def test_an_object_is_reused_until_its_source_a_header_or_a_flag_changes(run):
    assert run() == (1, True)
    assert run({"other.c": b"int other;"}) == (1, False)
    assert run({"other.h": b"#define VALUE 9"}) == (1, False)
    assert run({"value.h": b"#define VALUE 2"}) == (2, True)
    for value in (5, 6):
        nested = {
            "value.h": b'# include "a/../a/inner.h"',
            "a/inner.h": b"#define VALUE %d" % value,
        }
        assert run(nested) == (value, True)
    assert run({"main.c": b"int main(void) { return 3; }"}) == (3, True)
    assert run(more=3) == (4, True)
    assert run(afresh=True) == (1, True)


def test_a_damaged_object_is_compiled_again(run, tmp_path):
    run()
    with diskcache.Cache(tmp_path / "cache/compiled") as cache:
        (key,) = cache
        cache[key] = cache[key][:-1]
    assert run() == (1, True)
    assert run() == (1, False)


def test_a_cache_that_cannot_be_opened_only_costs_time(run, tmp_path):
    (tmp_path / "cache/compiled").mkdir(parents=True)
    (tmp_path / "cache/compiled/cache.db").write_text("not a database" * 100)
    assert run() == run() == (1, True)


def test_a_new_linker_is_another_installation_of_gcc(tmp_path, monkeypatch):
    def installation():
        return find_toolchain(find_target("host"), "gcc").installation

    program = tmp_path / "gcc"
    program.write_text(
        f'#!/bin/sh\n[ "$1" = -print-prog-name=ld ] && echo {tmp_path}/ld && exit\n'
        f'exec {shutil.which("gcc")} "$@"'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (tmp_path / "ld").write_text("old")
    before = installation()
    assert installation() == before
    (tmp_path / "ld").write_text("newer")
    assert installation() != before
