"""Ops that work along axes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fusible._torch.table.registry import lowers
from fusible._torch.writer import Value, Writer

Axes = int | Sequence[int] | None

# Their operand takes the type of the result. For bool, a maximum is "any" and a minimum "all".
_REDUCTIONS = {
    "ReduceLogSumExp": "logsumexp",
    "ReduceMax": "amax max any any.dim any.dims",
    "ReduceMean": "mean mean.dim",
    "ReduceMin": "amin min all all.dim all.dims",
    "ReduceProd": "prod prod.dim_int",
    "ReduceSum": "sum sum.dim_IntList",
}


def _axes_of(x: Value, dim: Axes) -> list[int]:
    """No axes mean all of them."""
    return [] if dim is None or x.rank == 0 else [dim] if isinstance(dim, int) else list(dim)


def _reduce(op: str, w: Writer, x: Value, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Value:
    return w(op, w.cast(x), _axes_of(x, dim), keepdims=keepdim)


def _position(op: str, w: Writer, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None or x.rank == 0:
        return w("Reshape", w(op, w("Reshape", x, [-1])), [1] * x.rank if keepdim else [])
    return w(op, x, axis=dim, keepdims=keepdim)


def _extreme(which: str, w: Writer, x: Value, dim: int, keepdim: bool = False) -> list[Value]:
    return [w(f"Reduce{which}", x, _axes_of(x, dim), keepdims=keepdim), _position(f"Arg{which}", w, x, dim, keepdim)]


def _distribution(op: str, w: Writer, x: Value, dim: int, *_: Any) -> Value:
    return w(op, w.cast(x), axis=dim)


for _op, _names in _REDUCTIONS.items():
    lowers(_names)(partial(_reduce, _op))
for _which in ("Max", "Min"):
    lowers(f"arg{_which.lower()}")(partial(_position, f"Arg{_which}"))
    lowers(f"{_which.lower()}.dim")(partial(_extreme, _which))

lowers("softmax.int _softmax")(partial(_distribution, "Softmax"))
lowers("log_softmax.int _log_softmax")(partial(_distribution, "LogSoftmax"))
lowers("cumprod")(lambda w, x, dim, **_: w("CumProd", w.cast(x), dim))
lowers("logcumsumexp")(lambda w, x, dim: w("LogCumSumExp", x, dim))
lowers("cumsum")(lambda w, x, dim, **_: w("CumSum", w.cast(x), dim))


@lowers("topk")
def _top(w: Writer, x: Value, count: Any, dim: int = -1, largest: bool = True, sorted: bool = True) -> list[Value]:
    keys = w.cast(x, torch.int32) if x.dtype == torch.bool else x
    values, places = w.several(2, "TopK", keys, [count], axis=dim, largest=largest)
    return [values if keys is x else w.cast(values), places]


@lowers("var.correction")
def _variance(w: Writer, x: Value, dim: Axes = None, correction: float | None = None, keepdim: bool = False) -> Value:
    wide, axes = torch.promote_types(x.dtype, torch.float32), _axes_of(x, dim)
    deviation = w("Sub", w.cast(x, wide), w("ReduceMean", w.cast(x, wide), axes))
    count = w.cast(math.prod(x.shape[axis] for axis in axes or range(x.rank)), wide)
    freedom = w("Relu", w("Sub", count, w.cast(1 if correction is None else correction, wide)))
    return w.cast(w("Div", w("ReduceSumSquare", deviation, axes, keepdims=keepdim), freedom))


@lowers("linalg_vector_norm")
def _norm(w: Writer, x: Value, ord: float = 2, dim: Axes = None, keepdim: bool = False, dtype: Any = None) -> Value:
    op = {1: "ReduceL1", 2: "ReduceL2", math.inf: "ReduceMax", -math.inf: "ReduceMin"}.get(ord)
    along = partial(w, keepdims=keepdim)
    x, axes = w.cast(x), _axes_of(x, dim)
    if op is not None:
        return along(op, x if ord in (1, 2) else w("Abs", x), axes)
    if ord == 0:
        return along("ReduceSum", w.cast(w.cast(x, torch.bool)), axes)
    return w("Pow", along("ReduceSum", w("Pow", w("Abs", x), w.cast(ord)), axes), w.cast(1 / ord))


lowers("sort sort.stable")(lambda w, x, dim=-1, descending=False, **_: _top(w, x, x.shape[dim], dim, descending))
