"""The dynamic sizes of a trace: what it assumed of them, and the range to prepare for."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from fusible._torch.writer import formula_of

# PyTorch derives bounds from this one up from the limits of its own kernels. They say nothing of a model's use.
_LEAST_IDLE_BOUND = 2**16 - 1


def _dynamic_sizes(inputs: Sequence[torch.Tensor]) -> list[Any]:
    return [size for tensor in inputs for size in tensor.shape if not formula_of(size).is_number]


def _symbols_of(inputs: Sequence[torch.Tensor]) -> set[sympy.Symbol]:
    return {symbol for size in _dynamic_sizes(inputs) for symbol in formula_of(size).free_symbols}


def conditions_of(program: ExportedProgram, inputs: Sequence[torch.Tensor]) -> list[sympy.Basic]:
    """Where one fails, the module might take another path than the one that was traced."""
    symbols = _symbols_of(inputs)
    if not symbols:
        return []
    environment = _dynamic_sizes(inputs)[0].node.shape_env
    conditions = [environment.replace(guard.expr) for guard in environment.guards]
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten._assert_scalar.default):
        conditions += [formula_of(checked.meta["val"]) for checked in node.all_input_nodes]
    for symbol in symbols:
        bounds = environment.var_to_range[symbol]
        # As in PyTorch, a lower bound of 2 only says that the tracer did not look at 0 and 1.
        conditions += [symbol >= bounds.lower] if bounds.lower > 2 else []
        conditions += [symbol <= bounds.upper] if bounds.upper.is_Integer else []
    # Those that only exclude sizes of 1 come from PyTorch's choice of strides.
    from_two = {symbol: sympy.Dummy(integer=True, nonnegative=True) + 2 for symbol in symbols}
    own = (condition for condition in dict.fromkeys(conditions) if condition.free_symbols <= symbols)
    return [c for c in own if c.free_symbols and not (isinstance(c, sympy.Ne) and c.xreplace(from_two) is sympy.true)]


def guard_of(traced: Sequence[Any]) -> Callable[[Sequence[int]], bool]:
    """Whether a trace holds for other values of these sizes, which it may also have fixed."""
    environment = next((size.node.shape_env for size in traced if isinstance(size, torch.SymInt)), None)
    if environment is None:
        return lambda sizes: list(sizes) == list(traced)
    guards = environment.produce_guards_expression(traced, ignore_static=False) or "True"
    return partial(environment.evaluate_guards_expression, guards)


def shape_ranges(
    inputs: Mapping[str, torch.Tensor],
    conditions: Sequence[sympy.Basic] | None = None,
    examples: Sequence[torch.Tensor] = (),
    takes: Callable[[Mapping[str, Sequence[int]]], bool] = lambda _: False,
) -> dict[str, dict[str, list[int]]]:
    """The usual shapes are the example's. So are the others, unless bounds are known to fit.

    `takes` knows what the conditions lack, as that `x[:, 2]` needs three columns.
    """
    sizes = _dynamic_sizes(list(inputs.values()))
    environment: Any = sizes[0].node.shape_env if sizes else None
    usual = {symbol: environment.size_hint(symbol) for symbol in _symbols_of(list(inputs.values()))}
    for traced, example in zip(inputs.values(), examples):  # The trace had larger sizes for 0 and 1.
        usual |= {size: n for size, n in zip(map(formula_of, traced.shape), example.shape) if size.is_Symbol}

    def shapes_at(values: Mapping[sympy.Symbol, int]) -> dict[str, list[int]]:
        return {name: [int(formula_of(size).subs(values)) for size in x.shape] for name, x in inputs.items()}

    def fits(values: Mapping[sympy.Symbol, int]) -> bool:
        is_met = conditions is not None and all(condition.subs(values) for condition in conditions)
        return is_met and (takes(shapes_at(values)) or not takes(shapes_at(usual)))

    def moved_to(end: str) -> dict[sympy.Symbol, int]:
        values = usual
        for symbol in sorted(usual, key=str):
            bound = getattr(environment.var_to_range[symbol], end)
            tried = values | {symbol: min(usual[symbol], bound if bound > 2 else 1) if end == "lower" else bound}
            if tried[symbol] < _LEAST_IDLE_BOUND and fits(tried):
                values = tried
        return values

    ends = {"min": shapes_at(moved_to("lower")), "opt": shapes_at(usual), "max": shapes_at(moved_to("upper"))}
    return {name: {end: shapes[name] for end, shapes in ends.items()} for name in inputs}
