"""An engine that is called as its module is."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from fusible import _core
from fusible._arrays import borrow
from fusible._engine import Engine
from fusible._torch.model import Model
from fusible._torch.parts import fill, follow, keyed_parts


class ModuleEngine(Engine):
    def __init__(self, native: _core.Engine, model: Model) -> None:
        super().__init__(native)
        self._convention, self._updates = model.convention, model.updates
        self._flat_count = len(model.convention.paths) if model.convention.is_flat else None
        self._build = model.results.build

    def _arrange(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        return self._convention.collect(inputs, named)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the module's arguments, and gives its results."""
        is_flat = len(args) == self._flat_count and not kwargs
        inputs = args if is_flat else self._convention.collect(args, kwargs)
        if torch.is_grad_enabled():
            for x in inputs:
                if getattr(x, "requires_grad", False):
                    warnings.warn("an input requires gradients, but none flow through an engine", stacklevel=2)
                    break
        outputs = self._native.run_direct(inputs)
        if outputs is None:  # Collecting also names an argument that is no tensor.
            outputs = self._convert_and_run(self._convention.collect(args, kwargs) if is_flat else inputs)
            if not inputs:  # Nothing says whose arrays to give.
                outputs = tuple(from_dlpack(borrow("", x).to_dlpack()).to(self.device) for x in outputs)
        result = self._build(iter(outputs))
        for argument, place in self._updates:
            fill(follow(self._convention.by_name(args, kwargs), argument), keyed_parts(follow(result, place)) or {})
        return result
