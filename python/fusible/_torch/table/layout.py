"""Ops that move elements. The trace has the shape of each result, so most need none of their arguments."""

from collections.abc import Sequence
from typing import Any

from fusible._core import Error
from fusible._torch.table.registry import lowers
from fusible._torch.writer import Size, Value, Writer, formula_of

_END = 2**63 - 1
_RESHAPES = "view _unsafe_view reshape view_as reshape_as flatten.using_ints unflatten.int unsqueeze ravel"

lowers(f"{_RESHAPES} squeeze squeeze.dim squeeze.dims")(lambda w, x, *_: w.reshape(x))
lowers("expand expand_as broadcast_to")(lambda w, x, *_, **__: w("Expand", x, list(w.result.shape)))
lowers("permute")(lambda w, x, order: w("Transpose", x, perm=[axis % x.rank for axis in order]))
lowers("t numpy_T")(lambda w, x: w("Transpose", x))
lowers("select.int")(lambda w, x, axis, index: w("Gather", x, index, axis=axis))
lowers("unbind.int")(lambda w, x, axis=0: [w("Gather", x, i, axis=axis) for i in range(len(w.result))])
lowers("flip")(lambda w, x, axes: w("Slice", x, [-1] * len(axes), [-_END] * len(axes), axes, [-1] * len(axes)))
lowers("repeat")(lambda w, x, counts: w("Tile", w.reshape(x, [1] * (len(counts) - x.rank) + x.shape), counts))
lowers("tril")(lambda w, x, diagonal=0: w("Trilu", x, diagonal, upper=0))
lowers("triu")(lambda w, x, diagonal=0: w("Trilu", x, diagonal, upper=1))


@lowers("transpose.int swapaxes swapdims")
def transpose(w: Writer, x: Value, first: int, second: int) -> Value:
    order = list(range(max(x.rank, 1)))
    order[first], order[second] = order[second], order[first]
    return w("Transpose", x, perm=order) if x.rank > 1 else x


@lowers("slice.Tensor")
def cut(w: Writer, x: Value, axis: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1) -> Value:
    return w("Slice", x, [0 if start is None else start], [_END if end is None else end], [axis], [step])


@lowers("split.Tensor split.sizes split_with_sizes chunk unsafe_chunk unsafe_split.Tensor")
def _split(w: Writer, x: Value, _: Any, axis: int = 0) -> list[Value]:
    return w.several(len(w.result), "Split", x, [part.shape[axis] for part in w.result], axis=axis)


@lowers("cat concat concatenate")
def _concatenate(w: Writer, parts: Sequence[Value], axis: int = 0) -> Value:
    # An empty vector may stand beside tensors of any rank.
    return w("Concat", *(w.cast(part) for part in parts if part.rank == w.result.dim()), axis=axis)


@lowers("stack")
def _stack(w: Writer, parts: Sequence[Value], axis: int = 0) -> Value:
    return w("Concat", *(w("Unsqueeze", w.cast(part), [axis]) for part in parts), axis=axis)


@lowers("repeat_interleave.self_int")
def _repeat_each(w: Writer, x: Value, count: Size, dim: int | None = None, **_: Any) -> Value:
    after = x.rank if dim is None else dim % x.rank + 1
    return w.reshape(w("Expand", w("Unsqueeze", x, [after]), [*x.shape[:after], count, *x.shape[after:]]))


@lowers("pad")
def _pad(w: Writer, x: Value, pads: Sequence[Size], mode: str = "constant", value: float | None = None) -> Value:
    axes = [-1 - i for i in range(len(pads) // 2)]
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return w("Pad", x, [*pads[::2], *pads[1::2]], w.cast(value or 0), axes, mode=mode)


@lowers("slice_scatter")
def _replace_slice(
    w: Writer, x: Value, part: Value, axis: int = 0, start: Size | None = None, end: Size | None = None, step: int = 1
) -> Value:
    if formula_of(step) != 1:
        shape = [-1 if i == axis % x.rank else 1 for i in range(x.rank)]
        places = cut(w, w("Range", 0, x.shape[axis], 1), 0, start, end, step)
        return w("ScatterElements", x, w("Expand", w.reshape(places, shape), part.shape), w.cast(part), axis=axis)
    if formula_of(part.shape[axis]) == 0:
        return x
    before = [] if start is None else [cut(w, x, axis, 0, start)]
    after = [] if end is None else [cut(w, x, axis, end)]
    return w("Concat", *before, w.cast(part), *after, axis=axis)


@lowers("select_scatter")
def _replace_element(w: Writer, x: Value, part: Value, axis: int, index: int) -> Value:
    if not isinstance(index, int):
        raise Error("its index depends on a dynamic size")
    after = [] if index == -1 else [cut(w, x, axis, index + 1)]
    return w("Concat", cut(w, x, axis, 0, index), w("Unsqueeze", w.cast(part), [axis]), *after, axis=axis)


lowers("mT")(lambda w, x: transpose(w, x, -2, -1))
lowers("constant_pad_nd")(lambda w, x, pads, value=0: _pad(w, x, pads, "constant", value))
