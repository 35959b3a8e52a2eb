"""How a module is called: its arguments by position and by keyword, as one list of tensors."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export import Dim

from fusible._core import Error
from fusible._torch.parts import Path, follow
from fusible._torch.structure import PACKED_AXES, Constant, structure_of


class Convention:
    """Made from an example call. A later one may pass by keyword what that passed by position, and the reverse."""

    def __init__(self, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Error(f"the example inputs do not fit the module's forward{signature}: {error}") from None
        parameters = signature.parameters.values()
        self._positional = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
        self._positional += [f"{self._rest}.{i}" for i in range(len(args) - len(self._positional))]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._count = len(args)
        given = self.by_name(args, kwargs)
        self._structures = {name: structure_of(value, (name,)) for name, value in given.items()}
        self.paths = [path for structure in self._structures.values() for path in structure.paths()]
        self.is_flat = all(isinstance(value, torch.Tensor) for value in given.values()) and (
            list(given) == self._positional[: len(given)]
        )
        """Whether the tensors, in their order, are a whole call."""

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._positional, args), **kwargs)
        if len(given) != len(args) + len(kwargs):
            raise Error(f"the call has too many arguments, or one twice; the engine takes {list(self._structures)}")
        return given

    def collect(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        given = self.by_name(args, kwargs)
        tensors: list[Any] = []
        for name, structure in self._structures.items():
            if name not in given and name not in self._defaults:
                raise Error(f"the argument '{name}' is missing")
            structure.collect(given.pop(name) if name in given else self._defaults[name], tensors)
        for name, value in given.items():
            if name not in self._defaults:
                raise Error(f"the engine has no argument '{name}'; it takes {list(self._structures)}")
            if value is not self._defaults[name]:
                Constant((name,), self._defaults[name]).collect(value, tensors)
        return tuple(tensors)

    def build(self, tensors: Sequence[torch.Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """The example's call, with these tensors."""
        remaining = iter(tensors)
        values = [(name, structure.build(remaining)) for name, structure in self._structures.items()]
        return [value for _, value in values[: self._count]], dict(values[self._count :])

    def spread(self, dynamic_shapes: Any) -> list[Any]:
        """From the `dynamic_shapes` of torch.export, which mirror the arguments, what they say of each tensor."""
        if isinstance(dynamic_shapes, Mapping):
            by_name = dict(dynamic_shapes)
            rest = by_name.pop(self._rest, None) or ()
            by_name |= {f"{self._rest}.{i}": spec for i, spec in enumerate(rest)}
        elif isinstance(dynamic_shapes, tuple | list) and len(dynamic_shapes) <= len(self._structures):
            by_name = dict(zip(self._structures, dynamic_shapes))
        else:
            raise Error(f"dynamic_shapes must be a dict or a tuple with entries for {list(self._structures)}")
        if unknown := by_name.keys() - self._structures.keys():
            raise Error(
                f"dynamic_shapes names {sorted(map(str, unknown))}, but the inputs are {list(self._structures)}"
            )
        return [_follow(by_name, path) for path in self.paths]


def _follow(spec: Any, path: Path) -> Any:
    if path[-1] in PACKED_AXES:
        return dict.fromkeys(PACKED_AXES[path[-1]], Dim.AUTO)
    return follow(spec, path)
