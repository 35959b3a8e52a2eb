"""An engine that is called as its module is."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from fusible import _core
from fusible._engine import Engine
from fusible._torch.calling import Convention
from fusible._torch.structure import Structure


class ModuleEngine(Engine):
    def __init__(self, native: _core.Engine, convention: Convention, results: Structure) -> None:
        super().__init__(native)
        self._convention = convention
        self._flat_count = len(convention.paths) if convention.is_flat else None
        self._build = results.build

    def _arrange(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        return self._convention.collect(inputs, named)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the module's arguments, and gives its results."""
        is_flat = len(args) == self._flat_count and not kwargs
        inputs = args if is_flat else self._convention.collect(args, kwargs)
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in inputs):
            warnings.warn("an input requires gradients, but none flow through an engine", stacklevel=2)
        outputs = self._native.run_direct(inputs)
        if outputs is None:  # Collecting also names an argument that is no tensor.
            outputs = self._convert_and_run(self._convention.collect(args, kwargs) if is_flat else inputs)
        return self._build(iter(outputs))
