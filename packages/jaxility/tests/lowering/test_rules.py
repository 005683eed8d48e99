"""Every rule against JAX, in values and derivatives, at seeded random points."""

import dataclasses
import gc
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Primitive
from jax.scipy import linalg, special

from jaxility.lowering import COVERAGE_TABLE
from jaxility.lowering._lower import trace
from jaxility.lowering._registry import RULES


@dataclasses.dataclass
class Case:
    f: Callable
    shapes: tuple
    ties: bool
    """Also sample small multiples of a half, where the kinks, ties and zeros are."""
    options: dict

    def points(self):
        rng = np.random.default_rng(0)
        draws = [lambda shape: rng.normal(size=shape) * 1.5] * 8
        if self.ties:
            draws += [lambda shape: rng.integers(-4, 5, shape) / 2] * 24
        return [tuple(np.asarray(draw(shape)) for shape in self.shapes) for draw in draws]


CASES = {}


def case(*shapes, ties=False, **options):
    def register(f):
        CASES[f.__name__] = Case(f, shapes, ties, options)
        return f

    return register


def newer(names, *args):
    """Call those of `lax`'s functions that this JAX has."""
    return [getattr(lax, name)(*args) for name in names.split() if hasattr(lax, name)]


def index(x, scale=2):
    return jnp.floor(x * scale).astype(jnp.int32)


def positive_definite(a):
    return a @ a.mT + jnp.eye(a.shape[-1])


@case(3, 3)
def arithmetic(x, y):
    powers = [x**n for n in (-3, -1, 0, 1, 2, 5, 2.0, -2.0)]
    identities = [x - x, 0 - x, x * -1, -x * -y, -x - y, -x / -y, x / 4, x / 3, 0 / x, -x + y]
    fused = newer("fma fmuladd", x, y, x) + newer("polynomial", x, [y, 2.0, x, 0.5])
    return x + y, x - y, x * y, x / y, jnp.square(x), powers, identities, fused


@case(3)
def trigonometry(x):
    unit = jnp.tanh(x) * 0.99
    direct = [f(x) for f in (jnp.sin, jnp.cos, jnp.tan, jnp.arctan, jnp.sinc)]
    hyperbolic = jnp.sinh(x), jnp.cosh(x), jnp.arcsinh(x), jnp.arccosh(1.1 + x * x)
    inverse = jnp.arcsin(unit), jnp.arccos(unit), jnp.arctanh(unit), jnp.arctan2(x, x[::-1] + 1)
    turns = newer("sinpi cospi tanpi atanpi", x) + newer("asinpi acospi one_minus_square", unit)
    return direct, hyperbolic, inverse, turns, newer("atan2pi", x, x[::-1] + 1)


@case(3, 3)
def exponentials(x, y):
    p = x * x + 0.1
    logs = [f(p) for f in (jnp.log, jnp.log1p, jnp.log2, jnp.log10, jnp.sqrt, lax.rsqrt)]
    powers = p**y, p**1.5, p**0.5, p**-0.3, 2.0**x, x**20.0, jnp.cbrt(x), jnp.hypot(x, y)
    rest = jnp.exp(x), jnp.expm1(x), jnp.exp2(x), jnp.logaddexp(x, y), jnp.logaddexp2(x, y)
    errors = special.erf(x), special.erfc(x), special.ndtr(x), jnp.log(special.erfc(3 * x))
    return logs, powers, rest, errors, newer("exp2m1 log2p1 log2", p)


@case(2)
def gradients_of_error_functions(x):
    """JAX's own take floats apart into bits."""
    functions = special.erf, special.erfc, special.ndtr, lambda x: jax.nn.gelu(x, False)
    return [jax.vmap(jax.grad(f))(x) for f in functions], special.log_ndtr(5 * x)


@case(4, ties=True)
def activations(x):
    names = "relu relu6 sigmoid softplus gelu silu elu selu celu leaky_relu hard_tanh hard_swish"
    names += " mish soft_sign log_sigmoid softmax log_softmax logsumexp squareplus glu"
    return [getattr(jax.nn, name)(x) for name in names.split()], jax.nn.gelu(x, approximate=False)


@case(3, 3, 3, ties=True)
def piecewise(x, y, z):
    extremes = jnp.maximum(x, y), jnp.minimum(x, y), jnp.maximum(x, 0), jnp.minimum(1, x)
    limits = jnp.clip(x, -1, 1), jnp.clip(x, y, z), lax.clamp(y, x, z), lax.clamp(-1.0, x, 0.5)
    steps = [f(x) for f in (jnp.abs, jnp.sign, jnp.floor, jnp.ceil, jnp.trunc, jnp.round)]
    signs = jnp.copysign(x, y), jnp.signbit(x), jnp.heaviside(x, y), lax.round(x)
    return extremes, limits, steps, signs, jnp.fmax(x, y), jnp.nan_to_num(x)


@case(3, 3, ties=True)
def remainders(x, y):
    y = jnp.where(y == 0, 0.75, y)
    return x % y, jnp.fmod(x, y), x // y, x % 1.5, jnp.divmod(x, -0.5), jnp.unwrap(3 * x)


@case(3, 3, ties=True)
def comparisons(x, y):
    tests = x < y, x <= y, x > y, x >= y, x == y, x != y, jnp.isfinite(1 / x), jnp.isnan(x / y)
    a, b = x > 0, y > 0
    logic = a & b, a | b, a ^ b, ~a, a & ~a, a == b, a + b, a * b, jnp.maximum(a, b), a @ b
    cases = lax.select_n(jnp.clip(index(x), 0, 2), x, y, x * y), jnp.select([a, b], [x, y], 2.0)
    return tests, logic, cases, jnp.where(a, x, y), a * y, jnp.isclose(x, y)


@case(3, 3, ties=True)
def integer_arithmetic(x, y):
    i, j = (3 * x).astype(int), (2 * y).astype(int)
    signs = -i, abs(i), jnp.sign(i), jnp.maximum(i, j), jnp.clip(i, -1, 2)
    quotients = i // j, i % j, lax.div(i, j), lax.rem(i, j), i // 2, i % 3, i / 2
    return i + j, i - j, i * j, i**3, signs, quotients, i * y, x.astype(bool), i.astype(bool)


@case(2, 2, also_translate=False)
def integer_overflow(x, y):
    results = []
    for dtype in (jnp.int8, jnp.uint8, jnp.int16, jnp.int32, jnp.uint32):
        i, j = ((v * jnp.iinfo(dtype).max / 2).astype(dtype) for v in (x, y))
        results += [i, i + j, i - j, i * j, -i, abs(i), i**2, i.astype(jnp.int8), i @ j]
    return results


@case(2, 2, also_translate=False)
def integer_bits(x, y):
    results = []
    for dtype in (jnp.int8, jnp.uint8, jnp.int32, jnp.uint32):
        i, j = ((v * jnp.iinfo(dtype).max / 2).astype(dtype) for v in (x, y))
        n = (y * jnp.iinfo(dtype).bits / 2).astype(dtype)
        shifts = lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic
        reductions = jnp.bitwise_and.reduce, jnp.bitwise_or.reduce, jnp.bitwise_xor.reduce
        results += [i & j, i | j, i ^ j, ~i, [f(i, n) for f in shifts], [f(i) for f in reductions]]
    return results


@case((2, 3, 4))
def shapes(x):
    reshaped = x.reshape(4, 6), x.reshape(6, 4, order="F"), lax.reshape(x, (8, 3), (2, 0, 1))
    moved = x.T, x.transpose(1, 2, 0), x[:, :1].squeeze(1), jnp.flip(x, (0, 2)), jnp.rot90(x)
    sliced = x[1, ::2, 1:], x[..., ::-2], x[:, 3:], jnp.split(x, [1, 3], 2), jnp.unstack(x, axis=1)
    joined = jnp.concatenate([x, x[:, :1]], 1), jnp.stack([x[0], x[1]], -1), jnp.tile(x[0], (2, 2))
    spread = jnp.broadcast_to(x[:, :1], (2, 2, 2, 4)), jnp.repeat(x[0], 2, 1), jnp.roll(x, 5)
    return reshaped, moved, sliced, joined, spread, jnp.roll(x, (1, -1), (1, 2))


@case((3, 3))
def matrices_by_parts(a):
    first, second, _ = a
    built = jnp.block([[a, jnp.eye(3)], [jnp.zeros((1, 6))]]), linalg.block_diag(a, first)
    parts = jnp.diag(a), jnp.diag(first, 1), jnp.triu(a), jnp.tril(a, -1), jnp.trace(a)
    return built, parts, jnp.kron(first, second), a * jnp.arange(3), jnp.meshgrid(first, second)


@case((2, 3), ())
def padding(x, value):
    modes = [jnp.pad(x, (1, 2), mode) for mode in ("constant", "edge", "reflect", "wrap")]
    return modes, lax.pad(x, value, [(1, -1, 1), (-2, 2, 2)]), jnp.pad(x, 1, constant_values=value)


@case(3, reverse=True)
def identities(x):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("x",))
    placed = lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P()))
    copies = (
        jnp.copy(x),
        jax.device_put(x),
        checkpoint_name(x, "x"),
        lax.reduce_precision(x, 11, 52),
    )
    return placed, copies, lax.optimization_barrier((x, 2 * x)), lax.empty((3,), float).at[:].set(x)


@case((3, 4))
def fixed_indices(x):
    i, j = np.array([2, 0, 2]), np.array([[1], [-1]])
    reads = x[i], x[:, j], x[i, j], x[np.array([True, False, True])], x[None, i, 1:3]
    outside = x.at[i + 1].get(mode="fill", fill_value=7), x.at[i + 1].get(mode="clip")
    writes = x.at[1].set(x[0]), x.at[i].add(x), x.at[:, ::2].multiply(x[:, 1::2]), x.at[0].divide(3)
    more = x.at[i, j].subtract(x[0, 0]), x.at[i + 1].add(x), x.at[i + 1].add(x, mode="clip")
    return reads, outside, writes, more, x.at[i[:2]].set(x[:2]), jnp.delete(x, 1, 1)


@case((3, 4), 2, ties=True)
def traced_reads(x, at):
    i, j = index(at)
    windows = lax.dynamic_slice(x, (i, j), (2, 2)), jnp.roll(x[0], i), x[i], x[i, j], x[:, j]
    outside = x.at[index(at)].get(mode="fill", fill_value=7), jnp.take(x, index(at), 1, mode="wrap")
    batched = jax.vmap(lambda row, k: row[k])(x[:2], index(at))
    table = jnp.array([1.0, 4.0, 9.0])[i] * at[0]
    return windows, outside, batched, table, jax.nn.one_hot(i, 3), x[index(at), index(at)[::-1]]


@case((3, 4), 2, ties=True)
def traced_writes(x, at):
    i, j = index(at)
    one = x.at[i].set(x[0] * 2), x.at[i, j].add(at[0]), x.at[:, j].multiply(at[1])
    many = x.at[index(at)].add(x[:2]), x.at[index(at), 1].subtract(at, mode="clip")
    batched = jax.vmap(lambda row, k, v: row.at[k].set(v))(x[:2], index(at), at)
    return one, many, batched, lax.dynamic_update_slice(x, x[:2, :2] * at, (i, j))


@case(3, 3, ties=True)
def scattered_extremes(x, y):
    i = np.array([0, 2, 0])
    return x.at[i].max(y), x.at[i].min(y), x.at[index(y[0])].max(y[1])


@case(3, 3)
def scattered_function(x, y):
    i = np.array([0, 2, 0])
    fixed = lax.stop_gradient(x)  # JAX has no derivative for these
    return y * fixed.at[i].apply(jnp.sin), fixed.at[i].multiply(lax.stop_gradient(y))


@case((2, 3, 2), ties=True)
def reductions(x):
    functions = jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.mean, jnp.var, jnp.argmax, jnp.argmin
    logic = jnp.all(x > -1, 1), jnp.any(x > 1, (0, 2)), jnp.logical_xor.reduce(x > 0, 1)
    empty = x[:, :0].sum(1), x[:, :0].prod(1), jnp.max(x, 0, where=x > 0, initial=-1)
    return [(f(x), f(x, 1)) for f in functions], x.sum((2, 0)), logic, empty, (x > 0).sum()


@case((2, 3))
def reduction_with_a_function(x):
    pair = lambda a, b: (a[0] + b[0], a[1] * b[1])
    return lax.reduce((x, x), (0.0, 1.0), pair, (1,))


@case((2, 5), ties=True)
def cumulative(x):
    functions = lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp
    differences = jnp.diff(x), jnp.gradient(x[0]), jnp.trapezoid(x)
    return [(f(x, 0), f(x, 1, reverse=True)) for f in functions], differences


@case((2, 4), ties=True)
def ordering(x):
    keyed = lax.sort((x[0], x[1], x[0] * x[1]), num_keys=2)
    return jnp.sort(x), jnp.argsort(x, 0), keyed, lax.top_k(x, 2), jnp.median(x, 1)


@case(3, 4, ties=True)
def tables(x, heights):
    knots = jnp.array([-1.0, 0.0, 0.5, 2.0])
    methods = "scan", "compare_all", "sort"
    found = [
        jnp.searchsorted(knots, x, side, method=m) for side in ("left", "right") for m in methods
    ]
    curves = jnp.interp(x, knots, heights), jnp.interp(x, knots, knots**2, left=-3, right=9)
    found += [jnp.searchsorted(table, x) for table in (jnp.sort(heights), knots[::-1], knots // 2)]
    return found, curves, jnp.digitize(x, knots), jnp.polyval(heights, x)


@case((3, 4), ties=True)
def windows(x):
    pools = (0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)
    pooled = [lax.reduce_window(x, *pool, (2, 2), (1, 2), "SAME") for pool in pools]
    dilated = lax.reduce_window(x, 0.0, lax.add, (2, 2), (1, 1), [(1, 0), (0, 1)], (2, 1), (1, 2))
    return pooled, dilated


@case((2, 3, 2), (2, 2, 3))
def products(a, b):
    sums = [jnp.einsum(s, a, b) for s in ("bij,bjk->bik", "aij,jak->ki", "aij,aji->", "aia,bbi->i")]
    vectors = jnp.cross(b[0], b[1]), jnp.outer(a[0, 0], b[0, 0]), jnp.dot(a[0, 0, 0], b[0])
    norms = [jnp.linalg.norm(b[0, 0], order) for order in (None, 1, 3, np.inf)]
    return a @ b, sums, vectors, norms, jnp.tensordot(a, b, ((1, 0), (2, 1))), jnp.linalg.norm(a[0])


@case((2, 2, 5), (2, 2, 2))
def convolutions(x, k):
    conv = lax.conv_general_dilated
    grouped = [conv(x, k[:, :1], (2,), "SAME", feature_group_count=2)]
    grouped += [conv(x, k, (1,), "VALID", batch_group_count=2)]
    laid_out = conv(x.mT, k, (1,), "SAME", dimension_numbers=("NWC", "WIO", "CNW"))
    return (
        conv(x, k, (2,), [(2, -1)], (2,), (2,)),
        grouped,
        laid_out,
        jnp.convolve(x[0, 0], k[0, 0]),
    )


@case((4, 4), 4, tolerance=1e-7, also_translate=False)
def solves(a, b):
    solved = jnp.linalg.solve(a, b), linalg.lu_solve(linalg.lu_factor(a), b, trans=1)
    return solved, jnp.linalg.inv(a), jnp.linalg.det(a), jnp.linalg.slogdet(a)


@case((2, 3, 3), (2, 3, 2), tolerance=1e-7, also_translate=False)
def batched_solves(a, b):
    small = jnp.linalg.det(a), jnp.linalg.det(a[:, :2, :2])
    return jnp.linalg.solve(a, b), small, lax.linalg.lu(b), lax.linalg.lu(b.mT)


@case(3)
def pivots(x):
    exchanges = jnp.clip(index(x), jnp.arange(3), 3).astype(jnp.int32)
    return lax.linalg.lu_pivots_to_permutation(exchanges, 4)


@case((3, 3), 3)
def cholesky(a, b):
    m = positive_definite(a)
    solved = [linalg.cho_solve(linalg.cho_factor(m, lower), b) for lower in (False, True)]
    lopsided = lax.linalg.cholesky(m + jnp.triu(a, 1), symmetrize_input=False)
    return jnp.linalg.cholesky(m), solved, linalg.solve(m, b, assume_a="pos"), lopsided


@case((2, 2), (2, 2), tolerance=1e-7)
def triangular(a, b):
    names = "left_side", "lower", "transpose_a", "unit_diagonal"
    flags = (dict(zip(names, map(bool, bits), strict=True)) for bits in np.ndindex(2, 2, 2, 2))
    return [lax.linalg.triangular_solve(a, b, **options) for options in flags]


@case((3, 2), (3, 3), tolerance=1e-7)
def qr(tall, square):
    return jnp.linalg.qr(tall), jnp.linalg.qr(square)


@case((2, 2), tolerance=1e-7, also_translate=False)
def matrix_exponential(a):
    return jax.vmap(linalg.expm)(jnp.stack([a / 200, a / 4, a * 3 - 6 * jnp.eye(2)]))


@case((4, 2), 2)
def loops(xs, c):
    step = lambda carry, x: (jnp.sin(carry) * x + c, carry @ x)
    scans = lax.scan(step, c, xs), lax.scan(step, c, xs, reverse=True), lax.scan(step, c, xs[:0])
    counted = lax.fori_loop(1, 4, lambda i, y: y.at[i % 2].add(xs[i, 0] * i), c)
    upto = lambda n: lax.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * c), (0, c))
    mapped = lax.map(jnp.sin, xs, batch_size=3), lax.associative_scan(jnp.multiply, xs)
    return scans, counted, upto(3), jax.vmap(upto)(jnp.array([1, 3, 0])), mapped


@case(2, ties=True)
def branches(x):
    two = lambda x: lax.cond(x[0] > 0, jnp.sin, lambda x: x * x[1], x)
    many = lax.switch(index(x[1]), [jnp.cos, jnp.exp, lambda _: jnp.ones(2)], x)
    pieces = jnp.piecewise(x, [x < -1, x > 1], [jnp.sin, 2.0, jnp.square])
    platform = lax.platform_dependent(x, tpu=jnp.sin, default=jnp.cos)
    return two(x), jax.vmap(two)(jnp.stack([x, -x])), many, pieces, platform


@case(3)
def transformations(x):
    energy = lambda x: jnp.sum(jnp.cos(x) * x[::-1] ** 2) + jax.nn.softplus(x[0] * x[1])
    rolled = lambda x: lax.scan(lambda c, v: (jnp.sin(c * v) * jnp.cos(x[0]), None), 1.0, x)[0]
    calls = jax.jit(energy)(x), jax.checkpoint(energy)(x), jax.grad(jax.checkpoint(energy))(x)
    derivatives = jax.grad(energy)(x), jax.hessian(energy)(x), jax.jvp(energy, (x,), (x,))
    return (
        calls,
        derivatives,
        jax.grad(jax.checkpoint(rolled))(x),
        jax.vmap(energy)(jnp.outer(x, x)),
    )


@case(2)
def other_calls(x):
    batched = jax.custom_batching.custom_vmap(jnp.sin)
    batched.def_vmap(lambda _, mapped, x: (jnp.sin(x), mapped[0]))
    return batched(x), lax.composite(jnp.cos, "a.cosine")(lax.stop_gradient(x)) * x


@case(2, 2)
def custom_forward(x, y):
    @jax.custom_jvp
    def f(x, y):
        return x * y, jnp.round(x)

    f.defjvp(lambda xs, ts: (f(*xs), (3 * ts[0][::-1] + xs[0] * ts[1], ts[0])))
    return f(x, y), f(x, x), f(jnp.ones(2), y), x * lax.stop_gradient(y * x)


@case(2, 2, reverse=True)
def custom_backward(x, y):
    @jax.custom_vjp
    def f(x, y):
        return x * y

    f.defvjp(lambda x, y: (f(x, y), x), lambda x, ct: (3 * ct[::-1], jnp.where(x > 0, x * ct, 0)))
    return f(x, y), f(x, x), jnp.sin(f(f(x, y), jnp.ones(2)))


@case(2)
def implicit(x):
    def newton(f, y):
        return lax.fori_loop(0, 12, lambda _, y: y - f(y) / jax.grad(f)(y), y)

    root = lax.custom_root(lambda y: y**3 + y - x[0], 0.0, newton, lambda g, y: y / g(1.0))
    diagonal = x * x + 1
    solve = lambda _, b: b / diagonal
    return root, lax.custom_linear_solve(lambda v: diagonal * v, x, solve, symmetric=True)


@pytest.mark.parametrize("name", CASES)
def test_rule_agrees_with_jax(name, agree):
    agree(CASES[name].f, CASES[name].points(), **CASES[name].options)


def test_every_rule_has_a_case(monkeypatch):
    """On traced operands: constants take another path through most rules."""
    used = set()

    def spy(rule):
        def lower(op, *args):
            if not args or any(type(x) is not float for arg in args for x in arg.flat):
                used.add(op.name)
            return rule.lower(op, *args)

        return dataclasses.replace(rule, lower=lower)

    for name, rule in list(RULES.items()):
        if rule.lower:
            monkeypatch.setitem(RULES, name, spy(rule))
    for each in CASES.values():
        trace(each.f, each.points()[0])
    in_this_jax = {x.name for x in gc.get_objects() if issubclass(type(x), Primitive)}
    supported = {row.primitive for row in COVERAGE_TABLE if row.status != "refused"}
    assert len(supported & in_this_jax) > 100
    # JAX 0.9 defines these two, but none of its functions makes them.
    dormant = {"call_hi_primitive", "eval_jaxpr"} if jax.__version__.startswith("0.9.") else set()
    assert (supported & in_this_jax) - dormant == used
