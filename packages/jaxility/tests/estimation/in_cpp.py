"""A build's C++ class beside its `Controller`."""

import subprocess
from pathlib import Path

import numpy as np

from ..codegen.test_installed import STRICT

USER = Path(__file__).with_name("user.cpp")


def statuses_in_cpp(artifact, x0, measurements, folder):
    """All else that it gives must be what Python gives."""
    name, alone = artifact.manifest.sources.prefix, not artifact.manifest.problem.controls
    eigen = subprocess.check_output(["pkg-config", "--cflags", "eigen3"], text=True)
    flags = ["-std=c++17", *STRICT.split(), *eigen.replace("-I", "-isystem").split()]
    flags += [f'-DHEADER="{name}.hpp"', f"-DESTIMATOR={name}_controller", *["-DALONE"] * alone]
    flags += ["-Iinclude", "-Llib", f"-l{name}", f"-Wl,-rpath,{artifact.path}/lib"]
    subprocess.run(["g++", USER, *flags, "-o", folder / "user"], cwd=artifact.path, check=True)
    given = " ".join(map(str, np.append(x0, measurements)))
    lines = subprocess.check_output(folder / "user", input=given, text=True).splitlines()

    controller, u = artifact.load(), None
    controller.set_estimate(x=x0, covariance=1)
    controller.set_noise(noise=1 / 1024, process_noise=1 / 4096)
    for y, (status, *numbers) in zip(measurements, map(str.split, lines), strict=True):
        estimate = controller.observe(y, u=u)
        u = np.full(artifact.robot.nu, 0.5) if alone else controller.step().u
        expected = estimate.x, *estimate.params.values(), estimate.covariance.ravel(), u
        np.testing.assert_array_equal(np.array(numbers, float), np.hstack(expected))
        assert status == estimate.status
    return [line.split()[0] for line in lines]
