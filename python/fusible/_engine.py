"""Engines, their plans, and the functions that make them."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from fusible import _arrays, _core
from fusible._arguments import Path, Shape, ShapeRanges, by_name, to_path, to_settings, to_shape
from fusible._context import Context
from fusible._core import Error
from fusible._report import Plan

if TYPE_CHECKING:
    from torch.export import ExportedProgram
    from torch.nn import Module

    from fusible._torch.model import Model


@dataclass(frozen=True)
class TensorInfo:
    """An input or output of a model. `dtype` is NumPy's name for its type, and a dynamic size is None."""

    name: str
    dtype: str
    shape: tuple[int | None, ...]
    shape_text: str = field(default="", compare=False)
    """With the model's names for dynamic sizes, such as "[batch, time, 293]"."""


def _describe(rows: list[tuple[str, str, list[int], str]]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(name, dtype, tuple(None if n < 0 else n for n in shape), text) for name, dtype, shape, text in rows
    )


class Engine:
    """A compiled model, from `compile` or `load`. Threads may share it, and it pickles.

    Outputs are new arrays of the inputs' kind, on their device. PyTorch's CUDA tensors are used in place on the current
    stream, and the call does not wait for the result; a CUDA graph may capture it, and is valid while the engine lives.
    Every other call waits.
    """

    def __init__(self, native: _core.Engine) -> None:
        self._native = native
        self._inputs = _describe(native.inputs)
        self._outputs = _describe(native.outputs)
        self._input_names = tuple(info.name for info in self._inputs)
        self._output_names = tuple(info.name for info in self._outputs)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self._outputs

    @property
    def device(self) -> str:
        """Either "cpu" or "cuda:N"."""
        return self._native.device

    def __call__(self, *inputs: Any, **named: Any) -> Any:
        """Takes the inputs in the model's order, or by name. Gives one output alone, and several as a tuple."""
        outputs = self._run(self._arrange(inputs, named) if named else inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def _arrange(self, inputs: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """A call's arguments, as the model's inputs in order."""
        rest = self._input_names[len(inputs) :]
        if named.keys() != set(rest) or len(inputs) > len(self._input_names):
            given = f"{len(inputs)} in order and names {list(named)}"
            raise Error(f"the model takes the inputs {list(self._input_names)}, but the call has {given}")
        return (*inputs, *(named[name] for name in rest))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Takes and gives arrays by name."""
        if isinstance(inputs, Mapping) and inputs.keys() == set(self._input_names):
            outputs = self._run(tuple([inputs[name] for name in self._input_names]))
        else:  # The general way reports a wrong name.
            outputs = _arrays.run_and_wait(self._native, by_name(inputs, "inputs"))
        return dict(zip(self._output_names, outputs))

    def _run(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        return self._native.run_direct(inputs) or self._convert_and_run(inputs)

    def _convert_and_run(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(inputs) != len(self._input_names):
            raise Error(f"the model takes the inputs {list(self._input_names)}, but the call has {len(inputs)}")
        named = dict(zip(self._input_names, inputs))
        return _arrays.run_in_torch_stream(self._native, named) or _arrays.run_and_wait(self._native, named)

    def context(self, state: Mapping[str, str] | None = None) -> Context:
        """A stream of calls. Each output that `state` names stays on the device, and is that input of the next call."""
        feeds = by_name(state, "state")
        if not all(isinstance(name, str) for name in feeds.values()):
            raise Error("state must map the names of outputs to the names of inputs")
        native = self._native
        return Context(native.context(feeds), is_current=lambda: self._native is native)

    def synchronize(self) -> None:
        """Waits for earlier calls, and raises `Error` if one met an index or a length out of range."""
        self._native.synchronize()

    def plan(self, shapes: Mapping[str, Shape] | None = None) -> Plan:
        """What this engine really runs at these input shapes, or at its usual ones."""
        given = {name: to_shape(name, shape) for name, shape in by_name(shapes, "shapes").items()}
        return Plan(self._native.plan(given))

    def refit(self, weights: Mapping[str, Any]) -> None:
        """Replaces some or all weights of an engine that was compiled from a module, by their names in its state_dict.

        Only kernels that rested on the old values are compiled again. A CUDA graph must be captured anew.
        """
        # torch.compile puts this in front of the names of the module that it wraps.
        named = {name.removeprefix("_orig_mod."): value for name, value in by_name(weights, "weights").items()}
        copies = _arrays.copy_to_host(named)
        self.synchronize()
        self._native = self._native.refit(copies)

    def save(self, path: Path) -> None:
        """Writes an engine file for `load`. It replaces `path` whole or not at all."""
        self._native.save(to_path(path))

    def __repr__(self) -> str:
        return f"<fusible.Engine on {self.device}: {', '.join(self._input_names)} -> {', '.join(self._output_names)}>"


def _open(
    model: Any,
    example: tuple[Any, Mapping[str, Any] | None, Any],
    device: str,
    target: str | None,
    precision: str | None,
    shapes: ShapeRanges | None,
    only_for_plan: bool,
) -> tuple[str | _core.Definition, _core.Settings, "Model | None"]:
    """What the native module takes for a file or a module, and in the latter case its trace."""
    settings = to_settings(device, target, precision, shapes)
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
        path = to_path(model, "the path of a file, a torch.nn.Module or an ExportedProgram")
        if any(part is not None for part in example):
            raise Error("example inputs and dynamic_shapes are for a module; a file takes shapes=")
        return path, settings, None
    from fusible._torch.model import read

    traced = read(model, *example, shapes, only_for_plan)
    device = traced.gpu if device == "auto" and traced.gpu and target != "cpu" else device
    return traced.definition, to_settings(device, target, precision, traced.shapes), traced


def compile(
    model: "Path | Module | ExportedProgram",
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    device: str = "auto",
    precision: str | None = None,
    shapes: ShapeRanges | None = None,
    target: str | None = None,
) -> Engine:
    """Compiles an ONNX file, a PyTorch module or an ExportedProgram, or loads an engine file.

    Args:
        model: The file or the module. The engine takes a copy of a module's weights.
        example_inputs: For a module, its arguments: a tuple, one tensor, or a dict of keyword arguments.
        example_kwargs: Keyword arguments beside those.
        dynamic_shapes: For a module, which sizes may change, as for torch.export.export. The others are fixed.
        device: "cpu", "cuda", "cuda:N", or "auto" for the GPU if there is one.
        precision: "auto", "strict", "fast" or "fp8". The default is "auto", or what an engine file was built with.
        shapes: What to prepare and tune for, by input: a shape, or {"min": ..., "opt": ..., "max": ...}.
            Other shapes still run.
        target: Whose kernels to use, such as "rtx4090". The default is the device's own.
    """
    example = example_inputs, example_kwargs, dynamic_shapes
    source, settings, traced = _open(model, example, device, target, precision, shapes, only_for_plan=False)
    native = _core.Engine(source, settings, engine_file_only=False)
    if traced is None:
        return Engine(native)
    from fusible._torch.engine import ModuleEngine

    return ModuleEngine(native, traced)


def load(path: Path, *, device: str = "auto") -> Engine:
    """Loads an engine file. One that was built on a GPU runs on the CPU only if `device` asks for that."""
    return Engine(_core.Engine(to_path(path), to_settings(device, None, None, None), engine_file_only=True))


def explain(
    model: "Path | Module | ExportedProgram",
    example_inputs: Any = None,
    example_kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    device: str = "auto",
    precision: str | None = None,
    shapes: ShapeRanges | None = None,
    target: str | None = None,
) -> Plan:
    """The plan of a file or a module, with the options of `compile`. With a target, it needs no GPU."""
    example = example_inputs, example_kwargs, dynamic_shapes
    source, settings, _ = _open(model, example, device, target, precision, shapes, only_for_plan=True)
    return Plan(_core.explain(source, settings))


def reference(model: Path, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Evaluates a model on host arrays, op by op in double precision. It is slow, and independent of the back ends."""
    buffers = {name: _arrays.borrow(name, value) for name, value in by_name(inputs, "inputs").items()}
    for name, buffer in buffers.items():
        if buffer.device != "cpu":
            raise Error(f"input '{name}' is on {buffer.device}, but the reference runs on the CPU")
    return {name: _arrays.to_numpy(output) for name, output in _core.reference(to_path(model), buffers)}
