from jaxility._codegen import Implementation
from jaxility._problem import Problem
from jaxility.backends._backend import Backend
from jaxility.backends._features import Feature
from jaxility.backends.native._estimator import with_estimator
from jaxility.backends.native._generate import generate
from jaxility.backends.native._hierarchy import generate_hierarchy
from jaxility.backends.native._sensitivity import sensitivity_library
from jaxility.targets import Target


class Native(Backend):
    name = "native"
    features = frozenset(Feature) - {Feature.TUNING}

    def generate(self, problem: Problem, precision: str, target: Target) -> Implementation:
        if problem.estimation:
            return with_estimator(problem, precision, target)
        return (generate_hierarchy if problem.hierarchy else generate)(problem, precision, target)

    def sensitivity_library(self, problem: Problem) -> bytes:
        return sensitivity_library(problem)
