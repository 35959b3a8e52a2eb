"""`profile`, `compare` and `verify`."""

from collections.abc import Mapping
from typing import Any

from fusible import _arrays, _core
from fusible._arguments import Path, by_name
from fusible._core import Error
from fusible._engine import Engine, compile
from fusible._report import Plan


def _borrow_inputs(engine: Engine, inputs: Any) -> dict[str, _core.Buffer]:
    if inputs is None:
        return engine._native.random_inputs({})
    if not isinstance(inputs, Mapping):
        ordered = inputs if isinstance(inputs, tuple | list) else [inputs]
        names = [info.name for info in engine.inputs]
        if len(ordered) != len(names):
            raise Error(f"the model takes the inputs {names}, but the call has {len(ordered)}")
        inputs = dict(zip(names, ordered))
    return {name: _arrays.borrow(name, value) for name, value in by_name(inputs, "inputs").items()}


def profile(model: Path | Engine, inputs: Any = None, *, seconds: float = 1.0, **options: Any) -> Plan:
    """The plan with each step's measured time: on a GPU, inside the real graph launch.

    Args:
        model: An engine, or what `compile` takes.
        inputs: By name or in order. By default they are seeded random, at the usual shapes.
        seconds: How long to measure.
        options: Those of `compile`.
    """
    engine = model if isinstance(model, Engine) else compile(model, **options)
    return Plan(engine._native.profile(_borrow_inputs(engine, inputs), seconds))
