from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fusible
import samples
from samples import assert_names, sequences


def test_an_engine_describes_itself(engine, device):
    assert engine.device.startswith(device)
    assert engine.inputs == (fusible.TensorInfo("input", "float32", (None, None, 13)),)
    assert [(info.name, info.shape) for info in engine.outputs] == [
        ("output", (None, None, 64)),
        ("h_out", (4, None, 32)),
        ("c_out", (4, None, 32)),
    ]


def test_run_takes_names_and_a_call_takes_order(engine, lstm):
    x = sequences(3, 7)
    lstm.check_named(x, engine.run({"input": x}))
    assert isinstance(engine(x), tuple)
    lstm.check(x, engine(x))


def test_one_output_comes_alone_and_names_outrank_order(device, tmp_path):
    engine = fusible.compile(samples.difference(tmp_path / "m.onnx"), device=device)
    a, b = np.float32([[5, 6, 7]]), np.float32([[1, 1, 1]])
    assert engine(a, b).tolist() == engine.run({"b": b, "a": a})["y"].tolist() == [[4, 5, 6]]


def test_outputs_outlive_later_calls_at_any_shape(engine, lstm):
    inputs = [sequences(batch, steps, seed=steps) for batch, steps in [(4, 9), (1, 1), (4, 9), (19, 30), (2, 700)]]
    for x, outputs in [(x, engine(x)) for x in inputs]:
        lstm.check(x, outputs)


def test_threads_share_an_engine(engine, lstm):
    inputs = [sequences(1 + seed % 5, 3 + seed % 7, seed=seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(inputs, list(pool.map(engine, inputs))):
            lstm.check(x, outputs)


def test_the_reference_agrees_with_pytorch(lstm):
    x = sequences(2, 3)
    lstm.check_named(x, fusible.reference(lstm.path, {"input": x}))


def test_the_reference_gives_outputs_in_the_models_order(lstm):
    assert list(fusible.reference(lstm.path, {"input": sequences(2, 3)})) == ["output", "h_out", "c_out"]


@pytest.mark.parametrize("open_engine", [fusible.load, fusible.compile])
def test_a_loaded_engine_has_the_same_plan_and_bits(engine, device, tmp_path, open_engine):
    engine.save(tmp_path / "m.engine")
    loaded = open_engine(tmp_path / "m.engine", device=device)
    assert loaded.plan().to_dict() == engine.plan().to_dict()
    x = sequences(4, 9)
    np.testing.assert_equal(loaded(x), engine(x))


def test_an_engine_may_be_saved_over_the_file_that_it_came_from(engine, lstm, device, tmp_path):
    path = tmp_path / "m.engine"
    engine.save(path)
    loaded = fusible.load(path, device=device)
    loaded.save(path)
    x = sequences(2, 3)
    lstm.check(x, loaded(x))
    lstm.check(x, fusible.load(path, device=device)(x))


def test_load_refuses_other_and_damaged_files(engine, lstm, tmp_path):
    path = tmp_path / "m.engine"
    engine.save(path)
    whole = path.read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for content, cause in [
        (lstm.path.read_bytes(), "not a fusible"),
        (whole[:middle], "cut off"),
        (flipped, "damaged"),
    ]:
        with pytest.raises(fusible.Error, match=cause):
            fusible.load(samples.write(path, content))


def test_save_names_a_missing_folder(engine, tmp_path):
    with pytest.raises(fusible.Error, match=r"nowhere/m\.engine: No such file"):
        engine.save(tmp_path / "nowhere" / "m.engine")


def test_a_plan_has_the_documented_keys_and_follows_the_shapes(engine):
    usual, longer = engine.plan().to_dict(), engine.plan({"input": (4, 90, 13)}).to_dict()
    assert usual.keys() >= {"target", "parameters", "flops", "predicted_us", "steps"}
    keys = {"name", "kind", "signature", "precision", "sources", "flops", "bytes", "predicted_us", "bound", "notes"}
    assert all(step.keys() >= keys for step in usual["steps"])
    assert longer["flops"] == pytest.approx(10 * usual["flops"], rel=0.01)
    assert_names(engine.plan(), [step["name"] for step in usual["steps"]])


@pytest.mark.parametrize("function", [fusible.compile, fusible.explain])
def test_a_bad_model_is_refused(bad_model, function):
    path, words = bad_model
    with pytest.raises(fusible.Error) as error:
        function(path, device="cpu")
    assert_names(error.value, words)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "tpu"}, ["tpu", "cuda"]),
        ({"device": "cuda:99"}, ["cuda:99"]),
        ({"precision": "half"}, ["half", "strict"]),
        ({"precision": 16}, ["16", "strict"]),
        ({"target": "h1000"}, ["h1000", "h100"]),
        ({"shapes": (1, 2, 13)}, ["dict"]),
        ({"shapes": {"x": (1, 2, 13)}}, ["'x'", "input"]),
        ({"shapes": {"input": (1, 2)}}, ["[1, 2]", "[batch, time, 13]"]),
        ({"shapes": {"input": (-1, 2, 13)}}, ["negative"]),
        ({"shapes": {"input": "1x2x13"}}, ["integers"]),
        ({"shapes": {"input": {"min": (1, 2, 13)}}}, ["opt", "max"]),
        ({"shapes": {"input": {"min": (4, 2, 13), "opt": (2, 2, 13), "max": (8, 2, 13)}}}, ["'input'"]),
    ],
    ids=str,
)
def test_a_bad_option_is_refused(lstm, options, words):
    with pytest.raises(fusible.Error) as error:
        fusible.compile(lstm.path, **options)
    assert_names(error.value, words)


BAD_INPUTS = samples.BAD_INPUTS | {
    "none": ({}, ["'input'"]),
    "not a dict": (sequences(2, 3), ["dict"]),
    "not an array": ({"input": None}, ["'input'", "NoneType"]),
    "text": ({"input": "x.npy"}, ["'input'", "not supported"]),
    "ragged": ({"input": [[1], [2, 3]]}, ["'input'"]),
}


@pytest.mark.parametrize(("inputs", "words"), BAD_INPUTS.values(), ids=BAD_INPUTS)
def test_a_bad_input_is_refused_and_harms_no_later_call(engine, lstm, inputs, words):
    with pytest.raises(fusible.Error) as error:
        engine.run(inputs)
    assert_names(error.value, words)
    x = sequences(2, 3)
    lstm.check(x, engine(x))


@pytest.mark.parametrize("count", [0, 2])
def test_a_call_takes_as_many_inputs_as_the_model(engine, count):
    with pytest.raises(fusible.Error, match=rf"\['input'\], but the call has {count}"):
        engine(*[sequences(2, 3)] * count)


def test_inputs_must_agree_on_a_shared_size(device, tmp_path):
    engine = fusible.compile(samples.difference(tmp_path / "m.onnx"), device=device)
    with pytest.raises(fusible.Error, match=r"'b'.*\[4, 3\].*rows"):
        engine(np.zeros((2, 3), np.float32), np.zeros((4, 3), np.float32))


def test_an_index_out_of_range_is_reported_once(device, tmp_path):
    engine = fusible.compile(samples.lookup(tmp_path / "m.onnx"), device=device)
    with pytest.raises(fusible.Error, match="out of range"):
        engine(np.array([1, 4]))
    np.testing.assert_array_equal(engine(np.array([1, -1])), samples.TABLE[[1, -1]])
