"""An estimate inside JAX, and where its parts lie among a call's results."""

from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxility._base import checks
from jaxility.manifest import ProblemRecord
from jaxility.runtime._estimate import estimated_parameters, estimator_of
from jaxility.runtime._library import STATUSES
from jaxility.runtime.in_jax._script import At


class JaxEstimate(NamedTuple):
    """As an `Estimate`."""

    x: jax.Array
    covariance: jax.Array
    params: dict[str, jax.Array]
    status: jax.Array
    """Its number in C, and its key in `JaxController.estimate_statuses`."""
    innovation: jax.Array
    outliers: jax.Array
    iterations: jax.Array

    @property
    def sound(self) -> jax.Array:
        """Whether it has neither diverged nor been refused."""
        return self.status < STATUSES.index("diverged")


class EstimateLayout:
    """The reals are the state, the parameters, the covariance and the innovation. The counts are
    the status, the iterations and the outliers."""

    def __init__(self, problem: ProblemRecord) -> None:
        record, self._parameters = estimator_of(problem), estimated_parameters(problem)
        self._n, ny = len(record.coordinates), len(record.noise)
        sizes = problem.nx, len(record.start) - problem.nx, self._n**2, ny
        *self._starts, size = accumulate(sizes, initial=0)
        self.results = [(size, None), (2 + ny, "int32")]

    def addresses(self, buffer: int, real_size: int) -> tuple[list[At], list[At]]:
        """If the reals are this buffer, and the counts the next."""
        reals = [At.buffer(buffer).after(start * real_size) for start in self._starts]
        return reals, [At.buffer(buffer + 1).after(4 * index) for index in range(3)]

    def read(self, reals: jax.Array, counts: jax.Array) -> JaxEstimate:
        x, values, covariance, innovation = jnp.split(reals, self._starts[1:])
        params, square = checks.unflatten(values, self._parameters), covariance.reshape(self._n, -1)
        return JaxEstimate(x, square, params, counts[0], innovation, counts[2:] > 0, counts[1])
