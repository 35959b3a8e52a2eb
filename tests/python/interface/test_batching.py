"""Requests that run as one batch."""

import numpy as np
import pytest

import fusible
import samples
from fusible._batching import Batcher
from models import Layer, assert_close, save
from samples import sequences


def count_calls(engine, monkeypatch):
    calls, run = [], engine.run
    monkeypatch.setattr(engine, "run", lambda inputs: calls.append(inputs) or run(inputs))
    return calls


def test_requests_of_one_length_share_a_call(engine, lstm, monkeypatch):
    calls = count_calls(engine, monkeypatch)
    inputs = [sequences(batch, steps, seed=batch) for batch, steps in [(1, 5), (2, 9), (3, 5), (4, 9), (1, 5)]]
    for x, outputs in zip(inputs, Batcher(engine).run([{"input": x} for x in inputs]), strict=True):
        lstm.check_named(x, outputs)
    assert [call["input"].shape[:2] for call in calls] == [(5, 5), (6, 9)]


def test_the_batch_need_not_be_the_first_axis(device, tmp_path):
    layer = Layer("GRU", 8, states=True, lengths=True)
    batcher = Batcher(fusible.compile(save(layer.model(), tmp_path), device=device))
    assert batcher.axes == {"x": 1, "h0": 1, "lengths": 0, "y": 2, "h": 1}
    requests = [layer.inputs(4, batch) for batch in (1, 2)]
    for request, outputs in zip(requests, batcher.run(requests), strict=True):
        assert_close(outputs, layer.expected(request))


def test_a_bad_request_fails_alone(device, tmp_path):
    batcher = Batcher(fusible.compile(samples.lookup(tmp_path / "m.onnx"), device=device))
    requests = [{"ids": [1]}, {"ids": [99]}, {"ids": [[1]]}, {"other": [1]}, {"ids": [2, 3]}]
    first, *bad, last = batcher.run([{name: np.array(ids) for name, ids in r.items()} for r in requests])
    for error, cause in zip(bad, ["out of range", "shape", "'other'"], strict=True):
        assert cause in str(error)
    np.testing.assert_equal([first["y"], last["y"]], [samples.TABLE[[1]], samples.TABLE[[2, 3]]])


def test_a_batch_axis_that_is_in_doubt_must_be_given(tmp_path):
    engine = fusible.compile(samples.transpose(tmp_path / "m.onnx"), device="cpu")
    with pytest.raises(fusible.Error, match=r"which axis of 'x' \[n0, n1\]"):
        Batcher(engine)
    with pytest.raises(fusible.Error, match="axis 2 of 'x'"):
        Batcher(engine, {"x": 2})
    assert Batcher(engine, {"x": 0}).axes == {"x": 0, "y": 1}


def test_an_output_without_a_batch_is_refused(tmp_path):
    path = samples.save(tmp_path / "m.onnx", "y = ReduceSum(x)", {"x": np.float32(0)}, axes={"x": ["batch"]})
    with pytest.raises(fusible.Error, match=r"'y' \[1\] has no dynamic batch"):
        Batcher(fusible.compile(path, device="cpu"))
