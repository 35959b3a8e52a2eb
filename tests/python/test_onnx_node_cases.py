"""ONNX's own node tests, for the ops that docs/onnx.md lists, through the importer and the reference evaluation."""

import re
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import fusible
from models import save

MANUAL = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
OPS = set(re.findall(r"`([A-Z][A-Za-z]+)`", MANUAL.partition("## Ops")[2].partition("\n#")[0]))
# Opset 25 only adds types to 24, and most cases are written in it.
OPSETS = range(7, 26)
TYPES = {*range(TensorProto.FLOAT, TensorProto.UINT64 + 1), TensorProto.BFLOAT16} - {TensorProto.STRING}

with warnings.catch_warnings(action="ignore"):
    CASES = [
        case
        for case in collect_testcases(None)
        if all(node.op_type in OPS and not node.domain for node in case.model.graph.node)
        and all(
            value.type.tensor_type.elem_type in TYPES for value in [*case.model.graph.input, *case.model.graph.output]
        )
    ]


# These expect the rounding of each step to 16 bits, at a tolerance that is finer than their type. The reference rounds
# once, so they are held to two units in the last place.
ROUNDED_AT_EACH_STEP = re.compile(r"test_attention_.*(_bf16|_causal_fp16$)")
# These expect more than their own nodes give in float64: log(1 + 1e-17) is 0.
BEYOND_THEIR_NODES = re.compile(r"test_logsoftmax_small_log_probability_float64_.*_expanded")


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(tmp_path, case):
    if BEYOND_THEIR_NODES.match(case.name):
        pytest.skip("the expected values are those of the op, not of its expansion")
    for inputs, expected in case.data_sets:
        # The cases pass even shapes and axes as inputs, and those must be known.
        model = onnx.ModelProto()
        model.CopyFrom(case.model)
        for declared, value in zip(model.graph.input, inputs):
            model.graph.initializer.append(numpy_helper.from_array(as_array(value), declared.name))
        try:
            outputs = fusible.reference(save(model, tmp_path), {})
        except fusible.Error as error:
            if model.opset_import[0].version in OPSETS and not re.search("training mode|not float64", str(error)):
                raise
            pytest.skip("refused, as the manual says")
        for declared, right in zip(model.graph.output, map(as_array, expected), strict=True):
            got = outputs[declared.name]
            assert (got.dtype, got.shape) == (right.dtype, right.shape)
            if right.dtype.kind in "biu":
                np.testing.assert_array_equal(got, right)
            else:
                rtol = (
                    2 * float(ml_dtypes.finfo(right.dtype).eps) if ROUNDED_AT_EACH_STEP.match(case.name) else case.rtol
                )
                np.testing.assert_allclose(got.astype(np.float64), right.astype(np.float64), rtol, case.atol)
