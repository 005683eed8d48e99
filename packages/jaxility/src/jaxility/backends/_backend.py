"""What every back end offers, and how one is found."""

from collections.abc import Mapping
from typing import ClassVar, Protocol

from jaxility._base import JaxilityError, registered
from jaxility._codegen import Implementation
from jaxility._problem import Problem
from jaxility.backends._features import Feature
from jaxility.targets import Target


class Backend(Protocol):
    """Registered as an entry point of the group "jaxility.backends"."""

    name: ClassVar[str]
    features: ClassVar[frozenset[Feature]]
    located_by: ClassVar[str] = ""
    """The environment variable that says where any libraries of its own are, for a target."""

    def check_installed(self) -> None:
        """Raise if what it needs is missing."""
        return

    def generate(self, problem: Problem, precision: str, target: Target) -> Implementation: ...

    def sensitivity_library(self, problem: Problem) -> bytes:
        """A library for this machine that differentiates the problem's plans, for `as_jax`."""
        raise JaxilityError(f"the {self.name} back end cannot differentiate a plan")

    def check_race(self, target: Target) -> None:
        """Raise unless its own libraries use the instructions that the target does."""
        return

    def tunings(self, problem: Problem) -> Mapping[str, int]:
        """Each in words, and as the number that the header's `CTL_TUNE` takes."""
        return {}


def find_backend(name: object, *needs: Feature) -> Backend:
    backend: Backend = registered("backend", name)()
    for feature in sorted(set(needs) - backend.features):
        raise JaxilityError(
            f"the {backend.name} back end has no {feature}; do without, or use another"
        )
    return backend
