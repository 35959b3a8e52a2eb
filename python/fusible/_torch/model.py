"""From a module and its example inputs, or an ExportedProgram, to a definition."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

import sympy
import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from fusible._arguments import ShapeRanges, by_name
from fusible._core import Definition, Error
from fusible._torch import sizes, state, weights
from fusible._torch.calling import Convention
from fusible._torch.capture import Trace, dynamic_axes, trace_module, trace_of_program
from fusible._torch.nodes import live_nodes
from fusible._torch.parts import Path
from fusible._torch.structure import Structure
from fusible._torch.translate import Translation, describe_unsupported
from fusible._torch.writer import formula_of

Stored = dict[torch.fx.Node, tuple[str, torch.Tensor, bool]]
"""For each node of the module's own tensors: its name, its value, and whether a state_dict may hold it."""


@dataclass(frozen=True)
class Model:
    definition: Definition
    convention: Convention
    results: Structure
    updates: Sequence[tuple[Path, Path]]
    shapes: ShapeRanges
    gpu: str | None
    """Where the example's tensors are, if that is a GPU."""


def _as_call(example_inputs: Any, example_kwargs: Mapping[str, Any] | None) -> tuple[Sequence[Any], dict[str, Any]]:
    kwargs = dict(by_name(example_kwargs, "keyword inputs"))
    if isinstance(example_inputs, Mapping):
        return (), dict(by_name(example_inputs, "keyword inputs")) | kwargs
    if example_inputs is None and not kwargs:
        raise Error("a module needs example inputs, as in fusible.compile(module, (x,))")
    is_list = type(example_inputs) in (tuple, list)
    return example_inputs if is_list else () if example_inputs is None else (example_inputs,), kwargs


def _axes_that_vary(convention: Convention, tensors: Sequence[torch.Tensor], shapes: ShapeRanges) -> list[Any]:
    def axes_of(tensor: torch.Tensor, declared: Any) -> dict[int, Any]:
        ends = declared.values() if isinstance(declared, Mapping) else [declared]
        return {axis: Dim.DYNAMIC for axis, along in enumerate(zip(tensor.shape, *ends)) if len(set(along)) > 1}

    parts = zip(convention.spread({}), tensors, convention.paths)
    return [always or axes_of(tensor, shapes.get(".".join(path), ())) for always, tensor, path in parts]


def _labels_of(trace: Trace, dynamic_shapes: Sequence[Any]) -> dict[sympy.Basic, str]:
    """The user's own names for dynamic sizes."""
    labels: dict[sympy.Basic, str] = {}
    for node, spec in zip(trace.input_nodes(), dynamic_shapes):
        for axis, dim in dynamic_axes(spec).items():
            size = formula_of(node.meta["val"].shape[axis])
            if isinstance(dim, Dim) and not size.is_number:
                labels.setdefault(size, dim.__name__)
    return labels


def stored_tensors(trace: Trace) -> Stored:
    program, stored = trace.program, {}
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs):
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
            name = str(spec.target)
            tensor = program.state_dict[name] if name in program.state_dict else program.constants[name]
            stored[node] = name.removeprefix(trace.prefix), tensor, spec.kind != InputKind.CONSTANT_TENSOR
    return stored


def _refuse_mutation(trace: Trace) -> None:
    names = {node.name: ".".join(path) for node, path in zip(trace.input_nodes(), trace.convention.paths)}
    specs = trace.program.graph_signature.output_specs
    changed = [str(spec.target) for spec in specs if spec.kind != OutputKind.USER_OUTPUT]
    if changed:
        named = [names.get(name, name.removeprefix(trace.prefix)) for name in changed]
        raise Error(f"the module changes {named} in place, which an engine cannot; return the new values instead")


def _add_weights(translation: Translation, stored: Stored, snapshot: weights.Snapshot) -> None:
    copies = snapshot.take({name: tensor for name, tensor, _ in stored.values()})
    states = {node: tensor for node, (_, tensor, is_state) in stored.items() if is_state}
    for node in states:
        translation.add_weight(stored[node][0], node, copies[stored[node][0]], is_replaceable=True)
    for node, (name, tensor, _) in stored.items():
        if node in states:
            continue
        found = ((base, weights.places_in(tensor, weight)) for base, weight in states.items())
        if view := next(((base, weights.share(places)) for base, places in found if places is not None), None):
            translation.add_view(node, *view)
        else:
            translation.add_weight(name, node, copies[name], is_replaceable=False)


def _define(
    trace: Trace, labels: Mapping[sympy.Basic, str], examples: Sequence[torch.Tensor], snapshot: weights.Snapshot
) -> tuple[Definition, ShapeRanges]:
    _refuse_mutation(trace)
    if not trace.outputs:
        raise Error("the module returns no tensor")
    stored = stored_tensors(trace)
    translation = Translation(labels)
    translation.reserve(name for name, _, _ in stored.values())
    inputs = {
        translation.add_input(".".join(path), node.meta["val"], node): node.meta["val"]
        for path, node in zip(trace.convention.paths, trace.input_nodes())
    }
    conditions = sizes.conditions_of(trace.program, list(inputs.values()))
    translation.check_inputs()
    for condition in conditions:
        translation.require(condition)
    _add_weights(translation, stored, snapshot)
    translation.add_nodes(live_nodes(trace.program.graph, trace.output_nodes()))
    if translation.unsupported:
        raise Error(
            f"the module has unsupported ops: {describe_unsupported(translation.unsupported)}. "
            'torch.compile(module, backend="fusible") leaves them to PyTorch'
        )
    for path, node in zip(trace.results.paths(), trace.output_nodes()):
        translation.add_output(".".join(path if path and not path[0].isdigit() else ("output", *path)), node)
    check = cache(translation.definition.check)  # Only dynamic sizes need it.
    return translation.definition, sizes.shape_ranges(inputs, conditions, examples, lambda shapes: check()(shapes))


def _gpu_of(tensors: Sequence[torch.Tensor]) -> str | None:
    return next((str(tensor.device) for tensor in tensors if tensor.is_cuda), None)


def read(
    source: Any,
    example_inputs: Any,
    example_kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    shapes: ShapeRanges | None,
    only_for_plan: bool,
) -> Model:
    """For a plan, weights on the host are not copied, and those on the meta device get made-up values."""
    shapes = by_name(shapes, "shapes")
    source = getattr(source, "_orig_mod", source)  # What torch.compile has wrapped.
    if isinstance(source, torch.jit.ScriptModule):
        raise Error(
            "a TorchScript module cannot be traced; compile the module that it was made from, or its ONNX export"
        )
    with weights.snapshot(only_for_plan) as snapshot:
        if isinstance(source, ExportedProgram):
            if dynamic_shapes is not None:
                raise Error("an ExportedProgram has its dynamic shapes already; give them to torch.export.export")
            trace, labels, tensors = trace_of_program(source), {}, ()
        else:
            args, kwargs = _as_call(example_inputs, example_kwargs)
            convention = Convention(inspect.signature(source.forward), args, kwargs)
            tensors = convention.collect(args, kwargs)
            dynamic = (
                _axes_that_vary(convention, tensors, shapes)
                if dynamic_shapes is None
                else convention.spread(dynamic_shapes)
            )
            for name, tensor in chain(source.named_parameters(), source.named_buffers()):
                snapshot.start(name, tensor)
            trace = trace_module(source, convention, tensors, dynamic)
            labels = _labels_of(trace, dynamic)
        definition, ranges = _define(trace, labels, tensors, snapshot)
    if trace.assigned and not only_for_plan:
        state.refuse_state(source, trace.convention, tensors, trace.assigned)
    gpu = _gpu_of([node.meta["val"] for node in trace.input_nodes()])
    return Model(definition, trace.convention, trace.results, trace.updates, {**ranges, **shapes}, gpu)
