"""Complex tensors, as in rotary embeddings and spectrograms. Each is a pair of real ones, and stays inside a module."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from fusible._core import Error
from fusible._torch.table.registry import LOWERINGS, Lowering, lowers, ops_named
from fusible._torch.writer import Size, Value, Writer

# They do the same to both parts, of their first argument or of their first two.
_LAYOUTS = "view _unsafe_view reshape view_as reshape_as flatten.using_ints unflatten.int unsqueeze squeeze squeeze.dim"
_LAYOUTS += " squeeze.dims expand expand_as permute t transpose.int select.int slice.Tensor flip repeat cat stack"
_LAYOUTS += " index.Tensor index_select gather embedding alias clone contiguous detach detach_ lift_fresh_copy"
_LAYOUTS += " resolve_conj resolve_neg _to_copy to.dtype to.dtype_layout to.device type_as neg sum.dim_IntList mean.dim"
_IN_PARTS = dict.fromkeys(ops_named(_LAYOUTS), 1) | dict.fromkeys(ops_named("add.Tensor sub.Tensor"), 2)


@dataclass(frozen=True)
class Pair:
    real: Any
    imag: Any


def has_complex(values: Any) -> bool:
    return any(isinstance(x, torch.Tensor) and x.is_complex() for x in pytree.tree_leaves(values))


def real_like(traced: torch.Tensor) -> torch.Tensor:
    return traced.new_empty(traced.shape, dtype=traced.dtype.to_real() if traced.is_complex() else None)


def _parts(w: Writer, x: Any) -> Pair:
    if isinstance(x, list | tuple):
        pairs = [_parts(w, item) for item in x]
        return Pair([pair.real for pair in pairs], [pair.imag for pair in pairs])
    if isinstance(x, Value):
        return Pair(x, Value(w.full(x.shape, 0, x.dtype).name, x.traced))
    return Pair(x.real, x.imag) if isinstance(x, Pair | complex) else Pair(x, 0)


def _in_parts(op: Any, w: Writer, *args: Any, **kwargs: Any) -> Pair:
    pairs, rest = [_parts(w, x) for x in args[: _IN_PARTS[op]]], args[_IN_PARTS[op] :]
    if any(isinstance(x, complex) for x in (*rest, *kwargs.values())):
        raise Error("a complex factor is not supported")
    return Pair(*(LOWERINGS[op](w, *(getattr(x, part) for x in pairs), *rest, **kwargs) for part in ("real", "imag")))


def _multiply(w: Writer, a: Any, b: Any) -> Pair:
    def times(x: Any, y: Any) -> Value:
        return w("Mul", w.cast(x), w.cast(y))

    a, b = (a, b) if isinstance(a, Pair | complex) else (b, a)
    if not isinstance(b, Pair | complex):
        return Pair(times(a.real, b), times(a.imag, b))
    real = w("Sub", times(a.real, b.real), times(a.imag, b.imag))
    return Pair(real, w("Add", times(a.real, b.imag), times(a.imag, b.real)))


def _squared_size(w: Writer, x: Pair) -> Value:
    return w("Add", *(w("Mul", w.cast(part), w.cast(part)) for part in (x.real, x.imag)))


def _divide(w: Writer, a: Any, b: Any) -> Pair:
    if isinstance(b, Pair | complex):
        a, b = _multiply(w, a, _conjugate(w, _parts(w, b))), _squared_size(w, _parts(w, b))
    return Pair(w("Div", w.cast(a.real), w.cast(b)), w("Div", w.cast(a.imag), w.cast(b)))


def _conjugate(w: Writer, x: Pair) -> Pair:
    return Pair(x.real, w("Neg", w.cast(x.imag)))


@lowers("polar")
def _polar(w: Writer, size: Value, angle: Value) -> Pair:
    return Pair(w("Mul", size, w("Cos", angle)), w("Mul", size, w("Sin", angle)))


@lowers("view_as_complex")
def split(w: Writer, x: Value) -> Pair:
    return Pair(w("Gather", x, 0, axis=-1), w("Gather", x, 1, axis=-1))


@lowers("view_as_real")
def _join(w: Writer, x: Pair) -> Value:
    return w("Concat", w("Unsqueeze", x.real, [-1]), w("Unsqueeze", x.imag, [-1]), axis=-1)


def _transform(w: Writer, x: Value, axes: Sequence[int], sizes: Sequence[Size], norm: int, **how: bool) -> Value:
    """`norm` is the power of the count's root that divides the result. Only the last axis can be one-sided."""
    steps = [(axis, size, how["onesided"] and axis == axes[-1]) for axis, size in zip(axes, sizes)]
    for axis, size, is_half in steps if how["inverse"] else reversed(steps):
        x = w("DFT", x, size, axis, inverse=how["inverse"], onesided=is_half)
    power = how["inverse"] - norm / 2  # ONNX's inverse divides by the count.
    return w("Mul", x, w("Pow", w.cast(math.prod(sizes)), w.cast(power))) if power else x


@lowers("_fft_r2c")
def _from_reals(w: Writer, x: Value, axes: Sequence[int], norm: int, onesided: bool) -> Pair:
    sizes = [x.shape[axis] for axis in axes]
    return split(w, _transform(w, w("Unsqueeze", x, [-1]), axes, sizes, norm, inverse=False, onesided=onesided))


@lowers("_fft_c2c")
def _between_pairs(w: Writer, x: Pair, axes: Sequence[int], norm: int, forward: bool) -> Pair:
    sizes = [w.result.shape[axis] for axis in axes]
    return split(w, _transform(w, _join(w, x), axes, sizes, norm, inverse=not forward, onesided=False))


@lowers("_fft_c2r")
def _to_reals(w: Writer, x: Pair, axes: Sequence[int], norm: int, _: Size) -> Value:
    sizes = [w.result.shape[axis] for axis in axes]
    return w("Squeeze", _transform(w, _join(w, x), axes, sizes, norm, inverse=True, onesided=True), [-1])


lowers("complex")(lambda w, *parts: Pair(*(w.full(w.result.shape, part) for part in parts)))
lowers("_conj _conj_physical")(lambda w, x: _conjugate(w, x) if isinstance(x, Pair) else x)

_OWN = "polar view_as_complex view_as_real _fft_r2c _fft_c2c _fft_c2r complex _conj _conj_physical"
_FORMULAS: dict[Any, Lowering] = {op: LOWERINGS[op] for op in ops_named(_OWN)}
_FORMULAS |= dict.fromkeys(ops_named("mul.Tensor mul.Scalar"), _multiply)
_FORMULAS |= dict.fromkeys(ops_named("div.Tensor div.Scalar"), _divide)
_FORMULAS[torch.ops.aten.abs.default] = lambda w, x: w("Sqrt", _squared_size(w, x))
_FORMULAS[torch.ops.aten.exp.default] = lambda w, x: _polar(w, w("Exp", x.real), x.imag)


def lower(op: Any, w: Writer, *args: Any, **kwargs: Any) -> Any:
    """For an op of the table that takes or gives complex tensors."""
    if op not in _FORMULAS and op not in _IN_PARTS:
        raise Error("it is not supported for complex numbers")
    traced, w.result = w.result, real_like(w.result)
    result = _FORMULAS[op](w, *args, **kwargs) if op in _FORMULAS else _in_parts(op, w, *args, **kwargs)
    if traced.is_complex():
        return Pair(w.learn(result.real, w.result), w.learn(result.imag, w.result))
    if isinstance(result, Pair) and traced.dtype == torch.bool:
        return w("Or", result.real, result.imag)
    return result.real if isinstance(result, Pair) else result
