"""`profile`, `compare` and `verify`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from fusible import _arrays, _core
from fusible._arguments import by_name, to_path, to_shape
from fusible._core import Error
from fusible._engine import Engine, _open, compile
from fusible._report import Comparison, Plan, Verification


def _is_file(model: object) -> bool:
    return isinstance(model, str | os.PathLike)


def _read_saved(model: Any) -> Plan | None:
    saved = _core.read_profile(to_path(model)) if _is_file(model) else None
    return None if saved is None else Plan(saved)


def _prepare(model: Any, inputs: Any, options: Mapping[str, Any]) -> tuple[_core.Engine, dict[str, _core.Buffer]]:
    """The engine, and its inputs by name."""
    if isinstance(model, Engine):
        if options:
            raise Error(f"an engine is compiled already, so it takes no {list(options)}")
        engine = model
    else:
        engine = compile(model, None if _is_file(model) else inputs, **options)
    keywords = options.get("example_kwargs") or {}
    if inputs is None and not keywords:
        return engine._native, engine._native.random_inputs()
    names = [info.name for info in engine.inputs]
    if isinstance(inputs, Mapping):
        ordered = engine._arrange((), {**by_name(inputs, "inputs"), **keywords})
    else:
        ordered = engine._arrange(
            inputs if type(inputs) in (tuple, list) else () if inputs is None else [inputs], keywords
        )
    return engine._native, {name: _arrays.borrow(name, value) for name, value in zip(names, ordered)}


def profile(model: Any, inputs: Any = None, *, seconds: float = 1.0, **options: Any) -> Plan:
    """The plan with each step's measured time: on a GPU, inside the real graph launch.

    Args:
        model: An engine, what `compile` takes, or a file with a profile of TensorRT's or of `profile --json`.
        inputs: By name or in order; for a module, its example inputs. By default they are seeded random.
        seconds: How long to measure.
        options: Those of `compile`.
    """
    if saved := _read_saved(model):
        return saved
    engine, buffers = _prepare(model, inputs, options)
    return Plan(engine.profile(buffers, seconds))


def verify(model: Any, inputs: Any = None, *, tolerance: float | None = None, **options: Any) -> Verification:
    """Runs a model beside the reference, and names the first step that is off, overflows or yields NaN.

    With a GPU's target and no card that runs it, the CPU rounds as that target does.

    Args:
        model: An engine, or what `compile` takes.
        inputs: As for `profile`.
        tolerance: The largest relative L2 error. By default it follows from the types that the engine computes in.
        options: Those of `compile`.
    """
    target = options.get("target")
    if target and options.get("device", "auto") == "auto" and not _core.can_run_on_gpu(str(target)):
        options["device"] = "cpu"
    engine, buffers = _prepare(model, inputs, options)
    return Verification(engine.verify(buffers, tolerance))


def _enter(
    name: str,
    model: Any,
    seconds: float,
    sweep: _core.Sweep,
    *,
    predict: bool = False,
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    device: str = "auto",
    precision: str | None = None,
    shapes: Any = None,
    target: str | None = None,
) -> _core.Contender:
    if isinstance(model, Engine):
        model = model.plan() if predict else profile(model, example_inputs, seconds=seconds)
    model = _read_saved(model) or model
    if isinstance(model, Plan):
        return _core.Contender(name, model._native)
    predict = predict or (target is not None and device == "auto")
    example = example_inputs, example_kwargs, dynamic_shapes
    source, settings, _ = _open(model, example, device, target, precision, shapes, only_for_plan=predict)
    return _core.make_contender(name, source, settings, None if predict else seconds, sweep)


def compare(
    first: Any,
    second: Any = None,
    example_inputs: Any = None,
    *,
    second_options: Mapping[str, Any] | None = None,
    sweep: tuple[str, Sequence[int]] | None = None,
    predict: bool = False,
    seconds: float = 1.0,
    names: tuple[str, str] = ("the first", "the second"),
    **options: Any,
) -> Comparison:
    """Aligns two models, precisions or targets, and says why one is slower.

    Args:
        first: What `profile` takes, a plan, or a log with two of TensorRT's profiles.
        second: Another. By default it is the first again.
        example_inputs: For modules.
        second_options: What the second has in place of `options` and `example_inputs`, as {"precision": "strict"}.
        sweep: A dynamic size of two files or modules and its values: ("time", [32, 64]), or ("input:1", [32, 64]).
        predict: Whether to predict times and measure nothing. A target without a device does that too.
        seconds: How long to measure each.
        names: What the sentences call the two.
        options: Those of `compile`.
    """
    if second is None and not second_options:
        saved = _core.read_profiles(to_path(first)) if _is_file(first) else []
        if len(saved) != 2:
            raise Error("compare needs a second model, second_options, or a file with two profiles")
        first, second = map(Plan, saved)
    dimension, sizes = sweep or ("", [])
    swept = _core.Sweep(dimension, sorted(set(to_shape(dimension, sizes))))
    options |= {"example_inputs": example_inputs, "predict": predict}
    ours = _enter(names[0], first, seconds, swept, **options)
    theirs = _enter(
        names[1], first if second is None else second, seconds, swept, **(options | dict(second_options or {}))
    )
    return Comparison(_core.compare(ours, theirs, swept))
