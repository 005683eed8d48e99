"""The blocks that work on features and sequences, and hold no other block."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jixp._model.block import Block, Trait, given

ACTIVATIONS = (
    *("relu", "relu2", "leaky-relu", "elu", "gelu", "gelu-exact", "silu"),
    *("sigmoid", "tanh", "softplus", "softmax", "identity"),
)


@dataclass(frozen=True, eq=False)
class Layer(Block):
    """A function from `width_in` features to `width_out`."""

    width_in: int
    width_out: int


@dataclass(frozen=True, eq=False)
class Activation(Block):
    kind = "activation"
    function: str

    @property
    def label(self) -> str:
        return self.function

    @property
    def arguments(self) -> dict[str, Any]:
        return {"function": self.function}


@dataclass(frozen=True, eq=False)
class Dropout(Block):
    kind = "dropout"
    own_traits = Trait.RANDOM | Trait.TRAINS
    rate: float

    @property
    def arguments(self) -> dict[str, Any]:
        return {"rate": self.rate}


def _dense(fan_in: int, fan_out: int, bias: bool) -> int:
    return (fan_in + bias) * fan_out


@dataclass(frozen=True, eq=False)
class Mlp(Layer):
    kind = "mlp"
    widths: tuple[int, ...]
    activation: str
    bias: bool

    @property
    def arguments(self) -> dict[str, Any]:
        return {"in": self.width_in, "hidden": list(self.widths[1:-1]), "out": self.width_out}

    @property
    def options(self) -> dict[str, Any]:
        activation = {"activation": self.activation} if self.widths[1:-1] else {}
        return {**activation, "bias": self.bias}

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(map(str, range(len(self.widths) - 1)))

    @cached_property
    def params(self) -> int:
        return sum(_dense(*pair, self.bias) for pair in itertools.pairwise(self.widths))

    @cached_property
    def unrolled(self) -> int:
        return len(self.widths) - 1


@dataclass(frozen=True, eq=False)
class SwiGlu(Layer):
    kind = "swiglu"
    parts = ("gate_proj", "up_proj", "down_proj")
    hidden: int
    bias: bool

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dim": self.width_out, "hidden": self.hidden}

    @property
    def options(self) -> dict[str, Any]:
        return {"bias": self.bias}

    @cached_property
    def params(self) -> int:
        dim, hidden = self.width_out, self.hidden
        return 2 * _dense(dim, hidden, self.bias) + _dense(hidden, dim, self.bias)


@dataclass(frozen=True, eq=False)
class LayerNorm(Layer):
    kind = "layernorm"
    eps: float

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dim": self.width_out}

    @property
    def options(self) -> dict[str, Any]:
        return {"eps": self.eps}

    @cached_property
    def params(self) -> int:
        return 2 * self.width_out


@dataclass(frozen=True, eq=False)
class RmsNorm(Layer):
    kind = "rmsnorm"
    eps: float
    scale: bool

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dim": self.width_out}

    @property
    def options(self) -> dict[str, Any]:
        return {"eps": self.eps, "no-scale": not self.scale}

    @cached_property
    def params(self) -> int:
        return self.width_out if self.scale else 0


@dataclass(frozen=True, eq=False)
class BatchNorm(Layer):
    kind = "batchnorm"
    own_traits = Trait.STATEFUL | Trait.TRAINS | Trait.POOLS_BATCH
    eps: float
    momentum: float

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dim": self.width_out}

    @property
    def options(self) -> dict[str, Any]:
        return {"eps": self.eps, "momentum": self.momentum}

    @cached_property
    def params(self) -> int:
        return 2 * self.width_out


@dataclass(frozen=True, eq=False)
class Embedding(Layer):
    kind = "embedding"
    parts = ("weight",)
    own_traits = Trait.EMBEDS
    vocab: int
    mask: str | None

    @property
    def own_inputs(self) -> tuple[str | None, ...]:
        return (self.mask,)

    @property
    def options(self) -> dict[str, Any]:
        return given(mask=self.mask)

    @property
    def arguments(self) -> dict[str, Any]:
        return {"vocab": self.vocab, "dim": self.width_out}

    @cached_property
    def params(self) -> int:
        return self.vocab * self.width_out


@dataclass(frozen=True, eq=False)
class PosEmbedding(Layer):
    kind = "pos-embedding"
    parts = ("weight",)
    own_traits = Trait.POSITIONAL
    positions: int

    @property
    def arguments(self) -> dict[str, Any]:
        return {"max-seq": self.positions, "dim": self.width_out}

    @cached_property
    def params(self) -> int:
        return self.positions * self.width_out

    @cached_property
    def max_seq(self) -> int:
        return self.positions


@dataclass(frozen=True, eq=False)
class TiedHead(Layer):
    kind = "tied-head"
    table: tuple[int, ...]
    """The indices that lead from the parameters of this head's chain to the embedding's.

    They are empty, and the widths zero, until it stands in a chain.
    """


@dataclass(frozen=True, eq=False)
class Attention(Layer):
    kind = "attention"
    parts = ("q_proj", "k_proj", "v_proj", "o_proj")
    heads: int
    kv_heads: int
    causal: bool
    bias: bool
    rope_theta: float | None
    context: str | None
    context_width: int
    mask: str | None

    @property
    def own_inputs(self) -> tuple[str | None, ...]:
        return self.context, self.mask

    @property
    def own_traits(self) -> Trait:
        if self.context:
            return Trait.CONSULTS
        return Trait.LOOKS_BACK | (
            Trait.CACHED | Trait.POSITIONAL if self.causal else Trait.LOOKS_AHEAD
        )

    @property
    def head_width(self) -> int:
        return self.width_out // self.heads

    @property
    def kv_width(self) -> int:
        return self.kv_heads * self.head_width

    @property
    def arguments(self) -> dict[str, Any]:
        return {"dim": self.width_out, "heads": self.heads}

    @property
    def options(self) -> dict[str, Any]:
        grouped = {"kv-heads": self.kv_heads} if self.kv_heads != self.heads else {}
        rope = {"rope": True, "rope-theta": self.rope_theta} if self.rope_theta else {"rope": False}
        other = self.context_width != self.width_in and self.context_width
        inputs = given(context=self.context, context_dim=other, mask=self.mask)
        return {**grouped, "causal": self.causal, **rope, "bias": self.bias, **inputs}

    @cached_property
    def params(self) -> int:
        dim, source = self.width_out, self.context_width
        return 2 * _dense(dim, dim, self.bias) + 2 * _dense(source, self.kv_width, self.bias)
