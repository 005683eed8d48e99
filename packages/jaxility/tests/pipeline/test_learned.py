"""Controllers for models that hold a network or a long loop. A build checks its C against JAX."""

import itertools
import subprocess

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import jaxility
from jaxility import JaxilityError, Robot


class Network(nn.Module):
    width: int = 40

    @nn.compact
    def __call__(self, z):
        return nn.Dense(2)(nn.tanh(nn.Dense(self.width)(nn.swish(nn.Dense(self.width)(z)))))


def weights(seed, width=40):
    return ravel_pytree(Network(width).init(jax.random.key(seed), np.zeros(3, np.float32)))


NET, UNRAVEL = weights(0)
OTHER, X, U = np.asarray(weights(1)[0], float), np.array([0.4, -0.2]), np.array([0.3])


def swing(x, u, params):
    known = jnp.array([x[1], params["gain"] * u[0] - jnp.sin(x[0]) + params["wind"]])
    return known + Network().apply(UNRAVEL(params["net"]), jnp.append(x, u)) / 4


def pendulum(dynamics=swing, **settings):
    params = {"gain": 2.0, "net": NET, "wind": 0.0}
    return Robot(
        "learned", dynamics, nx=2, nu=1, dt=0.1, u_min=-2, u_max=2, params=params, **settings
    )


def frozen(net, **settings):
    return pendulum(lambda x, u, params: swing(x, u, params | {"net": net}), **settings)


ROBOT = pendulum()


def assert_predicts(controller, robot, params, tolerance=1e-12):
    with jax.enable_x64(True):
        step = lambda x, u: robot.step(x, u, params)
        expected = step(X, U), *jax.jacobian(step, (0, 1))(X, U)
    for found, own in zip(controller.predict(X, U), expected, strict=True):
        assert_allclose(found, own, atol=tolerance)


def test_weights_are_stored_once_and_replaced_at_run_time(built):
    artifact = built(ROBOT)
    assert artifact.manifest.problem.shared_parameters == ("net",)
    assert (
        artifact.manifest.sources.workspace_size < 7 * 8 * NET.size
    )  # a third of one for each stage
    controller = artifact.load()
    before = controller.step(X).u
    changed = {"net": OTHER, "wind": 0.1}
    controller.step(X, params=changed)
    assert_predicts(controller, ROBOT, changed)

    controller.reset()
    assert_predicts(controller, ROBOT, changed)
    after = controller.step(X).u
    assert (after == artifact.load().step(X, params=changed).u).all()
    assert abs(after - before) > 0.01


def test_other_parameters_still_differ_by_stage(built):
    controller, wind = built(ROBOT).load(), np.linspace(0, 0.5, 21)
    with pytest.raises(JaxilityError, match=r"'net' has one value for all stages.*shared_params"):
        controller.step(X, params={"wind": wind, "net": np.tile(OTHER, (21, 1))})
    assert_predicts(controller, ROBOT, {})
    for _ in range(6):
        controller.step(X, params={"wind": wind, "net": OTHER})
    plan = controller.plan()
    step = lambda x, u, wind: ROBOT.step(x, u, {"wind": wind, "net": OTHER})
    assert_allclose(plan.x[1:], jax.vmap(step)(plan.x[:-1], plan.u, wind[:-1]), atol=1e-5)


def test_c_replaces_the_weights(built, tmp_path):
    (tmp_path / "main.c").write_text("""#include <stdio.h>
#include <stdlib.h>
#include "learned.h"
#define EXPECT(status, call) if ((call) != LEARNED_##status) return __LINE__
static learned_workspace w;
static double p[LEARNED_NP], x[2] = {0.4, -0.2}, u[1] = {0.3}, next[2];
int main(void) {
    double *net = &p[LEARNED_PARAMETER_NET];
    if (fread(p, sizeof p, 1, stdin) != 1) return __LINE__;
    EXPECT(OK, learned_init(&w));
    EXPECT(BAD_ARGUMENT, learned_set_parameters(&w, 3, p));
    EXPECT(BAD_ARGUMENT, learned_set_parameter(&w, 3, LEARNED_PARAMETER_NET, net));
    EXPECT(BAD_ARGUMENT, learned_set_parameter(&w, 0, LEARNED_PARAMETER_NET + 1, net));
    EXPECT(BAD_ARGUMENT, learned_set_parameter(&w, 0, LEARNED_PARAMETER_NET, NULL));
    EXPECT(BAD_ARGUMENT, learned_set_parameter_preview(&w, LEARNED_PARAMETER_NET, net));
    EXPECT(OK, learned_set_parameter(&w, LEARNED_ALL_STAGES, LEARNED_PARAMETER_NET, net));
    EXPECT(OK, learned_predict(&w, x, u, next, NULL, NULL));
    fwrite(next, sizeof next, 1, stdout);
    EXPECT(OK, learned_init(&w));
    for (int k = 0; k <= LEARNED_HORIZON; ++k) {
        EXPECT(OK, learned_set_parameters(&w, k, p));
    }
    net[9] = strtod("nan", NULL);
    EXPECT(BAD_ARGUMENT, learned_set_parameter(&w, 0, LEARNED_PARAMETER_NET, net));
    EXPECT(OK, learned_predict(&w, x, u, next, NULL, NULL));
    fwrite(next, sizeof next, 1, stdout);
    return 0;
}
""")
    folder = built(ROBOT).path
    linked = f"-L{folder}/lib", f"-Wl,-rpath,{folder}/lib", "-llearned"
    subprocess.run(["gcc", f"-I{folder}/include", "main.c", *linked], cwd=tmp_path, check=True)
    given = np.concatenate([[3], OTHER, [0.2]]).tobytes()
    output = subprocess.check_output([tmp_path / "a.out"], input=given)
    with jax.enable_x64(True):
        changes = {"net": OTHER}, {"net": OTHER, "gain": 3, "wind": 0.2}
        assert_allclose(np.frombuffer(output), np.ravel([ROBOT.step(X, U, c) for c in changes]))


def test_a_scenario_replaces_them_as_it_runs(built):
    net = np.repeat([NET, OTHER], 5, axis=0)
    params = {"net": net, "wind": np.linspace(0, 0.2, 10)}
    scenario = jaxility.Scenario(X, 10, params=params, preview=True)
    assert jaxility.run_hil(built(ROBOT), scenario).passed


@pytest.mark.parametrize(
    ("robot", "options", "message"),
    [
        (ROBOT, {"shared_params": ["nett"]}, "unknown parameter 'nett'"),
        (ROBOT, {"shared_params": "net"}, "must be a list"),
        (Robot("r", swing, nx=2, nu=1, dt=1, params={"net": np.ones(300_001)}), {}, "300,000"),
    ],
)
def test_refusals(robot, options, message, tmp_path):
    with pytest.raises(JaxilityError, match=message):
        jaxility.build(robot, template_options=options, out=tmp_path)


@pytest.mark.slow
def test_constant_weights_are_stored_once_and_give_the_same_input(built):
    artifact = built(frozen(OTHER))
    hidden = np.ravel(UNRAVEL(OTHER)["params"]["Dense_1"]["kernel"])
    sources = {path.name: path.read_text() for path in artifact.path.glob("src/model_*.c")}
    assert "".join(sources.values()).count(repr(float(hidden[7]))) == 1
    assert len(sources["model_jacobian.c"]) < 30_000
    given = built(ROBOT).load().step(X, params={"net": OTHER})
    assert_allclose(artifact.load().step(X).u, given.u, rtol=1e-9)


@pytest.mark.slow
def test_weights_that_are_not_shared_may_differ_by_stage(built):
    controller = built(ROBOT, shared_params=["gain"], horizon=5).load()
    nets = np.array([NET, OTHER] * 3)
    for _ in range(6):
        controller.step(X, params={"net": nets, "gain": 3})
    plan = controller.plan()
    step = lambda x, u, net: ROBOT.step(x, u, {"net": net, "gain": 3})
    assert_allclose(plan.x[1:], jax.vmap(step)(plan.x[:-1], plan.u, nets[:-1]), atol=1e-5)


def value(x, u, params):
    return Network().apply(UNRAVEL(params["critic"]), jnp.append(x, 0.0))


def substepped(x, u, params):
    return lax.fori_loop(0, 25, lambda _, x: x + 0.004 * swing(x, u, params), x)


TERMS = {
    "params": {"critic": OTHER},
    "costs": {
        "value": jaxility.Cost(value, terminal_weight=2),
        "profit": jaxility.Objective(lambda x, u, params: value(x, u, params)[0], 0.1),
    },
    "constraints": {"safe": jaxility.Constraint(value, upper=2)},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("robot", "options"),
    [
        (ROBOT, {"template": "LQR"}),
        (ROBOT, {"hessian": "exact"}),
        (ROBOT, {"precision": "float32", "toolchain": "gcc"}),
        (ROBOT, {"target": "cortex-m4"}),
        (ROBOT, {"target": "pi5"}),
        (ROBOT, TERMS),
        (pendulum(integrator="radau"), {"hessian": "exact"}),
        (pendulum(substepped, discrete=True), {"hessian": "exact"}),
        (pendulum(substepped, discrete=True), {"target": "cortex-m4", "horizon": 5}),
    ],
)
def test_every_kind_of_problem_takes_them(built, robot, options):
    artifact = built(robot, **options)
    scenario = jaxility.Scenario(X / 4, 30, params={"net": OTHER})
    run = jaxility.simulate(artifact, scenario)
    assert run.ok
    assert_allclose(run.x[-1], 0, atol=0.06)
    if "target" in options:
        assert jaxility.run_hil(artifact, scenario).passed


@pytest.mark.slow
def test_a_build_is_reproducible(built, tmp_path):
    again = jaxility.build(pendulum(), out=tmp_path)
    assert again.manifest.chain == built(ROBOT).manifest.chain


def test_a_network_past_the_limit_is_refused(tmp_path):
    layers = [np.ones(shape) for shape in itertools.pairwise([2, 1024, 1024, 2])]
    vast = lambda x, u: jnp.tanh(jnp.tanh(x @ layers[0]) @ layers[1]) @ layers[2] + u
    with pytest.raises(JaxilityError, match="limit of 1,000,000 elements"):
        jaxility.build(Robot("vast", vast, nx=2, nu=1, dt=0.1), out=tmp_path)
