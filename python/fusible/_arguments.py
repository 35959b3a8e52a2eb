"""Checks paths, shapes and options, and puts them in the form that the native module takes."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from fusible._core import Error, Settings

Path: TypeAlias = str | os.PathLike[str]
Shape: TypeAlias = Sequence[int]
ShapeRanges: TypeAlias = Mapping[str, Shape | Mapping[str, Shape]]

_RANGE_KEYS = ("min", "opt", "max")
_Value = TypeVar("_Value")


def to_path(path: Path, expected: str = "the path of a file") -> str:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected {expected}, got a {type(path).__name__}")
    return os.fspath(path)


def by_name(values: Mapping[str, _Value] | None, what: str) -> Mapping[str, _Value]:
    if values is None:
        return {}
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise Error(f"the {what} must be a dict whose keys are names")
    return values


def to_shape(name: str, shape: Any) -> list[int]:
    try:
        sizes = [operator.index(size) for size in shape]
    except TypeError:
        raise Error(f"the shape of '{name}' must be a sequence of integers, not {shape!r}") from None
    if not all(0 <= size < 2**63 for size in sizes):
        raise Error(f"the shape {sizes} of '{name}' has a size that is negative or too large")
    return sizes


def _to_range(name: str, shapes: Shape | Mapping[str, Shape]) -> list[list[int]]:
    if not isinstance(shapes, Mapping):
        return [to_shape(name, shapes)] * len(_RANGE_KEYS)
    if shapes.keys() != set(_RANGE_KEYS):
        raise Error(f"the shapes of '{name}' need the keys {list(_RANGE_KEYS)}, not {list(shapes)}")
    return [to_shape(name, shapes[key]) for key in _RANGE_KEYS]


def _to_name(option: object) -> str | None:
    """Any wrong value then gets the message that lists the right ones."""
    return None if option is None else str(option)


def to_settings(device: object, target: str | None, precision: str | None, shapes: ShapeRanges | None) -> Settings:
    ranges = {name: _to_range(name, value) for name, value in by_name(shapes, "shapes").items()}
    return Settings(str(device), _to_name(target), _to_name(precision), ranges)
