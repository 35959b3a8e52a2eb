"""Ops that read or write elements at indices in a tensor."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fusible._core import Error
from fusible._torch.nodes import inverse
from fusible._torch.table.registry import lowers
from fusible._torch.writer import Size, Value, Writer

Indices = Sequence[Value | None]

lowers("embedding")(lambda w, table, indices, *_: w("Gather", table, indices))
lowers("index_select")(lambda w, x, axis, indices: w.reshape(w("Gather", x, indices, axis=axis)))
lowers("gather")(lambda w, x, axis, indices, **_: w("GatherElements", x, indices, axis=axis))


@lowers("scatter.src scatter.value")
def _scatter(w: Writer, x: Value, axis: int, indices: Value, source: Any, reduction: str = "none") -> Value:
    if isinstance(source, Value):
        source = w("Slice", source, [0] * indices.rank, indices.shape)
    return w("ScatterElements", x, indices, w.full(indices.shape, source), axis=axis, reduction=reduction)


lowers("scatter_add")(partial(_scatter, reduction="add"))
lowers("scatter.reduce scatter.value_reduce")(
    lambda w, x, axis, at, new, reduce: _scatter(w, x, axis, at, new, reduce[:3])
)
lowers("nonzero")(lambda w, x: w("Transpose", w("Slice", w("NonZero", x), [0], [x.rank], [0])))


@lowers("scatter_reduce.two")
def _scatter_and_reduce(
    w: Writer, x: Value, axis: int, indices: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    if reduce in ("amax", "amin"):  # Any of the new values is a start.
        return _scatter(
            w, x if include_self else _scatter(w, x, axis, indices, source), axis, indices, source, reduce[1:]
        )
    start = x if include_self else _scatter(w, x, axis, indices, int(reduce == "prod"))
    total = _scatter(w, start, axis, indices, source, "mul" if reduce == "prod" else "add")
    if reduce != "mean":
        return total
    if not x.dtype.is_floating_point:
        raise Error("a mean of integers is not supported")
    counts = w("Expand", w.constant(1, torch.int32), indices.shape)
    counts = w(
        "ScatterElements", w.full(x.shape, int(include_self), torch.int32), indices, counts, axis=axis, reduction="add"
    )
    return w("Div", total, w("Max", w.cast(counts), w.cast(1)))


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


class _Points:
    """NumPy's advanced indexing, as ONNX has it: the indexed axes come first, and a tensor holds whole points."""

    def __init__(self, w: Writer, x: Value, indices: Indices) -> None:
        if any(map(_is_mask, indices)):
            raise Error("a mask beside other indices is not supported")
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        others = [axis for axis in range(x.rank) if axis not in given]
        shape: list[Size] = list(torch.broadcast_shapes(*(index.shape for index in given.values())))
        columns = (w("Unsqueeze", w.full(shape, index, torch.int64), [-1]) for index in given.values())
        self.points = w("Concat", *columns, axis=-1)
        self.order = [*given, *others]
        # In PyTorch's result, the points take the place of the indexed axes if those are neighbours.
        first = min(given) if max(given) - min(given) < len(given) else 0
        axes = list(range(len(shape) + len(others)))
        self.result_order = axes[len(shape) :][:first] + axes[: len(shape)] + axes[len(shape) :][first:]
        sizes = shape + [x.shape[axis] for axis in others]
        self.result_shape = [sizes[axis] for axis in self.result_order]


def _is_last_alone(indices: Indices) -> bool:
    return all(index is None for index in indices[:-1])


def _merge_masked(w: Writer, x: Value, mask: Value, axis: int) -> Value:
    return w.reshape(x, [*x.shape[:axis], math.prod(mask.shape), *x.shape[axis + mask.rank :]])


@lowers("index.Tensor _unsafe_index.Tensor")
def _index(w: Writer, x: Value, indices: Indices) -> Value:
    if _is_last_alone(indices) and (last := indices[-1]):
        axis = len(indices) - 1
        if not _is_mask(last):
            return w("Gather", x, last, axis=axis)
        return w("Compress", _merge_masked(w, x, last, axis), w.reshape(w.cast(last, torch.bool), [-1]), axis=axis)
    found = _Points(w, x, indices)
    return w("Transpose", w("GatherND", w("Transpose", x, perm=found.order), found.points), perm=found.result_order)


@lowers("index_put")
def _put(w: Writer, x: Value, indices: Indices, values: Value, accumulate: bool = False) -> Value:
    if _is_last_alone(indices) and (mask := indices[-1]) and _is_mask(mask):
        axis = len(indices) - 1
        rest = x.rank - mask.rank - axis
        picks = w.reshape(w.cast(mask, torch.bool), mask.shape + [1] * rest)
        new = w.cast(values)
        if values.rank > rest:  # Each picked place takes the next of the values. One more serves if there are none.
            count = w("ReduceSum", w.cast(picks, torch.int64), keepdims=0)
            sizes = w(
                "Concat", w.sizes(x.shape[:axis]), w("Reshape", count, [1]), w.sizes(x.shape[x.rank - rest :]), axis=0
            )
            padded = w("Pad", w("Expand", new, sizes), [1, 0], None, [axis])
            new = w.reshape(w("Gather", padded, w("CumSum", w.reshape(w.cast(picks, torch.int64), [-1]), 0), axis=axis))
        return w("Where", picks, w("Add", x, new) if accumulate else new, x)
    found = _Points(w, x, indices)
    updates = w("Transpose", w.full(found.result_shape, values), perm=inverse(found.result_order))
    reduction = "add" if accumulate else "none"
    result = w("ScatterND", w("Transpose", x, perm=found.order), found.points, updates, reduction=reduction)
    return w("Transpose", result, perm=inverse(found.order))
