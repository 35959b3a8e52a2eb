"""ONNX's own node tests with numeric tensors, through fusible.onnx_backend and through the reference evaluation."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import ml_dtypes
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
# These expect the rounding of each step to 16 bits, at a tolerance that is finer than their type. A fused step rounds
# once, so it is held to two units in the last place.
ROUNDED_AT_EACH_STEP = re.compile(r"test_attention_4d_causal_fp16")
# These expect the rounding errors of NumPy's transform, where the result is 0.
NOISE_AT_ZERO = re.compile(r"test_dft_inverse")
# These expect more than their own nodes give: log(1 + 1e-17) is 0. Only fusion finds the op again.
BEYOND_THEIR_NODES = re.compile(r"test_logsoftmax_small_log_probability_.*_expanded")

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def check(case, run):
    dtype = as_array(case.data_sets[0][1][0]).dtype
    rtol = 2 * float(ml_dtypes.finfo(dtype).eps) if ROUNDED_AT_EACH_STEP.match(case.name) else case.rtol
    atol = 1e-6 if NOISE_AT_ZERO.match(case.name) else case.atol
    for inputs, expected in case.data_sets:
        try:
            with warnings.catch_warnings(action="ignore"):
                outputs = run([as_array(value) for value in inputs])
        except fusible.Error as error:
            if refusal := REFUSALS.search(str(error)):
                pytest.skip(f"refused: {refusal[0]}")
            raise
        Runner.assert_similar_outputs([as_array(value) for value in expected], outputs, rtol, atol)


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


def test_the_backend_runs_one_node_and_knows_its_devices(device):
    node = onnx.helper.make_node("ReduceSum", ["x", "axes"], ["y"], keepdims=0)
    outputs = onnx_backend.run_node(node, [np.float32([[1, 2], [3, 4]]), np.int64([1])], device.upper())
    assert outputs["y"].tolist() == [3, 7]
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:99")


def test_the_manual_lists_the_ops_that_the_code_has():
    subprocess.run([sys.executable, Path(__file__).parents[2] / "scripts/list-ops", "--check"], check=True)
