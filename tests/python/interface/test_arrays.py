"""Arrays of each kind and layout. PyTorch's are on the engine's device."""

import gc

import ml_dtypes
import numpy as np
import pytest
import torch

import fusible
import samples
from fusible import _arrays
from samples import assert_names, sequences

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


class Foreign:
    """A tensor of a framework that offers only DLPack's Python protocol."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def from_dlpack(producer):
    """fusible finds this in the module of the tensor's type."""
    return Foreign(torch.from_dlpack(producer))


def read_only(x):
    x.flags.writeable = False
    return x


NUMPY_LAYOUTS = {
    "column-major": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "big-endian": lambda x: x.astype(">f4"),
    "misaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "read-only": read_only,
}


@pytest.mark.parametrize("layout", NUMPY_LAYOUTS.values(), ids=NUMPY_LAYOUTS)
def test_numpy_arrays_of_any_layout_give_numpy_arrays(engine, lstm, layout):
    x = sequences(3, 7)
    outputs = engine(layout(x.copy()))
    assert all(type(output) is np.ndarray and output.flags.writeable for output in outputs)
    lstm.check(x, outputs)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16"])
def test_other_floats_give_the_result_of_float32(engine, device, dtype):
    x = sequences(30, 7).astype(dtype)
    clean = engine(x.astype(np.float32))
    np.testing.assert_equal(engine(x), clean)
    tensor = torch.tensor(x.astype(np.float64), device=device).to(getattr(torch, dtype))
    np.testing.assert_equal([output.cpu().numpy() for output in engine(tensor)], clean)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.uint64, ">i2", bool])
def test_other_integers_give_the_result_of_int64(device, tmp_path, dtype):
    engine = fusible.compile(samples.lookup(tmp_path / "m.onnx"), device=device)
    np.testing.assert_array_equal(engine(np.array([1, 0, 1], dtype)), samples.TABLE[[1, 0, 1]])


@pytest.mark.parametrize(
    ("taken", "fitting", "refused"),
    [
        (np.int32, np.int64([-(2**31), 2**31 - 1]), np.int64([0, 2**31])),
        (np.int64, np.uint64([0, 2**63 - 1]), np.uint64([0, 2**63])),
        (np.uint8, np.int8([0, 127]), np.int8([0, -1])),
        (bool, np.int64([0, 1]), np.int64([1, 2])),
        (np.float16, np.float32([-65504, np.inf, np.nan, 1e-30]), np.float32([1, 70000])),
    ],
)
def test_a_value_that_the_models_type_cannot_hold_is_refused(device, tmp_path, taken, fitting, refused):
    engine = fusible.compile(samples.transpose(tmp_path / "m.onnx", taken, rank=1), device=device)
    np.testing.assert_array_equal(engine(fitting), fitting.astype(taken), strict=True)
    with pytest.raises(fusible.Error, match=rf"'x' is {refused.dtype}.* its value {int(refused[1])} does not fit"):
        engine(refused)


def test_floats_are_not_taken_for_indices(tmp_path):
    with pytest.raises(fusible.Error, match="'ids' is float64, but the model takes int64"):
        fusible.compile(samples.lookup(tmp_path / "m.onnx"), device="cpu")(np.array([1.0]))


def test_an_empty_batch_gives_empty_outputs(engine, lstm, device):
    assert [output.shape for output in engine(sequences(0, 7))] == [(0, 7, 64), (4, 0, 32), (4, 0, 32)]
    assert engine(torch.zeros(0, 7, samples.FEATURES, device=device))[0].shape == (0, 7, 64)
    lstm.check(sequences(2, 3), engine(sequences(2, 3)))


def shifted(elements):
    """A dense view that starts this far into an allocation."""
    return lambda x: torch.cat([x.new_zeros(elements), x.flatten()])[elements:].view(x.shape)


TORCH_LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "expanded": lambda x: x[:1].expand_as(x),
    "shifted by 1": shifted(1),
    "shifted by 2": shifted(2),
    "parameter": torch.nn.Parameter,
}


@pytest.mark.parametrize("layout", TORCH_LAYOUTS.values(), ids=TORCH_LAYOUTS)
def test_torch_tensors_of_any_layout_give_torch_tensors(engine, lstm, device, layout):
    x = layout(torch.tensor(sequences(3, 7), device=device))
    outputs = engine(x)
    assert all(type(output) is torch.Tensor and output.device == x.device for output in outputs)
    lstm.check(x.detach(), outputs)


def test_a_view_need_not_have_the_alignment_that_its_rows_suggest(device, tmp_path):
    lstm = samples.Lstm(tmp_path / "m.onnx", features=64)
    engine = fusible.compile(lstm.path, device=device, shapes={"input": (8, 20, 64)})
    for elements in (0, 1, 0, 2, 4):
        x = shifted(elements)(torch.tensor(sequences(8, 20, 64, seed=elements), device=device))
        lstm.check(x, engine(x))


@pytest.mark.parametrize("name", DTYPES)
def test_each_type_comes_back_as_itself(device, tmp_path, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    engine = fusible.compile(samples.transpose(tmp_path / "m.onnx", dtype), device=device)
    array = np.arange(6).reshape(2, 3).astype(dtype)
    np.testing.assert_array_equal(engine(array), array.T, strict=True)
    tensor = torch.arange(6, device=device).view(2, 3).to(getattr(torch, name))
    torch.testing.assert_close(engine(tensor), tensor.T, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_scalars_and_empty_arrays(device, tmp_path, shape):
    engine = fusible.compile(samples.transpose(tmp_path / "m.onnx", rank=len(shape)), device=device)
    array = np.full(shape, 7, np.float32)
    np.testing.assert_array_equal(engine(array), array.T, strict=True)
    torch.testing.assert_close(engine(torch.tensor(array, device=device)), torch.tensor(array.T, device=device))


def test_another_frameworks_tensors_come_back_as_its_own(engine, lstm, device):
    x = torch.tensor(sequences(3, 7), device=device)
    outputs = [output.tensor for output in engine(Foreign(x))]
    assert all(output.device == x.device for output in outputs)
    lstm.check(x, outputs)


def test_kinds_may_be_mixed(device, tmp_path):
    engine = fusible.compile(samples.difference(tmp_path / "m.onnx"), device=device)
    b = torch.ones(1, 3, device=device)
    torch.testing.assert_close(engine(np.float32([[5, 6, 7]]), b), b.new_tensor([[4, 5, 6]]))


def test_dense_arrays_are_borrowed_and_not_copied(device):
    array, tensor = sequences(3, 7), torch.zeros(3, 7, device=device)
    assert np.shares_memory(_arrays.to_numpy(_arrays.borrow("x", array)), array)
    assert torch.from_dlpack(_arrays.borrow("x", Foreign(tensor)).to_dlpack()).data_ptr() == tensor.data_ptr()


def test_dense_torch_tensors_are_used_in_place(engine, lstm, device, monkeypatch):
    monkeypatch.delattr(fusible.Engine, "_convert_and_run")
    x = torch.tensor(sequences(3, 7), device=device)
    lstm.check(x, engine(x))
    lstm.check_named(x, engine.run({"input": x}))


def test_outputs_outlive_their_engine(lstm, device):
    x = sequences(3, 7)
    results = [fusible.compile(lstm.path, device=device)(given) for given in (x, torch.tensor(x, device=device))]
    gc.collect()
    for outputs in results:
        lstm.check(x, outputs)


@pytest.mark.parametrize(
    ("convert", "words"),
    [
        (torch.Tensor.int, ["'input'", "int32", "float32"]),
        (lambda x: x[..., :12].contiguous(), ["'input'", "[3, 7, 12]"]),
        (lambda x: x.to(torch.complex64), ["'input'", "not supported"]),
        (lambda x: x.to("meta"), ["'input'"]),
        (torch.Tensor.to_sparse, ["'input'"]),
    ],
    ids=["type", "shape", "complex", "meta", "sparse"],
)
def test_a_bad_tensor_is_refused(engine, device, convert, words):
    with pytest.raises(fusible.Error) as error:
        engine(convert(torch.tensor(sequences(3, 7), device=device)))
    assert_names(error.value, words)
