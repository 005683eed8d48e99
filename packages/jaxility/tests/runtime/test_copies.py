import copy
import pickle
import subprocess
import sys

import jax
import numpy as np
import pytest

from jaxility import JaxilityError


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))]
)
def test_a_copy_has_the_warm_start_and_the_settings_and_goes_its_own_way(built, clone):
    first, witness = built().load(), built().load()
    for controller in (first, witness):
        controller.set_bounds(u_min=-9)
        controller.set_weights(R=0.5)
        controller.step([0, 0.3, 0, 0], x_ref=[1, 0, 0, 0])
    second = clone(first)
    first.set_bounds(u_min=-1)
    first.step([2, -0.2, 0, 0])
    for controller in (second, witness):
        controller.set_bounds(u_max=7)  # which needs the other side remembered
        controller.step([0, 0.28, 0.1, 0])
    np.testing.assert_array_equal(second.plan().u, witness.plan().u)
    assert second.plan().sqp_iterations == witness.plan().sqp_iterations


def test_a_pickle_goes_on_in_another_process_without_jax(built):
    controller = built().load()
    controller.step([0, 0.3, 0, 0], x_ref=[1, 0, 0, 0])
    script = """import pickle, sys
print(pickle.load(sys.stdin.buffer).step([0, 0.28, 0.1, 0]).u[0], "jax" in sys.modules)"""
    said = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(controller))
    assert said.decode().split() == [str(controller.step([0, 0.28, 0.1, 0]).u[0]), "False"]


@pytest.mark.parametrize("argument", ["x", "x_ref"])
def test_a_traced_argument_is_pointed_to_as_jax(built, argument):
    controller = built().load()
    step = lambda value: controller.step(**{"x": np.zeros(4), argument: value}).u
    with pytest.raises(JaxilityError, match=r"traced value.*as_jax"):
        jax.jit(step)(np.zeros(4))
