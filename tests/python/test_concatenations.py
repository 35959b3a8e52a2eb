"""Concatenations and small weights cost no step and no wider load, however an exporter leaves them."""

import numpy as np
import pytest

from models import normal


def kinds(steps):
    return [step["kind"] for step in steps]


def signatures(steps):
    return [step["signature"] for step in steps]


def half(*shape, seed=0):
    return normal(*shape, dtype=np.float16, seed=seed)


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_map_of_a_concatenation_joins_its_parts_unless_they_are_needed(judge, is_shared):
    nodes = "p = MatMul(a, w) q = MatMul(b, w) c = Concat<axis=1>(p, q) t = Transpose<perm=[1, 0, 2]>(c) y = Mul(t, g)"
    calls = [{"a": half(n, 3, 16), "b": half(n, 5, 16), "g": half(8, 1, 8)} for n in (2, 1)]
    axes = {"a": ["n", 3, 16], "b": ["n", 5, 16]}
    steps = judge(nodes, *calls, constants={"w": half(16, 8)}, axes=axes, outputs=["y", "c"][: 1 + is_shared])
    assert kinds(steps).count("gemm") == 2
    assert ("pointwise" in kinds(steps)) == is_shared


@pytest.mark.parametrize("parts", ["low, high", "low, low"])
def test_slices_that_are_joined_again_are_the_whole(judge, parts):
    nodes = f"low, high = Split<axis=0, num_outputs=2>(x) c = Concat<axis=0>({parts}) y = Softmax(c)"
    steps = judge(nodes, {"x": normal(4, 8)}, outputs=["y"])
    assert (len(steps) == 1) == (parts == "low, high")


def test_a_folded_cast_or_expansion_of_a_weight_leaves_the_same_step(judge):
    gain, x = half(8, seed=1), {"x": half(3, 8)}
    nodes = "wide = Cast<to=1>(x) product = Mul(wide, gain) y = Cast<to=10>(product)"
    plain = signatures(judge("y = Mul(x, gain)", x, constants={"gain": gain}))
    assert signatures(judge(nodes, x, constants={"gain": np.tile(gain.astype(np.float32), (3, 1))})) == plain
    assert signatures(judge(nodes, x, constants={"gain": normal(8)})) != plain


def test_a_bias_of_zeros_is_dropped_and_one_with_any_other_element_is_not(judge):
    def loads(bias):
        (step,) = judge("biased = Add(x, bias) y = Tanh(biased)", {"x": normal(3, 8)}, constants={"bias": bias})
        return step["signature"].count("load")

    assert [loads(bias) for bias in (np.zeros(8, np.float32), np.eye(8, dtype=np.float32)[7])] == [1, 2]


def test_the_order_of_independent_nodes_does_not_reach_the_plan(judge):
    first, second = "p = Softmax(a)", "q = ReduceMax(b)"
    inputs = {"a": normal(4, 8), "b": normal(5, 3)}
    plans = [judge(nodes, inputs, outputs=["p", "q"]) for nodes in (f"{first} {second}", f"{second} {first}")]
    assert signatures(plans[0]) == signatures(plans[1])
