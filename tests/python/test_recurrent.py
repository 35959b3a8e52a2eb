"""LSTM, GRU and RNN nodes on the device, judged by ONNX Runtime."""

import numpy as np
import pytest

import fusible
from models import (
    BFLOAT16,
    STRICT_TOLERANCE,
    TOLERANCES,
    Layer,
    assert_close,
    make_model,
    normal,
    run_onnxruntime,
    save,
)

BOTH = "bidirectional"
RESET_AFTER = {"linear_before_reset": 1}
# Steps and batch. The batches fill tiles of 8 and 16 sequences partly, and need several.
SHAPES = [(1, 1), (9, 3), (6, 37)]


@pytest.fixture
def build(tmp_path, device):
    return lambda model, **options: fusible.compile(save(model, tmp_path), device=device, **options)


@pytest.fixture
def check(build):
    def check_layer(layer, shapes=SHAPES, tolerance=None, **options):
        engine = build(layer.model(), **options)
        for steps, batch in shapes:
            inputs = layer.inputs(steps, batch)
            assert_close(engine.run(inputs), layer.expected(inputs), tolerance)

    return check_layer


@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", 1, BOTH, features=1),
        Layer("LSTM", 7, states=True),
        Layer("LSTM", 32, "reverse", features=64),
        Layer("LSTM", 100, BOTH, lengths=True),
        Layer("LSTM", 128, BOTH, features=293, states=True),
        Layer("LSTM", 129),
        Layer("LSTM", 256, BOTH, features=256),
        Layer("LSTM", 312, states=True, lengths=True),
        Layer("LSTM", 515, "reverse"),
        Layer("LSTM", 1024, features=1024, states=True),
        Layer("LSTM", 1500, lengths=True),
        Layer("GRU", 1, attributes=RESET_AFTER),
        Layer("GRU", 24, BOTH, states=True, attributes=RESET_AFTER),
        Layer("GRU", 131, "reverse", lengths=True, attributes=RESET_AFTER),
        Layer("GRU", 256, states=True, attributes=RESET_AFTER),
        Layer("GRU", 700, BOTH, attributes=RESET_AFTER),
        Layer("GRU", 1111, states=True, lengths=True, attributes=RESET_AFTER),
        Layer("GRU", 3, BOTH),
        Layer("GRU", 64, states=True, lengths=True),
        Layer("GRU", 300, BOTH, states=True),
        Layer("GRU", 901, "reverse", states=True, lengths=True),
        Layer("RNN", 2),
        Layer("RNN", 97, BOTH, states=True, lengths=True),
        Layer("RNN", 512, "reverse"),
        Layer("RNN", 1499, BOTH, states=True),
    ],
    ids=str,
)
def test_hidden_sizes(check, layer):
    check(layer)


def activations(*names, **parameters):
    return {"activations": list(names)} | {f"activation_{name}": values for name, values in parameters.items()}


FEATURES = {
    "no bias": Layer("LSTM", 20, BOTH, bias=False),
    "GRU with no bias": Layer("GRU", 20, bias=False, attributes=RESET_AFTER),
    "peepholes": Layer("LSTM", 20, BOTH, peepholes=True, states=True),
    "clip leaves the cell alone": Layer("LSTM", 20, peepholes=True, states=True, attributes={"clip": 0.4}),
    "GRU clip": Layer("GRU", 20, BOTH, states=True, attributes={"clip": 0.4} | RESET_AFTER),
    "RNN clip": Layer("RNN", 20, attributes={"clip": 0.4}),
    "input_forget": Layer("LSTM", 20, BOTH, states=True, peepholes=True, attributes={"input_forget": 1}),
    "LSTM layout": Layer("LSTM", 20, BOTH, states=True, lengths=True, batch_first=True),
    "GRU layout": Layer("GRU", 20, "reverse", states=True, batch_first=True),
    "weights as inputs": Layer("LSTM", 20, BOTH, peepholes=True, weights_are_inputs=True),
    "large weights as inputs": Layer("GRU", 600, weights_are_inputs=True, attributes=RESET_AFTER),
    "activations differ by direction": Layer(
        "LSTM",
        20,
        BOTH,
        attributes=activations(
            "HardSigmoid",
            "Softsign",
            "ScaledTanh",
            "Sigmoid",
            "Elu",
            "Affine",
            alpha=[0.3, 1.2, 0.7, 0.5],
            beta=[0.4, 0.8, 0.1],
        ),
    ),
    "default parameters": Layer("GRU", 20, BOTH, attributes=activations("HardSigmoid", "LeakyRelu", "Sigmoid", "Elu")),
    "a parameter goes to the activation that has one": Layer(
        "RNN", 20, BOTH, attributes=activations("Softplus", "LeakyRelu", alpha=[0.3])
    ),
    "unbounded state": Layer("RNN", 400, states=True, attributes=activations("Relu")),
    "everything in a large layer": Layer(
        "LSTM", 777, BOTH, states=True, lengths=True, peepholes=True, batch_first=True, attributes={"clip": 1.5}
    ),
}


@pytest.mark.parametrize("layer", FEATURES.values(), ids=FEATURES)
def test_cell_features(check, layer):
    check(layer)


@pytest.mark.parametrize("feature", [name for name, layer in FEATURES.items() if layer.hidden < 100])
def test_the_reference_agrees_with_onnxruntime(tmp_path, feature):
    layer = FEATURES[feature]
    inputs = layer.inputs(7, 5)
    assert_close(fusible.reference(save(layer.model(), tmp_path), inputs), layer.expected(inputs), STRICT_TOLERANCE)


@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", 128, BOTH, states=True, peepholes=True, dtype=np.float16),
        Layer("GRU", 333, states=True, lengths=True, dtype=np.float16, attributes=RESET_AFTER),
        Layer("RNN", 1030, dtype=np.float16),
        Layer("LSTM", 45, BOTH, lengths=True, dtype=BFLOAT16),
        Layer("GRU", 256, states=True, dtype=BFLOAT16),
        Layer("LSTM", 800, states=True, dtype=BFLOAT16),
    ],
    ids=str,
)
def test_16_bit_models(check, layer):
    check(layer)


@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", 128, BOTH, features=293, states=True),
        Layer("GRU", 33, states=True, lengths=True),
        Layer("LSTM", 601, lengths=True),
        Layer("RNN", 50, attributes=activations("ThresholdedRelu", alpha=[0.2])),
    ],
    ids=str,
)
def test_strict_keeps_float32(check, layer):
    check(layer, tolerance=STRICT_TOLERANCE, precision="strict")


def test_fast_may_use_bfloat16(check):
    check(Layer("RNN", 64, attributes=activations("Relu")), tolerance=TOLERANCES["bfloat16"], precision="fast")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("target", "layer"),
    [
        ("h100", Layer("LSTM", 384, BOTH, states=True)),
        ("rtx4090", Layer("LSTM", 128, BOTH, features=293, states=True)),
        ("rtx4090", Layer("GRU", 256, lengths=True, attributes=RESET_AFTER)),
        ("rtx4090", Layer("GRU", 301, BOTH, states=True)),
        ("rtx4090", Layer("LSTM", 1024, states=True, lengths=True)),
        ("a100", Layer("LSTM", 312, BOTH)),
    ],
    ids=str,
)
def test_targets(check, target, layer):
    check(layer, target=target)


@pytest.mark.parametrize("layer", [Layer("LSTM", 64, BOTH), Layer("GRU", 520, attributes=RESET_AFTER)], ids=str)
def test_large_batches(check, layer):
    check(layer, [(3, 512), (2, 1201)])


@pytest.mark.parametrize("layer", [Layer("LSTM", 48), Layer("GRU", 48, attributes=RESET_AFTER)], ids=str)
def test_error_does_not_build_up(build, tmp_path, layer):
    # The gate that keeps the state is nearly open, so each step's error lasts for hundreds more.
    bias = layer.weights()["B"]
    bias.reshape(-1, layer.hidden)[2 if layer.op == "LSTM" else 0] += 6
    model, inputs = layer.model(B=bias, R=layer.weights()["R"] * 0.1), layer.inputs(3000, 2)
    assert_close(build(model).run(inputs), fusible.reference(save(model, tmp_path), inputs))


@pytest.mark.parametrize("scale", [1e6, 1e-6])
def test_inputs_far_from_1(build, scale):
    layer = Layer("LSTM", 40, BOTH)
    weights = layer.weights()["W"] / np.float32(scale)
    inputs = {"x": layer.inputs(8, 5)["x"] * np.float32(scale)}
    assert_close(build(layer.model(W=weights)).run(inputs), layer.expected(inputs, W=weights))


def test_each_sequence_keeps_its_own_range(build):
    layer = Layer("RNN", 40, bias=False, attributes=activations("Relu"))
    scales = np.float32([1e-20, 1e-6, 1, 1e6, 1e20])[:, None]
    inputs = {"x": layer.inputs(8, 5)["x"] * scales}
    assert_close({"y": build(layer.model()).run(inputs)["y"] / scales}, {"y": layer.expected(inputs)["y"] / scales})


@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", 40, states=True),
        Layer("GRU", 40, states=True, attributes=RESET_AFTER),
        Layer("GRU", 600, states=True),
    ],
    ids=str,
)
def test_initial_states_beyond_float16(build, layer):
    weights = layer.weights()["R"] * np.float32(1e-6)
    inputs = layer.inputs(5, 3)
    inputs["h0"] *= 1e6
    assert_close(build(layer.model(R=weights)).run(inputs), layer.expected(inputs, R=weights))


def test_a_nan_stays_in_its_sequence_and_padding_is_not_read(build):
    layer = Layer("LSTM", 40, BOTH, lengths=True)
    inputs = layer.inputs(6, 4) | {"lengths": np.int32([6, 3, 6, 0])}
    expected = layer.expected(inputs)
    inputs["x"][3:, 1] = inputs["x"][:, 3] = inputs["x"][2, 2, 0] = np.nan
    expected["y"][2:, 0, 2] = expected["y"][:3, 1, 2] = expected["h"][:, 2] = expected["c"][:, 2] = np.nan
    assert_close(build(layer.model()).run(inputs), expected)


@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", 128, states=True),
        Layer("GRU", 260, states=True, attributes=RESET_AFTER),
        Layer("RNN", 9, states=True),
    ],
    ids=str,
)
def test_a_stream_in_chunks_gives_what_the_whole_does(build, layer):
    engine, inputs = build(layer.model()), layer.inputs(40, 2)
    expected, pieces = layer.expected(inputs), []
    for chunk in np.split(inputs["x"], [1, 2, 17, 33]):
        outputs = engine.run(inputs | {"x": chunk})
        inputs |= {f"{name}0": outputs[name] for name in layer.state_names}
        pieces.append(outputs["y"])
    assert_close(outputs | {"y": np.concatenate(pieces)}, expected)


@pytest.mark.parametrize("outputs", [["y"], ["c"]])
def test_unwanted_outputs_are_left_out(build, outputs):
    layer = Layer("LSTM", 20, BOTH, lengths=True)
    model, inputs = layer.model(), layer.inputs(5, 4)
    model.graph.node[0].output[:] = [name if name in outputs else "" for name in "yhc"]
    for output in [output for output in model.graph.output if output.name not in outputs]:
        model.graph.output.remove(output)
    assert_close(build(model).run(inputs), {name: layer.expected(inputs)[name] for name in outputs})


def test_weights_that_the_graph_computes(build):
    inputs = {"x": normal(6, 3, 5), "gain": normal(1)}
    model = make_model(
        """
        first, second = Split<axis=0, num_outputs=2>(stored)
        swapped = Concat<axis=0>(second, first)
        W = Unsqueeze(swapped, zero)
        turned = Transpose<perm=[0, 2, 1]>(recurrent)
        R = Mul(turned, gain)
        y = LSTM<hidden_size=8>(x, W, R)
        """,
        inputs,
        constants={"stored": normal(32, 5), "recurrent": normal(1, 8, 32) / 4, "zero": [0]},
    )
    assert_close(build(model).run(inputs), run_onnxruntime(model, inputs))


def test_edges_of_the_input(build):
    layer = Layer("LSTM", 20, BOTH, states=True, lengths=True)
    engine = build(layer.model())

    no_steps = engine.run(layer.inputs(0, 3) | {"lengths": np.zeros(3, np.int32)})
    assert no_steps["y"].shape == (0, 2, 3, 20)
    assert not no_steps["h"].any() and not no_steps["c"].any()
    assert engine.run(layer.inputs(4, 0))["y"].shape == (4, 2, 0, 20)

    inputs = layer.inputs(4, 3)
    for length in (5, -1):
        with pytest.raises(fusible.Error, match="length"):
            engine.run(inputs | {"lengths": np.int32([4, length, 1])})
    with pytest.raises(fusible.Error, match=r"'h0'.*batch is 3"):
        engine.run(inputs | {"h0": normal(2, 5, 20)})

    outputs = engine.run(inputs)
    assert_close(outputs, layer.expected(inputs))
    np.testing.assert_equal(engine.run(inputs), outputs)


@pytest.mark.parametrize(
    ("layer", "weights", "message"),
    [
        (Layer("LSTM", 4, dtype=np.float64), {}, "float32, float16 or bfloat16, not float64"),
        (Layer("LSTM", 4), {"R": normal(1, 16, 5)}, "axis 2 of the recurrent weights is 5, but must be 4"),
        (Layer("GRU", 4), {"W": normal(2, 12, 13)}, "axis 0 of the input weights is 2, but must be 1"),
        (Layer("GRU", 4), {"W": normal(1, 12, 9)}, "axis 2 of the input is 13, but must be 9"),
        (Layer("RNN", 4), {"B": normal(1, 8, dtype=np.float16)}, "the biases is float16"),
        (Layer("RNN", 4, "sideways"), {}, "'direction' is 'sideways'"),
        (Layer("RNN", 4, attributes=activations("Swoosh")), {}, "'Swoosh' is unknown"),
        (Layer("LSTM", 4, attributes=activations("Tanh")), {}, "needs 3 activations, got 1"),
        (Layer("LSTM", 4, attributes={"clip": -1.0}), {}, "clip must be positive"),
    ],
)
def test_a_malformed_layer_is_refused_by_name(build, layer, weights, message):
    with pytest.raises(fusible.Error, match=f"node 'layer'.*{message}"):
        build(layer.model(**weights))
