import random
import shutil

import jax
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
