"""Reading ONNX files: the forms that are allowed, and what is said about those that are not."""

import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import fusible
from models import BFLOAT16, Layer, assert_close, make_model, normal, run_onnxruntime, save

INPUTS = {"x": normal(2, 3)}
WEIGHT = normal(3)


def compile_file(path):
    return fusible.compile(path, device="cpu")


def refusal(path):
    with pytest.raises(fusible.Error) as caught:
        compile_file(path)
    return str(caught.value)


def test_a_missing_file_and_a_folder(tmp_path):
    assert f"{tmp_path}/absent.onnx: No such file" in refusal(tmp_path / "absent.onnx")
    assert "is a folder" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<html>Not found</html>", "it is text"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (pickle.dumps({"weight": 1}, protocol=2), "torch.onnx.export"),
        (pickle.dumps({"weight": 1}), "torch.onnx.export"),
        (b"ftrt\0\0\0\0" + bytes(range(256)), "TensorRT plan"),
        (b'\x10\0\0\0\0\0\0\0{"weight":{}}   ', "safetensors"),
        (bytes(range(255, 0, -1)), "not an ONNX file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    assert message in refusal(tmp_path / "model.onnx")


def test_load_names_a_foreign_file_too(tmp_path):
    (tmp_path / "model.engine").write_bytes(b"ftrt\0\0\0\0" + bytes(range(256)))
    with pytest.raises(fusible.Error, match="not a fusible engine: it is a TensorRT plan"):
        fusible.load(tmp_path / "model.engine")


def test_a_checkpoint(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    assert "PyTorch checkpoint" in refusal(tmp_path / "model.pt")


def test_a_file_cut_off_anywhere(tmp_path):
    whole, path = Layer("GRU", 2, features=2).model().SerializeToString(), tmp_path / "model.onnx"
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        assert "cut off" in refusal(path), size


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_loads_or_is_refused(tmp_path):
    whole = np.frombuffer(Layer("LSTM", 1, features=1, states=True).model().SerializeToString(), np.uint8)
    random, path, refused = np.random.default_rng(0), tmp_path / "model.onnx", 0
    for _ in range(500):
        damaged = whole.copy()
        damaged[random.integers(whole.size)] = random.integers(256)
        path.write_bytes(damaged.tobytes())
        try:
            fusible.explain(path, device="cpu")
        except fusible.Error:
            refused += 1
    assert 0 < refused < 500


def test_all_unsupported_ops_are_listed_at_once(tmp_path):
    branch = helper.make_graph([helper.make_node("ImageDecoder", ["x"], ["d"], "inner")], "branch", [], [])
    nodes = [
        helper.make_node("Warp", ["x"], ["a"], "warp", domain="my.ops"),
        helper.make_node("Relu", ["a"], ["b"], "fine"),
        helper.make_node("StringNormalizer", ["b"], ["c"], "first"),
        helper.make_node("StringNormalizer", ["c"], ["e"], "second"),
        helper.make_node("If", ["e"], ["f"], then_branch=branch, else_branch=branch),
        helper.make_node("Adagrad", ["f"], ["y"]),
    ]
    assert refusal(save(make_model(nodes, INPUTS), tmp_path)).endswith(
        "unsupported ops: Adagrad (node 'Adagrad_5'), ImageDecoder (node 'inner' and 1 more), "
        "StringNormalizer (node 'first' and 1 more), my.ops.Warp (node 'warp')"
    )


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, nothing)", "'nothing' is not defined"),
        ("a = Add(x, b) b = Relu(a) y = Relu(b)", "cycle"),
        ("y = Relu(x) y = Neg(x)", "'y' is defined twice"),
        ("y = Add(x)", "needs 2 inputs, got 1"),
        ("y = Add(x, five)", "[2, 3] and [5] do not broadcast"),
        ("y = Add(x, one)", "got float32 where it needs int64"),
        ("y = MatMul(x, x)", "second operand is 2, but must be 3"),
        ("y = Cast<to=14>(x)", "complex64 is not supported"),
        ("y = Reshape(x, one)", "is 6, but must be 1"),
        ("y = Transpose<perm=[0, 0]>(x)", "not an order of 2 axes"),
        ("y = Concat<axis=2>(x, x)", "axis 2 is out of range"),
        ("y = Squeeze(x, one)", "is 3, but must be 1"),
        ("y = LeakyRelu<alpha=1>(x)", "'alpha' has the wrong type"),
        ("s = Cast<to=7>(x) y = ReduceSum(x, s)", "'s' depends on data"),
        ("y = SplitToSequence(x)", "'y' is a sequence"),
        ("y = Reshape(x, long)", "above the limit of 16"),
        ("y = ConstantOfShape(vast)", "overflows"),
    ],
)
def test_a_faulty_graph(tmp_path, nodes, message):
    constants = {"five": normal(5), "one": [1], "long": [6] + [1] * 16, "vast": [2**40, 2**40]}
    assert message in refusal(save(make_model(nodes, INPUTS, ["y"], constants=constants), tmp_path))


def as_if_from_pytorch(model):
    model.producer_name = "pytorch"
    return model


def test_an_opset_that_is_too_old(tmp_path):
    assert "opset 6" in refusal(save(make_model("y = Relu(x)", INPUTS, opset=6), tmp_path))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (make_model("y = Relu(x)", INPUTS, opset=99), "opset 99"),
        (make_model("y = Squeeze(x)", INPUTS, axes={"x": ["n", 3]}), "keeps each dynamic axis"),
        (as_if_from_pytorch(Layer("GRU", 2).model()), "linear_before_reset=0"),
    ],
)
def test_a_doubtful_model_compiles_with_a_warning(tmp_path, model, message):
    with pytest.warns(Warning, match=message):
        compile_file(save(model, tmp_path))


def test_subgraphs_nested_too_deep(tmp_path):
    def field(number, content):
        size = len(content)
        return bytes([number << 3 | 2, size & 127 | 128, size >> 7]) + content

    # Python's protobuf refuses to nest this deep, so the graph's node's attribute's graph is written by hand.
    graph = b""
    for _ in range(66):
        graph = field(1, field(5, field(6, graph)))
    model = make_model("y = Relu(x)", INPUTS)
    model.ClearField("graph")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString() + field(7, graph))
    assert "limit of 64" in refusal(tmp_path / "model.onnx")


def test_a_formula_that_doubles_at_each_op_is_refused(tmp_path):
    steps = "\n".join(f"q{i} = Div(s{i}, three) s{i + 1} = Sub(s{i}, q{i})" for i in range(100))
    model = make_model(f"s0 = Shape(x) {steps}", INPUTS, constants={"three": 3}, axes={"x": ["n", 3]})
    assert "formula of more than" in refusal(save(model, tmp_path))


def test_a_vast_splat_is_never_made(tmp_path):
    nodes = "ones = ConstantOfShape<value=float[1] {1}>(vast) part = Slice(ones, starts, ends) y = Add(x, part)"
    model = make_model(nodes, INPUTS, constants={"vast": [2**25, 2**25], "starts": [0, 0], "ends": [2, 3]})
    assert_close(compile_file(save(model, tmp_path)).run(INPUTS), {"y": INPUTS["x"] + 1})


def test_nodes_in_any_order_keep_their_names(tmp_path):
    nodes = [helper.make_node("Relu", ["a"], ["y"], "/head/Relu"), helper.make_node("Neg", ["x"], ["a"], "/body/Neg")]
    engine = compile_file(save(make_model(nodes, INPUTS), tmp_path))
    assert_close(engine.run(INPUTS), {"y": np.maximum(-INPUTS["x"], 0)})
    assert [step["sources"] for step in engine.plan().to_dict()["steps"]] == [["/body/Neg", "/head/Relu"]]


def test_an_input_with_an_initializer_is_a_constant(tmp_path):
    engine = compile_file(save(make_model("y = Add(x, w)", INPUTS | {"w": WEIGHT}, constants={"w": WEIGHT}), tmp_path))
    assert_close(engine.run(INPUTS), {"y": INPUTS["x"] + WEIGHT})


def test_sizes_are_checked_at_each_call(tmp_path):
    axes = {"a": [None, "width"], "b": [None, "width"]}
    model = make_model("y = Concat<axis=1>(a, b)", {"a": normal(), "b": normal()}, axes=axes)
    engine = compile_file(save(model, tmp_path))
    with pytest.raises(fusible.Error, match="width is 3 in input 'a'"):
        engine.run({"a": normal(2, 3), "b": normal(2, 4)})
    with pytest.raises(fusible.Error, match=r"node 'Concat_0'.* is 5, but must be 2"):
        engine.run({"a": normal(2, 3), "b": normal(5, 3)})


@pytest.mark.parametrize(
    "dtype",
    [bool, np.uint8, np.int8, np.int16, np.uint32, np.int64, np.uint64, np.float16, BFLOAT16, np.float32, float],
)
def test_tensors_as_lists_of_values(tmp_path, dtype):
    values = np.array([0, 1, -3, 100]).astype(dtype)
    model = make_model("y = Identity(w)", {})
    model.graph.initializer.append(helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(values.dtype), [4], values))
    assert not model.graph.initializer[0].raw_data
    assert_close(fusible.reference(save(model, tmp_path), {}), {"y": values}, tolerance=1e-20)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer(tmp_path, indices):
    model = make_model("y = Add(x, w)", INPUTS)
    values = numpy_helper.from_array(np.float32([4, 7]), "w")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.int64(indices)), [2, 3])
    )
    assert_close(
        compile_file(save(model, tmp_path)).run(INPUTS), {"y": INPUTS["x"] + np.float32([[0, 4, 0], [0, 0, 7]])}
    )


def test_a_tensor_with_too_few_bytes(tmp_path):
    model = make_model("y = Add(x, w)", INPUTS, constants={"w": WEIGHT})
    model.graph.initializer[0].raw_data = b"12345"
    assert "tensor 'w': it has 5 bytes, but its shape [3] needs 12" in refusal(save(model, tmp_path))


def with_external_weight(folder, **entries):
    model = make_model("y = Add(x, w)", INPUTS)
    tensor = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[3])
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.extend(onnx.StringStringEntryProto(key=k, value=str(v)) for k, v in entries.items())
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_as_onnx_writes_it(tmp_path, monkeypatch, one_file):
    layer = Layer("LSTM", 5)
    inputs = layer.inputs(3, 2)
    expected = run_onnxruntime(layer.model(), inputs)
    save(layer.model(), tmp_path, save_as_external_data=True, all_tensors_to_one_file=one_file, size_threshold=0)
    monkeypatch.chdir(tmp_path)
    assert_close(compile_file("model.onnx").run(inputs), expected)


def test_an_engine_outlives_a_new_export_over_its_files(tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    engine = compile_file(with_external_weight(tmp_path, location="w.bin"))
    (tmp_path / "w.bin").write_bytes(bytes(WEIGHT.nbytes))
    (tmp_path / "model.onnx").write_bytes(b"")
    assert_close(engine.run(INPUTS), {"y": INPUTS["x"] + WEIGHT})


def test_external_data_at_an_odd_offset_in_a_subfolder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w.bin").write_bytes(b"odd" + WEIGHT.tobytes())
    engine = compile_file(with_external_weight(tmp_path, location="data/w.bin", offset=3))
    assert_close(engine.run(INPUTS), {"y": INPUTS["x"] + WEIGHT})


def test_the_links_of_a_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots/revision/onnx"
    with_external_weight(blobs, location="model.onnx_data").rename(blobs / "1a")
    (blobs / "2b").write_bytes(WEIGHT.tobytes())
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1a")
    (snapshot / "model.onnx_data").symlink_to("../../../blobs/2b")
    assert_close(compile_file(snapshot / "model.onnx").run(INPUTS), {"y": INPUTS["x"] + WEIGHT})


def test_external_data_outside_the_folder(tmp_path):
    folder, outside = tmp_path / "model", tmp_path / "model-private.bin"
    outside.write_bytes(WEIGHT.tobytes())
    folder.mkdir()
    (folder / "link").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in (outside, f"../{outside.name}", f"a/../../{outside.name}", "link", f"up/{outside.name}"):
        assert "outside the model's folder" in refusal(with_external_weight(folder, location=location))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "absent.bin"}, "absent.bin: No such file"),
        ({"location": "pointer"}, "git lfs pull"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "w.bin", "offset": 4}, "'w.bin' is cut off"),
        ({"location": "w.bin", "offset": 2**64 - 4}, "'w.bin' is cut off"),
        ({"location": "w.bin", "offset": -1}, "not a count of bytes"),
        ({"location": "w.bin", "length": 8}, "its shape needs 12"),
        ({}, "no location"),
    ],
)
def test_faulty_external_data(tmp_path, entries, message):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n")
    os.mkfifo(tmp_path / "pipe")
    assert message in refusal(with_external_weight(tmp_path, **entries))
