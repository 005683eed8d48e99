import random
import shutil

import jax
import numpy as np
import pytest

import jixp
from jixp._cli import main


class RandomProgram:
    """Source that uses every block and option, ending in a definition called `model`."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.width = width = rng.choice([4, 8, 12])
        self.names, lines = [], [f"(let-dim d {width})"]
        for name in rng.sample(
            ["layer", "step", "y", "keys", "k", "i", "policy", "stack", "my-Block"], 2
        ):
            lines.append(f"(define {name} {self.block(2)})")
            self.names.append(name)
        self.vocab = rng.choice([None, 7, 256])
        first = f"(embedding {self.vocab} d)" if self.vocab else self.mlp(3, "d")
        first = rng.choice([first, f"(chain {first} {self.block(0)})"])
        last = "(tied-head)" if self.vocab and rng.random() < 0.6 else self.mlp("d", 5)
        lines.append(f"(define model (chain {first} {self.blocks(2)} {last}))")
        self.source = "\n".join(lines)

    def some(self, *options):
        return " ".join(option for option in options if self.rng.random() < 0.5)

    def mlp(self, first, last):
        hidden = " ".join(self.rng.choices(["2d", "3", "(/ d 2)"], k=self.rng.randrange(3)))
        activation = self.rng.choice(["relu", "relu2", "gelu", "silu", "sigmoid", "tanh"])
        return (
            f"(mlp {first} [{hidden}] {last} {self.some('#:bias', f'#:activation {activation}')})"
        )

    def attention(self):
        heads = self.rng.choice([h for h in (1, 2, 4, 6) if self.width % (2 * h) == 0])
        kv_heads = self.rng.choice([h for h in (1, 2, 3) if heads % h == 0])
        rope = f"#:rope {self.some('#:rope-theta 50')}"
        options = self.some("#:causal", "#:bias", rope, f"#:kv-heads {kv_heads}")
        return f"(attention d {heads} {options})"

    def blocks(self, depth):
        return " ".join(self.block(depth) for _ in range(self.rng.randint(1, 3)))

    def block(self, depth):
        rng = self.rng
        if depth and rng.random() < 0.6:
            repeat = f"repeat {rng.randint(1, 3)} {self.some('#:scan', '#:remat')}"
            return f"({rng.choice(['chain', 'residual', repeat, repeat])} {self.blocks(depth - 1)})"
        layers = [
            self.mlp("d", "d"),
            self.attention(),
            f"(swiglu d 5 {self.some('#:bias')})",
            f"(layernorm d {self.some('#:eps 0.1')})",
            f"(rmsnorm d {self.some('#:eps 0.1', '#:no-scale')})",
            "(pos-embedding 9 d)",
        ]
        return rng.choice(layers + self.names)


class RandomComposition:
    """A causal `net` of sequences `(..., seq, 4)`, in which the forms nest at random.

    It may read a vector `goal`, a sequence `memory`, and the masks `keep` and `known`.
    """

    def __init__(self, seed):
        self.rng, self.names = random.Random(seed), []
        lines = [
            "(define twice (lambda (b) (chain b b)))",
            "(define scaled (layer scaled 4 4 (param by [4] #:fill 1) (* x (sigmoid by))))",
        ]
        for name in self.rng.sample(
            ["step", "y0", "ys", "cell", "keys", "names", "seq", "sum2"], 2
        ):
            lines.append(f"(define {name} {self.block(1)})")
            self.names.append(name)
        last = self.rng.choice(["tanh", f"(outputs (a {self.block(1)}) (b identity))"])
        first = "(conv 4 4 [2] #:causal)"
        lines.append(f"(define net #:decode #:export (chain {first} {self.block(3)} {last}))")
        self.source = "\n".join(lines)

    def block(self, depth):
        rng = self.rng
        some = lambda *options: " ".join(o for o in options if rng.random() < 0.5)
        if depth and rng.random() < 0.85:
            a, b = self.block(depth - 1), self.block(depth - 1)
            return rng.choice([
                f"(chain {a} {b})",
                f"(residual {a} {b})",
                f"(residual {a})",
                f"(sum {a} identity {b})",
                f"(product {a} (chain {b} sigmoid))",
                f"(chain (concat {a} {b} (input goal 3)) (mlp 11 [] 4))",
                f"(let (skip {a}) (sum {b} (input skip)))",
                f"(twice {a})",
                f"(repeat 2 {a} tanh {some('#:scan', '#:remat')})",
                f"(repeat 2 {a} {some('#:scan', '#:remat')})",
            ])  # fmt: skip
        return rng.choice([
            "(mlp 4 [5] 4 #:bias)",
            f"(attention 4 2 #:causal {some('#:rope', '#:kv-heads 1', '#:mask keep')})",
            f"(attention 4 2 #:context memory #:context-dim 3 {some('#:mask known')})",
            f"(conv 4 4 [3] #:causal {some('#:dilation 2', '#:groups 2', '#:bias')})",
            f"(recur h 4 {some('#:mask keep')} (concat identity (input h)) (mlp 8 [] 4) tanh)",
            f"(experts 4 3 {rng.choice('12')} {some('#:balance')} (mlp 4 [] 4) scaled)",
            "(dropout 0.3)",
            "(pos-embedding 9 4)",
            "scaled",
            *self.names,
        ])  # fmt: skip


@pytest.fixture
def random_composition():
    return RandomComposition


@pytest.fixture(autouse=True)
def quick_compilation():
    """These models are tiny, so optimising them takes far longer than running them."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def random_program():
    return RandomProgram


@pytest.fixture
def build():
    """The module of `(define net BLOCK)`."""
    return lambda block, target="jax": jixp.compile_source(f"(define net {block})").module(target)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run `jixp ...` in an empty folder; give its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: (main(list(map(str, args))), *capsys.readouterr())


@pytest.fixture
def mx():
    """MLX without `mx.compile`, which on a CPU runs a C++ compiler for each kernel."""
    core = pytest.importorskip("mlx.core")
    core.disable_compile()
    yield core
    core.enable_compile()


@pytest.fixture
def compiling_mx():
    if not shutil.which("g++"):
        pytest.skip("mx.compile needs g++ on a CPU")
    return pytest.importorskip("mlx.core")


@pytest.fixture
def both(mx):
    """A program's `net` on JAX and MLX at once. Calls give NumPy, and fail if the two differ."""
    return lambda source: Both(jixp.compile_source(source), mx)


class Both:
    def __init__(self, program, mx):
        self.program, self.mx = program, mx
        self.jax, self.mlx = program.module(), program.module("mlx")
        # Noise has none of the zeros and ones that would hide a missing bias or scale.
        rng, shapes = np.random.default_rng(0), jax.eval_shape(self.jax.init_net, jax.random.key(0))
        self.params = jax.tree.map(lambda a: rng.normal(0, 0.4, a.shape).astype("f4"), shapes)
        assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == program.counts["net"]
        drawn = self.mlx.init_net(mx.random.key(0))
        assert jax.tree.map(np.shape, self.params) == jax.tree.map(lambda a: a.shape, drawn)

    def to_mlx(self, tree):
        return jax.tree.map(lambda leaf: self.mx.array(np.asarray(leaf)), tree)

    def call(self, name, *arrays, **options):
        ours = jax.tree.map(np.asarray, getattr(self.jax, name)(*arrays, **options))
        self.assert_close(getattr(self.mlx, name)(*self.to_mlx(arrays), **options), ours)
        return ours

    def __call__(self, *arrays, **options):
        return self.call("net", self.params, *arrays, **options)

    def gradient(self, *arrays, **options):
        """Of the sum of the squares of all that `net` returns."""
        size = lambda out: sum((leaf * leaf).sum() for leaf in jax.tree.leaves(out))
        ours = jax.jit(jax.grad(lambda p: size(self.jax.net(p, *arrays, **options))))(self.params)
        in_mlx = self.mx.grad(lambda p: size(self.mlx.net(p, *self.to_mlx(arrays), **options)))
        self.assert_close(in_mlx(self.to_mlx(self.params)), ours)
        return ours

    def raises(self, message, name, *arrays, **options):
        for module, given in ((self.jax, arrays), (self.mlx, self.to_mlx(arrays))):
            with pytest.raises(ValueError, match=message):
                getattr(module, name)(*given, **options)

    @staticmethod
    def assert_close(actual, expected):
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(expected)]
        largest = max(
            (np.nanmax(np.abs(leaf, dtype=float), initial=0) for leaf in leaves), default=0
        )
        for got, wanted in zip(jax.tree.leaves(actual), leaves, strict=True):
            assert got.shape == wanted.shape
            np.testing.assert_allclose(np.asarray(got), wanted, rtol=0, atol=1e-4 * largest)
