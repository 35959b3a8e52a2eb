"""Scatters, sorts and running results, at sizes that take their kernels several rounds."""

import numpy as np
import pytest

import fusible
from models import make_model, normal, save


def integers(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


@pytest.mark.parametrize("shape", [(3, 2500), (700, 5), (0, 4)])
@pytest.mark.parametrize("flags", ["", "<exclusive = 1, reverse = 1>"])
@pytest.mark.parametrize("axis", [0, 1])
def test_cumulative_sum(judge, shape, flags, axis):
    judge(
        f"y = CumSum {flags} (x, axis)",
        {"x": integers(-9, 9, *shape)},
        constants={"axis": np.int64(axis)},
        axes={"x": ["m", "n"]},
    )


def test_a_cumulative_sum_does_linear_work(judge):
    (step,) = judge("y = CumSum(x, axis)", {"x": np.abs(normal(4000))}, constants={"axis": np.int64(0)})
    assert step["flops"] <= 4000


@pytest.mark.parametrize(("length", "count"), [(5, 5), (70, 1), (3000, 50), (1100, 1100)])
@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.int32])
def test_top_k_keeps_ties_in_order(judge, length, count, largest, dtype):
    inputs = {"x": integers(-40, 40, length, 3).astype(dtype)}
    judge(f"values, places = TopK <axis = 0, largest = {largest}> (x, k)", inputs, constants={"k": np.int64([count])})


def test_nan_sorts_last_and_zeros_are_equal(judge):
    x = np.float32([0.0, np.nan, -0.0, -np.inf, np.inf, -np.nan])
    expected = {"values": x[[3, 0, 2, 4, 1, 5]], "places": np.int64([3, 0, 2, 4, 1, 5])}
    judge("values, places = TopK <largest = 0> (x, k)", {"x": x}, constants={"k": np.int64([6])}, expected=expected)


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
@pytest.mark.parametrize(("rows", "width", "count"), [(50, 1, 900), (9, 700, 20), (40000, 3, 600)])
def test_scatter_applies_repeated_indices_in_order(judge, reduction, rows, width, count):
    inputs = {"x": normal(rows, width), "at": integers(-rows, rows, count, 1), "new": normal(count, width, seed=1)}
    judge(f'y = ScatterND <reduction = "{reduction}"> (x, at, new)', inputs)


@pytest.mark.parametrize("index", [4, -5])
def test_a_scatter_out_of_range_is_an_error(tmp_path, device, index):
    inputs = {"x": normal(3, 4), "at": np.int64([[index]]), "new": normal(1, 1)}
    path = save(make_model("y = ScatterElements <axis = 1> (x, at, new)", inputs), tmp_path)
    with pytest.raises(fusible.Error, match="index is out of range"):
        fusible.compile(path, device=device).run(inputs)
