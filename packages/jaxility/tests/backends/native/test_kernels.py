import numpy as np
import pytest

from .floors import Floor, kernels

BUILDS = [("float64", 4, True), ("float32", 8, False), ("float32", 1, True)]


@pytest.fixture(scope="module", params=BUILDS, ids=str)
def build(request, tmp_path_factory):
    precision, lanes, small = request.param
    config = kernels(precision, lanes, small=small)
    return Floor(tmp_path_factory.mktemp("c"), "kernels_driver.c", kernels=config), precision


def test_vectors_of_every_length(build):
    c, precision = build
    rng, atol = np.random.default_rng(0), 30 * np.finfo(precision).eps
    for count in range(17):
        (x, y), products = rng.normal(size=(2, count)), np.empty(2)
        result = y.copy()
        assert c("vectors", x, result, count, products)
        np.testing.assert_allclose(products, x @ y, atol=atol, rtol=0)
        np.testing.assert_allclose(result, y + 3 * x, atol=atol, rtol=0)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_one_entry_that_is_not_finite_is_seen(build, bad):
    for x in np.where(np.eye(9), bad, 1):
        assert not build[0]("vectors", x, np.ones(9), 9, np.empty(2))


def test_blocks(build):
    c, precision = build
    rng = np.random.default_rng(1)
    M, x, y = rng.normal(size=(7, 16)), rng.normal(size=7), np.full(16, np.nan)
    c("blocks", M, x, y)
    np.testing.assert_allclose(y, M.T @ x - 2 * M[0], atol=30 * np.finfo(precision).eps, rtol=0)


def test_factors_follow_a_matrix_as_rows_come_and_go(build):
    c, precision = build
    rng = np.random.default_rng(2)
    root, kept, sizes = rng.normal(size=(16, 40)), [], set()
    whole = root @ root.T / 40
    for _ in range(300):
        if not kept or (len(kept) < 16 and rng.random() < 0.55):
            kept.append(rng.choice(np.setdiff1d(range(16), kept)))
            c("append_row", whole[kept[-1], kept])
        else:
            c("remove_row", index := int(rng.integers(len(kept))))
            del kept[index]
        b = rng.normal(size=len(kept))
        expected = np.linalg.solve(whole[np.ix_(kept, kept)], b)
        c("solve", b)
        np.testing.assert_allclose(b, expected, atol=500 * np.finfo(precision).eps, rtol=0)
        sizes.add(len(kept))
    assert sizes >= set(range(1, 17))


@pytest.mark.parametrize("reach", [1, 300, 1e5, 1e12])
def test_sine_and_cosine_are_within_rounding(build, reach):
    c, precision = build
    angles = np.random.default_rng(3).uniform(-reach, reach, 800).astype(precision).astype(float)
    found = np.empty((2, 800))
    c("sines", angles, 800, *found)
    expected = np.sin(angles), np.cos(angles)
    np.testing.assert_allclose(found, expected, atol=2 * np.finfo(precision).eps, rtol=0)


@pytest.mark.parametrize(
    ("which", "f"), list(enumerate([np.exp, np.expm1, np.tanh, np.log, np.log1p]))
)
def test_the_exponential_and_its_kin_are_within_rounding(build, which, f):
    c, precision = build
    rng, limits = np.random.default_rng(4), np.finfo(precision)
    signed = [rng.uniform(-reach, reach, 800) for reach in (1e-12, 0.01, 1, 25, 85, 699, 2000)]
    positive = [rng.uniform(0.6, 1.5, 800), np.geomspace(1e-45, 1e38, 800)]
    special = np.repeat([np.nan, np.inf, -np.inf, 0, 1, -1], 8)
    x = np.concatenate([*signed, *positive, special, rng.permutation(special)])
    x = x.astype(precision).astype(float)
    with np.errstate(all="ignore"):
        expected = f(x).astype(precision)
    c("elementary", which, x, len(x))
    np.testing.assert_allclose(
        x, expected, rtol=(2 if f is np.exp else 3) * limits.eps, atol=limits.tiny
    )


def test_each_lane_pivots_for_itself_and_a_singular_one_spoils_no_other(build):
    c, precision = build
    rng, lanes, exchanges = np.random.default_rng(5), c("lanes"), 0
    for _ in range(20):
        sparse = rng.normal(size=(lanes, 7, 7)) * (rng.random((7, 7)) < 0.3)
        A = np.array([rng.permutation(9 * np.eye(7) + matrix) for matrix in sparse])
        B, b = rng.normal(size=(lanes, 7, 2)), rng.normal(size=(lanes, 7, 1))
        expected = np.concatenate([np.linalg.solve(A, B), np.linalg.solve(A.mT, b)], axis=2)
        A[1:2, 3] = 0
        A, X, y = (np.moveaxis(array, 0, -1).copy() for array in (A, B, b))
        exchanges += c("solve_in_lanes", A, X, y)
        found, regular = np.moveaxis(np.hstack([X, y]), -1, 0), np.arange(lanes) != 1
        np.testing.assert_allclose(
            found[regular], expected[regular], atol=1e3 * np.finfo(precision).eps
        )
        assert not any(np.isfinite(lane).all() for lane in found[~regular])
    assert exchanges > 20 * lanes
