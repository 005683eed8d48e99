"""What a discrete model works out on the way and the terms also read, such as contact forces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import casadi as ca
import numpy as np

from jaxility._base import Array
from jaxility.lowering import Lowered, lower


@dataclass(frozen=True, eq=False)
class Outputs:
    model: Lowered
    """From (x, u, p) to the next state, and then the outputs."""
    terms: Lowered
    """As `Problem.terms`, with the outputs as one more variable after `u`."""

    @classmethod
    def of(cls, model: Lowered, terms: Callable[..., Any], examples: Sequence[Array]) -> Self:
        """`terms` takes those arguments, and then the outputs."""

        def reordered(x: Any, last_u: Any, u: Any, outputs: Any, *rest: Any) -> Any:
            return terms(x, last_u, u, *rest, outputs)

        outputs = np.zeros(model.function.numel_out(0) - len(examples[0]))
        return cls(model, lower(reordered, *examples[:3], outputs, *examples[3:], differentiate=4))

    def whole_terms(self) -> Lowered:
        """`Problem.terms`, which works the outputs out for itself."""
        x, _, u, p, *_ = arguments = self._symbols()
        nx, count = x.numel(), self.model.function.numel_in(2)
        values, slopes = self.model.at(x, u, p[:count])

        def in_jax(x: Any, last_u: Any, u: Any, p: Any, *references: Any) -> Any:
            outputs = self.model.in_jax(x, u, p[:count])[nx:]
            return self.terms.in_jax(x, last_u, u, outputs, p, *references)

        return replace(self._chained(arguments, p, values[nx:], slopes[nx:, :]), in_jax=in_jax)

    def fed_terms(self) -> Lowered:
        """The same, where `p` ends with the outputs and then their slopes, row by row."""
        x, _, _, p, *_ = arguments = self._symbols()
        by_row = self.slope_pattern(x.numel()).T
        values, slopes = ca.SX.sym("outputs", by_row.size2()), ca.SX.sym("slopes", by_row.nnz())
        arguments[3] = ca.vertcat(p, values, slopes)
        return self._chained(arguments, p, values, ca.SX(by_row, slopes).T)

    def slope_pattern(self, nx: int) -> ca.Sparsity:
        return ca.DM(self.model.jacobian.sparsity_out(0), 1)[nx:, :].sparsity()

    def _symbols(self) -> list[ca.SX]:
        symbols: list[ca.SX] = self.terms.function.sx_in()
        return [*symbols[:3], *symbols[4:]]

    def _chained(self, arguments: list[ca.SX], p: ca.SX, values: ca.SX, slopes: ca.SX) -> Lowered:
        x, last_u, u, _, *references = arguments
        results, partial = self.terms.at(x, last_u, u, values, p, *references)
        nx, direct = x.numel(), partial.size2() - values.numel()
        by_all = ca.horzcat(slopes[:, :nx], ca.SX(values.numel(), last_u.numel()), slopes[:, nx:])
        jacobian = partial[:, :direct] + partial[:, direct:] @ by_all
        return replace(
            self.terms,
            function=ca.Function("f", arguments, results),
            jacobian=ca.Function("jacobian", arguments, [jacobian]),
            held_whole=(*self.terms.held_whole[:3], *self.terms.held_whole[4:]),
        )
