"""The modes of `interpolate`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fusible._core import Error
from fusible._torch.table.registry import lowers
from fusible._torch.writer import Value, Writer, formula_of

Factors = Sequence[float] | None


def _resize(w: Writer, x: Value, factors: Factors, **options: Any) -> Value:
    scales = None if factors is None else w.constant([1.0, 1.0, *factors], torch.float32)
    return w("Resize", x, None, scales, None if scales else list(w.result.shape), **options)


def _changing(w: Writer, x: Value, factors: Factors) -> Factors:
    """PyTorch copies an axis that keeps its size, whatever its factor."""
    sizes = zip(factors or (), x.shape[2:], w.result.shape[2:])
    return factors and [1.0 if formula_of(old) == formula_of(new) else factor for factor, old, new in sizes]


def _nearest(shift: float, w: Writer, x: Value, _: Any, factors: Factors) -> Value:
    """Resize divides by the factor where PyTorch multiplies by its inverse, and so may pick the neighbour."""
    factors = factors if shift else _changing(w, x, factors)
    pairs = list(zip(x.shape[2:], w.result.shape[2:]))
    ratios = factors or [formula_of(new) / formula_of(old) for old, new in pairs]
    if all(ratio in (1, 2, 4, 8, 16) for ratio in ratios):
        options = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return _resize(w, x, [float(ratio) for ratio in ratios], **options)
    real = partial(w.cast, dtype=torch.float32)
    for i, (old, new) in enumerate(pairs):
        step = real(1 / factors[i]) if factors else w("Div", real(old), real(new))
        places = w("Mul", w("Add", real(w("Range", 0, new, 1)), real(shift)), step)
        x = w("Gather", x, w("Min", w.cast(places, torch.int64), old - 1), axis=i + 2)
    return x


def _interpolate(mode: str, w: Writer, x: Value, _: Any, align_corners: bool, factors: Factors) -> Value:
    factors = None if align_corners else _changing(w, x, factors) if mode == "linear" else factors
    grid = "align_corners" if align_corners else "half_pixel"
    return _resize(w, x, factors, mode=mode, coordinate_transformation_mode=grid)


def _antialias(mode: str, w: Writer, x: Value, _: Any, align_corners: bool, factors: Factors) -> Value:
    if align_corners:
        raise Error("align_corners is not supported")
    return _resize(w, x, _changing(w, x, factors), mode=mode, antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)


lowers("upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec")(partial(_nearest, 0.0))
lowers(" ".join(f"_upsample_nearest_exact{axes}d.vec" for axes in (1, 2, 3)))(partial(_nearest, 0.5))
lowers("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")(partial(_interpolate, "linear"))
lowers("upsample_bicubic2d.vec")(partial(_interpolate, "cubic"))
lowers("_upsample_bilinear2d_aa.vec")(partial(_antialias, "linear"))
lowers("_upsample_bicubic2d_aa.vec")(partial(_antialias, "cubic"))


@lowers("grid_sampler grid_sampler_2d grid_sampler_3d")
def _sample(w: Writer, x: Value, grid: Value, mode: int, padding: int, align_corners: bool) -> Value:
    options = {"mode": ("linear", "nearest", "cubic")[mode], "padding_mode": ("zeros", "border", "reflection")[padding]}
    return w("GridSample", w.cast(x), w.cast(grid), align_corners=align_corners, **options)
