"""The backend of torch.compile. Importing it, as its entry point does, lets Dynamo trace more of torch.nn."""

import inspect
import warnings
from collections import Counter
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

_HAVE_CHANGED: Callable[[Any], bool] = torch.nn.RNNBase._weights_have_changed


def _weights_have_changed(module: Any) -> bool:
    """PyTorch's own follows weak references, on which Dynamo fails once a weight has been replaced."""
    if not torch.compiler.is_dynamo_compiling():
        return _HAVE_CHANGED(module)
    return any(
        getattr(module, name) is not kept for name, kept in zip(module._flat_weights_names, module._flat_weights)
    )


torch._dynamo.config.allow_rnn = True
torch.nn.RNNBase._weights_have_changed = _weights_have_changed  # type: ignore[method-assign]
# Dynamo then reaches this call too, and would fail on it.
torch._dynamo.disallow_in_graph(torch._pad_packed_sequence)
# Without a rule for its shape, Dynamo gives up on an encoder's fast path once a size is dynamic.
torch.library.register_fake("aten::_transformer_encoder_layer_fwd", lambda x, *_: x.new_empty(x.shape))

Call = Callable[..., Any]

_LEAST_DYNAMIC = 2  # A trace fixes smaller sizes.
_MOST_REMEMBERED = 4096
_NEEDS_GRADIENTS = "it needs gradients; call it under torch.no_grad() or torch.inference_mode()"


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


@dataclass(frozen=True)
class _Variant:
    call: Call
    fits: Callable[[Sequence[int]], bool] = lambda _: True
    """Takes the dynamic sizes. The second trace may assume more of them than Dynamo's guards check."""


class _CompiledGraph:
    """Builds at the first call, which has real tensors, and again for frozen weights or sizes that do not fit."""

    def __init__(self, graph: fx.GraphModule, inputs: Sequence[Any], options: _Options) -> None:
        self._graph, self._options = graph, options
        traced = [_traced(node) for node in graph.graph.find_nodes(op="placeholder")]
        self._tensors = [i for i, x in enumerate(traced) if isinstance(x, torch.Tensor)]
        self._axes = [
            (i, a) for i in self._tensors for a, n in enumerate(traced[i].shape) if not formula_of(n).is_number
        ]
        axes = {formula_of(traced[i].shape[a]): (i, a) for i, a in self._axes}
        integers = {i: formula_of(x) for i, x in enumerate(traced) if isinstance(x, torch.SymInt)}
        self._sizes = {i: axes[size] for i, size in integers.items() if size in axes}
        self._integers = [i for i in integers if i not in self._sizes]
        self._others = sorted(set(range(len(traced))) - {*self._tensors, *integers})
        frozen = self._tensors if options.freeze else []
        self._parameters = [i for i in frozen if isinstance(inputs[i], torch.nn.Parameter)]
        is_buffer = [hasattr(x, "_dynamo_static_input_type") and not x.is_inference() for x in inputs]
        self._buffers = [i for i in frozen if is_buffer[i] and i not in self._parameters]
        self._buffer_states: dict[tuple[int, ...], list[tuple[int, int]]] = {}
        self._variants: dict[tuple[Any, ...], list[_Variant]] = {}
        self._calls: dict[tuple[Any, ...], Call] = {}

    def __call__(self, *arguments: Any) -> Any:
        # Dynamo shares a graph between the modules of one class.
        module = tuple([id(arguments[i]) for i in self._parameters])
        if self._buffers:
            self._thaw_changed_buffers(module, arguments)
        integers = [arguments[i] for i in self._integers]
        fixed = module, *[arguments[i] for i in self._others], *[min(n, _LEAST_DYNAMIC) for n in integers]
        sizes = *[arguments[i].shape[axis] for i, axis in self._axes], *[n for n in integers if n >= _LEAST_DYNAMIC]
        if (call := self._calls.get((fixed, sizes))) is None:
            variants = self._variants.setdefault(fixed, [])
            if (variant := next((variant for variant in variants if variant.fits(sizes)), None)) is None:
                variants.append(variant := self._build(arguments))
            if len(self._calls) >= _MOST_REMEMBERED:
                self._calls.clear()
            call = self._calls[fixed, sizes] = variant.call
        return call(*arguments)

    def _thaw_changed_buffers(self, module: tuple[int, ...], arguments: Sequence[Any]) -> None:
        """A buffer that changes is a state, such as a cache that another graph fills, and is read in each call."""
        states = [(id(arguments[i]), arguments[i]._version) for i in self._buffers]
        if states != (first := self._buffer_states.setdefault(module, states)):
            self._buffers = [i for i, old, new in zip(self._buffers, first, states) if old == new]
            self._buffer_states = {module: [new for old, new in zip(first, states) if old == new]}
            self._variants.clear()
            self._calls.clear()

    def _trace(self, arguments: Sequence[Any], integers: Sequence[int], tensors: list[torch.Tensor]) -> Trace:
        places = [*self._tensors, *integers]

        def with_tensors(traced: Sequence[torch.Tensor]) -> list[Any]:
            given: dict[int, Any] = dict(zip(places, traced))
            given |= {i: given[k].shape[axis] for i, (k, axis) in axes.items()}
            return [given.get(i, argument) for i, argument in enumerate(arguments)]

        axes = self._sizes | {i: (i, 1) for i in integers}
        varying = {*self._axes, *axes.values()}
        dynamic = [
            [Dim.AUTO if (i, a) in varying else Dim.STATIC for a in range(x.dim())] for i, x in zip(places, tensors)
        ]
        module = _OnTensors(self._graph, with_tensors)
        convention = Convention(inspect.signature(module.forward), [tensors], {})
        return trace_module(module, convention, tensors, dynamic, refused=["dropout"])

    def _build(self, arguments: Sequence[Any]) -> _Variant:
        device = next((arguments[i].device for i in self._tensors if arguments[i].is_cuda), torch.device("cpu"))
        integers = [i for i in self._integers if arguments[i] >= _LEAST_DYNAMIC]

        def tensors_of(given: Sequence[Any]) -> list[torch.Tensor]:
            """An integer that changes between calls, such as a position, is the size of an empty tensor."""
            empty = [torch.empty(0, given[i], dtype=torch.uint8, device=device) for i in integers]
            return [given[i] for i in self._tensors] + empty

        try:
            trace = self._trace(arguments, integers, tensors_of(arguments))
            changed = self._find_changed(arguments, trace)
            returned = self._find_returned(changed)
            constants = {node: tensor for node, (_, tensor, _) in stored_tensors(trace).items()}
            nodes = dict(zip([*self._tensors, *integers], trace.input_nodes()))
            frozen = {nodes[i]: arguments[i] for i in (*self._parameters, *self._buffers) if i not in changed}
            partition = _divide(trace, constants | frozen, device)
        except Error as error:
            _tell(
                "its dropout is active; call eval() on the module" if isinstance(error, TrainingError) else str(error)
            )
            return _Variant(self._graph.forward)
        run = partition.assemble(trace.program.graph_module, partial(self._engine_of, str(device))).forward

        def call(*given: Any, _kept_for_their_ids: Any = frozen) -> Any:
            tensors = tensors_of(given)
            if changed and _share_memory([given[i] for i in changed], tensors):
                _tell("it changes an input that shares memory with another")
                return self._graph(*given)
            outputs = iter(run(*constants.values(), *tensors))
            for place in changed:
                given[place].detach().copy_(next(outputs))
            results = trace.results.build(outputs)
            return [given[returned[i]] if i in returned else x for i, x in enumerate(results)] if returned else results

        axes = [*self._axes, *((i, 1) for i in integers)]
        return _Variant(call, sizes.guard_of([nodes[i].meta["val"].shape[axis] for i, axis in axes]))

    def _find_changed(self, arguments: Sequence[Any], trace: Trace) -> list[int]:
        """The places of the arguments whose new values are the first outputs of the trace."""
        places = {node.name: place for node, place in zip(trace.input_nodes(), self._tensors)}
        specs = [spec for spec in trace.program.graph_signature.output_specs if spec.kind != OutputKind.USER_OUTPUT]
        if any(spec.target not in places for spec in specs):
            raise Error("it has an op with side effects")
        changed = [places[str(spec.target)] for spec in specs]
        if changed and torch.is_grad_enabled() and any(arguments[i].requires_grad for i in self._tensors):
            raise Error(_NEEDS_GRADIENTS)
        return changed

    def _find_returned(self, changed: Sequence[int]) -> dict[int, int]:
        """For each result that is a changed argument itself, that argument's place."""
        inputs = [_traced(node) for node in self._graph.graph.find_nodes(op="placeholder")]
        by_storage = {inputs[i].untyped_storage(): i for i in changed}
        returned = {}
        results: Any = self._graph.graph.output_node().args[0]
        for i, node in enumerate(results):
            result = _traced(node) if isinstance(node, fx.Node) else None
            if isinstance(result, torch.Tensor) and (place := by_storage.get(result.untyped_storage())) is not None:
                if result is not inputs[place]:
                    raise Error("it returns a view of an input that it changes")
                returned[i] = place
        return returned

    def _engine_of(self, device: str, part: Part) -> Call:
        shapes = sizes.shape_ranges(part.examples)
        settings = to_settings(device, self._options.target, self._options.precision, shapes)
        engine = Engine(_core.Engine(part.translation.definition, settings, engine_file_only=False))

        def run_engine(*inputs: Any) -> tuple[Any, ...]:
            return engine._run(inputs)

        return run_engine


def _results_of(graph: fx.GraphModule) -> list[Any]:
    return [_traced(node) for node in graph.graph.output_node().all_input_nodes]


def _share_memory(some: Sequence[torch.Tensor], tensors: Sequence[torch.Tensor]) -> bool:
    """Whether one of `some`, which are among the tensors, has the storage of another."""
    uses = Counter(tensor.untyped_storage().data_ptr() for tensor in tensors)
    return any(uses[tensor.untyped_storage().data_ptr()] > 1 for tensor in some if tensor.numel() > 0)


def _divide(trace: Trace, built_in: Mapping[fx.Node, torch.Tensor], device: torch.device) -> Partition:
    # Engines keep the order of a tensor's axes in memory, but no gaps.
    if any("as_strided" in op_of(node) for node in trace.program.graph.nodes):
        raise Error("it uses as_strided")
    with weights.snapshot() as snapshot:
        copies = {node: snapshot.start(node.name, tensor) for node, tensor in built_in.items()}
        partition = Partition(trace.program.graph, {node: copy.result() for node, copy in copies.items()}, device)
    if partition.unsupported:
        warnings.warn(
            f"fusible leaves these ops to PyTorch: {describe_unsupported(partition.unsupported)}", stacklevel=2
        )
    return partition


def _tell(reason: str) -> None:
    warnings.warn(f"fusible leaves this call to PyTorch: {reason}", stacklevel=2)


def compile_graph(
    graph: fx.GraphModule, inputs: Sequence[Any], mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Call:
    """Weights are read in each call, unless the options have `freeze`. Inductor's modes change nothing here."""
    known = [option.name for option in fields(_Options)]
    if unknown := [name for name in options or {} if name not in known]:
        raise Error(f"the backend has no options {unknown}; its options are {known}")
    switches = graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    if switches and switches[-1].args[0] != torch.is_grad_enabled():
        _tell("it turns gradients on or off")
        return graph.forward
    if any(getattr(result, "requires_grad", False) for result in _results_of(graph)):
        _tell(_NEEDS_GRADIENTS)
        return graph.forward
    if not all(weights.is_plain(x) for x in inputs if isinstance(x, torch.Tensor)):
        _tell("it has a tensor that is not a plain, dense one")
        return graph.forward
    return _CompiledGraph(graph, inputs, _Options(**options or {}))
