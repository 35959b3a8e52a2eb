"""An engine that is called as its module is."""

from collections.abc import Mapping, Sequence
from typing import Any

from fusible import _core
from fusible._engine import Engine
from fusible._torch.calling import Convention
from fusible._torch.structure import Structure


class ModuleEngine(Engine):
    def __init__(self, native: _core.Engine, convention: Convention, results: Structure) -> None:
        super().__init__(native)
        self._convention = convention
        self._build = results.build

    def _arrange(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        return self._convention.collect(inputs, named)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the module's arguments, and gives its results."""
        outputs = self._native.run_direct(args) if self._convention.is_flat and not kwargs else None
        return self._build(iter(outputs or self._run(self._convention.collect(args, kwargs))))
