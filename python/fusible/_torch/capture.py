"""Traces a module into a graph of the table's ops."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from fusible._core import Error
from fusible._torch import recurrent, transformer
from fusible._torch.calling import Convention
from fusible._torch.decompositions import decompositions
from fusible._torch.nodes import ROOT, live_nodes, module_of
from fusible._torch.structure import Structure, find_tensors, structure_of, tensors_of
from fusible._torch.translate import is_in_table

_TRAINING = ("dropout", "batch norm")
_MOST_NAMED = 5
# They are the identity in inference, so they change nothing in place.
_HARMLESS = {torch.ops.aten.detach_.default, torch.ops.aten.dropout_.default, torch.ops.aten.feature_dropout_.default}


class TrainingError(Error):
    """The module behaves as it does in training."""


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    convention: Convention
    results: Structure
    inputs: Sequence[int]
    """For each tensor of the convention, its place among the program's own inputs."""
    outputs: Sequence[int]
    """The same for the results."""
    prefix: str = ""
    """What the program has in front of the names of weights."""

    def input_nodes(self) -> list[fx.Node]:
        pairs = zip(self.program.graph.find_nodes(op="placeholder"), self.program.graph_signature.input_specs)
        nodes = [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]
        return [nodes[i] for i in self.inputs]

    def output_nodes(self) -> list[fx.Node]:
        nodes = _user_outputs(self.program)
        return [nodes[i] for i in self.outputs]


def _user_outputs(program: ExportedProgram) -> list[Any]:
    pairs = zip(program.graph.output_node().args[0], program.graph_signature.output_specs)
    return [node for node, spec in pairs if spec.kind == OutputKind.USER_OUTPUT]


class _Flat(torch.nn.Module):
    """Takes and gives lists of tensors, so that torch.export needs to know none of the module's own types."""

    def __init__(self, module: torch.nn.Module, convention: Convention, report: Callable[[Structure], None]) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        self.convention, self.report = convention, report

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        with recurrent.tracing() as tracer, transformer.tracing():
            call = self.convention.build(tensors)
            before = find_tensors(call)
            result = getattr(self, ROOT)(*call[0], **call[1])
            tracer.trims = False
            if find_tensors(call).keys() - before.keys() - find_tensors(result).keys():
                raise Error("the module stores a tensor in one of its arguments; it must return it instead")
            results = structure_of(result, ())
            self.report(results)
            return tensors_of(results, result)


@contextmanager
def _quietly() -> Iterator[None]:
    """Without gradients, and without PyTorch's warnings about its own internals."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="copyreg")
        yield


def _in_training(node: fx.Node) -> str | None:
    schema = getattr(node.target, "_schema", None)
    names = [argument.name for argument in schema.arguments] if schema else []
    given: dict[str, Any] = dict(zip(names, node.args)) | node.kwargs
    is_training = given.get("train") or given.get("training")
    drops = given.get("p") or (given.get("dropout") and given["num_layers"] > 1)
    if given.get("dropout_p") or (is_training and drops):
        return "dropout"
    return "batch norm" if is_training and given.get("running_mean") is not None else None


def _refuse_training(program: ExportedProgram, kinds: Sequence[str]) -> None:
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, fx.GraphModule)]
    nodes = [node for graph in graphs for node in graph.nodes]
    places = ((_in_training(node), module_of(node) or "forward") for node in nodes)
    if found := list(dict.fromkeys(f"{kind} in '{place}'" for kind, place in places if kind in kinds)):
        more = f" and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
        raise TrainingError(f"the module is in training mode, with {', '.join(found[:_MOST_NAMED])}{more}; call eval()")


def _needs_rewriting(program: ExportedProgram) -> bool:
    def mutates(node: fx.Node) -> bool:
        schema = getattr(node.target, "_schema", None)
        is_wrapper = isinstance(node.target, torch._ops.HigherOrderOperator)
        return is_wrapper or (schema is not None and schema.is_mutable and node.target not in _HARMLESS)

    live = live_nodes(program.graph, program.graph.output_node().all_input_nodes)
    return any(map(mutates, program.graph.nodes)) or not all(map(is_in_table, live))


def _normalize(program: ExportedProgram, refused: Sequence[str]) -> ExportedProgram:
    """Tracing again takes longer than the first time, so it is done only where it changes something."""
    _refuse_training(program, refused)
    with _quietly():
        return program.run_decompositions(decompositions()) if _needs_rewriting(program) else program


def dynamic_axes(spec: Any) -> dict[int, Any]:
    """Those of one tensor that must be dynamic."""
    dims = spec.items() if isinstance(spec, Mapping) else enumerate(spec or ())
    return {axis: dim for axis, dim in dims if isinstance(dim, Dim) or getattr(dim, "type", 0) == Dim.DYNAMIC.type}


def _example_like(tensor: torch.Tensor, spec: Any) -> torch.Tensor:
    """A tensor of its own, or one that is passed twice would be one input. PyTorch would also fix a size of 0 or 1."""
    varying = {axis % tensor.dim() for axis in dynamic_axes(spec)}
    return tensor.new_empty([max(size, 2) if axis in varying else size for axis, size in enumerate(tensor.shape)])


def trace_module(
    module: torch.nn.Module,
    convention: Convention,
    tensors: Sequence[torch.Tensor],
    dynamic_shapes: list[Any],
    refused: Sequence[str] = _TRAINING,
) -> Trace:
    found: list[Structure] = []
    try:
        examples = list(map(_example_like, tensors, dynamic_shapes))
        with _quietly():
            flat = _Flat(module, convention, found.append)
            program = torch.export.export(flat, (examples,), dynamic_shapes=dynamic_shapes and (dynamic_shapes,))
        program = _normalize(program, refused)
    except Error:
        raise
    except Exception as error:
        raise Error(f"torch.export cannot trace the module: {type(error).__name__}: {error}") from error
    return Trace(program, convention, found[-1], range(len(examples)), range(len(found[-1].paths())), f"{ROOT}.")


def trace_of_program(program: ExportedProgram) -> Trace:
    def numbered(leaves: Sequence[Any]) -> list[Any]:
        values = [leaf.meta["val"] if isinstance(leaf, fx.Node) else leaf for leaf in leaves]
        return [torch.tensor(i) if isinstance(x, torch.Tensor | torch.SymInt) else x for i, x in enumerate(values)]

    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
    inputs = [node for node, spec in pairs if spec.kind == InputKind.USER_INPUT]
    if sizes := [node.name for node in inputs if isinstance(node.meta["val"], torch.SymInt)]:
        raise Error(f"the inputs {sizes} are dynamic integers; pass them as tensors")
    args, kwargs = program.call_spec.in_spec.unflatten(numbered(inputs))
    names = getattr(program.module_call_graph[0].signature, "forward_arg_names", None) or []
    names = [*names[: len(args)], *(f"arg{i}" for i in range(len(names), len(args))), *kwargs]
    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
    convention = Convention(signature, args, kwargs)
    result = program.call_spec.out_spec.unflatten(numbered(_user_outputs(program)))
    results = structure_of(result, ())
    places = [int(number) for number in convention.collect(args, kwargs)]
    result_places = [int(number) for number in tensors_of(results, result)]
    return Trace(_normalize(program, _TRAINING), convention, results, places, result_places)
