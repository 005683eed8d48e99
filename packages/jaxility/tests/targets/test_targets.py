import functools
import re
import shutil
import subprocess

import numpy as np
import pytest

import jaxility
from jaxility import JaxilityError
from jaxility.manifest._records import TargetRecord, ToolchainRecord
from jaxility.manifest._statement import chain_of
from jaxility.targets import APPLE_SILICON, CORTEX_M4, PI5, PROFILES
from jaxility.targets._call_graph import CallGraph
from jaxility.targets._emulator import emulator
from jaxility.targets._recipe import _zig_flags
from jaxility.targets._toolchain import find_toolchain

SHORT = jaxility.Scenario([0, 0.5, 0, 0], 12)


def test_profiles_have_distinct_hashes():
    zig = ToolchainRecord(name="zig", version="0", identity="")
    records = [TargetRecord(profile=profile, toolchain=zig, commands=()) for profile in PROFILES]
    assert len({chain_of(record)["robot"] for record in records}) == 16


@pytest.mark.parametrize(
    ("target", "toolchain"),
    [
        *((name, None) for name in ("cortex-m7", "ethos-u65", "mock-cortex-a", "mock-cortex-m")),
        *((name, "gcc") for name in ("cortex-a55", "cortex-a78", "neoverse-n1")),
        *((name, "zig") for name in ("cortex-a710", "qualcomm-iq10")),
    ],
)
@pytest.mark.slow
def test_the_other_profiles_build_and_run(built, target, toolchain):
    artifact = built(target=target, toolchain=toolchain)
    result = jaxility.run_hil(artifact, SHORT)
    assert (result.passed, result.simulation.ok) == (True, True)
    assert artifact.manifest.problem.precision == (
        "float32" if target == "mock-cortex-m" else "float64"
    )


@pytest.mark.slow
@pytest.mark.parametrize(("toolchain", "precision"), [("zig", "float64"), ("gcc", "float32")])
def test_avx512_uses_whole_registers_and_controls_as_the_host_does(built, toolchain, precision):
    """Where the processor lacks it, the same sources run in vectors that the compiler splits."""
    build = functools.partial(built, "quadrotor", iterations=1)
    wide = build(target="x86-64-v4", toolchain=toolchain, precision=precision)
    code = subprocess.check_output(["objdump", "-d", wide.path / "lib/libquadrotor.so"], text=True)
    products = re.findall(r"vfn?madd\d+p[sd] .*%([xyz])mm\d+$", code, re.MULTILINE)
    assert products.count("z") > 0.9 * len(products)
    found, expected = jaxility.simulate(wide), jaxility.simulate(build())
    np.testing.assert_allclose(found.u, expected.u, atol=1e-7 if precision == "float64" else 1e-3)


@pytest.mark.slow
def test_apple_silicon_gets_a_reproducible_mach_o_library(built):
    artifact = built(target="apple-silicon")
    assert artifact.binary[:8] == bytes.fromhex("cffaedfe0c000001")
    jaxility.verify(artifact.path, rebuild=True)


@pytest.mark.parametrize(
    ("target", "toolchain"), [("pi5", None), ("neoverse-n1", "gcc"), ("cortex-m4", None)]
)
@pytest.mark.slow
def test_cross_builds_are_reproducible_and_do_not_load_here(built, target, toolchain):
    artifact = built(target=target, toolchain=toolchain)
    assert jaxility.verify(artifact.path, rebuild=True).manifest == artifact.manifest
    with pytest.raises(JaxilityError, match=f"it is for {target}"):
        jaxility.load(artifact.path)


@pytest.mark.slow
def test_a_program_linked_to_the_arm_library_runs_as_does_the_runner(built, tmp_path):
    folder, qemu = built(target="pi5").path, emulator(PI5)
    link = ["cc", str(folder / "example/main.c"), f"-L{folder}/lib", "-lcartpole", "-o", "example"]
    find_toolchain(PI5, "gcc").run(link, tmp_path)
    example = [*qemu, "-E", f"LD_LIBRARY_PATH={folder}/lib", tmp_path / "example"]
    assert subprocess.check_output(example).count(b"ok\n") == 10
    runner = [*qemu, folder / "bin/cartpole_runner", "--cycles", "2"]
    assert b'"cycles": 2' in subprocess.check_output(runner)


@pytest.mark.slow
def test_make_links_firmware_for_a_users_own_board(built, tmp_path):
    folder = shutil.copytree(built(target="cortex-m4").path, tmp_path / "copy")
    memory = (folder / "firmware/memory.ld").read_text().replace("0x00000000", "0x08000000")
    (tmp_path / "stm32.ld").write_text(memory)
    shutil.copy(folder / "firmware/board.c", tmp_path)
    subprocess.run(
        ["make", "-sj2", "CC=arm-none-eabi-gcc -Werror", "MEMORY=../stm32.ld", "BOARD=../board.c"],
        cwd=folder,
        check=True,
    )
    assert "08000000" in find_toolchain(CORTEX_M4).run(
        ["objdump", "-h", "build/cartpole.elf"], folder
    )
    jaxility.verify(folder)


@pytest.mark.slow
def test_float64_on_the_m4_shows_in_the_call_graph(built):
    artifact = built(target="cortex-m4", precision="float64")
    listing = find_toolchain(CORTEX_M4).run(
        ["objdump", "-d", "--no-show-raw-insn", "bin/cartpole.elf"], artifact.path
    )
    assert "__aeabi_dmul" in CallGraph(listing).double_arithmetic("cartpole_feedback")
    assert (
        jaxility.benchmark(artifact, SHORT).stack_used_bytes
        <= artifact.manifest.binaries.footprint.stack
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        (
            "cortex-m4",
            {"budget": {"flash": "8K"}},
            r"[\d,]+ bytes of flash, and the budget is 8,192",
        ),
        ("mock-cortex-m", {"template_options": {"horizon": 900}}, "RAM, and the budget is 131,072"),
    ],
)
def test_a_build_over_budget_fails_with_the_figures(tmp_path, target, arguments, message):
    find_toolchain(CORTEX_M4)
    with pytest.raises(JaxilityError, match=message):
        jaxility.build("cartpole", target=target, out=tmp_path, **arguments)
    assert not any(tmp_path.iterdir())


@pytest.fixture
def fake_gcc(tmp_path, monkeypatch):
    def install(version, banner="gcc (Free Software Foundation)"):
        program = tmp_path / "aarch64-linux-gnu-gcc"
        program.write_text(
            f'#!/bin/sh\n[ "$1" = --version ] && echo "{banner}" || echo "{version}"\n'
        )
        program.chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    return install


@pytest.mark.parametrize(("version", "choice"), [("12.1.0", "gcc"), ("15.2.1", "GCC==15.2")])
def test_accepted_toolchains(fake_gcc, version, choice):
    fake_gcc(version)
    assert find_toolchain(PI5, choice).version == version


@pytest.mark.parametrize(
    ("installed", "choice", "message"),
    [
        (None, "gcc", "sudo apt install gcc-aarch64-linux-gnu"),
        (("11.4.0",), "gcc", "accepts gcc 12 to 15"),
        (("16.1.0",), "gcc", "accepts gcc 12 to 15"),
        (("13.20.0",), "gcc==13.2", "pinned to gcc 13.2, but .* is 13.20.0"),
        (("thirteen",), "gcc", "cannot identify"),
        (("14.0.0", "Apple clang"), "gcc", "cannot identify .* as GCC"),
        (None, "zig==0.16", "pinned to zig 0.16"),
        (None, "gcc==new", "pin a toolchain as in"),
        (None, "msvc", "unknown toolchain"),
    ],
)
def test_refused_toolchains(fake_gcc, installed, choice, message):
    if installed:
        fake_gcc(*installed)
    with pytest.raises(JaxilityError, match=message):
        find_toolchain(PI5, choice)


@pytest.mark.parametrize("target", [p for p in PROFILES if p.qemu_cpu], ids=lambda p: p.name)
def test_no_profile_uses_sve(target, tmp_path):
    (tmp_path / "empty.c").touch()
    for name, flags in (("zig", _zig_flags(target)), ("gcc", target.gcc_flags)):
        macros = find_toolchain(target, name).run(["cc", *flags, "-dM", "-E", "empty.c"], tmp_path)
        assert "__ARM_NEON" in macros
        assert "__ARM_FEATURE_SVE" not in macros


def test_macos_times_steps_with_its_fine_clock(built):
    flags = *_zig_flags(APPLE_SILICON), "-std=c99", "-E", str(built().path / "hil/posix.c")
    text = find_toolchain(APPLE_SILICON).run(["cc", *flags], built().path.parent)
    assert "CLOCK_MONOTONIC_RAW, &now" in text


@pytest.mark.parametrize("target", ["cortex-m4", pytest.param("ethos-u55", marks=pytest.mark.slow)])
def test_the_uart_runs_at_115200_baud(built, target):
    artifact = built(target=target)
    image, trace = artifact.path / "bin/cartpole.elf", ("-trace", "cmsdk_apb_uart_set_params")
    command = ["timeout", "60", *emulator(artifact.manifest.target.profile), image, *trace]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as qemu:
        line = next(line for line in qemu.stderr if b"params set to" in line)
        qemu.terminate()
    assert int(line.split()[-2]) == pytest.approx(115200, rel=0.01)
