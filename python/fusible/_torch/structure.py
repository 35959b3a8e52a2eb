"""Where the tensors lie in a module's arguments and results."""

import copy
import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import FunctionType, ModuleType
from typing import Any, Protocol

import torch
from torch.nn.utils import rnn
from torch.utils import _pytree as pytree

from fusible._core import Error
from fusible._torch.writer import SYMBOLIC_DTYPES

Path = tuple[str, ...]
Tensors = Iterator[torch.Tensor]

_SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
_OPAQUE = _SYMBOLIC | torch.Tensor | torch.nn.Module | enum.Enum | type | FunctionType | ModuleType

PACKED_AXES = {"padded_sequences": (0, 1), "sequence_lengths": (0,)}
"""The tensors that stand for a PackedSequence, and their axes that are always dynamic."""


class Structure(Protocol):
    def collect(self, value: Any, tensors: list[Any]) -> None:
        """Appends the tensors of `value`, and refuses one that is put together in another way."""

    def build(self, tensors: Tensors) -> Any:
        """The inverse of `collect`."""

    def paths(self) -> list[Path]:
        """The keys that lead to each tensor."""


def _refuse(path: Path, got: str, wanted: str) -> Error:
    return Error(f"'{'.'.join(path)}' is {got}, but the engine was compiled for {wanted}")


@dataclass(frozen=True)
class _Leaf:
    path: Path

    def collect(self, value: Any, tensors: list[Any]) -> None:
        if not hasattr(value, "shape"):
            raise _refuse(self.path, "None" if value is None else f"a {type(value).__name__}", "a tensor")
        tensors.append(value)

    def build(self, tensors: Tensors) -> Any:
        return next(tensors)

    def paths(self) -> list[Path]:
        return [self.path]


@dataclass(frozen=True)
class Constant:
    """Anything without tensors. Tracing has built its value into the engine."""

    path: Path
    value: Any

    def collect(self, value: Any, tensors: list[Any]) -> None:
        if value is not self.value and (hasattr(value, "shape") or value != self.value):
            raise _refuse(self.path, "a tensor" if hasattr(value, "shape") else repr(value), repr(self.value))

    def build(self, tensors: Tensors) -> Any:
        return self.value

    def paths(self) -> list[Path]:
        return []


class _Size(_Leaf):
    """A result that is a number, and depends on dynamic sizes."""

    def collect(self, value: Any, tensors: list[Any]) -> None:
        tensors.append(torch.scalar_tensor(value, dtype=SYMBOLIC_DTYPES[type(value)]))

    def build(self, tensors: Tensors) -> Any:
        return next(tensors).item()


@dataclass(frozen=True)
class _Packed:
    """A PackedSequence, which an engine takes and gives as a padded batch and its lengths."""

    path: Path
    is_sorted: bool

    def collect(self, value: Any, tensors: list[Any]) -> None:
        if not isinstance(value, rnn.PackedSequence):
            raise _refuse(self.path, f"a {type(value).__name__}", "a PackedSequence")
        if self.is_sorted and value.sorted_indices is not None:
            raise _refuse(self.path, "packed with enforce_sorted=False", "a batch that is sorted by length")
        tensors.extend(rnn.pad_packed_sequence(value))

    def build(self, tensors: Tensors) -> Any:
        return rnn.pack_padded_sequence(next(tensors), next(tensors).cpu(), enforce_sorted=self.is_sorted)

    def paths(self) -> list[Path]:
        return [(*self.path, key) for key in PACKED_AXES]


@dataclass(frozen=True)
class _Branch:
    path: Path
    keys: tuple[str, ...]
    children: tuple[Structure, ...]
    assemble: Callable[[list[Any]], Any]

    def collect(self, value: Any, tensors: list[Any]) -> None:
        parts = parts_of(value) or {}
        if parts.keys() != set(self.keys):
            raise _refuse(self.path, f"a {type(value).__name__} with the parts {list(parts)}", str(list(self.keys)))
        for key, child in zip(self.keys, self.children):
            child.collect(parts[key], tensors)

    def build(self, tensors: Tensors) -> Any:
        return self.assemble([child.build(tensors) for child in self.children])

    def paths(self) -> list[Path]:
        return [path for child in self.children for path in child.paths()]


def parts_of(value: Any) -> Mapping[str, Any] | None:
    """The items of a container, or the attributes of an object such as a dataclass or a cache of keys and values."""
    if isinstance(value, tuple | list):
        return {str(index): item for index, item in enumerate(value)}
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    return None if isinstance(value, _OPAQUE) else getattr(value, "__dict__", None)


def find_tensors(value: Any) -> dict[int, torch.Tensor]:
    """By their ids. Each object is visited once, however they refer to each other."""
    seen, pending = {}, [value]
    while pending:
        if id(part := pending.pop()) not in seen:
            seen[id(part)] = part
            pending.extend((parts_of(part) or {}).values())
    return {key: part for key, part in seen.items() if isinstance(part, torch.Tensor)}


def _assembler_of(value: Any) -> Callable[[list[Any]], Any]:
    """Keeps none of the value's parts, which may be the stand-ins of a trace."""
    if type(value) in (tuple, list):
        return type(value)
    if isinstance(value, tuple | list | Mapping):
        spec = pytree.tree_structure(value, is_leaf=lambda part: part is not value)
        if spec.is_leaf():
            raise Error(f"the container {type(value).__name__} must be registered with torch.utils._pytree")
        return spec.unflatten
    empty = copy.copy(value)
    vars(empty).clear()
    return partial(_fill_copy, empty, list(vars(value)))  # Unlike a closure, it pickles.


def _fill_copy(empty: Any, keys: list[str], parts: list[Any]) -> Any:
    result = copy.copy(empty)
    vars(result).update(zip(keys, parts))
    return result


def structure_of(value: Any, path: Path, outer: frozenset[int] = frozenset()) -> Structure:
    if isinstance(value, torch.Tensor):
        return _Leaf(path)
    if isinstance(value, _SYMBOLIC):
        return _Size(path)
    if isinstance(value, rnn.PackedSequence):
        return _Packed(path, value.sorted_indices is None)
    parts = None if id(value) in outer else parts_of(value)
    if parts is None or not (isinstance(value, tuple | list | Mapping) or find_tensors(value)):
        return Constant(path, value)
    children = tuple(structure_of(part, (*path, key), outer | {id(value)}) for key, part in parts.items())
    return _Branch(path, tuple(parts), children, _assembler_of(value))


def tensors_of(structure: Structure, value: Any) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []
    structure.collect(value, tensors)
    return tensors
