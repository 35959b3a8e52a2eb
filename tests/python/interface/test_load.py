"""One engine under many threads, streams and calls."""

import ctypes
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import fusible
import samples
import stacks
from models import Layer, normal, save
from samples import sequences


@pytest.fixture(scope="module", params=["lstm", "mlp", "encoder"])
def batched(request, lstm, device, tmp_path_factory):
    """An engine whose first input and output have the batch first, and the shape of a row of that input."""
    if request.param == "lstm":
        return fusible.compile(lstm.path, device=device, shapes={"input": (8, 9, 13)}), (9, 13)
    if request.param == "mlp":
        path = stacks.mlp(tmp_path_factory.mktemp("mlp") / "m.onnx", [301, 517, 10])
        return fusible.compile(path, device=device), (301,)
    example, dynamic = torch.zeros(3, 11, 64), [{0: torch.export.Dim.DYNAMIC}]
    return fusible.compile(stacks.encoder(layers=1), (example,), dynamic_shapes=dynamic, device=device), (11, 64)


def first_output(engine, x):
    return next(iter(engine.run({engine.inputs[0].name: x}).values()))


def test_sixteen_threads_get_the_bits_of_one(batched):
    engine, row = batched
    inputs = [normal(5 + seed % 4, *row, seed=seed) for seed in range(64)]
    alone = [first_output(engine, x) for x in inputs]
    with ThreadPoolExecutor(16) as pool:
        np.testing.assert_equal(list(pool.map(lambda x: first_output(engine, x), 4 * inputs)), 4 * alone)


@pytest.mark.parametrize("batch", [2, 7, 37])
def test_equal_rows_give_equal_outputs(batched, batch):
    engine, row = batched
    output = first_output(engine, np.repeat(normal(1, *row), batch, axis=0))
    np.testing.assert_array_equal(output, np.repeat(output[:1], batch, axis=0))


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [256, 1024])
def test_persistent_kernels_on_many_streams_give_the_bits_of_one(tmp_path, hidden):
    """Their blocks wait for each other, within a cluster or across the whole chip."""
    layer = Layer("LSTM", hidden)
    x = torch.tensor(layer.inputs(100, 16)["x"], device="cuda")
    engine = fusible.compile(save(layer.model(), tmp_path), device="cuda", shapes={"x": x.shape})
    alone = engine(x)[0]
    torch.cuda.synchronize()

    def agrees(stream):
        with torch.cuda.stream(stream):
            return all(torch.equal(output, alone) for output in [engine(x)[0] for _ in range(10)])

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(agrees, [torch.cuda.Stream() for _ in range(16)]))
    engine.synchronize()


class MallocInfo(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


def bytes_in_use(device):
    """On the host, by malloc's own count, and on the GPU, by the driver's."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    heap = mallinfo()
    free, total = torch.cuda.mem_get_info() if device == "cuda" else (0, 0)
    return np.array([heap.uordblks + heap.hblkhd, total - free])


@pytest.mark.parametrize("calls", [10_000, pytest.param(1_000_000, marks=pytest.mark.large)])
def test_calls_with_changing_shapes_leak_nothing(device, tmp_path, calls):
    """There are more shapes than a context keeps, so each call binds one anew."""
    shapes = {"input": {"min": (1, 1, 13), "opt": (4, 4, 13), "max": (10, 10, 13)}}
    engine = fusible.compile(samples.Lstm(tmp_path / "m.onnx", hidden=4).path, device=device, shapes=shapes)
    arrays = [sequences(batch, steps) for batch in range(1, 11) for steps in range(1, 11)]
    inputs = itertools.cycle([given for x in arrays for given in (x, torch.tensor(x, device=device))])

    def use_after(count):
        for x in itertools.islice(inputs, count):
            engine(x)
        engine.synchronize()
        return bytes_in_use(device)

    warm = use_after(2000)
    # A leak of malloc's least block in each call would be 32 bytes a call.
    assert all(use_after(calls) - warm < 100_000)
