"""Seeded random stacks of layers, written plainly and then in spellings that change no meaning. All get one plan."""

import random

import numpy as np
import pytest
from onnx import TensorProto, helper

import fusible
from models import assert_close, make_model, normal, save

WIDTH, HEADS = 32, 2


class Stack:
    """`math` decides what is computed, and `style`, if there is one, how that is written."""

    def __init__(self, math, style=None, layers=None):
        self.math = random.Random(math)
        self.style = None if style is None else random.Random(style)
        self.dtype = self.math.choice([np.float32, np.float16])
        self.nodes, self.constants, self.weights = [], {}, 0
        self.sizes = self.node("Shape", "x")
        x = "x"
        choices = [self.linear, self.gelu, self.layer_norm, self.rms_norm, self.attention, self.feed_forward]
        for layer in layers(self) if layers else self.math.choices(choices, k=self.math.randint(1, 4)):
            x = self.commuted("Add", x, layer(x)) if layers or self.math.random() < 0.3 else layer(x)
        self.output = x

    def inputs(self):
        return {"x": normal(3, 5, WIDTH, dtype=self.dtype)}

    def model(self):
        axes = {"x": ["batch", "tokens", WIDTH]}
        return make_model(self.nodes, self.inputs(), [self.output], constants=self.constants, axes=axes, opset=23)

    def varies(self):
        return self.style is not None and self.style.random() < 0.5

    def constant(self, value):
        name = f"constant{len(self.constants)}"
        self.constants[name] = value
        return name

    def number(self, value):
        return self.constant(self.dtype(value))

    def weight(self, *shape):
        self.weights += 1
        return (normal(*shape, seed=self.weights) / shape[0] ** 0.5).astype(self.dtype)

    def node(self, op, *inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [f"value{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def commuted(self, op, a, b):
        return self.disguised(self.node(op, *([b, a] if self.varies() else [a, b])))

    def disguised(self, x):
        """`x` again, perhaps through ops that do nothing."""
        match self.style.randrange(12) if self.style else None:
            case 0:
                return self.node("Add", self.number(0), x)
            case 1:
                return self.node("Mul", x, self.node("Expand", self.number(1), self.node("Shape", x)))
            case 2:
                other = self.style.choice([TensorProto.FLOAT, TensorProto.DOUBLE])
                return self.node("CastLike", self.node("Cast", x, to=other), x)
            case 3:
                return self.node("Reshape", self.node("Flatten", x, axis=-1), self.node("Shape", x))
            case 4:
                return self.node("Identity", x)
        return x

    def linear(self, x):
        weights, bias = self.weight(WIDTH, WIDTH), self.constant(self.weight(WIDTH))
        if self.varies():
            rows = self.node("Gemm", self.node("Flatten", x, axis=2), self.constant(weights.T.copy()), bias, transB=1)
            return self.disguised(self.node("Reshape", rows, self.sizes))
        if self.varies():
            product = self.node("Einsum", x, self.constant(weights), equation="bti,io->bto")
        else:
            product = self.node("MatMul", x, self.constant(weights[None] if self.varies() else weights))
        return self.commuted("Add", self.disguised(product), bias)

    def gelu(self, x):
        if not self.varies():
            return self.node("Gelu", x)
        inner = (
            self.node("Div", x, self.number(2**0.5))
            if self.varies()
            else self.commuted("Mul", x, self.number(0.5**0.5))
        )
        factors = [x, self.number(0.5), self.commuted("Add", self.node("Erf", inner), self.number(1))]
        self.style.shuffle(factors)
        return self.commuted("Mul", self.commuted("Mul", *factors[:2]), factors[2])

    def feed_forward(self, x):
        return self.linear(self.gelu(self.linear(x)))

    def mean(self, x):
        if self.varies():
            return self.commuted("Mul", self.node("ReduceSum", x, self.constant([2])), self.number(1 / WIDTH))
        return self.disguised(self.node("ReduceMean", x, self.constant([-1])))

    def normalized(self, x, gain):
        square = self.node("Pow", x, self.number(2)) if self.varies() else self.commuted("Mul", x, x)
        root = self.node("Sqrt", self.commuted("Add", self.mean(square), self.number(1e-5)))
        unit = self.node("Div", x, root) if self.varies() else self.commuted("Mul", x, self.node("Reciprocal", root))
        return self.commuted("Mul", unit, gain)

    def rms_norm(self, x):
        gain = self.constant(self.weight(WIDTH) + 1)
        return self.normalized(x, gain) if self.varies() else self.node("RMSNormalization", x, gain)

    def layer_norm(self, x):
        gain, bias = self.constant(self.weight(WIDTH) + 1), self.constant(self.weight(WIDTH))
        if not self.varies():
            return self.node("LayerNormalization", x, gain, bias)
        return self.commuted("Add", self.normalized(self.node("Sub", x, self.mean(x)), gain), bias)

    def attention(self, x):
        parts = [self.linear(x) for _ in "qkv"]
        if not self.varies():
            return self.linear(self.node("Attention", *parts, q_num_heads=HEADS, kv_num_heads=HEADS))
        split = self.constant([0, 0, HEADS, -1])
        q, k, v = (self.node("Transpose", self.node("Reshape", part, split), perm=[0, 2, 1, 3]) for part in parts)
        scales_queries, scale = self.varies(), self.number((WIDTH / HEADS) ** -0.5)
        q = self.commuted("Mul", q, scale) if scales_queries else q
        scores = self.disguised(self.node("MatMul", q, self.node("Transpose", k, perm=[0, 1, 3, 2])))
        scores = scores if scales_queries else self.commuted("Mul", scores, scale)
        mixed = self.node("MatMul", self.disguised(self.node("Softmax", scores)), v)
        return self.linear(self.node("Reshape", self.node("Transpose", mixed, perm=[0, 2, 1, 3]), self.sizes))


def signatures(stack, folder, target="h100"):
    plan = fusible.explain(save(stack.model(), folder), target=target, shapes={"x": stack.inputs()["x"].shape})
    return [step["signature"] for step in plan.to_dict()["steps"]]


@pytest.mark.parametrize("seed", range(150))
def test_spellings_get_one_plan_and_the_same_values(tmp_path, device, seed):
    if device != "cpu" and seed >= 6:
        pytest.skip("a GPU compiles each graph's kernels, so it runs only a few")
    plain = Stack(seed)
    plan = signatures(plain, tmp_path)
    (expected,) = fusible.reference(tmp_path / "model.onnx", plain.inputs()).values()
    for style in range(3):
        respelled = Stack(seed, f"{seed} {style}")
        assert signatures(respelled, tmp_path) == plan
        outputs = fusible.compile(tmp_path / "model.onnx", device=device).run(plain.inputs())
        assert_close(outputs, {respelled.output: expected})


@pytest.mark.parametrize("seed", [0, 1], ids=["float16", "float32"])
def test_an_inner_block_does_not_depend_on_the_number_of_blocks(tmp_path, seed):
    def plan(blocks, target):
        def layers(stack):
            return [
                lambda x: stack.attention(stack.layer_norm(x)),
                lambda x: stack.feed_forward(stack.layer_norm(x)),
            ] * blocks

        return signatures(Stack(seed, layers=layers), tmp_path, target)

    def inner_block(target):
        few, many = plan(3, target), plan(48, target)
        size = (len(many) - len(few)) // 45
        block = few[size : 2 * size]
        assert many == few[:size] + block * 46 + few[2 * size :]
        return [step.split()[0] for step in block]

    kinds = inner_block("cpu")
    assert kinds == ["reduce", "gemm", "attention", "gemm", "reduce", "gemm", "gemm"]
    # A GPU joins some of these steps, as its cost model says.
    assert 0 < len(inner_block("h100")) <= len(kinds)
