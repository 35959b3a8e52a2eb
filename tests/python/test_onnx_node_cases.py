"""ONNX's own node tests with numeric tensors, through fusible.onnx_backend and through the reference evaluation."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner

import fusible
from fusible import onnx_backend
from models import save

with warnings.catch_warnings(action="ignore"):
    CASES = [
        case
        for case in collect_testcases(None)
        if all(
            value.type.tensor_type.elem_type not in (TensorProto.UNDEFINED, TensorProto.STRING)
            for value in [*case.model.graph.input, *case.model.graph.output]
        )
    ]

# The only refusals that a case may get, each of which names an op, a type or a mode.
REFUSALS = re.compile(
    r"unsupported ops: (ai\.onnx\.(ml|preview)|DequantizePacked|ImageDecoder|TfIdfVectorizer)"
    r"|does not run (Bernoulli|RandomUniformLike)|training mode|the oldest that is supported is 7"
    r"|\(RoiAlign\): the attribute 'mode'"
)
# Some of these values are NumPy's rounding error, 1.9e-7 where the result is 0, which is beyond the suite's tolerance.
# So the transform is done again in float64.
NOISE_AT_ZERO = re.compile(r"test_dft_inverse")
# The reference evaluates node by node, and these expect what only fusion gives: log(1 + 1e-17) above 0, and
# probabilities that are not rounded to float16.
BEYOND_THEIR_NODES = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded|test_attention_4d_causal_fp16$")

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def invert_exactly(x):
    signal = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([signal.real, signal.imag], -1).astype(x.dtype)


def check(case, run):
    for inputs, given in case.data_sets:
        expected = [invert_exactly(inputs[0])] if NOISE_AT_ZERO.match(case.name) else given
        try:
            with warnings.catch_warnings(action="ignore"):
                outputs = run([as_array(value) for value in inputs])
        except fusible.Error as error:
            if refusal := REFUSALS.search(str(error)):
                pytest.skip(f"refused: {refusal[0]}")
            raise
        Runner.assert_similar_outputs([as_array(value) for value in expected], outputs, case.rtol, case.atol)


@each_case
def test_backend(device, case):
    check(case, lambda inputs: onnx_backend.run_model(case.model, inputs, device.upper()))


@each_case
def test_reference(tmp_path, case):
    def run(inputs):
        onnx_backend.refuse_random_ops(case.model)
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for declared, value in zip(model.graph.input, inputs):
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
        outputs = fusible.reference(save(model, tmp_path), {})
        return [outputs[declared.name] for declared in model.graph.output]

    if BEYOND_THEIR_NODES.match(case.name):
        pytest.skip("the expected values do not follow from the nodes")
    check(case, run)


def test_onnxs_own_spelling_of_attention_is_one_step(tmp_path):
    [case] = [case for case in CASES if case.name == "test_attention_4d_attn_mask_expanded"]
    kinds = [step["kind"] for step in fusible.explain(save(case.model, tmp_path), target="h100").to_dict()["steps"]]
    assert (kinds.count("attention"), kinds.count("gemm")) == (1, 0)


def test_the_backend_runs_one_node_and_knows_its_devices(device):
    node = onnx.helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    outputs = onnx_backend.run_node(node, [np.float32([[1, 2], [3, 4]]), np.int64([1])], device.upper())
    assert outputs["y"].tolist() == [3, 7]
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:99")


def test_the_manual_lists_the_ops_that_the_code_has():
    subprocess.run([sys.executable, Path(__file__).parents[2] / "scripts/list-ops", "--check"], check=True)
