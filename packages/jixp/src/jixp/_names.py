"""Which jixp names can become Python names."""

import keyword
import unicodedata

from jixp._errors import JixpError, Span, display_width
from jixp._evaluator import SPECIAL_FORMS
from jixp._reader import Node, Symbol, quoted

MAX_NAME = 48

# Every global and argument name that generated code of either target relies on. The set cannot
# grow, because that would refuse files that compile today: new helpers begin with an underscore.
RESERVED = frozenset(
    {"jax", "jnp", "mlx", "mx", "nn", "tree_map", "DIMS", "len", "range", "ValueError"}
    | {"params", "x", "key"}
)
# What a function may take beside its inputs. Only a file that uses one must leave its name free.
ARGUMENTS = ("state", "cache", "position", "train")


def python_name(name: str) -> str:
    return name.replace("-", "_")


class Namespace:
    """Names that must still differ once they are Python's."""

    def __init__(self) -> None:
        self._owners: dict[str, tuple[str, Span]] = {}

    def claim_dim(self, node: Node) -> str:
        name = _identifier(node)
        if name in SPECIAL_FORMS:
            raise JixpError(f"`{name}` is a special form; choose another name", node.span)
        self._claim(python_name(name), name, node.span)
        return name

    def claim_definition(self, node: Node) -> str:
        name = _identifier(node)
        if objection := _objection(python_name(name)):
            raise JixpError(
                f"`{name}` {objection}; choose another name, such as `{name.strip('_-')}-block`",
                node.span,
            )
        self._claim(python_name(name), name, node.span)
        self._claim(f"init_{python_name(name)}", name, node.span)
        return name

    def claim_derived(self, python: str, node: Node) -> None:
        """One more function of the definition that `node` names."""
        self._claim(python, _identifier(node), node.span)

    def owner(self, python: str) -> tuple[str, Span] | None:
        return self._owners.get(python)

    def _claim(self, python: str, name: str, span: Span) -> None:
        if python in self._owners:
            other, first = self._owners[python]
            clash = f"`{name}` and `{other}` both become `{python}` in Python; rename one"
            message = f"`{name}` is already defined" if name == other else clash
            raise JixpError(message, span, (f"`{other}` is defined here", first))
        self._owners[python] = name, span


def variable(node: Node) -> str:
    """The name of an input, or of a value in a layer, as Python spells it."""
    name = python_name(_identifier(node))
    if objection := "is taken" if name in ARGUMENTS else _objection(name):
        raise JixpError(f"{quoted(node)} {objection}; choose another name", node.span)
    return name


def key_name(node: Node) -> str:
    """A name that is only ever the key of a dict."""
    return python_name(_identifier(node))


def _identifier(node: Node) -> str:
    if not isinstance(node, Symbol):
        raise JixpError(f"expected a name, got {quoted(node)}", node.span)
    name = python_name(node.name)
    # Python folds identifiers to NFKC, which would merge names that differ here.
    folds = not unicodedata.is_normalized("NFKC", name)
    if folds or not name.isidentifier() or not name[0].isalpha():
        raise JixpError(
            f"{quoted(node)} cannot be a Python name; start with a letter, and go on with "
            "letters, digits, `-` or `_`",
            node.span,
        )
    if display_width(name) > MAX_NAME:
        raise JixpError(f"a name is at most {MAX_NAME} columns wide", node.span)
    return node.name


def _objection(name: str) -> str | None:
    if keyword.iskeyword(name):
        return "is a Python keyword"
    if name in RESERVED:
        return f"would hide the `{name}` that the generated module uses"
    if name in ("l", "I", "O"):
        return "looks like a digit, so Python's linters reject it"
    return None
