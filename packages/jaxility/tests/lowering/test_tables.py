"""Long constant tables: JAX's values and slopes, for a few operations."""

import casadi as ca
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.interpolate import RegularGridInterpolator
from jax.scipy.ndimage import map_coordinates
from scipy.interpolate import CubicSpline

from jaxility import Cost, Robot
from jaxility.lowering import calls, lower, translate

RNG = np.random.default_rng(0)
KNOTS = {
    "even": np.linspace(-3, 5, 10_000),
    "jittered": np.arange(1000.0) + RNG.uniform(-3, 3, 1000),
    "far from zero": 1e6 + np.arange(100) / 8,
    "geometric": np.geomspace(1e-3, 1e3, 777),
    "repeated": np.repeat(np.arange(10.0), 3),
    "open": np.array([-np.inf, *range(14), np.inf]),
    "all one": np.ones(12),
}


def spline(knots, heights):
    pieces = CubicSpline(knots, heights).c

    def at(x):
        i = jnp.clip(jnp.searchsorted(knots, x, "right") - 1, 0, len(knots) - 2)
        return jnp.polyval(jnp.asarray(pieces)[:, i], x - jnp.asarray(knots)[i])

    return at


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", KNOTS)
def test_a_search_agrees_with_numpy_at_and_around_every_knot(kind, side):
    knots = np.sort(KNOTS[kind])
    near = [np.nextafter(knots, end) for end in (-np.inf, np.inf)]
    x = np.concatenate([knots, *near, knots + 0.3, [-1e300, 1e300, -np.inf, np.inf, np.nan]])
    function = lower(lambda x: jnp.searchsorted(knots, x, side), 0.0).function
    found = function.map(len(x))(x).full()[0]
    np.testing.assert_array_equal(found, np.searchsorted(knots, x, side))


def test_curves_and_maps_have_jaxs_values_and_slopes(agree):
    knots, grid = np.sort(KNOTS["jittered"]) / 500, RNG.normal(size=(30, 20))
    curve, axes = spline(knots, np.sin(9 * knots)), (knots[:600:20], np.linspace(0, 2, 20))

    def f(x):
        index = (10 * x).astype(int)
        return (
            jnp.interp(x, knots, np.cos(knots)),
            jnp.interp(3 * x[0], knots[9:400], knots[9:400] ** 2, period=1.0),
            curve(x[0]),
            RegularGridInterpolator(axes, grid, fill_value=0.0)(x),
            map_coordinates(jnp.asarray(grid), list(12 * x), 1, "nearest"),
            jnp.asarray(grid)[index[0]] * x[1],
            jnp.asarray(grid).at[3, index].get(mode="fill", fill_value=7.0),
        )

    agree(f, [(x,) for x in RNG.uniform(-0.5, 3.5, (25, 2))])


@pytest.mark.parametrize(("kind", "most"), [("even", 7), ("geometric", 16)])
def test_a_long_table_takes_a_few_lookups(kind, most):
    knots = KNOTS[kind]
    for f in (lambda x: jnp.interp(x, knots, np.sin(knots)), spline(knots, np.sin(knots))):
        jacobian = lower(f, 0.0).jacobian
        assert 0 < len(calls(jacobian)) <= most
        assert jacobian.n_instructions() < 250


def test_casadi_takes_a_translated_splines_second_derivative():
    knots, x = KNOTS["even"], ca.SX.sym("x")
    curve = translate(spline(knots, np.sin(knots)), 0.0)(x)
    curvature = ca.Function("curvature", [x], [ca.hessian(curve, x)[0]])
    assert float(curvature(1.234)) == pytest.approx(-np.sin(1.234), abs=1e-6)


ROAD = np.linspace(0, 20, 10_000)
HEIGHT = spline(ROAD, np.sin(ROAD))
CAR = Robot(
    "hills",
    lambda x, u: jnp.array([x[1], u[0] - jnp.interp(x[0], ROAD, np.cos(ROAD))]),
    nx=2,
    nu=1,
    dt=0.1,
)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("precision", "tolerance"),
    [("float64", 1e-12), ("float32", 1e-4)],
)
def test_a_controller_reads_its_tables_from_one_copy(built, precision, tolerance):
    artifact = built(CAR, costs={"low": Cost(lambda x, u: HEIGHT(x[0]))}, precision=precision)
    controller = artifact.load()
    for x in RNG.uniform([-2, -1], [22, 1], (20, 2)):
        found = controller.predict(x, [0.3])[0]
        np.testing.assert_allclose(found, CAR.step(x, np.array([0.3])), atol=tolerance)
    assert controller.step([4.0, 0], x_ref=[5, 0]).status == "ok"
    entries = 6 * len(ROAD)  # the knots, the slope, and four coefficients
    assert (
        artifact.manifest.binaries.footprint.flash
        < 1.3 * entries * np.dtype(precision).itemsize + 1e5
    )
