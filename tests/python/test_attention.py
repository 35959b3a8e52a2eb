"""Attention in many spellings: its values, judged by ONNX Runtime, and that it is one step."""

import numpy as np
import pytest

import fusible
from models import assert_close, make_model, normal, run_onnxruntime, save

LOWEST = np.finfo(np.float32).min
CONSTANTS = {
    "scale": np.float32(0.3),
    "root": np.float32(0.3**0.5),
    "divisor": np.float32(1 / 0.3),
    "zero": np.float32(0),
    "one": np.float32(1),
    "masked": np.float32(-np.inf),
    "lowest": LOWEST,
    "last": [-1],
    "first": np.int64(0),
    "next": np.int64(1),
    "tokens": np.int64(2),
}
AXES = {"q": ["batch", 3, "queries", 16], "k": ["batch", 3, "keys", 16], "v": ["batch", 3, "keys", 24]}
TURN = "kt = Transpose<perm=[0, 1, 3, 2]>(k) "
SCORES = TURN + "raw = MatMul(q, kt) s = Mul(raw, scale) "
MIX = " p = Softmax(m) y = MatMul(p, v)"
POSITIONS = """q_shape = Shape(q) k_shape = Shape(k) queries = Gather(q_shape, tokens) keys = Gather(k_shape, tokens)
    row = Range(first, queries, next) i = Unsqueeze(row, last) j = Range(first, keys, next) """


def calls(**others):
    """Each of `others` makes an input from the batch, the queries and the keys."""
    return [
        {"q": normal(b, 3, i, 16), "k": normal(b, 3, j, 16, seed=1), "v": normal(b, 3, j, 24)}
        | {name: make(b, i, j) for name, make in others.items()}
        for b, i, j in [(2, 5, 7), (1, 1, 1), (2, 70, 33), (1, 50, 600)]
    ]


def kinds(steps):
    return [step["kind"] for step in steps]


def signatures(steps):
    return [step["signature"] for step in steps]


@pytest.fixture
def attend(judge):
    def run(nodes, inputs=None, axes=None, **constants):
        return judge(nodes, *inputs or calls(), axes=AXES | (axes or {}), constants=CONSTANTS | constants)

    return run


@pytest.mark.parametrize(
    "nodes",
    [
        TURN + "raw = MatMul(q, kt) m = Div(raw, divisor)" + MIX,
        TURN + "a = Mul(root, q) b = Mul(kt, root) m = MatMul(a, b)" + MIX,
        SCORES + "m = Add(zero, s)" + MIX,
        'raw = Einsum<equation="bhid,bhjd->bhij">(q, k) m = Mul(raw, scale)' + MIX,
        """raw = Einsum<equation="bhjd,bhid->bhji">(k, q) s = Mul(raw, scale) p = Softmax<axis=2>(s)
        pt = Transpose<perm=[0, 1, 3, 2]>(p) y = MatMul(pt, v)""",
        SCORES
        + "top = ReduceMax(s, last) d = Sub(s, top) e = Exp(d) n = ReduceSum(e, last) p = Div(e, n) y = MatMul(p, v)",
        SCORES + "e = Exp(s) n = ReduceSum(e, last) p = Div(e, n) y = MatMul(p, v)",
        SCORES + "p = Softmax(s) bad = IsNaN(p) safe = Where(bad, zero, p) y = MatMul(safe, v)",
    ],
)
def test_spellings_get_one_plan(attend, nodes):
    steps = attend(nodes)
    assert kinds(steps) == ["attention"]
    assert signatures(steps) == signatures(attend("y = Attention<scale=0.3>(q, k, v)"))


@pytest.mark.parametrize(
    "mask",
    [
        POSITIONS + "seen = LessOrEqual(j, i) m = Where(seen, s, masked)",
        POSITIONS + "hidden = Greater(j, i) bias = Where(hidden, lowest, zero) m = Add(bias, s)",
        """size = Shape<start=2>(s) ones = Expand(one, size) lower = Trilu<upper=0>(ones) hidden = Equal(lower, zero)
        bias = Where(hidden, masked, zero) m = Add(s, bias)""",
    ],
)
def test_causal_masks_are_not_stored(attend, mask):
    steps = attend(SCORES + mask + MIX)
    assert [step["name"].split()[0] for step in steps] == ["causal"]
    assert signatures(steps) == signatures(attend("y = Attention<scale=0.3, is_causal=1>(q, k, v)"))


def test_a_constant_triangle_is_causal_only_if_it_is_whole(attend):
    axes = {"q": [2, 3, 5, 16], "k": [2, 3, 7, 16], "v": [2, 3, 7, 24]}
    nodes, triangle = SCORES + "m = Where(seen, s, masked)" + MIX, np.tri(5, 7, 2, dtype=bool)
    assert attend(nodes, calls()[:1], axes, seen=triangle)[0]["signature"].endswith("causal 2")
    triangle[4, 3] = False
    assert "causal" not in attend(nodes, calls()[:1], axes, seen=triangle)[0]["signature"]


def test_a_mild_fill_is_not_causal(attend):
    steps = attend(SCORES + POSITIONS + "seen = LessOrEqual(j, i) m = Where(seen, s, zero)" + MIX)
    assert steps[-1]["name"].startswith("attention")


@pytest.mark.parametrize(
    "tail",
    [
        "m = Where(seen, s, lowest)" + MIX,
        "m = Where(seen, s, masked) p = Softmax(m) bad = IsNaN(p) safe = Where(bad, zero, p) y = MatMul(safe, v)",
        "m = Where(seen, s, masked)" + MIX,
    ],
    ids=["mean", "zeros", "nan"],
)
def test_a_fully_masked_row_gives_what_its_spelling_gives(attend, tail):
    inputs = calls(seen=lambda b, i, j: (normal(b, 1, i, j) > 0) & (np.arange(i) != 2)[:, None])
    assert kinds(attend(SCORES + tail, inputs, {"seen": ["batch", 1, "queries", "keys"]})) == ["attention"]


@pytest.mark.parametrize(
    "probabilities",
    [
        "fill = Where(seen, zero, lowest) once = Add(s, fill) m = Add(once, fill) p = Softmax(m)",
        "m = Where(seen, s, lowest) e = Exp(m) n = ReduceSum(e, last) p = Div(e, n)",
    ],
    ids=["fills overflow", "powers underflow"],
)
def test_a_guard_zeroes_rows_that_finite_fills_make_nan(tmp_path, device, probabilities):
    inputs = calls(seen=lambda b, i, j: (normal(b, 1, i, j) > 0) & (np.arange(i) != 2)[:, None])[0]
    guard = " bad = IsNaN(p) safe = Where(bad, zero, p) y = MatMul(safe, v)"
    model = make_model(SCORES + probabilities + guard, inputs, constants=CONSTANTS)
    # The reference works in double precision, where nothing overflows.
    assert_close(fusible.compile(save(model, tmp_path), device=device).run(inputs), run_onnxruntime(model, inputs))


def test_positions_wrap_in_int32(judge):
    nodes = """shape = Shape(x) n = Gather(shape, first) i = Range(first, n, next) far = Mul(i, step)
        narrow = Cast<to=6>(far) y = GreaterOrEqual(narrow, none)"""
    constants = CONSTANTS | {"step": np.int64(10**9), "none": np.int32(0)}
    judge(nodes, {"x": normal(8)}, axes={"x": ["n"]}, constants=constants)


@pytest.mark.parametrize("sizes", [["batch", 1, 1, "keys"], ["other_batch", 1, 1, "other_keys"]])
def test_a_padding_mask_stays_small(attend, sizes):
    mask = """size = Shape(s) whole = Expand(keep, size) real = Cast<to=1>(whole) gone = Sub(one, real)
        bias = Mul(gone, lowest) m = Add(s, bias)"""
    inputs = calls(keep=lambda b, i, j: (normal(b, 1, 1, j) > -0.5).astype(np.int64))
    steps = attend(SCORES + mask + MIX, inputs, {"keep": sizes})
    assert [step["name"] for step in steps] == ["pointwise [2, 1, 1, 7]", "attention 5 x 7 x 16, 6 heads"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("key_heads", "size"), [(6, 8), (2, 20), (1, 256), (3, 1)])
def test_grouped_heads_of_any_size_with_a_cache(judge, dtype, key_heads, size):
    shapes = {"q": (6, "new"), "k": (key_heads, "new"), "v": (key_heads, "new")}
    shapes |= {"old_k": (key_heads, "old"), "old_v": (key_heads, "old")}
    inputs = [
        {
            name: normal(2, heads, counts[tokens], size, dtype=dtype, seed=i)
            for i, (name, (heads, tokens)) in enumerate(shapes.items())
        }
        for counts in [{"new": 3, "old": 9}, {"new": 1, "old": 70}]
    ]
    nodes = 'y, all_k, all_v = Attention<is_causal=1, softcap=4.0>(q, k, v, "", old_k, old_v)'
    steps = judge(nodes, *inputs, axes={name: [2, *shape, size] for name, shape in shapes.items()})
    assert set(kinds(steps)) == {"copy", "attention"}
    assert steps[-1]["signature"].endswith("causal 9")


def test_no_keys_give_zeros(judge):
    inputs = {"q": normal(2, 3, 4, 16), "k": normal(2, 3, 0, 16), "v": normal(2, 3, 0, 24)}
    expected = {"y": np.zeros((2, 3, 4, 24), np.float32)}
    judge(SCORES + "p = Softmax(s) y = MatMul(p, v)", inputs, axes=AXES, constants=CONSTANTS, expected=expected)


@pytest.mark.parametrize("tail", ["p = Softmax<axis=2>(s)", "e = Softmax(s) p = Mul(e, e)"])
def test_what_is_not_attention_still_runs_and_says_so(attend, tail):
    steps = attend(SCORES + tail + " y = MatMul(p, v)")
    assert "attention" not in kinds(steps)
    assert any("not fused into attention" in note for note in steps[-1]["notes"])


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_is_one_step(judge, interleaved):
    tables = {"cos": normal(2, 5, 4), "sin": normal(2, 5, 4, seed=1)}
    nodes = f"y = RotaryEmbedding<interleaved={interleaved}>(x, cos, sin)"
    assert kinds(judge(nodes, {"x": normal(2, 3, 5, 8)}, constants=tables)) == ["pointwise"]


@pytest.mark.parametrize("parts", ["minus, low", "low, minus", "high, low"])
def test_swapped_halves_are_a_view(judge, parts):
    nodes = f"low, high = Split<axis=-1, num_outputs=2>(x) minus = Neg(high) r = Concat<axis=-1>({parts}) y = Add(x, r)"
    steps = judge(nodes, {"x": normal(3, 8)}, outputs=["y"], axes={"x": ["rows", 8]})
    assert (kinds(steps) == ["pointwise"]) == (parts != "low, minus")


def test_projections_merge_before_a_rotary_embedding(judge):
    constants = {"cos": normal(2, 5, 4), "sin": normal(2, 5, 4, seed=1)}
    constants |= {
        name: normal(16, width, seed=i) / 4 for i, (name, width) in enumerate({"wq": 16, "wk": 8, "wv": 8}.items())
    }
    nodes = """q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv)
        rq = RotaryEmbedding<num_heads=2>(q, cos, sin) rk = RotaryEmbedding<num_heads=1>(k, cos, sin)
        y = Attention<q_num_heads=2, kv_num_heads=1>(rq, rk, v)"""
    assert kinds(judge(nodes, {"x": normal(2, 5, 16)}, constants=constants)).count("gemm") == 1


def test_a_saved_engine_gives_the_same_bits(tmp_path, device):
    inputs = calls()[0]
    path = save(
        make_model("y = Attention<is_causal=1>(q, k, v) z = ReduceSum(y)", inputs, axes=AXES, opset=23), tmp_path
    )
    engine = fusible.compile(path, device=device)
    engine.save(tmp_path / "model.engine")
    assert fusible.load(tmp_path / "model.engine", device=device).run(inputs) == engine.run(inputs)
