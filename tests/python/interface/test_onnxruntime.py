"""The execution provider, in real sessions."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper

import stacks
from fusible.onnxruntime import LIBRARY, PROVIDER, add_provider, register
from models import Layer, assert_close, make_model, normal, run_onnxruntime
from samples import TABLE, sequences

pytestmark = pytest.mark.skipif(not LIBRARY.exists(), reason="built without the headers of ONNX Runtime")

CPU = "CPUExecutionProvider"
X = {"x": normal(3, 3)}


def open_session(model, profile=None, **provider_options):
    options = onnxruntime.SessionOptions()
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    add_provider(options, **provider_options)
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


@pytest.fixture
def providers_of(device, tmp_path):
    """Checks each call against ONNX Runtime alone, and returns who ran each node of one."""

    def check(model, *calls):
        session = open_session(model.SerializeToString(), tmp_path / "profile", device=device)
        names = [output.name for output in session.get_outputs()]
        for inputs in calls:
            assert_close(dict(zip(names, session.run(None, inputs))), run_onnxruntime(model, inputs))
        with open(session.end_profiling()) as file:
            providers = [event["args"]["provider"] for event in json.load(file) if "provider" in event["args"]]
        return providers[: len(providers) // len(calls)]

    return check


@pytest.mark.parametrize("op", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_a_recurrent_layer_runs_at_any_shape(providers_of, op, direction):
    layer = Layer(op, 8, direction, states=True, lengths=True)
    assert providers_of(layer.model(), layer.inputs(5, 2), layer.inputs(9, 1)) == [PROVIDER]


def test_exported_models_are_one_node(providers_of, lstm, tmp_path):
    assert providers_of(onnx.load(lstm.path), {"input": sequences(2, 5)}, {"input": sequences(3, 1)}) == [PROVIDER]
    x = normal(2, 7, 64)
    with pytest.warns(Warning):
        torch.onnx.export(
            stacks.encoder(layers=1), (torch.tensor(x),), tmp_path / "m.onnx", input_names=["x"], dynamo=False
        )
    assert providers_of(onnx.load(tmp_path / "m.onnx"), {"x": x}) == [PROVIDER]


def test_an_unsupported_op_stays_with_onnx_runtime(providers_of, capfd):
    model = make_model("a = Tanh(x) d = com.microsoft.Inverse(a) b = Sin(a) y = Mul(b, d)", X)
    assert providers_of(model, X) == [PROVIDER, CPU, PROVIDER]
    assert "1 of 4 nodes are left to other providers: com.microsoft.Inverse is not supported" in capfd.readouterr().err


def test_a_node_that_is_refused_stays_with_onnx_runtime(providers_of):
    inputs = X | {"axes": np.int64([1])}
    assert providers_of(make_model("a = Tanh(x) y = ReduceSum(a, axes)", inputs), inputs) == [PROVIDER, CPU]


def test_a_reshape_by_data_stays_with_onnx_runtime(providers_of):
    inputs = X | {"shape": np.int64([-1, 1])}
    assert providers_of(make_model("a = Tanh(x) y = Reshape(a, shape)", inputs), inputs) == [PROVIDER, CPU]


def test_a_branch_on_data_goes_with_its_bodies(providers_of):
    nodes = """sum = ReduceSum<keepdims=0>(x) positive = Greater(sum, zero) t = Tanh(x)
        y = If(positive) <then_branch = a () => (float[3, 3] p) { p = MatMul(t, w) },
                          else_branch = b () => (float[3, 3] q) { k = Constant<value_float=2.0>() q = Mul(x, k) }>"""
    model = make_model(nodes, X, ["y"], constants={"zero": np.float32(0), "w": normal(3, 3, seed=1)})
    assert providers_of(model, {"x": abs(X["x"])}, {"x": -abs(X["x"])}) == [PROVIDER]


def test_weights_of_4_bits(providers_of):
    model = make_model("w = DequantizeLinear(q, s) y = MatMul(x, w)", X, constants={"s": np.float32(0.5)}, opset=21)
    model.graph.initializer.append(helper.make_tensor("q", TensorProto.INT4, [3, 3], range(-4, 5)))
    assert providers_of(model, X) == [PROVIDER]


def test_an_initializer_that_is_an_input_can_be_overridden(providers_of):
    given = X | {"w": normal(3)}
    assert providers_of(make_model("y = Add(x, w)", given, constants={"w": normal(3, seed=1)}), X, given) == [PROVIDER]


def test_an_error_reaches_the_caller_and_the_session_goes_on(device):
    model = make_model("y = Gather(table, ids)", {"ids": np.int64([0, 0])}, constants={"table": TABLE})
    session = open_session(model.SerializeToString(), device=device)
    with pytest.raises(Exception, match="fusible: an index is out of range"):
        session.run(None, {"ids": np.int64([0, 4])})
    np.testing.assert_array_equal(session.run(None, {"ids": np.int64([3, 1])})[0], TABLE[[3, 1]])


@pytest.mark.parametrize("options", [{"speed": "high"}, {"precision": "half"}, {"device": "tpu"}], ids=str)
def test_a_bad_option_is_refused(lstm, options):
    with pytest.raises(Exception, match=r"fusible: there is no \w+ '(speed|half|tpu)'"):
        open_session(lstm.path, **options)


def test_threads_share_a_session_that_names_the_provider(lstm, device):
    register()
    session = onnxruntime.InferenceSession(lstm.path, providers=[(PROVIDER, {"device": device}), CPU])
    assert session.get_providers() == [PROVIDER, CPU]
    inputs = [sequences(1 + seed % 3, 4, seed=seed) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, pool.map(lambda x: session.run(None, {"input": x}), inputs)):
            lstm.check(x, outputs)
