"""engine.context, whose states stay on the device."""

import numpy as np
import pytest

import fusible
from models import Layer, assert_close, make_model, normal, save

LAYER = Layer("LSTM", 24, states=True)
FEEDS = {"h": "h0", "c": "c0"}


@pytest.fixture
def engine(tmp_path, device):
    return fusible.compile(save(LAYER.model(), tmp_path), device=device)


def whole(x, **states):
    zeros = np.zeros((1, x.shape[1], LAYER.hidden), np.float32)
    return LAYER.expected({"x": x, "h0": zeros, "c0": zeros} | states)


def test_chunks_give_what_the_whole_sequence_gives(engine):
    x = normal(12, 3, LAYER.features)
    stream, other = engine.context(state=FEEDS), engine.context(state=FEEDS)
    for _ in range(2):
        chunks = []
        for chunk in np.split(x, [1, 5]):
            other.run({"x": -chunk})
            (y,) = stream.run({"x": chunk}).values()
            chunks.append(y)
        assert_close({"y": np.concatenate(chunks), "h": stream.state["h0"], "c": stream.state["c0"]}, whole(x))
        stream.reset()


def test_a_given_state_replaces_the_kept_one_and_out_is_filled(engine):
    x, h0 = normal(4, 2, LAYER.features), normal(1, 2, LAYER.hidden)
    right = whole(x, h0=h0)
    out = {name: np.empty_like(value) for name, value in right.items()}
    assert engine.context(state=FEEDS).run({"x": x, "h0": h0}, out=out)["y"] is out["y"]
    assert_close(out, right)


def test_a_call_that_fails_leaves_the_state(engine):
    stream = engine.context(state=FEEDS)
    stream.run({"x": normal(4, 2, LAYER.features)})
    before = stream.state
    with pytest.raises(fusible.Error, match="batch is"):
        stream.run({"x": normal(4, 3, LAYER.features)})
    with pytest.raises(fusible.Error, match="output 'y'"):
        stream.run({"x": normal(4, 2, LAYER.features)}, out={"y": np.empty(3, np.float32)})
    with pytest.raises(fusible.Error, match="dense"):
        stream.run({"x": normal(4, 2, LAYER.features)}, out={"h": np.empty((1, 2, 48), np.float32)[..., ::2]})
    assert_close(stream.state, before, tolerance=1e-30)


def test_a_cache_grows_from_call_to_call(tmp_path, device):
    inputs = {"x": normal(1, 4), "past": normal(0, 4)}
    model = make_model(
        "all = Concat <axis = 0> (past, x)  y = ReduceSum(all)", inputs, ["y", "all"], axes={"past": ["n", 4]}
    )
    stream = fusible.compile(save(model, tmp_path), device=device).context(state={"all": "past"})
    stream.run(inputs)
    for count in range(2, 40):
        assert stream.run({"x": inputs["x"]})["y"].item() == pytest.approx(count * inputs["x"].sum(), rel=1e-4)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"g": "h0"}, "no output 'g'"),
        ({"h": "g0"}, "no input 'g0'"),
        ({"h": "h0", "c": "h0"}, "fed by two"),
        ({"h": 0}, "names"),
    ],
)
def test_wrong_names_are_refused(engine, state, message):
    with pytest.raises(fusible.Error, match=message):
        engine.context(state=state)


def test_assignments_to_all_slices_of_a_cache_cost_no_step(judge):
    nodes = """a = Relu(x)  b = Tanh(x)  c = Exp(x)
               one = ScatterND(cache, last, a)  two = ScatterND(one, first, b)  y = ScatterND(two, middle, c)"""
    constants = {"first": np.int64([[0]]), "middle": np.int64([[1]]), "last": np.int64([[-1]])}
    steps = judge(nodes, {"cache": normal(3, 2, 8), "x": normal(1, 2, 8)}, constants=constants)
    assert {step["kind"] for step in steps} == {"pointwise"}


@pytest.mark.parametrize(
    "box", [np.s_[:, 2:5], np.s_[1:2, 2:5], np.s_[:, ::2], np.s_[:, ::-1], np.s_[:, :, 38:], np.s_[:]], ids=str
)
def test_an_assignment_at_computed_indices(judge, box):
    points = np.stack(np.indices((2, 6, 40)), -1)[box]
    inputs = {"cache": normal(2, 6, 40), "x": normal(*points.shape[:-1])}
    judge("indices = Neg(negated)  y = ScatterND(cache, indices, x)", inputs, constants={"negated": -points})


def test_a_chunk_of_any_length_is_reflected_by_copies(judge, tmp_path, device):
    calls = [{"x": normal(2, length)} for length in (20, 6)]
    constants = {"pads": np.int64([0, 3, 0, 5])}
    steps = judge(
        't = Tanh(x)  y = Pad<mode = "reflect">(t, pads)', *calls, constants=constants, axes={"x": [2, "length"]}
    )
    assert [step["kind"] for step in steps] == ["pointwise", "copy", "copy"]
    with pytest.raises(fusible.Error, match="too short to be reflected"):
        fusible.compile(tmp_path / "model.onnx", device=device).run({"x": normal(2, 5)})
