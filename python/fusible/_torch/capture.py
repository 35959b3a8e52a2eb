"""Traces a module into a graph of the table's ops."""

import inspect
import operator
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch.export import Dim, ExportedProgram
from torch.export._unlift import _force_gm_signature_match
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from fusible._core import Error
from fusible._torch import recurrent, state, transformer
from fusible._torch.calling import Convention
from fusible._torch.decompositions import decompositions
from fusible._torch.nodes import ROOT, inverse, live_nodes, memory_order, module_of
from fusible._torch.parts import Path
from fusible._torch.structure import Structure, structure_of, tensors_of
from fusible._torch.translate import is_in_table

_TRAINING = ("dropout", "batch norm")
_MOST_NAMED = 5
_ONE_TRACE = threading.RLock()  # A trace changes PyTorch for the whole process.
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
    updates: Sequence[tuple[Path, Path]] = ()
    """The objects in the arguments that a call changes, and where the result has them."""
    assigned: Sequence[str] = ()
    """The module's attributes that a call assigns."""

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

    def __init__(self, module: torch.nn.Module, convention: Convention, report: Callable[..., None]) -> None:
        super().__init__()
        self.add_module(ROOT, module)
        self.convention, self.report = convention, report

    def forward(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        module = getattr(self, ROOT)
        with recurrent.tracing() as tracer, transformer.tracing():
            args, kwargs = self.convention.build(tensors)
            given = self.convention.by_name(args, kwargs)
            with state.undone(state.attributes_of(module)) as attributes, state.undone(given) as arguments:
                result = module(*args, **kwargs)
                tracer.trims = False
                results = structure_of(result, ())
                updates, assigned = state.find_updates(arguments, result), state.assigned_names(attributes)
                self.report(results=results, updates=updates, assigned=assigned)
                return tensors_of(results, result)


@contextmanager
def _tracing() -> Iterator[None]:
    """Without gradients, without PyTorch's warnings about its own internals, and with fewer guards."""
    with _ONE_TRACE, torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=FutureWarning, module="copyreg")
        # PyTorch's own division ties the size after a pool to the example's remainder.
        with mock.patch.object(torch._meta_registrations, "div_rtn", operator.floordiv):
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
    with _tracing():
        return program.run_decompositions(decompositions()) if _needs_rewriting(program) else program


def dynamic_axes(spec: Any) -> dict[int, Any]:
    """Those of one tensor that must be dynamic."""
    dims = spec.items() if isinstance(spec, Mapping) else enumerate(spec or ())
    return {axis: dim for axis, dim in dims if isinstance(dim, Dim) or getattr(dim, "type", 0) == Dim.DYNAMIC.type}


def _example_like(tensor: torch.Tensor, spec: Any) -> torch.Tensor:
    """A tensor of its own, or one that is passed twice would be one input. PyTorch would also fix a size of 0 or 1."""
    varying = {axis % tensor.dim() for axis in dynamic_axes(spec)}
    shape = [max(size, 2) if axis in varying else size for axis, size in enumerate(tensor.shape)]
    # Whether an op makes a view or a copy depends on the strides.
    order = memory_order(tensor)
    return tensor.new_empty([shape[axis] for axis in order]).permute(inverse(order)).detach()


def _in_users_terms(message: str, convention: Convention) -> str:
    return re.sub(r"L\['tensors'\]\[(\d+)\]", lambda found: ".".join(convention.paths[int(found[1])]), message)


def trace_module(
    module: torch.nn.Module,
    convention: Convention,
    tensors: Sequence[torch.Tensor],
    dynamic_shapes: list[Any],
    refused: Sequence[str] = _TRAINING,
) -> Trace:
    found: dict[str, Any] = {}
    try:
        examples = list(map(_example_like, tensors, dynamic_shapes))
        with _tracing():
            flat = _Flat(module, convention, found.update)
            program = torch.export.export(flat, (examples,), dynamic_shapes=dynamic_shapes and (dynamic_shapes,))
        program = _normalize(program, refused)
    except Error:
        raise
    except Exception as error:
        cause = _in_users_terms(f"{type(error).__name__}: {error}", convention)
        raise Error(f"torch.export cannot trace the module: {cause}") from error
    inputs, outputs = range(len(examples)), range(len(found["results"].paths()))
    return Trace(program, convention, inputs=inputs, outputs=outputs, prefix=f"{ROOT}.", **found)


def _restore_guards(program: ExportedProgram, names: Sequence[str], inputs: list[Any]) -> None:
    """A program from a file has its guards only as Python. Running that on its symbolic inputs records them again."""
    sizes = [size for x in inputs for size in getattr(x, "shape", ()) if isinstance(size, torch.SymInt)]
    if not sizes or sizes[0].node.shape_env.guards:
        return
    args, kwargs = program.call_spec.in_spec.unflatten(inputs)
    named = dict(zip(names, args)) | kwargs | {"flat_args": inputs}
    signature = inspect.Signature([inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names])
    for guard in _force_gm_signature_match(program._guards_code, signature):
        try:
            bool(eval(guard, dict(SYMPY_INTERP), {"L": named}))
        except (KeyError, AttributeError) as error:
            raise Error(f"the program's guard {guard} cannot be read: {error!r}") from None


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
    _restore_guards(program, names, [node.meta["val"] for node in inputs])
    result = program.call_spec.out_spec.unflatten(numbered(_user_outputs(program)))
    results = structure_of(result, ())
    places = [int(number) for number in convention.collect(args, kwargs)]
    result_places = [int(number) for number in tensors_of(results, result)]
    return Trace(_normalize(program, _TRAINING), convention, results, places, result_places)
