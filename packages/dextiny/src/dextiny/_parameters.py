"""Parameters of operations as immutable typed values that compare by structure."""

import dataclasses
import enum
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from dextiny._equality import same


@dataclass(frozen=True, slots=True, repr=False)
class CanonicalParameter:
    """A `kind`, such as "int" or "sequence", and a hashable `value`. See `canonical_parameter`."""

    kind: str
    value: Any

    def render(self) -> str:
        """Text for people. Comparison never uses it."""
        match self.kind, self.value:
            case "sequence", items:
                return f"({_join(items)}{',' * (len(items) == 1)})"
            case "set", items:
                return f"{{{_join(items)}}}"
            case "mapping", pairs:
                return f"{{{', '.join(f'{k.render()}: {v.render()}' for k, v in pairs)}}}"
            case "record", (name, fields):
                return f"{name}({', '.join(f'{k}={v.render()}' for k, v in fields)})"
            case "array", (shape, dtype):
                return f"{dtype}[{','.join(map(str, shape))}]"
            case "enum", (name, member):
                return f"{name}.{member}"
            case "float", digits:
                return repr(float.fromhex(digits))
            case "str" | "bytes", text:
                return repr(text)
        return str(self.value)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.render()}>"


@dataclass(frozen=True, slots=True, eq=False)
class _Labelled:
    """Compared by all that `key` consists of, and shown as `label`."""

    key: Any
    label: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Labelled) and same(self.key, other.key)

    def __hash__(self) -> int:
        return 0

    def __str__(self) -> str:
        return self.label


def canonical_parameter(value: object) -> CanonicalParameter:
    """The form in which `value` is compared as the parameter of an operation.

    Lists equal tuples, and mappings and sets have no order. `1`, `1.0` and `True` all differ, as do
    `0.0` and `-0.0`. NaN equals NaN. An array of rank one or more is its shape and dtype. A mesh is
    its axes, without devices. A function is its code and captures.
    """
    match value:
        case CanonicalParameter():
            return value
        case enum.Enum():
            return CanonicalParameter("enum", (type(value).__qualname__, value.name))
        case None:
            return CanonicalParameter("none", None)
        case bool():
            return CanonicalParameter("bool", value)
        case str():
            return CanonicalParameter("str", str(value))
        case bytes():
            return CanonicalParameter("bytes", bytes(value))
        case int():
            return CanonicalParameter("int", int(value))
        case float() | np.floating():
            return CanonicalParameter("float", float(value).hex())
        case complex() | np.complexfloating():
            return _record("complex", real=value.real, imag=value.imag)
        case np.generic() | np.ndarray() if not value.shape:
            return canonical_parameter(value.item())
        case np.dtype():
            return CanonicalParameter("dtype", value)
        case type() if issubclass(value, np.generic) or isinstance(value, type(jax.numpy.float32)):
            return CanonicalParameter("dtype", np.dtype(value))
        case np.ndarray() | jax.Array() | jax.ShapeDtypeStruct() | jax.core.ShapedArray():
            return CanonicalParameter("array", (tuple(value.shape), value.dtype))
    return _compound(value)


def _compound(value: Any) -> CanonicalParameter:
    name = type(value).__name__
    match value:
        case PartitionSpec():
            axes = value.partitions
            return _record(name, axes=axes, unreduced=value.unreduced, reduced=value.reduced)
        case Mesh() | AbstractMesh():  # Which devices fill a mesh is no part of an architecture.
            return _record("Mesh", axes=tuple(value.shape.items()), types=value.axis_types)
        case NamedSharding():
            return _record(name, mesh=value.mesh, spec=value.spec, memory=value.memory_kind)
        case slice() | range():
            return _record(name, start=value.start, stop=value.stop, step=value.step)
        case tuple() if hasattr(value, "_fields"):
            return _record(name, **dict(zip(value._fields, value, strict=True)))
        case tuple() | list():
            return CanonicalParameter("sequence", tuple(map(canonical_parameter, value)))
        case Set():
            items = sorted(map(canonical_parameter, value), key=repr)
            return CanonicalParameter("set", tuple(items))
        case Mapping():
            pairs = (tuple(map(canonical_parameter, item)) for item in value.items())
            return CanonicalParameter("mapping", tuple(sorted(pairs, key=repr)))
        case Jaxpr():  # One that no region covers, such as a kernel's index map.
            return CanonicalParameter("jaxpr", _Labelled(value, "<jaxpr>"))
        case _ if callable(value) and not isinstance(value, type):
            label = getattr(value, "__name__", name)
            return CanonicalParameter("function", _Labelled(value, label))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = (field.name for field in dataclasses.fields(value) if field.compare)
        return _record(name, **{field: getattr(value, field) for field in fields})
    return CanonicalParameter("object", _Labelled(value, str(value)))


def _record(name: str, /, **fields: object) -> CanonicalParameter:
    items = tuple((key, canonical_parameter(value)) for key, value in fields.items())
    return CanonicalParameter("record", (name, items))


def _join(items: Iterable[CanonicalParameter]) -> str:
    return ", ".join(item.render() for item in items)
