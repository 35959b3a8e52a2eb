"""Makes ONNX models for tests, and judges results."""

import os
from dataclasses import dataclass, field, replace

# Otherwise ONNX Runtime reports to its makers, from the moment that it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

BFLOAT16 = ml_dtypes.bfloat16
# The largest relative error, in the L2 norm. By default a float32 product may round its operands to 11 bits.
TOLERANCES = {"float32": 2e-3, "float16": 5e-3, "bfloat16": 3e-2}
STRICT_TOLERANCE = 1e-5


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def make_model(nodes, inputs, outputs=None, *, constants=None, axes=None, opset=20):
    """A model from nodes in ONNX's text syntax, or a list of them, and examples of its inputs.

    `axes` gives the declared shapes of dynamic inputs. By default the outputs are the values that no node reads.
    """
    if isinstance(nodes, str):
        nodes = onnx.parser.parse_graph(f"nodes () => () {{ {nodes} }}").node
    read = {name for node in nodes for name in node.input}
    outputs = outputs or [name for node in nodes for name in node.output if name and name not in read]
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(value.dtype), (axes or {}).get(name, value.shape)
            )
            for name, value in inputs.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    opsets = {"": opset} | {node.domain: 1 for node in nodes if node.domain == "com.microsoft"}
    return helper.make_model(
        graph, ir_version=10, opset_imports=[helper.make_opsetid(*item) for item in opsets.items()]
    )


def save(model, folder, **options):
    path = folder / "model.onnx"
    onnx.save(model, path, **options)
    return path


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs)))


def assert_close(outputs, expected, tolerance=None):
    """Types, shapes, integers, infinities and NaNs must be equal. The default tolerance is that of the type."""
    assert outputs.keys() == expected.keys(), f"the outputs are {list(outputs)}"
    for name, right in expected.items():
        got = outputs[name]
        assert (got.dtype, got.shape) == (right.dtype, right.shape), f"{name} is {got.dtype}{got.shape}"
        if right.dtype.kind in "biu":
            np.testing.assert_array_equal(got, right, err_msg=name)
            continue
        limit = tolerance or TOLERANCES[right.dtype.name]
        got, right = got.astype(np.float64), right.astype(np.float64)
        finite = np.isfinite(right)
        np.testing.assert_array_equal(got[~finite], right[~finite], err_msg=name)
        error = np.linalg.norm(got[finite] - right[finite]) / (np.linalg.norm(right[finite]) or 1)
        assert error <= limit, f"{name} of shape {right.shape} is off by {error:.2e}"


@dataclass(frozen=True)
class Layer:
    """One LSTM, GRU or RNN node with random weights, for any number of steps and any batch."""

    op: str
    hidden: int
    direction: str = "forward"
    features: int = 13
    bias: bool = True
    states: bool = False
    lengths: bool = False
    peepholes: bool = False
    weights_are_inputs: bool = False
    batch_first: bool = False
    dtype: type = np.float32
    attributes: dict = field(default_factory=dict)

    def __str__(self):
        flags = [name for name in ("states", "lengths", "peepholes", "batch_first") if getattr(self, name)]
        attributes = [f"{name}={value}" for name, value in self.attributes.items() if not isinstance(value, list)]
        return "-".join([f"{self.op}{self.hidden}", self.direction, np.dtype(self.dtype).name, *flags, *attributes])

    @property
    def directions(self):
        return 2 if self.direction == "bidirectional" else 1

    @property
    def state_names(self):
        return ["h", "c"] if self.op == "LSTM" else ["h"]

    def weights(self):
        rows = {"LSTM": 4, "GRU": 3, "RNN": 1}[self.op] * self.hidden
        weights = {
            "W": normal(self.directions, rows, self.features, seed=1) / np.sqrt(self.features),
            "R": normal(self.directions, rows, self.hidden, seed=2) * 0.6 / np.sqrt(self.hidden),
        }
        if self.bias:
            weights["B"] = normal(self.directions, 2 * rows, seed=3) * 0.3
        if self.peepholes:
            weights["P"] = normal(self.directions, 3 * self.hidden, seed=4) * 0.5
        return {name: value.astype(self.dtype) for name, value in weights.items()}

    def inputs(self, steps, batch):
        inputs = {"x": normal(steps, batch, self.features, dtype=self.dtype)}
        for seed, name in enumerate(self.state_names if self.states else []):
            inputs[f"{name}0"] = normal(self.directions, batch, self.hidden, dtype=self.dtype, seed=seed + 5)
        inputs = self._swap_if_batch_first(inputs)
        if self.lengths:
            inputs["lengths"] = np.resize(np.int32([steps, steps // 2, 0, 1, steps - 1]), batch)
        return inputs | (self.weights() if self.weights_are_inputs else {})

    def model(self, **weights):
        """`weights` replace the random ones."""
        inputs, weights = self.inputs(1, 1), self.weights() | weights
        order = ["x", "W", "R", "B", "lengths", "h0"] + (["c0", "P"] if self.op == "LSTM" else [])
        node = helper.make_node(
            self.op,
            [name if name in inputs | weights else "" for name in order],
            ["y", *self.state_names],
            name="layer",
            hidden_size=self.hidden,
            direction=self.direction,
            layout=int(self.batch_first),
            **self.attributes,
        )
        x, state = ["steps", "batch"], [self.directions, "batch"]
        if self.batch_first:
            x, state = x[::-1], state[::-1]
        axes = {
            "x": [*x, self.features],
            "lengths": ["batch"],
            "h0": [*state, self.hidden],
            "c0": [*state, self.hidden],
        }
        return make_model([node], inputs, constants={} if self.weights_are_inputs else weights, axes=axes, opset=22)

    def expected(self, inputs, **weights):
        """By ONNX Runtime, which needs a twin of the layer in float32 with the steps first."""
        twin = replace(self, dtype=np.float32, batch_first=False, weights_are_inputs=True)
        given = self.weights() | weights | self._swap_if_batch_first(inputs)
        given = {name: value if name == "lengths" else value.astype(np.float32) for name, value in given.items()}
        outputs = self._swap_if_batch_first(run_onnxruntime(twin.model(), given))
        if self.batch_first:
            outputs["y"] = outputs["y"].transpose(2, 0, 1, 3)
        return {name: value.astype(self.dtype) for name, value in outputs.items()}

    def _swap_if_batch_first(self, arrays):
        swapped = {"x", "h0", "c0", "h", "c"} if self.batch_first else set()
        return {name: value.swapaxes(0, 1) if name in swapped else value for name, value in arrays.items()}
