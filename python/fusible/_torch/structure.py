"""Where the tensors lie in a module's arguments and results."""

import copy
import reprlib
from collections import OrderedDict, UserDict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch.nn.utils import rnn
from torch.utils import _pytree as pytree

from fusible._core import Error
from fusible._torch.parts import SYMBOLIC, Path, fill, fingerprint, keyed_parts, parts_of, walk
from fusible._torch.writer import SYMBOLIC_DTYPES

Tensors = Iterator[torch.Tensor]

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
        if type(value) is not torch.Tensor and not hasattr(value, "shape"):
            raise _refuse(self.path, "None" if value is None else f"a {type(value).__name__}", "a tensor")
        tensors.append(value)

    def build(self, tensors: Tensors) -> Any:
        return next(tensors)

    def paths(self) -> list[Path]:
        return [self.path]


class Constant:
    """Anything without tensors. Tracing has built its value into the engine."""

    def __init__(self, path: Path, value: Any) -> None:
        self.path, self.value = path, value
        self._fingerprint, self._text = fingerprint(value), reprlib.repr(value)

    def collect(self, value: Any, tensors: list[Any]) -> None:
        if isinstance(value, torch.Tensor):
            raise _refuse(self.path, "a tensor", self._text)
        if fingerprint(value) != self._fingerprint:
            text = reprlib.repr(value)
            raise _refuse(self.path, text, "other contents" if text == self._text else self._text)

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
    keys: Sequence[Any]
    children: tuple[Structure, ...]
    assemble: Callable[[list[Any]], Any]

    def collect(self, value: Any, tensors: list[Any]) -> None:
        if type(value) in (tuple, list) and self.keys == range(len(value)):
            parts = value
        elif (parts := keyed_parts(value) or {}).keys() != set(self.keys):
            raise _refuse(self.path, f"a {type(value).__name__} with the parts {list(parts)}", str(list(self.keys)))
        for key, child in zip(self.keys, self.children):
            child.collect(parts[key], tensors)

    def build(self, tensors: Tensors) -> Any:
        return self.assemble([child.build(tensors) for child in self.children])

    def paths(self) -> list[Path]:
        return [path for child in self.children for path in child.paths()]


# These take a value's parts last. Unlike closures, they pickle.
def _new_dict(keys: list[Any], parts: list[Any]) -> Any:
    return dict(zip(keys, parts))


def _new_record(kind: Any, keys: list[Any], attributes: list[str], parts: list[Any]) -> Any:
    """For the results of transformers and diffusers, whose constructors take longer than a whole call may."""
    result, items = OrderedDict.__new__(kind), dict(zip(keys, parts))
    for key, part in items.items():
        OrderedDict.__setitem__(result, key, part)
    vars(result).update(zip(attributes, map(items.get, attributes)))
    return result


def _new_user_dict(empty: Any, keys: list[Any], parts: list[Any]) -> Any:
    result = copy.copy(empty)
    result.data = dict(zip(keys, parts))
    return result


def _new_object(kind: Any, keys: list[str], has_slots: bool, parts: list[Any]) -> Any:
    result = kind.__new__(kind)
    if has_slots:
        fill(result, dict(zip(keys, parts)))
    else:
        vars(result).update(zip(keys, parts))
    return result


def _assembler_of(value: Any) -> Callable[[list[Any]], Any]:
    """Keeps none of the value's parts, which may be the stand-ins of a trace."""
    kind: Any = type(value)
    keys = list(keyed_parts(value) or {})
    if kind in (tuple, list, torch.Size):
        return kind  # type: ignore[no-any-return]
    if kind is dict:
        return partial(_new_dict, keys)
    if kind is deque:
        return partial(deque, maxlen=value.maxlen)
    if isinstance(value, OrderedDict) and all(value.get(key) is x or x is None for key, x in vars(value).items()):
        return partial(_new_record, kind, keys, list(vars(value)))
    if isinstance(value, UserDict):
        return partial(_new_user_dict, _new_user_dict(value, [], []), keys)
    if isinstance(value, tuple | list | Mapping):
        spec = pytree.tree_structure(value, is_leaf=lambda part: part is not value)
        if spec.is_leaf():
            raise Error(f"the container {kind.__name__} must be registered with torch.utils._pytree")
        return spec.unflatten
    return partial(_new_object, kind, keys, list(getattr(value, "__dict__", ())) != keys)


def structure_of(value: Any, path: Path, outer: frozenset[int] = frozenset()) -> Structure:
    if isinstance(value, torch.Tensor):
        return _Leaf(path)
    if isinstance(value, SYMBOLIC):
        return _Size(path)
    if isinstance(value, rnn.PackedSequence):
        return _Packed(path, value.sorted_indices is None)
    if id(value) in outer:
        raise Error(f"'{'.'.join(path)}' refers back to an object that holds it")
    if type(value) not in (tuple, list, dict) and not any(
        isinstance(x, SYMBOLIC | torch.Tensor) for _, x in walk(value)
    ):
        return Constant(path, value)
    children = tuple(structure_of(part, (*path, key), outer | {id(value)}) for key, part in parts_of(value).items())
    keys = range(len(value)) if isinstance(value, tuple | list) else tuple(keyed_parts(value) or {})
    return _Branch(path, keys, children, _assembler_of(value))


def tensors_of(structure: Structure, value: Any) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []
    structure.collect(value, tensors)
    return tensors
