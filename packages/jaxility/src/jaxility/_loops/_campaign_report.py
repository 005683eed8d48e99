import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from jaxility._base import Array, PathLike, checks
from jaxility.manifest import Manifest
from jaxility.robot import Scenario
from jaxility.runtime import STATUSES

OUTCOMES = (*STATUSES, "fell", "not_finite", "runs_away", "failed")


@dataclass(frozen=True, eq=False)
class Campaign:
    """What `campaign` found. Each array has an entry for each run."""

    outcome: tuple[str, ...]
    """"ok", or the first that applies of: "fell", the status of its first failed step,
    "not_finite", "runs_away", and "failed" by the caller's own test."""
    cost: Array
    """As a `Simulation` has it."""
    violation: Array
    """As a `Simulation` has it."""
    sqp_iterations: NDArray[np.integer]
    """The most that any of the run's steps took."""
    qp_iterations: NDArray[np.integer]
    """The most that any of the run's steps took."""
    _keep: int = field(repr=False)
    _draw: Callable[[int], Scenario] = field(repr=False)
    _manifest: Manifest = field(repr=False)

    def __repr__(self) -> str:
        return f"<Campaign: {self._headline}>"

    @property
    def _headline(self) -> str:
        low, high = (f"{100 * side:.3g}%" for side in self.interval)
        counted = f"{self.failures:,} of {self.runs:,} runs failed"
        return f"{counted}: {100 * self.failure_rate:.3g}%, and {low} to {high} at 95% confidence"

    @property
    def runs(self) -> int:
        return len(self.outcome)

    @functools.cached_property
    def failed(self) -> NDArray[np.bool_]:
        """Whether the outcome is other than "ok"."""
        return np.array([outcome != "ok" for outcome in self.outcome])

    @property
    def failures(self) -> int:
        return int(self.failed.sum())

    @property
    def failure_rate(self) -> float:
        return self.failures / self.runs

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's, which holds the true failure rate at least 95 times in 100."""
        from scipy.special import betaincinv  # slow to import

        bad, good = self.failures, self.runs - self.failures
        return (
            float(betaincinv(bad, good + 1, 0.025)) if bad else 0.0,
            float(betaincinv(bad + 1, good, 0.975)) if good else 1.0,
        )

    @property
    def counts(self) -> dict[str, int]:
        """The runs with each outcome, the commonest first."""
        return dict(collections.Counter(self.outcome).most_common())

    def _quantile(self, figure: str, share: float) -> float:
        """A run that is not finite counts as the worst."""
        values = np.nan_to_num(getattr(self, figure), nan=np.inf, posinf=np.inf)
        return float(np.quantile(values, share, method="higher"))

    @property
    def worst_runs(self) -> tuple[int, ...]:
        """Their numbers: the failures first, and among those and the rest, the costliest."""
        order = np.lexsort((-np.nan_to_num(self.cost, nan=np.inf), ~self.failed))
        return tuple(order[: self._keep].tolist())

    @functools.cached_property
    def worst(self) -> tuple[Scenario, ...]:
        """The scenarios of `worst_runs`."""
        return tuple(map(self.scenario, self.worst_runs))

    def scenario(self, run: int) -> Scenario:
        """To replay with `simulate`."""
        return self._draw(checks.integer("run", run, 0, self.runs - 1))

    def plot(self, path: PathLike) -> Path:
        """Draw a histogram of each figure, with the failed runs marked: PNG, SVG or PDF."""
        from jaxility._loops._plot import histograms  # Matplotlib is slow to import

        figures = {
            "cost": self.cost,
            "violation": self.violation,
            "most SQP iterations in a step": self.sqp_iterations,
            "most QP iterations in a step": self.qp_iterations,
        }
        return histograms(
            path, f"{self._manifest.robot.name}: {self._headline}", figures, self.failed
        )
