"""The backend of torch.compile. Importing it, as its entry point does, lets Dynamo trace more of torch.nn."""

import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.export import Dim
from torch.export.graph_signature import OutputKind

from fusible import _core
from fusible._arguments import to_settings
from fusible._core import Error
from fusible._engine import Engine
from fusible._torch import sizes, weights
from fusible._torch.calling import Convention
from fusible._torch.capture import Trace, TrainingError, trace_module
from fusible._torch.model import stored_tensors
from fusible._torch.nodes import op_of
from fusible._torch.partition import Part, Partition
from fusible._torch.translate import describe_unsupported
from fusible._torch.writer import formula_of

torch._dynamo.config.allow_rnn = True
# Dynamo then reaches this call too, and would fail on it.
torch._dynamo.disallow_in_graph(torch._pad_packed_sequence)
# Without a rule for its shape, Dynamo gives up on an encoder's fast path once a size is dynamic.
torch.library.register_fake("aten::_transformer_encoder_layer_fwd", lambda x, *_: x.new_empty(x.shape))

Call = Callable[..., Any]


@dataclass(frozen=True)
class _Options:
    freeze: bool = False
    precision: str | None = None
    target: str | None = None


def _traced(node: fx.Node) -> Any:
    return node.meta.get("example_value")


class _OnTensors(torch.nn.Module):
    """Dynamo passes dynamic sizes beside the tensors that have them. This takes the tensors alone."""

    def __init__(self, graph: fx.GraphModule, arguments: Callable[[Sequence[torch.Tensor]], list[Any]]) -> None:
        super().__init__()
        self.inner, self.arguments = graph, arguments

    def forward(self, tensors: list[torch.Tensor]) -> Any:
        return self.inner(*self.arguments(tensors))


class _CompiledGraph:
    """Builds at the first call, which has real tensors, and again for other frozen weights or integer arguments."""

    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Any], options: _Options) -> None:
        self._graph, self._options = graph, options
        nodes = graph.graph.find_nodes(op="placeholder")
        traced = [_traced(node) for node in nodes]
        self._tensors = [i for i, x in enumerate(traced) if isinstance(x, torch.Tensor)]
        self._dynamic = [[not formula_of(size).is_number for size in traced[i].shape] for i in self._tensors]
        axes = {formula_of(n): (k, a) for k, i in enumerate(self._tensors) for a, n in enumerate(traced[i].shape)}
        numbers = {i: formula_of(x) if isinstance(x, torch.SymInt) else None for i, x in enumerate(traced)}
        self._sizes = {i: axes[size] for i, size in numbers.items() if size in axes}
        self._numbers = [i for i in range(len(nodes)) if i not in self._sizes and i not in self._tensors]
        is_weight = [hasattr(x, "_dynamo_static_input_type") or isinstance(x, torch.nn.Parameter) for x in inputs]
        self._frozen = [i for i in self._tensors if options.freeze and is_weight[i]]
        self._calls: dict[tuple[Any, ...], Call] = {}

    def __call__(self, *arguments: Any) -> Any:
        # Dynamo shares a graph between the modules of one class. A tensor's hash is its identity.
        key = tuple([arguments[i] for i in self._numbers]), tuple([id(arguments[i]) for i in self._frozen])
        if key not in self._calls:
            self._calls[key] = self._build(arguments)
        return self._calls[key](arguments)

    def _trace(self, arguments: Sequence[Any]) -> Trace:
        def with_tensors(tensors: Sequence[torch.Tensor]) -> list[Any]:
            given = dict(zip(self._tensors, tensors)) | {i: tensors[k].shape[a] for i, (k, a) in self._sizes.items()}
            return [given.get(i, argument) for i, argument in enumerate(arguments)]

        module = _OnTensors(self._graph, with_tensors)
        tensors = [arguments[i] for i in self._tensors]
        dynamic = [[Dim.AUTO if varies else Dim.STATIC for varies in axes] for axes in self._dynamic]
        convention = Convention(inspect.signature(module.forward), [tensors], {})
        return trace_module(module, convention, tensors, dynamic, refused=["dropout"])

    def _build(self, arguments: Sequence[Any]) -> Call:
        try:
            trace = self._trace(arguments)
        except TrainingError:
            _tell("its dropout is active; call eval() on the module")
        except Error as error:
            _tell(str(error))
        else:
            # Engines give dense tensors, whatever strides PyTorch would have.
            if not any("as_strided" in op_of(node) for node in trace.program.graph.nodes):
                return self._compile(arguments, trace)
            _tell("it uses as_strided")
        return lambda given: self._graph(*given)

    def _compile(self, arguments: Sequence[Any], trace: Trace) -> Call:
        places = dict(zip(trace.input_nodes(), self._tensors))
        by_name = {node.name: place for node, place in places.items()}
        specs = trace.program.graph_signature.output_specs
        changed = [by_name[str(spec.target)] for spec in specs if spec.kind != OutputKind.USER_OUTPUT]
        constants = {node: tensor for node, (_, tensor, _) in stored_tensors(trace).items()}
        frozen = {node: arguments[i] for node, i in places.items() if i in self._frozen and i not in changed}
        with weights.snapshot() as snapshot:
            copies = {node: snapshot.start(node.name, tensor) for node, tensor in (constants | frozen).items()}
            built_in = {node: copy.result() for node, copy in copies.items()}
        device = next((arguments[i].device for i in self._tensors if arguments[i].is_cuda), torch.device("cpu"))
        partition = Partition(trace.program.graph, built_in, device)
        if partition.unsupported:
            listed = describe_unsupported(partition.unsupported)
            warnings.warn(f"fusible leaves these ops to PyTorch: {listed}", stacklevel=2)
        run = partition.assemble(trace.program.graph_module, partial(self._engine_of, str(device))).forward

        def call(given: Sequence[Any], _kept_for_their_ids: Any = frozen) -> Any:
            outputs = iter(run(*constants.values(), *[given[i] for i in self._tensors]))
            for place in changed:
                given[place].detach().copy_(next(outputs))
            return trace.results.build(outputs)

        return call

    def _engine_of(self, device: str, part: Part) -> Call:
        shapes = sizes.shape_ranges(part.examples, None)
        settings = to_settings(device, self._options.target, self._options.precision, shapes)
        engine = Engine(_core.Engine(part.translation.definition, settings, engine_file_only=False))

        def run_engine(*inputs: Any) -> tuple[Any, ...]:
            return engine._run(inputs)

        return run_engine


def _tell(reason: str) -> None:
    warnings.warn(f"fusible leaves this call to PyTorch: {reason}", stacklevel=2)


def compile_graph(
    graph: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Call:
    """Weights are read in each call, unless the options have `freeze`. Inductor's modes change nothing here."""
    known = [option.name for option in fields(_Options)]
    if unknown := [name for name in options or {} if name not in known]:
        raise Error(f"the backend has no options {unknown}; its options are {known}")
    results = [_traced(node) for node in graph.graph.output_node().all_input_nodes]
    if any(getattr(result, "requires_grad", False) for result in results):
        _tell("it needs gradients; call it under torch.no_grad() or torch.inference_mode()")
        return graph.forward
    if not all(weights.is_plain(x) for x in inputs if isinstance(x, torch.Tensor)):
        _tell("it has a tensor that is not a plain, dense one")
        return graph.forward
    return _CompiledGraph(graph, inputs, _Options(**options or {}))
