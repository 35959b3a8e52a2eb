"""TensorRT's profiles, in trtexec's layouts. The names are in its manner, and the times are made up."""

import json

import pytest

import fusible
from samples import assert_names

WITH_BIAS = {
    "__mye100_myl0_0": 0.001,
    "__myl_ReshCast_myl0_1": 0.5,
    "/fc1/Gemm_myl0_2": 1.0,
    "__myl_Cast_myl0_3": 3.0,
    "__myl_Dyna_myl0_4": 2.0,
    "/fc2/Gemm_myl0_5": 0.499,
}
WITHOUT = {"__myl_ReshCast_myl0_0": 0.5, "/fc1/MatMul_myl0_1": 1.1, "/fc2/MatMul_myl0_2": 0.4}
STAMP = "[01/02/2026-03:04:05] [I] "


def figures(layers):
    total = sum(layers.values())
    return [(name, 100 * ms, ms, 100 * ms / total) for name, ms in [*layers.items(), ("Total", total)]]


def as_log(layers):
    lines = ["=== Profile (100 iterations ) ===", "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer"]
    lines += [f"{all:11.2f}{ms:13.4f}{ms:13.4f}{share:10.1f}   {name}" for name, all, ms, share in figures(layers)]
    return "".join(f"{STAMP}{line}\n" for line in lines)


def as_older_log(layers):
    lines = ["=== Profile (100 iterations ) ===", f"{'Layer':>30}   Time (ms)   Avg. Time (ms)   Time %"]
    lines += [f"{name:>30}{all:12.2f}{ms:17.4f}{share:9.1f}" for name, all, ms, share in figures(layers)]
    return "".join(f"{STAMP}{line}\n" for line in lines)


def as_json(layers):
    rows = [
        {"name": name, "timeMs": all, "averageMs": ms, "medianMs": ms, "percentage": share}
        for name, all, ms, share in figures(layers)[:-1]
    ]
    return '[\n  { "count" : 100 }\n' + "".join(f", {json.dumps(row)}\n" for row in rows) + "]\n"


@pytest.fixture
def read(tmp_path):
    def profile_of(text):
        (tmp_path / "profile.txt").write_bytes(text.encode())
        return fusible.profile(tmp_path / "profile.txt")

    return profile_of


def times_of(profile):
    return {step["name"]: round(step["measured_us"] / 1000, 6) for step in profile.to_dict()["steps"]}


LOG = as_log(WITH_BIAS)
FORMS = {
    "log": LOG,
    "json": as_json(WITH_BIAS),
    "pretty json": json.dumps(json.loads(as_json(WITH_BIAS)), indent=4),
    "pretty json, in a message": f"See:\n```\n{json.dumps(json.loads(as_json(WITH_BIAS)), indent=4)},\n```",
    "older log": as_older_log(WITH_BIAS),
    "whole log": f"&&&& RUNNING\n{STAMP}Latency: min = 1.0 ms\n{STAMP}0.1 0.2 0.3 0.4 0.5 0.6\n{LOG}&&&& PASSED\n",
    "from windows": "\ufeff" + LOG.replace("\n", "\r\n"),
    "spaces squeezed": "\n".join(" ".join(line.split()) for line in LOG.splitlines()),
    "from a web page": "```\n" + LOG.replace("  ", "\u00a0 ") + "```",
    "quoted, without stamps": LOG.replace(STAMP, "> "),
    "in colour, from a container": LOG.replace(STAMP, f"\x1b[32mweb-1 | {STAMP}\x1b[0m"),
    "rows alone": "\n".join(LOG.splitlines()[2:-1]),
    "lines of json": "\n".join(as_json(WITH_BIAS).splitlines()[2:-1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_times(read, form):
    assert times_of(read(FORMS[form])) == WITH_BIAS


def test_the_share_of_overhead_is_shown(command):
    text = command("profile", "-", input=LOG).stdout
    assert_names(
        text, ["6 layers, 7.00 ms measured over 100 runs", "78.6%  5.50 ms      3  casts, copies and quantizing"]
    )


@pytest.mark.parametrize("text", [LOG, as_json(WITH_BIAS)], ids=["log", "json"])
def test_rows_that_a_paste_leaves_out_still_count(read, text):
    profile = read("\n".join(line for line in text.splitlines()[:-1] if "Dyna" not in line))
    assert times_of(profile)["(layers that the text leaves out)"] == pytest.approx(2, rel=0.01)


KINDS = {
    "_gemm_mha_v2_myl0_44": "attention",
    "/layer.0/attention/self/query/MatMul_myl0_3": "gemm",
    "/q/MatMul+/k/MatMul+/v/MatMul_myl0_3": "gemm",
    "[MATRIX_MULTIPLY]_[aten_ops_addmm_default]_[attn_to_q/addmm_18_mm]_myl0_53": "gemm",
    "__myl_FcAddTanh_myl0_7": "gemm",
    "Conv_0 + Relu_1": "conv",
    "/rnn/LSTM": "rnn",
    "{ForeignNode[(Unnamed Layer* 9) [LoopOutput]...Concat_3]}": "rnn",
    "{ForeignNode[/Cast.../Add]}": "other",
    "/lstm/Transpose": "copy",
    "Reformatting CopyNode for Input Tensor 0 to Conv_0": "copy",
    "(Unnamed Layer* 5) [Shuffle]": "copy",
    "/fc/input_quantizer/QuantizeLinear": "copy",
    "__myl_MulMinMaxRouCas_0x1f2e3d_myl1_2": "copy",
    "__myl_DynaReshReshMove_myl0_2": "copy",
    "__myl_CasMeaSubMulMeaAddSqrDivMulCas_myl0_9": "reduce",
    "__myl_AddCastMulErf_myl0_4": "pointwise",
    "PWN(Sigmoid_3, Mul_4)": "pointwise",
}


def test_names_give_kinds(read):
    steps = read(as_log(dict.fromkeys(KINDS, 1))).to_dict()["steps"]
    assert {step["name"]: step["kind"] for step in steps} == KINDS


def test_two_profiles_align_by_layer(command, tmp_path):
    (tmp_path / "both.log").write_text(f"With a bias:\n{LOG}\nWithout:\n{as_log(WITHOUT)}")
    comparison = json.loads(command("compare", "both.log", "--json").stdout)
    added = {each["layer"]: round(each["added_us"]) for each in comparison["differences"]}
    assert list(added.values()) == [-3000, -2000, 100, -99, -1, 0]
    assert_names(comparison["sentences"], ["3.50 times as long", "5.00 ms more on casts", "__myl_Cast_myl0_3"])
    assert "holds 2 profiles" in command("profile", "both.log", status=1).stderr
    assert fusible.compare(tmp_path / "both.log").to_dict()["differences"] == comparison["differences"]


def test_a_profile_says_how_much_of_it_is_not_divided(read):
    assert "75.0% of the time is in ForeignNodes" in str(read(as_log({"{ForeignNode[/Cast.../Add]}": 3, "Conv_0": 1})))
    assert "ForeignNode" not in str(read(LOG))


def test_layers_align_across_front_ends(read):
    ours = {"/blocks_0/ff/proj/MatMul_myl0_5": 0.07, "/blocks_0/ff/out/MatMul_myl0_6": 0.08}
    theirs = {
        f"[MATRIX_MULTIPLY]_[addmm]_[blocks_0_ff_{name}/addmm_1_mm]_myl0_8": ms
        for name, ms in [("out", 0.08), ("proj", 0.46)]
    }
    differences = fusible.compare(read(as_json(ours)), read(as_json(theirs))).to_dict()["differences"]
    assert [each["steps"] for each in differences] == [[[0], [1]], [[1], [0]]]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"Nothing to see.\n", ["holds no profile"]),
        (b'[{"name": 5, "averageMs": 1}]', ["wrong field"]),
        (b'{"steps": []}', ["missing", "target"]),
        (b'[{"name": "a", "averageMs": nan}]', ["damaged", "line 1"]),
        (LOG.encode("utf-16"), ["UTF-16"]),
    ],
)
def test_a_refusal_names_its_cause(command, tmp_path, content, words):
    (tmp_path / "odd.log").write_bytes(content)
    assert_names(command("profile", "odd.log", status=1).stderr, ["odd.log", *words])
