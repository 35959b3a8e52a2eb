"""The element types of quantized tensors, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import fusible
from models import make_model, save

E2M1, E4M3, E5M2 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
E8M0 = ml_dtypes.float8_e8m0fnu


def every_code(dtype):
    return np.arange(16 if dtype in (E2M1, ml_dtypes.int4, ml_dtypes.uint4) else 256, dtype=np.uint8).view(dtype)


@pytest.fixture
def cast(tmp_path, device):
    """The results of a Cast in an engine and in the reference."""

    def run(x, dtype, **attributes):
        node = helper.make_node("Cast", ["x"], ["y"], to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), **attributes)
        path = save(make_model([node], {"x": x}, opset=24), tmp_path)
        return fusible.compile(path, device=device).run({"x": x})["y"], fusible.reference(path, {"x": x})["y"]

    return run


@pytest.mark.parametrize("dtype", [E2M1, E4M3, E5M2, E8M0, ml_dtypes.int4, ml_dtypes.uint4])
def test_every_code_has_its_value(cast, dtype):
    codes = every_code(dtype)
    for values in cast(codes, np.float32):
        np.testing.assert_array_equal(values, codes.astype(np.float32))


@pytest.mark.parametrize("dtype", [E2M1, E4M3, E5M2])
def test_floats_round_to_the_nearest_even_code_and_saturate(cast, dtype):
    grid = every_code(dtype).astype(np.float32)
    grid = np.sort(grid[np.isfinite(grid)])
    ties = (grid[1:] + grid[:-1]) / 2
    beyond = np.float32([1.1 * grid[-1], 3e38, np.inf, 1e-40])
    x = np.concatenate([grid, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), beyond, -beyond])
    for codes in cast(x, dtype):
        np.testing.assert_array_equal(codes.view(np.uint8), x.clip(grid[0], grid[-1]).astype(dtype).view(np.uint8))


def test_a_scale_rounds_up_to_a_power_of_two(cast):
    powers = every_code(E8M0).astype(np.float32)
    x = np.concatenate([powers, np.nextafter(powers[:254], np.inf), np.float32([0, np.inf])])
    for codes in cast(x, E8M0):
        np.testing.assert_array_equal(codes.view(np.uint8), [*range(256), *range(1, 255), 0, 254])
