"""Writes each fuzzer's first inputs into its folder below the given one."""

import contextlib
import copy
import io
import json
import sys
import warnings
from pathlib import Path
from random import Random

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import fusible
from models import Layer, make_model, normal

INPUTS = {"x": normal(3, 3), "image": normal(1, 2, 4, 4), "ids": np.int64([0, 1])}
CONSTANTS = {
    "w": normal(3, 3),
    "v": normal(3),
    "kernel": normal(2, 2, 3, 3),
    "half": np.float32(0.5),
    "zero": [0],
    "one": [1],
    "two": 2,
    "pair": [1, 9],
    "four": [1, 2, 3, 3],
    "codes": np.int8([[1, 2, 3]] * 3),
    "yes": True,
}
GRAPHS = [
    "a = Gemm<transB=1, alpha=2.0>(x, w, v) b = Softmax<axis=0>(a) y = LayerNormalization<axis=-1>(b, v, v)",
    "a = Conv<pads=[1,1,1,1], strides=[2,1], dilations=[1,1], group=1>(image, kernel) y = GlobalAveragePool(a)",
    'y = ConvTranspose<strides=[2,2], output_padding=[1,0], auto_pad="VALID">(image, kernel)',
    "y, i = MaxPool<kernel_shape=[2,2], strides=[1,2], ceil_mode=1>(image) z = AveragePool<kernel_shape=[3,1]>(image)",
    'y = Resize<mode="cubic", antialias=1>(image, , , four) z = Pad<mode="reflect">(x, four)',
    "y = DepthToSpace<blocksize=1>(image) z = SpaceToDepth<blocksize=2>(image) u = LRN<size=3>(image)",
    "s = Shape<start=0>(x) r = Reshape(x, s) t = Transpose<perm=[1,0]>(r) y = Slice(t, zero, one, one, one)",
    "a, b = Split<axis=1, num_outputs=2>(x) c = Concat<axis=1>(b, a) y = Tile(c, pair) z = Flatten<axis=1>(image)",
    "y = Gather<axis=1>(w, ids) z = GatherND<batch_dims=0>(x, pair) u = ScatterND(x, one, v)",
    "y = OneHot(ids, two, pair) z = Where(yes, x, w) u = Clip(x, half) t = GatherElements<axis=0>(v, ids)",
    "y, i = TopK<axis=0>(x, one) z = CumSum(x, zero) u = ArgMax<axis=1>(x) r = ReduceL2<keepdims=0>(x, one)",
    'y = Einsum<equation="ij,...jk->i...k">(x, w) z = Trilu<upper=0>(x, two) u = NonZero(x) r = Range(two, two, two)',
    "q = QuantizeLinear<axis=0>(x, v) d = DequantizeLinear<axis=1>(codes, v) c = Cast<to=10>(q) y = MatMul(x, d)",
    "y = Attention<is_causal=1>(image, image, image) z = RMSNormalization(x, v) u = Expand(half, pair)",
    "s = SplitToSequence<axis=1>(x) t = SequenceInsert(s, x) y = SequenceAt(t, two) u = Unsqueeze(x, one)",
    "c = ConstantOfShape<value=float[1] {1}>(pair) k = Constant<value_ints=[1, 2]>() y = HannWindow(two)",
    """s = ReduceSum<keepdims=0>(x) c = Greater(s, half)
       y = If(c) <then_branch = t () => (float[3, 3] a) { a = Sin(x) },
                  else_branch = e () => (float[3, 3] b) { b = Neg(w) }>""",
    """y, all = Loop(two, yes, x) <body = b (int64 i, bool c, float[3, 3] a) => (bool d, float[3, 3] e, float[3, 3] f) {
       e = Mul(a, w) f = Abs(e) s = ReduceSum<keepdims=0>(e) d = Less(s, half) }>""",
    """y, all = Scan(v, x) <num_scan_inputs = 1, body = b (float[3] h, float[3] a) => (float[3] e, float[3] f) {
       e = Add(h, a) f = Tanh(e) }>""",
]


def models():
    for text in GRAPHS:
        words = set("".join(c if c.isalnum() else " " for c in text).split())
        inputs, constants = ({k: v for k, v in values.items() if k in words} for values in (INPUTS, CONSTANTS))
        for axes in ({}, {"x": ["n", 3], "image": ["n", 2, "h", "w"]}):
            yield make_model(text, inputs, constants=constants, axes=axes, opset=23)
    for op in ("LSTM", "GRU", "RNN"):
        yield Layer(op, 2, "bidirectional", features=1, states=True, lengths=True).model()
    model = make_model("a = local.twice<gain=2.0>(x) b = Add(a, sparse) c = Add(b, listed) y = Add(c, outside)", INPUTS)
    text = '<domain: "local", opset_import: ["": 20]> twice <gain> (a) => (b) { b = Elu<alpha: float=@gain>(a) }'
    model.functions.append(onnx.parser.parse_function(text))
    values, indices = onnx.numpy_helper.from_array(normal(1), "sparse"), onnx.numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [3]))
    model.graph.initializer.append(onnx.helper.make_tensor("listed", onnx.TensorProto.FLOAT, [3], [1, 2, 3]))
    outside = model.graph.initializer.add(name="outside", data_type=1, dims=[3], data_location=1)
    for key, value in {"location": "weights.bin", "offset": "4", "length": "12"}.items():
        outside.external_data.add(key=key, value=value)
    yield model


def node_cases():
    """ONNX's own cases reach every op. Shapes and axes must be constants, so all small inputs but the first are."""
    for case in collect_testcases(None):
        for info, value in list(zip(case.model.graph.input, case.data_sets[0][0]))[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.size <= 16:
                case.model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), info.name))
        if case.model.ByteSize() < 2000 and "expanded" not in case.name:
            yield case.model


def with_extreme_numbers(model, random):
    """A fuzzer seldom makes these itself: in protobuf a longer number changes every length around it."""
    model = copy.deepcopy(model)
    graph = model.graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    axes = [axis for info in graph.input for axis in info.type.tensor_type.shape.dim]
    places = [*attributes, *graph.initializer, *random.sample(axes, min(len(axes), 1))]
    for place in random.sample(places, min(len(places), random.choice([1, 1, 2]))):
        integer = random.choice([0, -1, 2**31, -(2**31) - 1, 2**40, 2**62, 2**63 - 1, -(2**63)])
        real = random.choice([0, -1, 1e-30, 1e30, np.inf, np.nan])
        if isinstance(place, onnx.TensorProto):
            if place.data_type in (place.INT64, place.FLOAT) and place.raw_data:
                values = onnx.numpy_helper.to_array(place).copy()
                values.flat[random.randrange(values.size)] = integer if place.data_type == place.INT64 else real
                place.raw_data = values.tobytes()
        elif not isinstance(place, onnx.AttributeProto):
            place.dim_value = integer
        elif place.ints:
            place.ints[random.randrange(len(place.ints))] = integer
        elif place.type in (place.INT, place.FLOAT):
            setattr(place, *(("i", integer) if place.type == place.INT else ("f", real)))
    return model


def with_wrong_ranks(model):
    """Each input and each weight in turn as a scalar, with an axis fewer, and with one more."""
    for number in range(len(model.graph.input) + len(model.graph.initializer)):
        for change in (lambda sizes: [], lambda sizes: sizes[1:], lambda sizes: [*sizes, 1]):
            variant = copy.deepcopy(model)
            place = [*variant.graph.input, *variant.graph.initializer][number]
            if isinstance(place, onnx.TensorProto):
                value = onnx.numpy_helper.to_array(place) if not place.external_data else normal(3)
                place.CopyFrom(onnx.numpy_helper.from_array(np.resize(value, change(value.shape)), place.name))
            else:
                tensor = place.type.tensor_type
                sizes = change([axis.dim_value or None for axis in tensor.shape.dim])
                place.type.CopyFrom(onnx.helper.make_tensor_type_proto(tensor.elem_type, sizes))
            yield variant


def onnx_files(copies):
    random = Random(0)
    for model in (*models(), *node_cases()):
        variants = [model, *with_wrong_ranks(model), *(with_extreme_numbers(model, random) for _ in range(copies))]
        yield from dict.fromkeys(variant.SerializeToString() for variant in variants)


def saved(save, *arrays):
    file = io.BytesIO()
    save(file, *arrays)
    return file.getvalue()


def engines(folder):
    """Each file, and its graph's text. The model that names external data has none here, and is refused."""
    for model in models():
        onnx.save(model, folder / "model.onnx")
        with contextlib.suppress(fusible.Error):
            fusible.compile(folder / "model.onnx", device="cpu").save(folder / "model.engine")
            whole = (folder / "model.engine").read_bytes()
            start = whole.index(b"graph symbols")
            yield from (whole, whole[start : whole.index(b"\n}", start) + 2])


def profiles(folder):
    stamp = "[01/02/2026-03:04:05] [I] "
    new = [
        "=== Profile (100 iterations ) ===",
        "Time(ms) Avg.(ms) Median(ms) Time(%) Layer",
        "50.0 0.5 0.5 100.0 /a/Gemm_myl0_2",
    ]
    old = [
        "=== Profile (100 iterations ) ===",
        "Layer Time (ms) Avg. Time (ms) Time %",
        "PWN(Relu_1 + Add_2) 50.0 0.5 100.0",
    ]
    yield "".join(f"{stamp}{line}\n" for line in [*new, "50.0 0.5 0.5 100.0 Total"])
    yield "".join(f"{stamp}{line}\n" for line in [*old, "Total 50.0 0.5 100.0"])
    row = {"name": "__myl_ReshCast_myl0_1", "timeMs": 50.0, "averageMs": 0.5, "medianMs": 0.5, "percentage": 100.0}
    yield from (json.dumps([{"count": 100}, row]), f", {json.dumps(row)}")
    onnx.save(Layer("GRU", 2).model(), folder / "model.onnx")
    yield json.dumps(fusible.explain(folder / "model.onnx", target="h100").to_dict())


def main(folder):
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    arrays = [normal(2, 3), np.asfortranarray(normal(2, 1, 3).astype(">f8")), np.bool_([1, 0]), np.int64(7), normal(0)]
    seeds = {
        "onnx": onnx_files(copies=4),
        "engine": engines(folder),
        "npy": [saved(np.save, array) for array in arrays],
        "npz": [saved(save, *arrays[:count]) for save in (np.savez, np.savez_compressed) for count in (1, 3)],
        "shapes": [b"input=1x60x293,32x60x293,64x600x293", b"ids:1x128,'a:0':2,b:scalar", b"'a=b'=3"],
        "profile": map(str.encode, profiles(folder)),
    }
    for parser, inputs in seeds.items():
        (folder / parser).mkdir(exist_ok=True)
        for number, content in enumerate(inputs):
            (folder / parser / f"seed-{number}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
