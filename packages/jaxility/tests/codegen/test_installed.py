"""A C++ project of its own, against an installed controller."""

import ctypes
import os
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxility

from .test_project import run

pytestmark = pytest.mark.slow

USER = Path(__file__).with_name("user.cpp")
STRICT = "-Wall -Wextra -Wshadow -Wconversion -Wsign-conversion -pedantic -Werror"
CART = jaxility.Robot(
    "cart",
    lambda x, u, p: jnp.array([x[1], p["gears"] @ u / p["mass"]]),
    nx=2,
    nu=2,
    dt=0.1,
    params={"gears": [1.0, 1.0], "mass": 1.0},
)


@pytest.fixture(scope="module")
def installed(built, tmp_path_factory):
    """Moved since, with its build gone."""
    folder = tmp_path_factory.mktemp("installed")
    project = shutil.copytree(built(CART).path, folder / "cart")
    run("cmake", "-B", "build", cwd=project)
    run("cmake", "--build", "build", "-j2", cwd=project)
    run("cmake", "--install", "build", "--prefix", folder / "first", cwd=project)
    jaxility.verify(project)
    shutil.rmtree(project)
    return (folder / "first").rename(folder / "moved")


def check(built, plugin):
    found = (ctypes.c_double * 4)()
    assert ctypes.CDLL(plugin).act(found) == 0
    controller = built(CART).load()
    controller.set_weights(Q=[[4, 1], [1, 2]], R=[0.5, 0.25])
    controller.set_bounds(u_min=-1, u_max=[1, 9])
    controller.step([0.5, -0.25], x_ref=[2, 0], params={"mass": 3, "gears": [1, 0.5]})
    np.testing.assert_allclose(found, controller.plan().u[:2].ravel(), rtol=1e-9)


def test_find_package(built, installed, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.13)\nproject(user CXX)\nset(CMAKE_CXX_STANDARD 17)\n"
        "find_package(cart REQUIRED)\nfind_package(Eigen3 REQUIRED)\n"
        f"add_library(plugin SHARED {USER})\n"
        "target_link_libraries(plugin PRIVATE cart::cart Eigen3::Eigen)\n"
    )
    run("cmake", "-B", "out", f"-DCMAKE_PREFIX_PATH={installed}", cwd=tmp_path)
    run("cmake", "--build", "out", cwd=tmp_path)
    check(built, tmp_path / "out/libplugin.so")


def test_pkg_config_with_strict_warnings(built, installed, tmp_path):
    (description,) = installed.rglob("cart.pc")
    found = os.environ | {"PKG_CONFIG_PATH": str(description.parent)}
    ours = run("pkg-config", "--cflags", "--libs", "cart", env=found).split()
    eigen = run("pkg-config", "--cflags", "eigen3").replace("-I", "-isystem").split()
    flags = "-std=c++17", "-fno-exceptions", "-shared", "-fPIC", *STRICT.split()
    run("g++", *flags, USER, *eigen, *ours, "-o", "plugin.so", cwd=tmp_path)
    check(built, tmp_path / "plugin.so")
