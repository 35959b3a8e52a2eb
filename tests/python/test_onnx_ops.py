"""ONNX's ops other than the recurrent ones, on the device, judged by ONNX Runtime. Each model holds many of them."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import fusible
from models import BFLOAT16, STRICT_TOLERANCE, assert_close, make_model, normal, run_onnxruntime, save

END = np.iinfo(np.int64).max


@pytest.fixture
def check(tmp_path, device):
    def check_model(nodes, *calls, tolerance=STRICT_TOLERANCE, **options):
        model = make_model(nodes, calls[0], **options)
        path = save(model, tmp_path)
        engine = fusible.compile(path, device=device)
        for inputs in calls:
            expected = run_onnxruntime(model, inputs)
            assert_close(fusible.reference(path, inputs), expected, STRICT_TOLERANCE)
            assert_close(engine.run(inputs), expected, tolerance)

    return check_model


def each(ops, arguments):
    """A node for each op, whose output has the op's name."""
    return "\n".join(f"{op.partition('<')[0]}_{i} = {op}({arguments})" for i, op in enumerate(ops.split()))


def test_functions_of_floats(check):
    ops = """Abs Acosh Asinh Atanh Ceil Celu<alpha=2.0> Cos Cosh Elu<alpha=0.5> Erf Exp Floor Gelu
        Gelu<approximate="tanh"> HardSigmoid HardSwish IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round Selu
        Shrink<bias=0.25> Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu"""
    check(each(ops, "x"), {"x": np.float32([*normal(60) * 2, 0, 0.5, 1.5, 2.5, -0.5, 1, -1])}, tolerance=1e-4)


def test_floats_broadcast(check):
    ops = "Add Sub Mul Div Pow Mod<fmod=1> Min Max Sum Mean Equal Less LessOrEqual Greater GreaterOrEqual"
    calls = [{"a": normal(rows, 1, 5), "b": normal(columns, 1)} for rows, columns in [(2, 3), (1, 1), (7, 33), (0, 2)]]
    check(each(ops, "a, b"), *calls, axes={"a": ["rows", 1, 5], "b": ["columns", 1]})


def test_a_dynamic_size_of_1_broadcasts(check):
    calls = [{"a": normal(m, 3), "b": normal(n, 3, seed=1)} for m, n in [(4, 4), (1, 4), (4, 1)]]
    check("y = Sub(a, b)", *calls, axes={"a": ["m", 3], "b": ["n", 3]})


def test_integers_and_booleans(check):
    inputs = {
        "a": np.int32([7, -7, 7, -7, 0, 2**31 - 1]),
        "b": np.int32([2, 2, -2, -2, 5, 3]),
        "bytes": np.uint8([1, 3, 128, 255, 16, 9]),
        "shift": np.uint8([0, 1, 1, 7, 4, 3]),
    }
    nodes = f"""
        {each("Add Mul Div Mod Mod<fmod=1> Max BitwiseAnd BitwiseOr BitwiseXor", "a, b")}
        {each('BitShift<direction="LEFT"> BitShift<direction="RIGHT">', "bytes, shift")}
        flipped = BitwiseNot(a)
        cubed = Pow(b, three)
        p = Less(a, b)
        q = Cast<to=9>(a)
        {each("And Or Xor", "p, q")}
        negated = Not(p)
        chosen = Where(p, a, b)
        bounded = Clip(a, , three)
    """
    check(nodes, inputs, constants={"three": np.int32(3)})


def test_casts(check):
    nodes = """
        truncated = Cast<to=7>(x)
        wrapped = Cast<to=2>(truncated)
        truth = Cast<to=9>(x)
        like = CastLike(truncated, x)
    """
    check(nodes, {"x": np.float32([0, 0.9, -0.9, 300.5, -1e9])})


def test_float64_keeps_all_its_bits(tmp_path, device):
    inputs = {"x": normal(5, dtype=np.float64)}
    path = save(make_model("y = Mul(x, x)", inputs), tmp_path)
    np.testing.assert_array_equal(fusible.compile(path, device=device).run(inputs)["y"], inputs["x"] ** 2)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BFLOAT16])
def test_products(tmp_path, device, dtype):
    nodes = """
        linear = MatMul(x, w)
        biased = Add(linear, bias)
        activated = Relu(biased)
        turned = Transpose<perm=[0, 2, 1]>(x)
        batched = MatMul(x, turned)
        broadcast = MatMul(w, stack)
        by_vector = MatMul(x, v)
        of_vector = MatMul(v, turned)
        rows = Flatten<axis=2>(x)
        scaled = Gemm<alpha=0.5, beta=2.0>(rows, w, bias)
        transposed = Gemm<transA=1, transB=1>(w, rows)
    """
    weights = {"w": normal(19, 7), "bias": normal(7), "stack": normal(2, 1, 7, 3), "v": normal(19)}

    def model_in(precision):
        constants = {name: value.astype(dtype).astype(precision) for name, value in weights.items()}
        return make_model(nodes, {"x": normal(dtype=precision)}, constants=constants, axes={"x": ["b", "t", 19]})

    engine = fusible.compile(save(model_in(dtype), tmp_path), device=device)
    for x in (normal(2, 5, 19, dtype=dtype), normal(3, 70, 19, dtype=dtype)):
        expected = run_onnxruntime(model_in(np.float32), {"x": x.astype(np.float32)})
        assert_close(engine.run({"x": x}), {name: value.astype(dtype) for name, value in expected.items()})


def test_batch_normalization_and_prelu(check):
    constants = {name: normal(3, seed=seed) for seed, name in enumerate(["scale", "bias", "mean"])}
    constants |= {"variance": np.float32([0, 1, 9]), "slope": normal(3, 1)}
    nodes = "y = BatchNormalization<epsilon=0.01>(x, scale, bias, mean, variance) z = PRelu(y, slope)"
    check(nodes, {"x": normal(2, 3, 5)}, constants=constants)


def test_layouts_of_dynamic_sizes(check):
    nodes = """
        turned = Transpose<perm=[2, 0, 1]>(x)
        merged = Reshape(turned, keep_and_rest)
        flat = Flatten<axis=-1>(turned)
        wider = Unsqueeze(x, ends)
        narrower = Squeeze(wider, zero)
        tiled = Tile(x, repeats)
        doubled = Add(x, x)
        joined = Concat<axis=1>(x, doubled, x)
        left, right = Split<axis=1, num_outputs=2>(joined)
        head, tail = Split<axis=-1>(x, parts)
        last = Gather<axis=1>(x, minus_one)
        spaced = Gather<axis=2>(x, evens)
        picked = Gather<axis=2>(turned, indices)
        same = Identity(x)
        kept = Dropout(doubled)
    """
    constants = {"keep_and_rest": [0, -1], "ends": [0, -1], "zero": [0], "repeats": [2, 1, 3], "parts": [2, 4]}
    constants |= {"minus_one": -1, "evens": [[4, 2, 0]]}
    calls = [{"x": normal(b, t, 6), "indices": np.int32([[0, -1], [t - 1, -t]])} for b, t in [(2, 3), (1, 1), (5, 4)]]
    check(nodes, *calls, constants=constants, axes={"x": ["b", "t", 6]})


@pytest.mark.parametrize("declared", ["size", None], ids=["dynamic", "static"])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_slices_clamp_as_numpy_does(tmp_path, size, declared):
    bounds = [-END, -7, -3, -1, 0, 1, 4, 7, END]
    cases = list(itertools.product(bounds, bounds, [1, 2, -1, -3]))
    # ONNX moves a start before the first element onto it, where NumPy takes nothing.
    cases = [(start, end, step) for start, end, step in cases if step > 0 or start >= -size]
    constants = {f"{name}{i}": [value] for i, case in enumerate(cases) for name, value in zip("sek", case)}
    nodes = "\n".join(f"y{i} = Slice(x, s{i}, e{i}, , k{i})" for i in range(len(cases)))
    inputs = {"x": np.arange(size)}
    path = save(make_model(nodes, inputs, constants=constants, axes={"x": [declared or size]}), tmp_path)
    assert_close(fusible.reference(path, inputs), {f"y{i}": inputs["x"][slice(*case)] for i, case in enumerate(cases)})


@pytest.mark.parametrize(("start", "end"), [(1, END), (-900, END), (0, 900), (1, -1)])
def test_a_long_chain_of_slices_has_a_short_formula(tmp_path, start, end):
    nodes = "\n".join(f"x{i + 1} = Slice(x{i}, start, end)" for i in range(1000))
    x = np.arange(2100)
    path = save(make_model(nodes, {"x0": x}, constants={"start": [start], "end": [end]}, axes={"x0": ["n"]}), tmp_path)
    expected = x
    for _ in range(1000):
        expected = expected[start:end]
    assert_close(fusible.reference(path, {"x0": x}), {"x1000": expected})


def test_shape_arithmetic(check):
    nodes = """
        shape = Shape(x)
        steps = Gather(shape, one)
        as_float = Cast<to=1>(steps)
        half = Mul(as_float, point_five)
        rounded = Ceil(half)
        count = Cast<to=7>(rounded)
        stop = Unsqueeze(count, first)
        front = Slice(x, first, stop, second)
        leading = Shape<end=-1>(x)
        rows = ReduceProd(leading)
        flat_shape = Concat<axis=0>(rows, rest)
        flat = Reshape(x, flat_shape)
        positions = Range(steps, zero, minus_two)
        filled = ConstantOfShape<value=int32[1] {7}>(leading)
        spread = Expand(point_five, shape)
        total = Size(x)
        as_data = Div(x, as_float)
    """
    constants = {"zero": 0, "one": 1, "minus_two": -2, "first": [0], "second": [1], "rest": [-1]}
    calls = [{"x": normal(b, t, 4)} for b, t in [(2, 5), (1, 1), (3, 8)]]
    check(nodes, *calls, constants=constants | {"point_five": np.float32(0.5)}, axes={"x": ["b", "t", 4]})


def test_attributes_of_old_opsets(check):
    nodes = """
        wider = Unsqueeze<axes=[0, 3]>(x)
        narrower = Squeeze<axes=[3]>(wider)
        part = Slice<starts=[1], ends=[-1], axes=[1]>(x)
        head, tail = Split<axis=1, split=[1, 5]>(x)
        left, right = Split<axis=1>(x)
        bounded = Clip<min=-0.5, max=0.25>(x)
    """
    check(nodes, {"x": normal(2, 6)}, opset=7)


def test_an_if_takes_the_branch_that_shapes_choose(check):
    nodes = """
        width = Shape<start=1>(x)
        is_one = Equal(width, one)
        y = If(is_one) <
            then_branch = squeezed () => (float[b] s) { s = Squeeze(x, one) },
            else_branch = other () => (float[b] o) { o = Hardmax(x) }
        >
    """
    check(nodes, {"x": normal(3, 1)}, constants={"one": [1]}, axes={"x": ["b", 1]})


def test_sequences(check):
    nodes = """
        steps = SplitToSequence<axis=1, keepdims=0>(x)
        last = SequenceAt(steps, minus_one)
        pairs = SplitToSequence<axis=1>(x, two)
        second_pair = SequenceAt(pairs, one)
        parts = SplitToSequence<axis=2>(x, sizes)
        second_part = SequenceAt(parts, one)
    """
    constants = {"minus_one": -1, "one": 1, "two": 2, "sizes": [1, 3]}
    check(nodes, {"x": normal(2, 3, 4)}, {"x": normal(2, 7, 4)}, constants=constants, axes={"x": [2, "t", 4]})


def test_sorting_and_scattering_integers(check):
    nodes = """
        count = Shape(x)
        sorted, order = TopK(x, count)
        restored = ScatterElements(x, order, x)
        least, places = TopK<largest=0>(x, two)
        replaced = ScatterElements(x, places, marks)
    """
    calls = [{"x": np.random.default_rng(0).integers(-50, 50, size) * 2**40} for size in (2, 9, 600)]
    check(nodes, *calls, constants={"two": [2], "marks": [-1, -2]}, axes={"x": ["n"]})


def test_an_index_out_of_its_own_axis_does_not_reach_the_next_row(tmp_path, device):
    inputs = {"x": normal(3, 4), "i": np.int64([[-1, -4], [0, 3]])}
    engine = fusible.compile(save(make_model("y = GatherND(x, i)", inputs), tmp_path), device=device)
    np.testing.assert_array_equal(engine.run(inputs)["y"], inputs["x"][[2, 0], [0, 3]])
    for point in ([0, 4], [1, -5], [2**62, 0]):
        with pytest.raises(fusible.Error, match="index"):
            engine.run(inputs | {"i": np.int64([[0, 0], point])})


def test_an_index_out_of_range_is_reported(tmp_path, device):
    table = normal(5, 3)
    model = make_model("y = Gather(table, i)", {"i": np.int64([0, 0])}, constants={"table": table})
    engine = fusible.compile(save(model, tmp_path), device=device)
    for index in (5, -6, 2**40):
        with pytest.raises(fusible.Error, match="index"):
            engine.run({"i": np.int64([0, index])})
    np.testing.assert_array_equal(engine.run({"i": np.int64([4, -5])})["y"], table[[4, 0]])


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_bit_casts_of_every_16_bit_float(tmp_path, device, dtype):
    bits = np.arange(1 << 16, dtype=np.uint16)
    bits = bits[~np.isnan(bits.view(dtype).astype(np.float32))]
    inputs = {"bits": bits, "x": bits.view(dtype)}
    nodes = f"y = BitCast<to={helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}>(bits)  z = BitCast<to=4>(x)"
    outputs = fusible.compile(save(make_model(nodes, inputs, opset=26), tmp_path), device=device).run(inputs)
    np.testing.assert_array_equal(outputs["y"].view(np.uint16), bits)
    np.testing.assert_array_equal(outputs["z"], bits)


def test_determinants_exchange_rows(judge):
    x = normal(4, 5, 5)
    x[1], x[2, :, 1] = np.eye(5)[[2, 0, 1, 4, 3]], 0
    judge("y = Det(x)", {"x": x}, axes={"x": ["batch", 5, 5]})


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz])
def test_casts_to_floats_without_minus_zero(tmp_path, device, dtype):
    inputs = {
        "x": np.arange(1 << 16, dtype=np.uint16).view(np.float16),
        "codes": np.arange(256, dtype=np.uint8).view(dtype),
    }
    nodes = "y = CastLike<saturate=0>(x, codes)  z = Cast<to=1>(codes)"
    outputs = fusible.compile(save(make_model(nodes, inputs), tmp_path), device=device).run(inputs)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(outputs["y"].view(np.uint8), inputs["x"].astype(dtype).view(np.uint8))
    np.testing.assert_array_equal(outputs["z"], inputs["codes"].astype(np.float32))


def test_bernoulli_draws_with_each_probability(tmp_path, device):
    inputs = {"p": np.repeat(np.float32([[0], [0.2], [1]]), 10000, 1)}
    with pytest.warns(match="the same in every call"):
        engine = fusible.compile(save(make_model("y = Bernoulli(p)", inputs), tmp_path), device=device)
    np.testing.assert_allclose(engine.run(inputs)["y"].mean(1), [0, 0.2, 1], rtol=0.06)


@pytest.mark.parametrize(
    ("op", "right"),
    {
        "Log": np.log,
        "Expm1": np.expm1,
        "Softplus": lambda x: np.logaddexp(x, 0),
        "Floor": np.floor,
        "Ceil": np.ceil,
        "Round": np.rint,
    }.items(),
)
def test_functions_over_the_whole_range_of_floats(tmp_path, device, op, right):
    x = np.concatenate(
        [np.arange(0, 1 << 32, 1 << 15).astype(np.uint32).view(np.float32), np.float32([0.5, 1.5, -2.5])]
    )
    path = save(make_model(f"y = {op}(x)", {"x": x}, opset=29), tmp_path)
    got = fusible.compile(path, device=device, precision="strict").run({"x": x})["y"]
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, right(x.astype(np.float64)).astype(np.float32), rtol=1e-6, atol=2e-38)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32])
def test_casts_to_integers_saturate(tmp_path, device, dtype):
    x = np.tile(np.float32([np.nan, np.inf, -np.inf, 2**31, -(2**31), 2**31 - 128, 255.9, 256, 127.5, -128.9, -0.9]), 9)
    path = save(make_model("y = CastLike(x, like)", {"x": x}, constants={"like": dtype(0)}), tmp_path)
    right = np.clip(np.nan_to_num(x.astype(np.float64)), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    np.testing.assert_array_equal(fusible.compile(path, device=device).run({"x": x})["y"], right)
